from functools import lru_cache

import pytest
from hypothesis import settings

from rangesight.models import limit_native_threads
from rangesight.models.backbones.onnx_backbone import OnnxBackbone

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
limit_native_threads()


@pytest.fixture(autouse=True, scope="session")
def memoise_backbone():
    """Tests teach the same simulated views many times, at 11 forward passes each."""
    compute_tokens = OnnxBackbone.compute_tokens

    @lru_cache(maxsize=1000)  # Up to 300 kB each.
    def get_slot(identity, pixels, patch_indices):
        return []

    def compute_memoised_tokens(backbone, image, patch_indices):
        if not backbone.identity:
            return compute_tokens(backbone, image, patch_indices)
        if not (slot := get_slot(backbone.identity, image.tobytes(), patch_indices.tobytes())):
            slot.append(compute_tokens(backbone, image, patch_indices))
        return slot[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OnnxBackbone, "compute_tokens", compute_memoised_tokens)
        yield


@pytest.fixture
def fake_sdk(tmp_path, monkeypatch):
    """The state and call log of the fake camera SDKs."""
    from hardware import FakeSdk

    monkeypatch.setenv("FAKE_SDK_DIRECTORY", str(tmp_path / "fake_sdk"))
    return FakeSdk(tmp_path / "fake_sdk")
