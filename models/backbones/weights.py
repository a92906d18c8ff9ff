"""The published weights, pinned by revision and hash: from a local directory or the model hub."""

import hashlib
import io
import os
from pathlib import Path
from typing import Any

from ...drivers.errors import InputError, UnavailableError
from ..progress import Progress

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
FILE = "model.safetensors"
SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
DIRECTORY_VARIABLE = "RANGESIGHT_WEIGHTS"


def fetch_weights(progress: Progress) -> bytes:
    """Return the weights file, downloading it the first time."""
    directory = os.environ.get(DIRECTORY_VARIABLE)
    path = Path(directory, FILE) if directory else _download_weights(progress)
    try:
        return verify_weights(path.read_bytes(), str(path))
    except OSError as error:
        raise _make_unavailable_error(f"{path} cannot be read ({error.strerror})") from None


def verify_weights(data: bytes, origin: str) -> bytes:
    if hashlib.sha256(data).hexdigest() != SHA256:
        raise InputError(f"{origin} is not the published {FILE} of {REPOSITORY}: its hash differs")
    return data


def _download_weights(progress: Progress) -> Path:
    from huggingface_hub import hf_hub_download
    from tqdm import tqdm

    class ProgressBar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*args, **options | {"file": io.StringIO(), "disable": False})

        def update(self, n: float | None = 1) -> None:
            super().update(n)
            progress("Downloading the network", int(self.n), int(self.total or 0))

    try:
        return Path(hf_hub_download(REPOSITORY, FILE, revision=REVISION, tqdm_class=ProgressBar))
    except Exception as error:  # The hub's client passes on whatever its transport raises.
        raise _make_unavailable_error(f"the download failed ({type(error).__name__})") from error


def _make_unavailable_error(reason: str) -> UnavailableError:
    return UnavailableError(
        f"these channels need the {REPOSITORY} weights, and {reason}. Go online once, set "
        f"{DIRECTORY_VARIABLE} to a directory that holds its {FILE}, or use --channels paper, "
        "which needs no network"
    )
