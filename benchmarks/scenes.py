"""Segmentation and recognition of whole scenes, on the real frames beside the checkout.

python benchmarks/scenes.py [--split teach] [--find-only]
"""

import argparse
import csv
import time
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from harness import DATA
from scipy.optimize import linear_sum_assignment

from rangesight.drivers import Box, Frame, sim
from rangesight.drivers.datasets import labelled_dataset
from rangesight.drivers.datasets.annotated_dataset import open_annotated_dataset
from rangesight.drivers.sim.primitives import Finish, SimObject, make_box_part
from rangesight.drivers.sources import open_source
from rangesight.models.attention import attend
from rangesight.models.region import Region, compute_box_iou
from rangesight.models.scene.find import SceneSettings, segment_objects

MIN_VISIBLE_FRACTION = 0.3
Tabletop = list[tuple[Frame, np.ndarray, dict[int, str]]]
"""A frame, each pixel's object from 1, and the objects' labels."""
Walk = list[tuple[Frame, dict[str, Box]]]
"""A frame and the listed boxes off its border, by CATEGORY/INSTANCE."""


def get_stem(frame: Frame) -> str:
    return Path(frame.name).stem.removesuffix("_depth")


def read_tabletop(split: str) -> Tabletop:
    labels = defaultdict(dict)
    with (DATA / "tabletop/truth/labels.csv").open() as file:
        for row in csv.DictReader(file):
            labels[row["scene"]][int(row["object"]) - 1] = row["label"]
    scenes = []
    for frame in open_source(str(DATA / "tabletop" / split)).frames():
        truth = cv2.imread(
            DATA / f"tabletop/truth/{get_stem(frame)}_objects.png", cv2.IMREAD_UNCHANGED
        )
        scenes.append((frame, np.maximum(truth, 1) - 1, labels[get_stem(frame)]))
    return scenes


def read_walk() -> Walk:
    boxes = defaultdict(dict)
    with (DATA / "walk/boxes.csv").open() as file:
        for row in csv.DictReader(file):
            left, top, right, bottom = (
                int(row[side]) for side in ("left", "top", "right", "bottom")
            )
            if left > 1 and top > 1 and right < 640 and bottom < 480:
                name = f"{row['category']}/{row['instance']}"
                boxes[f"{row['scene']}_{row['frame']}"][name] = left - 1, top - 1, right, bottom
    return [(frame, boxes[get_stem(frame)]) for frame in open_source(str(DATA / "walk")).frames()]


