"""Time and memory as a model grows from 10 classes to 500, with the default channels. Linux only.

    python benchmarks/scale.py [--examples 4] [--keep DIRECTORY]

Even classes are simulated objects, and odd ones are real crops. Each example is its class's view,
rotated, shifted and tinted. Teaching takes most of the run, so with `--keep` the models in
DIRECTORY are used again, and the teaching ratio is measured only when they are first made.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import cv2
import numpy as np
from harness import DATA, Form, measure_duration_s, post_forms, run_server

from rangesight.drivers import Frame, message, sim
from rangesight.drivers.datasets import labelled_dataset
from rangesight.models import Lesson, Model, snapshot
from rangesight.models.attention import attend
from rangesight.models.parallelism import limit_native_threads
from rangesight.models.view import cut_out
from rangesight.service.runtime.multipart import MESSAGE

SMALL, MEDIUM, LARGE = CLASS_COUNTS = (10, 50, 500)
QUERY_INDEX = 1000
"""Views from this index on are never taught."""
QUERY_COUNT, ROUND_COUNT, START_COUNT = 40, 3, 3


class Row(NamedTuple):
    name: str
    value: float
    limit: float


@cache
def list_crops() -> list[labelled_dataset.DatasetEntry]:
    return labelled_dataset.scan_dataset(DATA / "rooms/teach")


@cache
def load_class_view(class_index: int) -> Frame:
    if class_index % 2:
        return list_crops()[class_index * 37 % len(list_crops())].load()
    instance, kind_index = divmod(class_index // 2, len(sim.KINDS))
    camera = sim.SimCamera(image="colour")
    frame = sim.view(sim.KINDS[kind_index], instance, 0, camera=camera, masks=True)
    return cut_out(frame, attend(frame))


def make_frame(class_index: int, view_index: int) -> Frame:
    random, view = np.random.default_rng([class_index, view_index]), load_class_view(class_index)
    height, width = view.shape
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), random.uniform(-20, 20), 1)
    transform[:, 2] += random.uniform(-0.1, 0.1, 2) * (width, height)
    tinted = np.clip(view.image * random.uniform(0.8, 1.2, 3), 0, 255).astype(np.uint8)
    depth_m, image, mask = (
        cv2.warpAffine(layer, transform, (width, height), flags=cv2.INTER_NEAREST)
        for layer in (view.depth_m, tinted, view.mask.astype(np.uint8))
    )
    return Frame(depth_m, image, lens=view.lens, mask=mask if mask.any() else None)


def generate_lessons(class_count: int, example_count: int) -> Iterator[Lesson]:
    for class_index in range(class_count):
        for view_index in range(example_count):
            yield Lesson(f"object {class_index}", make_frame(class_index, view_index))


def measure_teaching_s(path: Path, class_count: int, example_count: int) -> float:
    """Return the time to store, describe, augment, fit and index."""
    lessons = list(generate_lessons(class_count, example_count))
    with Model.open(path, create=True, keep_empty=False) as model:
        duration_s = measure_duration_s(lambda: model.teach_all(lessons))
    print(f"{class_count} classes: taught in {duration_s:.1f} s, {path.stat().st_size >> 20} MB")
    return duration_s


def measure_query_ratio(small: Model, large: Model) -> float:
    """Return the ratio of the median times for the same views, classified alternately."""
    frames = [make_frame(n % SMALL, QUERY_INDEX + n) for n in range(QUERY_COUNT)]
    durations_s = [
        [measure_duration_s(partial(model.classify, frame)) for model in (small, large)]
        for frame in frames * ROUND_COUNT
    ]
    medians_ms, means_ms = (1000 * f(durations_s, axis=0) for f in (np.median, np.mean))
    print(f"ms an object, {SMALL} and {LARGE} classes: median", medians_ms.round(1), end=", ")
    print("mean", means_ms.round(1))
    return medians_ms[1] / medians_ms[0]


def print_shortlist_agreement(model: Model) -> None:
    class_indices = range(0, LARGE, 5)
    frames = [make_frame(class_index, QUERY_INDEX) for class_index in class_indices]

    def list_first_candidates() -> np.ndarray:
        return np.array([model.classify(frame).candidates[0].label for frame in frames])

    labels = list_first_candidates()
    with mock.patch.object(snapshot, "SHORTLIST_SIZE", LARGE):
        agreement = np.mean(labels == list_first_candidates())
    accuracy = np.mean(labels == [f"object {index}" for index in class_indices])
    print(f"first candidate as with exact search: {agreement:.0%}; correct: {accuracy:.0%}")


def measure_ready_s(path: Path) -> float:
    start_s = time.perf_counter()
    with run_server(path):
        return time.perf_counter() - start_s


def measure_peak_mb(path: Path, class_count: int, scratch: Path) -> float:
    """Serve a copy, query its classes, teach another, and wait for the refit."""

    def encode_request(class_index: int) -> Form:
        return Form(message.encode(make_frame(class_index, QUERY_INDEX)), MESSAGE)

    with run_server(Path(shutil.copy(path, scratch / "served.rsm"))) as server:
        post_requests = partial(post_forms, server.url)
        post_requests("/v1/classify", list(map(encode_request, range(class_count))))
        request = [encode_request(class_count)]
        (taught,), (teach_s,) = post_requests("/v1/classes/new/examples", request)
        while post_requests("/v1/classify", request)[0][0]["revision"] == taught["revision"]:
            time.sleep(0.2)
        print(f"{class_count} classes: a new class answers after {teach_s:.2f} s")
        return server.read_peak_memory_mb()


def measure_rows(directory: Path, scratch: Path, example_count: int) -> Iterator[Row]:
    paths = {count: directory / f"{count}x{example_count}.rsm" for count in CLASS_COUNTS}
    # The smallest comes first, and absorbs the compilation.
    teaching_s = {
        count: measure_teaching_s(path, count, example_count)
        for count, path in paths.items()
        if not path.exists()
    }
    if len(teaching_s) == len(paths):
        yield Row("teaching 10 times the examples, x", teaching_s[LARGE] / teaching_s[MEDIUM], 12)
    with ExitStack() as stack:
        # Opened for writing, so that a kept model's outdated caches are rebuilt here, once.
        small, _, large = (stack.enter_context(Model.open(path)) for path in paths.values())
        yield Row(
            f"time an object, {LARGE} against {SMALL}, x", measure_query_ratio(small, large), 1.3
        )
        print_shortlist_agreement(large)
    for count, limit_mb in ((MEDIUM, 700), (LARGE, 2500)):
        peak_mb = measure_peak_mb(paths[count], count, scratch)
        yield Row(f"peak memory with {count} classes, MB", peak_mb, limit_mb)
    ready_s = statistics.median(measure_ready_s(paths[LARGE]) for _ in range(START_COUNT))
    yield Row(f"ready with {LARGE} classes, s", ready_s, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--examples", type=int, default=4, help="a class (default: %(default)s)")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY")
    options = parser.parse_args()
    limit_native_threads()
    with tempfile.TemporaryDirectory() as scratch:
        directory = options.keep or Path(scratch)
        directory.mkdir(parents=True, exist_ok=True)
        rows = list(measure_rows(directory, Path(scratch), options.examples))
    print(f"\nWith {options.examples} examples a class:")
    for name, value, limit in rows:
        print("pass" if value <= limit else "FAIL", f"{name:40}{value:8.2f}  (limit {limit})")
    sys.exit(any(row.value > row.limit for row in rows))


if __name__ == "__main__":
    main()
