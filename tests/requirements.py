"""Things outside the repository that some tests need."""

import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def require_or_skip(present, reason):
    """Skip the test where something is absent; in CI, where nothing may be, fail it."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def get_dataset_path(relative):
    """Return the path of real data beside the checkout."""
    require_or_skip((SHARED / relative).exists(), f"needs ../shared/{relative}")
    return SHARED / relative
