"""The default channels under harder conditions than the data sets have.

python benchmarks/conditions.py [robustness] [modality] [elevation] [size] [unrelated]
"""

import itertools
import math
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from harness import DATA

from rangesight.drivers import Frame, Lens, sim
from rangesight.drivers.datasets.labelled_dataset import scan_dataset
from rangesight.models import Lesson, Model
from rangesight.models.parallelism import limit_native_threads

SR4000_FOCAL_PX = 230
Transform = Callable[[Frame], Frame]


def convert_to_grey(frame: Frame) -> Frame:
    return replace(frame, image=cv2.cvtColor(frame.image, cv2.COLOR_RGB2GRAY), image_kind=None)


def remove_image(frame: Frame) -> Frame:
    return replace(frame, image=None, image_kind=None)


def remove_mask(frame: Frame) -> Frame:
    return replace(frame, mask=None)


def scale_colours(frame: Frame, gains: Sequence[float]) -> Frame:
    return replace(frame, image=np.clip(frame.image * np.array(gains), 0, 255).astype(np.uint8))


def resize_frame(frame: Frame, scale: float) -> Frame:
    def resize(layer: np.ndarray, interpolation: int = cv2.INTER_NEAREST_EXACT) -> np.ndarray:
        return cv2.resize(layer, None, fx=scale, fy=scale, interpolation=interpolation)

    mask = None if frame.mask is None else resize(frame.mask.astype(np.uint8))
    lens = Lens(frame.lens.fx * scale, frame.lens.fy * scale)
    return Frame(resize(frame.depth_m), resize(frame.image, cv2.INTER_AREA), None, lens, mask)


def simulate_sr4000(frame: Frame) -> Frame:
    return resize_frame(convert_to_grey(frame), SR4000_FOCAL_PX / frame.lens.fx)


def roll_frame(frame: Frame, angle_deg: float) -> Frame:
    (height, width), side = frame.shape, math.ceil(math.hypot(*frame.shape))
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), angle_deg, 1)
    matrix[:, 2] += (side - width) / 2, (side - height) / 2

    def warp(layer: np.ndarray, interpolation: int = cv2.INTER_NEAREST) -> np.ndarray:
        return cv2.warpAffine(layer, matrix, (side, side), flags=interpolation)

    image, mask = warp(frame.image, cv2.INTER_LINEAR), warp(frame.mask.astype(np.uint8))
    return Frame(warp(frame.depth_m), image, None, Lens(frame.lens.fx, frame.lens.fy), mask)


def occlude_third(frame: Frame, side_index: int) -> Frame:
    rows, columns = np.indices(frame.shape)
    offsets = (columns, -columns, rows, -rows)[side_index]
    return replace(frame, mask=frame.mask & (offsets <= np.quantile(offsets[frame.mask], 2 / 3)))


def load_lessons(directory: str, transform: Transform = replace) -> list[Lesson]:
    return [Lesson(e.label, transform(e.load())) for e in scan_dataset(DATA / directory)]


def select_five_per_class(lessons: Sequence[Lesson]) -> list[Lesson]:
    classes = [list(group) for _, group in itertools.groupby(lessons, lambda x: x.label)]
    return [c[i] for c in classes for i in sorted({round(k * (len(c) - 1) / 4) for k in range(5)})]


@contextmanager
def teach_model(lessons: Sequence[Lesson]) -> Iterator[Model]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Model.open(Path(directory, "model.rsm"), create=True) as model,
    ):
        model.teach_all(lessons)
        yield model


def format_scores(model: Model, queries: Sequence[Lesson]) -> str:
    results = [(query.label, model.classify(query.frame)) for query in queries]
    taught = [(label, result) for label, result in results if label in model.list_labels()]
    error = np.mean([result.candidates[0].label != label for label, result in taught])
    named = np.mean([result.label == label for label, result in taught])
    scores = f"error {error:.1%}, named right {named:.1%}"
    if rejections := [r.label is None for label, r in results if label not in model.list_labels()]:
        scores += f", untaught refused {np.mean(rejections):.1%}"
    return scores


