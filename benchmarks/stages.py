"""How near the main stages are to their limits, and where HNSW overtakes exact search.

python benchmarks/stages.py
"""

import struct
from functools import partial

import deflate
import numpy as np
import onnxruntime
from harness import DATA, measure_median_ms
from onnx import TensorProto, helper, numpy_helper

from rangesight.drivers import frame_builder
from rangesight.drivers.datasets import labelled_dataset
from rangesight.models import parallelism
from rangesight.models.attention import attend
from rangesight.models.backbones.backbone import GRID_SIZE, INPUT_PX
from rangesight.models.backbones.onnx_backbone import load_backbone
from rangesight.models.channels import resolve_channels
from rangesight.models.matching.hnsw_graph import build_links
from rangesight.models.matching.index import HNSW_MIN_VECTOR_COUNT, ClassIndex
from rangesight.models.matching.metric import compute_principal_axes
from rangesight.models.view import View, cut_out


def measure_peak_operations_per_ms() -> float:
    """ONNX Runtime's rate on one large int8 product, on one thread."""
    side = 1024
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["a", "b"], ["c"])],
        "peak",
        [helper.make_tensor_value_info("a", TensorProto.UINT8, [side, side])],
        [helper.make_tensor_value_info("c", TensorProto.INT32, [side, side])],
        [numpy_helper.from_array(np.ones((side, side), np.int8), "b")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    inputs = {"a": np.ones((side, side), np.uint8)}
    return 2 * side**3 / measure_median_ms(lambda _: session.run(None, inputs), range(30))


def benchmark_network() -> None:
    image = np.random.default_rng(0).integers(0, 256, (INPUT_PX, INPUT_PX, 3), np.uint8)
    backbone = load_backbone()
    single_ms, parallel_ms = (
        measure_median_ms(partial(variant.compute_tokens, image), [np.arange(GRID_SIZE**2)] * 100)
        for variant in (backbone, backbone.multithreaded)
    )
    operations = 2 * (GRID_SIZE**2 + 1) * 12 * 12 * 384**2
    peak_ms = operations / measure_peak_operations_per_ms()
    print(
        f"network: {single_ms:.1f} ms on one core, {single_ms / parallel_ms:.1f}x as fast on all; "
        f"its products at the peak int8 rate would take {peak_ms / single_ms:.0%} of that"
    )


def extract_idat(png: bytes) -> bytes:
    chunks, offset = [], 8
    while offset < len(png):
        length, kind = struct.unpack_from(">I4s", png, offset)
        chunks += [png[offset + 8 : offset + 8 + length]] * (kind == b"IDAT")
        offset += length + 12
    return b"".join(chunks)


def benchmark_decoding() -> None:
    for directory in ("hands/test/b", "tabletop/test"):
        depths = sorted((DATA / directory).glob("*_depth.png"))
        colours = [path.with_name(path.name.replace("_depth", "_color")) for path in depths]
        pairs = [(d.read_bytes(), c.read_bytes()) for d, c in zip(depths, colours, strict=True)]
        total_ms = measure_median_ms(lambda pair: frame_builder.decode_frame(*pair), pairs * 3)
        streams = [[extract_idat(png) for png in pair] for pair in pairs]
        inflate_ms = measure_median_ms(
            lambda s: [deflate.zlib_decompress(x, 1 << 20) for x in s], streams * 3
        )
        print(f"decoding {directory}: {total_ms:.2f} ms, inflating {inflate_ms / total_ms:.0%}")


def compare_searches(kind: str, views: list[np.ndarray], sizes: tuple[int, ...]) -> None:
    """Hold out every twelfth of `views`, each (N, D), as a query."""
    queries = [rows[::3] if kind == "local" else rows[:1] for rows in views[::12]]
    pool = np.concatenate([rows for index, rows in enumerate(views) if index % 12])
    print(f"{kind} channel, with a graph from {HNSW_MIN_VECTOR_COUNT[kind]:,} vectors:")
    for size in sizes:
        vectors = np.random.default_rng(0).permutation(pool)[:size]
        indices = ClassIndex(vectors), ClassIndex(vectors, build_links(vectors))
        exact_ms, graph_ms = (
            measure_median_ms(index.search_nearest, queries * 3) for index in indices
        )
        expected, actual = ([index.search_nearest(q) for q in queries] for index in indices)
        recall = np.isclose(actual, expected, atol=1e-4).mean()
        print(f"  {size:6,} vectors: HNSW {exact_ms / graph_ms:.1f}x as fast, recall {recall:.1%}")


def benchmark_search() -> None:
    sift, network = resolve_channels("sift-dd,network")
    frames = [entry.load() for entry in labelled_dataset.scan_dataset(DATA / "hands/test")]
    backbone = load_backbone()
    views = [View(cut_out(frame, attend(frame)), backbone=backbone) for frame in frames]
    descriptors = [sift.descriptors(view, {}) for view in views]
    axes = compute_principal_axes(np.concatenate(descriptors), 40)
    sizes = (1000, 2000, 4000, 8000, 16000, 32000)
    compare_searches("local", [rows @ axes.T for rows in descriptors], sizes)
    stacks = [network.compute_augmented_descriptors(view, {}) for view in views[::2]]
    compare_searches("whole", [s[:, 0].astype(np.float32) for s in stacks], (250, 500, 1000, 1980))


if __name__ == "__main__":
    parallelism.limit_native_threads()
    benchmark_network()
    benchmark_decoding()
    benchmark_search()
