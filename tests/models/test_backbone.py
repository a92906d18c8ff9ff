"""The pretrained network: its graph, weights and provider. The first run downloads the weights."""

import os
import subprocess
import sys

import huggingface_hub
import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from requirements import require_or_skip

from rangesight.drivers import InputError, sim
from rangesight.drivers.errors import UnavailableError
from rangesight.models import Model
from rangesight.models.backbones import dinov2_graph, onnx_backbone, weights
from rangesight.models.progress import ignore_progress

# From transformers' Dinov2Model on `make_stripes()`: every 48th value of tokens 0, 1 and 30.
REFERENCE_TOKENS = [
    [1.0304, 0.6691, 1.2249, 1.056, -1.079, 0.402, -7.218, 0.5713],
    [0.1923, 1.4614, 1.0516, -0.874, 0.4608, -3.5978, -3.0666, -0.1466],
    [0.3047, 1.8357, 0.9001, -0.9369, 0.591, -1.3133, -3.3258, -0.3169],
]


@pytest.fixture(scope="module")
def published_weights():
    try:
        return weights.fetch_weights(ignore_progress)
    except UnavailableError as error:
        require_or_skip(False, str(error))


def make_stripes():
    rows, columns = np.indices((98, 98))
    return np.dstack([rows * 2, (rows + columns) // 7 % 2 * 200, 255 - columns * 2]).astype("u1")


def test_graph_matches_reference_and_quantisation_stays_close(published_weights):
    arrays = safetensors.numpy.load(published_weights)
    exact, quantised = (
        onnx_backbone.OnnxBackbone(dinov2_graph.build_graph(arrays, 7, q), "").compute_tokens(
            make_stripes(), np.arange(49)
        )
        for q in (False, True)
    )
    assert exact[-1][[0, 1, 30], ::48] == pytest.approx(np.array(REFERENCE_TOKENS), abs=2e-3)
    norms = np.linalg.norm(exact, axis=2) * np.linalg.norm(quantised, axis=2)
    assert ((exact * quantised).sum(axis=2) / norms).mean(axis=1).min() > 0.96


def test_pruned_patches_have_no_effect_and_kept_ones_keep_their_position(published_weights):
    backbone, indices = onnx_backbone.load_backbone(), np.arange(16, 40)
    image = np.random.default_rng(0).integers(0, 256, (112, 112, 3), np.uint8)
    tokens = backbone.compute_tokens(image, indices)
    assert tokens.shape == (3, 25, 384)
    image[:28] = image[70:] = 0
    assert np.array_equal(backbone.compute_tokens(image, indices), tokens)
    shifted = backbone.compute_tokens(np.roll(image, 28, axis=0), indices + 16)
    assert not np.allclose(shifted, tokens, atol=0.1)


def test_fetch_weights_rejects_another_file(tmp_path, monkeypatch):
    (tmp_path / weights.FILE).write_bytes(b"other weights")
    monkeypatch.setenv(weights.DIRECTORY_VARIABLE, str(tmp_path))
    with pytest.raises(InputError, match="hash differs"):
        weights.fetch_weights(ignore_progress)


def test_fetch_weights_requests_the_pinned_revision(monkeypatch):
    revisions = []

    def download(*_, revision=None, **__):
        revisions.append(revision)
        raise ConnectionError

    monkeypatch.delenv(weights.DIRECTORY_VARIABLE, raising=False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(UnavailableError, match="download failed"):
        weights.fetch_weights(ignore_progress)
    assert revisions == [weights.REVISION]


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_load_backbone_uses_int8_when_the_gpu_provider_fails(
    published_weights, monkeypatch, caplog
):
    require_or_skip(
        "CUDAExecutionProvider" not in onnxruntime.get_available_providers(), "CUDA is installed"
    )
    expected_identity = onnx_backbone.load_backbone().identity
    graph = onnx_backbone._read_cached_graph(expected_identity)
    monkeypatch.setattr(onnx_backbone, "_read_cached_graph", lambda _: graph)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    backbone = onnx_backbone.load_backbone()
    assert backbone.identity == expected_identity
    assert backbone.identity.endswith("int8")
    assert "failed to load" in caplog.text


def test_offline_classify_needs_an_exported_network(published_weights, tmp_path):
    frames = sim.write_directory(tmp_path / "frames", sim.views(["cup"], 1, 1))
    with Model.open(tmp_path / "source.rsm", create=True) as model:
        model.teach("cup", sim.view("cup", 0, 0))
        model.export(tmp_path / "without.rsm")
        model.export(tmp_path / "with.rsm", with_network=True)
    environment = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "RANGESIGHT_CACHE": str(tmp_path / "cache"),
        weights.DIRECTORY_VARIABLE: "",
    }

    def run_classify(name):
        command = ["-m", "rangesight.service.cli", "classify", tmp_path / name, frames / "cup/0"]
        return subprocess.run(
            [sys.executable, *command], env=environment, capture_output=True, text=True
        )

    failure = run_classify("without.rsm")
    assert failure.returncode == 1
    assert "--channels paper" in failure.stderr
    assert "Traceback" not in failure.stderr
    assert "cup" in run_classify("with.rsm").stdout.split()
