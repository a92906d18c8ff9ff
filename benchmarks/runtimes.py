"""The network's time under other runtimes and quantisations, on one thread, in one run.

python benchmarks/runtimes.py

It needs the package `openvino`, which the product does not use.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino
import safetensors.numpy
from harness import measure_median_ms
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from train_network_means import generate_cutouts

from rangesight.models.backbones import weights
from rangesight.models.backbones.backbone import GRID_SIZE, PATCH_PX
from rangesight.models.backbones.dinov2_graph import build_graph
from rangesight.models.backbones.onnx_backbone import make_graph_inputs
from rangesight.models.channels.channel import unit
from rangesight.models.channels.network_input import render_input
from rangesight.models.progress import ignore_progress
from rangesight.models.view import View

Inputs = dict[str, np.ndarray]
Network = Callable[[Inputs], np.ndarray]
ROUND_COUNT = 3
PATCH_COUNT = 40
"""Typical of a masked view. It is fixed, so that OpenVINO can compile for one shape."""


class CalibrationReader(CalibrationDataReader):
    def __init__(self, samples: list[Inputs]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Inputs | None:
        return next(self._samples, None)


def generate_inputs() -> Iterator[Inputs]:
    for cutout in list(generate_cutouts())[::4]:
        image, coverage = render_input(View(cutout), "masked")
        yield make_graph_inputs(image, np.argsort(-coverage)[:PATCH_COUNT])


def load_onnx_runtime(path: Path) -> Network:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: session.run(None, inputs)[0]


def load_openvino(path: Path) -> Network:
    core = openvino.Core()
    graph = core.read_model(path)
    graph.reshape({"patches": [PATCH_COUNT, 3 * PATCH_PX**2], "indices": [PATCH_COUNT]})
    model = core.compile_model(graph, "CPU", {"INFERENCE_NUM_THREADS": 1})
    return lambda inputs: model(inputs)[0]


def load_networks(directory: Path, calibration: list[Inputs]) -> dict[str, Network]:
    arrays = safetensors.numpy.load(weights.fetch_weights(ignore_progress))
    exact, dynamic, static = (directory / f"{name}.onnx" for name in ("float", "dynamic", "static"))
    exact.write_bytes(build_graph(arrays, GRID_SIZE, quantised=False))
    dynamic.write_bytes(build_graph(arrays, GRID_SIZE, quantised=True))
    quantize_static(
        exact,
        static,
        CalibrationReader(calibration),
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        reduce_range=True,
        activation_type=QuantType.QUInt8,
        extra_options={
            "DefaultTensorType": onnx.TensorProto.FLOAT,
            "OpTypesToExcludeOutputQuantization": ["MatMul"],
        },
    )
    return {
        "ONNX Runtime, dynamic int8 (the product)": load_onnx_runtime(dynamic),
        "ONNX Runtime, static int8": load_onnx_runtime(static),
        "ONNX Runtime, float": load_onnx_runtime(exact),
        "OpenVINO, static int8": load_openvino(static),
        "OpenVINO, float": load_openvino(exact),
    }


if __name__ == "__main__":
    samples = list(generate_inputs())
    with tempfile.TemporaryDirectory() as scratch_directory:
        networks = load_networks(Path(scratch_directory), samples[::2])
    samples = samples[1::2]
    rounds_ms = [
        [measure_median_ms(network, samples) for network in networks.values()]
        for _ in range(ROUND_COUNT)
    ]
    times_ms = np.median(rounds_ms, axis=0)
    expected = [unit(networks["ONNX Runtime, float"](inputs)[-1]) for inputs in samples]
    for (name, network), time_ms in zip(networks.items(), times_ms, strict=True):
        cosine = np.mean(
            [
                np.sum(unit(network(inputs)[-1]) * tokens, axis=1).mean()
                for inputs, tokens in zip(samples, expected, strict=True)
            ]
        )
        print(f"{name:42} {time_ms / times_ms[0]:.2f}x the time; cosine to float {cosine:.3f}")