def count_overlaps(regions: list[Region], truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels that each region shares with each true object, and their summed sizes."""
    true = np.bincount(truth.ravel())[1:]
    common = [np.bincount(truth[r.window][r.mask], minlength=len(true) + 1)[1:] for r in regions]
    detected = np.array([region.mask.sum() for region in regions])
    return np.reshape(common, (len(regions), len(true))), detected[:, None] + true


def compute_overlap_f(regions: list[Region], truth: np.ndarray) -> float:
    """Match one to one on each pair's F; twice the matched pixels over the found and true ones."""
    common, sizes = count_overlaps(regions, truth)
    matched = common[linear_sum_assignment(common / sizes, maximize=True)].sum()
    return 2 * matched / (sum(region.mask.sum() for region in regions) + np.count_nonzero(truth))


def find_region_in_box(regions: list[Region], box: Box) -> Region | None:
    best = max(regions, key=lambda region: compute_box_iou(region.box, box), default=None)
    return best if best and compute_box_iou(best.box, box) >= 0.5 else None


def print_outcomes(title: str, outcomes: list[str]) -> None:
    """Print the fraction of outcomes that are "right", and what the others were."""
    counts = Counter(outcomes)
    right = counts.pop("right", 0)
    print(f"{title}: {right / len(outcomes):.1%} ({right} of {len(outcomes)})")
    for outcome, count in counts.most_common():
        print(f"    {count:3} {outcome}")


def evaluate_segmentation(tabletop: Tabletop, walk: Walk) -> None:
    scores, false_count = [], 0
    for frame, truth, _ in tabletop:
        regions = segment_objects(frame).regions
        scores.append(compute_overlap_f(regions, truth))
        false_count += sum(np.mean(truth[r.window][r.mask] > 0) < 0.5 for r in regions)
    print(f"tabletop overlap F: {mean(scores):.3f}; {false_count} regions that are no object")
    outcomes = []
    for frame, boxes in walk:
        regions = segment_objects(frame).regions
        outcomes += [
            "right" if find_region_in_box(regions, b) else f"{n} missed" for n, b in boxes.items()
        ]
    print_outcomes("walk boxes found", outcomes)


def evaluate_proposals(split: str) -> None:
    """Print class-agnostic recall on the annotated sets, with the image and from depth alone."""
    for name in (f"hots/{split}", f"ycbv/{split}", "pallet"):
        masks_by_frame = read_annotated_frames(name)
        for use_image in (True, False):
            best_ious, hypothesis_ious = [], []
            for frame, objects in masks_by_frame:
                result = segment_objects(frame, SceneSettings(use_image=use_image))
                for expected in objects:
                    iou = max(map(expected.compute_iou, result.regions), default=0)
                    best_ious.append(iou)
                    hypothesis_ious.append(
                        max([iou, *map(expected.compute_iou, result.alternatives)])
                    )
            recalls = (np.array(best_ious)[:, None] >= np.linspace(0.5, 0.95, 10)).mean(axis=0)
            print(
                f"{name}, {'with the image' if use_image else 'depth alone'}: "
                f"recall {recalls[0]:.1%} at IoU 0.5, {recalls.mean():.1%} over 0.5 to 0.95; "
                f"{np.mean(np.array(hypothesis_ious) >= 0.5):.1%} at 0.5 with alternatives"
            )
    counts = []
    for frame in open_source(str(DATA / "tof-box")).frames():
        height, width = frame.shape
        boxes = np.array([region.box for region in segment_objects(frame).regions])
        margins = np.minimum(boxes[:, :2], (width, height) - boxes[:, 2:]).min(axis=1)
        counts.append(f"{np.count_nonzero(margins > 0.05 * width)} of {len(boxes)}")
    print(f"tof-box, objects away from the image border: {', '.join(counts)}")


def read_annotated_frames(name: str) -> list[tuple[Frame, list[Region]]]:
    frames = []
    for scene in open_annotated_dataset(DATA / name).scenes:
        frame, instances = scene.load()
        visible = [i for i in instances if i.annotation.visible_fraction >= MIN_VISIBLE_FRACTION]
        frames.append((frame, [Region.from_mask(instance.mask) for instance in visible]))
    return frames


def evaluate_held_objects() -> None:
    """Render held objects at two sizes, with and without amplitude, with and without a wall."""
    rng, outcomes = np.random.default_rng(2), []
    wall = sim.Placed(SimObject("wall", (make_box_part((0, 1.5, 0), (8, 0.05, 8), Finish()),)))
    for seed, kind in product(range(24), sim.KINDS):
        camera = sim.SimCamera(
            table=False,
            elevation_deg=rng.uniform(0, 30),
            distance_m=rng.uniform(0.5, 1),
            size=((176, 144), (320, 240))[seed % 2],
            image="amplitude" if seed // 2 % 2 else None,
        )
        placed = sim.Placed(sim.instance(kind, seed), yaw_deg=rng.uniform(0, 360), held=True)
        frame, truth = sim.render([placed, wall] if seed // 4 % 2 else [placed], camera, seed)
        common, sizes = count_overlaps(
            segment_objects(frame).regions, truth.masks[0].astype(np.uint8)
        )
        is_right = common.size == 1 and (common / (sizes - common)).item() >= 0.7
        outcomes.append("right" if is_right else kind)
    print_outcomes("simulated held objects found alone, IoU 0.7", outcomes)


def evaluate_tabletop_labels(tabletop: Tabletop, directory: Path) -> None:
    from rangesight.models import Lesson, Model

    entries = labelled_dataset.scan_dataset(DATA / "tabletop-objects/teach")
    taught = {entry.label for entry in entries}
    outcomes = []
    with Model.open(directory / "tabletop.model", create=True) as model:
        model.teach_all(Lesson(e.label, e.load(), group=e.group) for e in entries)
        for frame, truth, labels in tabletop:
            detected = model.detect(frame)
            common, sizes = count_overlaps([recognition.region for recognition in detected], truth)
            for object_id, label in labels.items():
                hits = np.flatnonzero(3 * common[:, object_id - 1] >= sizes[:, object_id - 1])
                if label in taught:
                    outcomes.append(
                        _describe_outcome(label, detected[hits[0]].label)
                        if len(hits)
                        else f"{label} missed"
                    )
    print_outcomes("tabletop objects of taught kinds, found and named", outcomes)


def evaluate_walk_labels(walk: Walk, directory: Path) -> None:
    """Teach each object from its first, middle and last listed box; classify all the others."""
    from rangesight.models import Lesson, Model

    views_by_name = defaultdict(list)
    for frame, boxes in walk:
        for name, box in boxes.items():
            views_by_name[name].append((frame, box))
    outcomes = []
    with Model.open(directory / "walk.model", create=True) as model:
        lessons = []
        for name, views in views_by_name.items():
            for index in sorted({0, len(views) // 2, len(views) - 1}, reverse=True):
                frame, box = views.pop(index)
                boxed = replace(frame, box=box)
                lessons.append(Lesson(name.split("/")[0], boxed, attend(boxed)))
        model.teach_all(lessons)
        for name, views in views_by_name.items():
            for frame, box in views:
                if region := find_region_in_box(segment_objects(frame).regions, box):
                    outcomes.append(
                        _describe_outcome(
                            name.split("/")[0], model.classify_regions(frame, [region])[0].label
                        )
                    )
    print_outcomes("walk objects found, then named", outcomes)


def _describe_outcome(label: str, answer: str | None) -> str:
    return "right" if answer == label else f"{label} called {answer or 'unknown'}"


def measure_speed(tabletop: Tabletop, walk: Walk) -> None:
    placed = [
        sim.Placed(sim.instance(kind), 0.15 * (i - 1)) for i, kind in enumerate(sim.KINDS[:3])
    ]
    sets = {
        "tabletop, 640x480": [frame for frame, _, _ in tabletop],
        "walk, 640x480": [frame for frame, _ in walk],
        "simulated, 176x144": [sim.render(placed, seed=seed).frame for seed in range(30)],
    }
    for (name, frames), use_image in product(sets.items(), (False, True)):
        durations_ms = []
        for frame in frames:
            start_s = time.process_time()
            segment_objects(frame, SceneSettings(use_image=use_image))
            durations_ms.append((time.process_time() - start_s) * 1000)
        print(f"segmentation, {name}, {use_image=}: median {median(durations_ms):.1f} ms of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["teach", "test"], default="test")
    parser.add_argument("--find-only", action="store_true")
    arguments = parser.parse_args()
    scenes = read_tabletop(arguments.split), read_walk()
    evaluate_segmentation(*scenes)
    evaluate_proposals(arguments.split)
    evaluate_held_objects()
    measure_speed(*scenes)
    if not arguments.find_only:
        with TemporaryDirectory() as scratch:
            evaluate_tabletop_labels(scenes[0], Path(scratch))
            evaluate_walk_labels(scenes[1], Path(scratch))
