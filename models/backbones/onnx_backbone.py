"""DINOv2-small under ONNX Runtime. The graph is built once per machine and cached on disk."""

import logging
import os
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import platformdirs

from ...drivers.errors import UnavailableError
from ..parallelism import get_core_count
from ..progress import Progress, ignore_progress
from . import weights
from .backbone import GRID_SIZE, PATCH_PX

_GRAPH_VERSION = 5
_GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "DmlExecutionProvider")
_MAX_THREAD_COUNT = 4
"""The matrix products of at most 65 tokens are too small to gain from more."""

_log = logging.getLogger(__name__)


class OnnxBackbone:
    """A `Backbone` that runs a serialised graph from `dinov2_graph.build_graph`."""

    def __init__(
        self, graph: bytes, identity: str, gpu_providers: Sequence[str] = (), thread_count: int = 1
    ) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.log_severity_level = 3
        options.enable_mem_pattern = False  # It would keep an allocation plan per patch count.
        # Idle workers would otherwise spin on the core that the rest of the request needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.identity, self._graph = identity, graph
        self._session = onnxruntime.InferenceSession(
            graph, options, providers=[*gpu_providers, "CPUExecutionProvider"]
        )

    @property
    def uses_gpu(self) -> bool:
        """Whether a GPU provider loaded. ONNX Runtime falls back to the CPU without raising."""
        return any(provider in _GPU_PROVIDERS for provider in self._session.get_providers())

    @property
    def multithreaded(self) -> "OnnxBackbone":
        return self._multithreaded or self

    def compute_tokens(self, image: np.ndarray, patch_indices: np.ndarray) -> np.ndarray:
        return np.asarray(self._session.run(None, make_graph_inputs(image, patch_indices))[0])

    @cached_property
    def _multithreaded(self) -> "OnnxBackbone | None":
        thread_count = 1 if self.uses_gpu else min(get_core_count(), _MAX_THREAD_COUNT)
        if thread_count == 1:
            return None
        return OnnxBackbone(self._graph, self.identity, thread_count=thread_count)


def make_graph_inputs(image: np.ndarray, patch_indices: np.ndarray) -> dict[str, np.ndarray]:
    """Cut the patches at `patch_indices` out of a square RGB `image`."""
    grid_size = len(image) // PATCH_PX
    patches = image.reshape(grid_size, PATCH_PX, grid_size, PATCH_PX * 3).swapaxes(1, 2)
    return {"patches": patches.reshape(grid_size**2, -1)[patch_indices], "indices": patch_indices}


def load_backbone(
    progress: Progress = ignore_progress,
    read_embedded_weights: Callable[[], bytes | None] = lambda: None,
) -> OnnxBackbone:
    """Return the network: in floats if a GPU provider loads, otherwise in int8 on the CPU.

    `read_embedded_weights` returns the weights that a model file contains, if any. It is called
    only when the graph is not cached. Raises `UnavailableError` if there are no weights.
    """
    import onnxruntime

    def create_backbone(gpu_providers: Sequence[str]) -> OnnxBackbone:
        precision = "float" if gpu_providers else "int8"
        identity = f"dinov2-small-{weights.SHA256[:12]}-{_GRAPH_VERSION}-{precision}"
        graph = _read_cached_graph(identity) or _build_graph(
            identity, not gpu_providers, read_embedded_weights(), progress
        )
        return OnnxBackbone(graph, identity, gpu_providers)

    if providers := [p for p in _GPU_PROVIDERS if p in onnxruntime.get_available_providers()]:
        if (backbone := create_backbone(providers)).uses_gpu:
            return backbone
        _log.warning("%s failed to load; the network runs on the CPU", ", ".join(providers))
    return create_backbone(())


def _get_cache_directory() -> Path:
    return Path(os.environ.get("RANGESIGHT_CACHE") or platformdirs.user_cache_dir("rangesight"))


def _read_cached_graph(identity: str) -> bytes | None:
    for path in _get_cache_directory().glob(f"{identity}-*.onnx"):
        graph = path.read_bytes()
        if path.name == _format_file_name(identity, graph):
            return graph
    return None


def _build_graph(
    identity: str, quantised: bool, embedded_weights: bytes | None, progress: Progress
) -> bytes:
    import safetensors.numpy

    from .dinov2_graph import build_graph

    if embedded_weights:
        data = weights.verify_weights(embedded_weights, "the model's network")
    else:
        data = weights.fetch_weights(progress)
    progress("Preparing the network", 0, 1)
    graph = build_graph(safetensors.numpy.load(data), GRID_SIZE, quantised)
    directory = _get_cache_directory()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / _format_file_name(identity, graph)).write_bytes(graph)
    except OSError as error:
        raise UnavailableError(
            f"cannot cache the network in {directory} ({error.strerror}): "
            "set RANGESIGHT_CACHE to a writable directory"
        ) from None
    progress("Preparing the network", 1, 1)
    return graph


def _format_file_name(identity: str, graph: bytes) -> str:
    """The checksum in the name exposes a file that is damaged or still being written."""
    return f"{identity}-{zlib.crc32(graph):08x}.onnx"
