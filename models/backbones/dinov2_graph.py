"""DINOv2-small (Oquab et al. 2023) as an ONNX graph, built from the published weights.

Inputs: `patches`, uint8 (N, 588), any N flattened 14x14 RGB patches, and `indices`, int64 (N,),
their row-major positions in the grid. Output: `tokens` (3, 1 + N, 384): layers 5, 8 and 12 after
the final normalisation, the class token first.
"""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from onnx import TensorProto, helper, numpy_helper

Weights = Mapping[str, np.ndarray]

_LAYER_COUNT, _HEAD_COUNT, _WIDTH, _PATCH_VALUES = 12, 6, 384, 14 * 14 * 3
_OUTPUT_LAYERS = (5, 8, 12)
_MEAN, _STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_MAX_QUANTISED_WEIGHT = 63
"""Seven bits: with eight, sums saturate on x86 processors that lack VNNI."""


def build_graph(weights: Weights, grid_size: int, quantised: bool) -> bytes:
    """Return the serialised graph for images of `grid_size` by `grid_size` patches."""
    builder = _GraphBuilder(weights, quantised)
    tokens, outputs = builder.add_embedding(grid_size), []
    for layer in range(_LAYER_COUNT):
        tokens = builder.add_block(tokens, f"encoder.layer.{layer}.")
        if layer + 1 in _OUTPUT_LAYERS:
            outputs.append(tokens)
    scale, bias = weights["layernorm.weight"], weights["layernorm.bias"]
    tokens = builder.add_node("Concat", *outputs, axis=0)
    tokens = builder.add_node("LayerNormalization", tokens, scale, bias, epsilon=1e-6)
    return builder.serialise(tokens)


def resample_position_embeddings(published: np.ndarray, grid_size: int) -> np.ndarray:
    """Resample the published (37 * 37, 384) embeddings to (grid_size**2, 384), by way of 7x7.

    The network's small training crops had 7x7 patches, so it learned the embeddings at the
    positions that those sample. Resampling from 37 to 8 directly lands between them, which gives
    up to 50 % more errors.
    """
    planes = published.T.reshape(_WIDTH, 37, 37)
    for side in (7, grid_size):
        planes = [cv2.resize(p, (side, side), interpolation=cv2.INTER_CUBIC) for p in planes]
    return np.stack(list(planes), axis=-1).reshape(-1, _WIDTH)


class _GraphBuilder:
    def __init__(self, weights: Weights, quantised: bool) -> None:
        self._weights, self._quantised = weights, quantised
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add_node(
        self, kind: str, *inputs: str | np.ndarray, output_count: int = 1, **attributes: Any
    ) -> Any:
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        results = [f"{kind}_{len(self._nodes)}_{i}" for i in range(output_count)]
        self._nodes.append(helper.make_node(kind, names, results, **attributes))
        return results[0] if output_count == 1 else results

    def add_embedding(self, grid_size: int) -> str:
        kernel, bias = self._get_parameters("embeddings.patch_embeddings.projection")
        kernel = kernel.transpose(0, 2, 3, 1) / _STD
        bias = bias - (kernel * _MEAN).sum(axis=(1, 2, 3))
        published = self._weights["embeddings.position_embeddings"][0]
        positions = resample_position_embeddings(published[1:], grid_size) + bias
        pixels = self.add_node("Cast", "patches", to=TensorProto.FLOAT)
        tokens = self.add_node("MatMul", pixels, kernel.reshape(_WIDTH, -1).T / 255)
        positions = self.add_node("Gather", positions[None], "indices", axis=1)
        tokens = self.add_node("Add", tokens, positions)
        class_token = self._weights["embeddings.cls_token"] + published[0]
        return self.add_node("Concat", class_token, tokens, axis=1)

    def add_block(self, tokens: str, name: str) -> str:
        parts = [
            self._get_parameters(f"{name}attention.attention.{p}")
            for p in ("query", "key", "value")
        ]
        joined = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
        mixed = self._add_normalised_linear(tokens, f"{name}norm1", *joined)
        split = self.add_node("Split", mixed, output_count=3, axis=2, num_outputs=3)
        attended = self.add_node(
            "MultiHeadAttention", *split, num_heads=_HEAD_COUNT, domain="com.microsoft"
        )
        tokens = self._add_residual(
            tokens, attended, name, "attention.output.dense", "layer_scale1"
        )
        hidden = self._add_normalised_linear(
            tokens, f"{name}norm2", *self._get_parameters(f"{name}mlp.fc1")
        )
        return self._add_residual(
            tokens, self.add_node("Gelu", hidden), name, "mlp.fc2", "layer_scale2"
        )

    def serialise(self, tokens: str) -> bytes:
        self._nodes.append(helper.make_node("Identity", [tokens], ["tokens"]))
        inputs = [
            helper.make_tensor_value_info("patches", TensorProto.UINT8, ["N", _PATCH_VALUES]),
            helper.make_tensor_value_info("indices", TensorProto.INT64, ["N"]),
        ]
        output = helper.make_tensor_value_info(
            "tokens", TensorProto.FLOAT, [len(_OUTPUT_LAYERS), None, _WIDTH]
        )
        graph = helper.make_graph(self._nodes, "dinov2-small", inputs, [output], self._constants)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def _add_normalised_linear(
        self, x: str, norm: str, matrix: np.ndarray, bias: np.ndarray
    ) -> str:
        gain, shift = self._get_parameters(norm)
        bias, matrix = bias + matrix @ shift, matrix * gain
        # Split each input's range between activation and weight (SmoothQuant).
        balance = np.sqrt(np.abs(matrix).max(axis=0)) + 1e-6
        normalised = self.add_node("LayerNormalization", x, balance, epsilon=1e-6)
        return self._add_linear(normalised, matrix / balance, bias)

    def _add_residual(self, tokens: str, x: str, name: str, linear: str, layer_scale: str) -> str:
        matrix, bias = self._get_parameters(name + linear)
        scale = self._weights[f"{name}{layer_scale}.lambda1"]
        return self.add_node(
            "Add", tokens, self._add_linear(x, matrix * scale[:, None], bias * scale)
        )

    def _add_linear(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        if not self._quantised:
            return self.add_node("Add", self.add_node("MatMul", x, matrix.T), bias)
        step = np.abs(matrix).max(axis=1) / _MAX_QUANTISED_WEIGHT + 1e-12
        integers = np.round(matrix.T / step).astype(np.int8)
        return self.add_node(
            "DynamicQuantizeMatMul", x, integers, step, "", bias, domain="com.microsoft"
        )

    def _get_parameters(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        # Doubles, so that every processor rounds the folded weights alike.
        weight, bias = (self._weights[f"{name}.{part}"] for part in ("weight", "bias"))
        return weight.astype(float), bias.astype(float)

    def _add_constant(self, values: np.ndarray) -> str:
        name = f"constant_{len(self._constants)}"
        values = np.ascontiguousarray(values, np.float32 if values.dtype.kind == "f" else None)
        self._constants.append(numpy_helper.from_array(values, name))
        return name