def benchmark_robustness() -> None:
    rng = np.random.default_rng(0)
    transforms: dict[str, Transform] = {
        "unchanged": replace,
        "any roll": lambda frame: roll_frame(frame, rng.uniform(0, 360)),
        "half the brightness": lambda frame: scale_colours(frame, (0.5, 0.5, 0.5)),
        "a warm tint": lambda frame: scale_colours(frame, (1.15, 1, 0.75)),
        "a third hidden": lambda frame: occlude_third(frame, rng.integers(4)),
        "a third of the resolution": lambda frame: resize_frame(frame, 1 / 3),
    }
    conditions = {
        name: [
            query
            for split in ("test", "untaught")
            for query in load_lessons(f"tabletop-objects/{split}", transform)
        ]
        for name, transform in transforms.items()
    }
    lessons = load_lessons("tabletop-objects/teach")
    for title, subset in (("all views", lessons), ("five views", select_five_per_class(lessons))):
        with teach_model(subset) as model:
            for name, queries in conditions.items():
                print(f"tabletop-objects, {title}, {name}: {format_scores(model, queries)}")


def benchmark_modality() -> None:
    for name in ("hands", "tabletop-objects", "rooms"):
        for transform in (convert_to_grey, simulate_sr4000, remove_image, remove_mask):
            with teach_model(load_lessons(f"{name}/teach", transform)) as model:
                scores = format_scores(model, load_lessons(f"{name}/test", transform))
                print(f"{name}, {transform.__name__}: {scores}")
        with teach_model(load_lessons(f"{name}/teach")) as model:
            for transform in (convert_to_grey, remove_image, remove_mask):
                scores = format_scores(model, load_lessons(f"{name}/test", transform))
                print(f"{name}, {transform.__name__} in queries only: {scores}")


def render_lesson(label: str, sim_object: sim.SimObject, yaw_deg: float, **camera: float) -> Lesson:
    seed = round(yaw_deg + 1000 * camera.get("distance_m", 0))
    frame, _ = sim.render([sim.Placed(sim_object, 0, 0, yaw_deg)], sim.SimCamera(**camera), seed)
    return Lesson(label, frame)


def render_turntable(yaws_deg: Sequence[float], **camera: float) -> list[Lesson]:
    cases = itertools.product(sim.KINDS, yaws_deg)
    return [render_lesson(kind, sim.instance(kind, 0), yaw, **camera) for kind, yaw in cases]


def render_twins(shape: sim.SimObject, yaws_deg: range, distances_m: Sequence[float]) -> list:
    cases = itertools.product((1, 1.2), yaws_deg, distances_m)
    return [render_lesson(f"x{k}", shape.scaled(k), yaw, distance_m=d) for k, yaw, d in cases]


def benchmark_elevation() -> None:
    with teach_model(render_turntable((0, 90, 180, 270), elevation_deg=30)) as model:
        for degrees in (30, 45, 60):
            scores = format_scores(
                model, render_turntable(range(20, 360, 45), elevation_deg=degrees)
            )
            print(f"simulated, four views taught from 30 degrees, queries from {degrees}: {scores}")


def benchmark_size() -> None:
    shapes = {"box": sim.box(0.1, 0.07, 0.06), "can": sim.cylinder(0.035, 0.1)}
    others = [lesson for lesson in render_turntable(range(0, 360, 60)) if lesson.label != "cup"]
    for name, shape in (shapes | {"cup": sim.instance("cup", 5)}).items():
        twins = render_twins(shape, range(0, 360, 45), (0.8,))
        queries = render_twins(shape, range(10, 360, 70), (0.5, 0.75, 1.0, 1.25, 1.5))
        for title, lessons in (("alone", twins), ("among 7 kinds", twins + others)):
            with teach_model(lessons) as model:
                print(f"simulated {name}, 20 % apart, {title}: {format_scores(model, queries)}")
        doubled = [render_lesson("", shape.scaled(2), y, distance_m=1.2) for y in range(5, 360, 30)]
        with teach_model(twins[: len(twins) // 2]) as model:
            refused = np.mean([model.classify(query.frame).label is None for query in doubled])
            print(f"  one class, at twice its size: {refused:.0%} unknown")


def benchmark_unrelated() -> None:
    for name, source in (("hands", "rooms"), ("tabletop-objects", "hands"), ("rooms", "hands")):
        queries = load_lessons(f"{name}/test")
        with teach_model(load_lessons(f"{name}/teach")) as model:
            before = format_scores(model, queries)
            model.teach_all(Lesson("new", x.frame) for x in load_lessons(f"{source}/teach")[:10])
            print(f"{name}: {before}; with an unrelated class: {format_scores(model, queries)}")


BENCHMARKS = {
    "robustness": benchmark_robustness,
    "modality": benchmark_modality,
    "elevation": benchmark_elevation,
    "size": benchmark_size,
    "unrelated": benchmark_unrelated,
}

if __name__ == "__main__":
    limit_native_threads()
    for benchmark_name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[benchmark_name]()
