"""Score detections against annotated scenes: COCO average precision, recall and precision."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ...drivers import Box
from ..exchange.result_files import convert_box
from ..scene.geometry import Pose
from .results import DetectionScores

MIN_IOU = 0.5
"""The PASCAL VOC threshold, at which a detection and an annotation are the same object."""

IouType = Literal["segm", "bbox"]


@dataclass(frozen=True, eq=False)
class TrueObject:
    label: str
    box: Box
    mask: dict[str, Any] | None
    """COCO run lengths; None where only a box is annotated."""
    is_ignored: bool
    """Whether it need not be detected, and detecting it is no error: a crowd, or mostly hidden."""
    is_crowd: bool = False
    pose: Pose | None = None


@dataclass(frozen=True, eq=False)
class DetectedObject:
    label: str | None
    candidate: str
    """The first candidate, which is `label` unless the object is unknown."""
    score: float
    box: Box
    mask: dict[str, Any]
    pose: Pose | None = None
    pose_score: float = 0.0


class SceneObjects(NamedTuple):
    """One frame's annotations of taught classes, and its detections."""

    shape: tuple[int, int]
    truths: list[TrueObject]
    detections: list[DetectedObject]


class SceneMatches(NamedTuple):
    by_truth: list[DetectedObject | None]
    """For each annotation: the detection with its label, else the one that overlaps it most."""
    false_detections: list[DetectedObject]
    """Those that have a label and match no annotation of it."""


def choose_iou_type(scenes: Sequence[SceneObjects]) -> IouType:
    """Compare masks, unless an object is annotated with a box alone."""
    return "segm" if all(truth.mask for scene in scenes for truth in scene.truths) else "bbox"


def match_objects(scene: SceneObjects, iou_type: IouType) -> SceneMatches:
    """Match detections to annotations of their label greedily by score, as COCO does."""
    truths, detections = scene.truths, sorted(scene.detections, key=lambda d: -d.score)
    ious = np.zeros((len(detections), len(truths)))
    if ious.size:
        shapes = [
            [item.mask if iou_type == "segm" else convert_box(item.box) for item in items]
            for items in (detections, truths)
        ]
        ious = np.asarray(coco_mask.iou(*shapes, [truth.is_crowd for truth in truths]))  # pyright: ignore
    matches: list[DetectedObject | None] = [None] * len(truths)
    false_detections = []
    for detection, row in zip(detections, ious, strict=True):
        candidate_indices = [
            index
            for index, truth in enumerate(truths)
            if row[index] >= MIN_IOU and truth.label == detection.label
            if truth.is_crowd or matches[index] is None
        ]
        if candidate_indices:
            best = max(candidate_indices, key=lambda i: (not truths[i].is_ignored, row[i]))
            matches[best] = detection
        elif detection.label is not None:
            false_detections.append(detection)
    for index, column in enumerate(ious.T):
        if matches[index] is None and column.max(initial=0) >= MIN_IOU:
            overlapping = detections[column.argmax()]
            if overlapping.label != truths[index].label:  # Else it is another object's match.
                matches[index] = overlapping
    return SceneMatches(matches, false_detections)


def score_detections(
    scenes: Sequence[SceneObjects], matches: Sequence[SceneMatches], iou_type: IouType
) -> DetectionScores:
    pairs = [
        (truth, match)
        for scene, scene_matches in zip(scenes, matches, strict=True)
        for truth, match in zip(scene.truths, scene_matches.by_truth, strict=True)
        if not truth.is_ignored
    ]
    named_count = sum(d.label is not None for scene in scenes for d in scene.detections)
    false_count = sum(len(scene_matches.false_detections) for scene_matches in matches)
    right_count = sum(match is not None and match.label == truth.label for truth, match in pairs)
    precision = _compute_average_precision(scenes, iou_type) if pairs else None
    return DetectionScores(
        scenes=len(scenes),
        objects=len(pairs),
        mask_ap=precision if iou_type == "segm" else None,
        box_ap=precision if iou_type == "bbox" else None,
        found=to_percent(sum(match is not None for _, match in pairs), len(pairs)),
        recall=to_percent(right_count, len(pairs)),
        precision=to_percent(named_count - false_count, named_count),
    )


def to_percent(count: int, total: int) -> float | None:
    return 100 * count / total if total else None


def _compute_average_precision(scenes: Sequence[SceneObjects], iou_type: IouType) -> float:
    """Return COCO's AP over IoU 0.5 to 0.95 of the first candidates, in percent."""
    labels = dict.fromkeys(truth.label for scene in scenes for truth in scene.truths)
    category_ids = {label: index for index, label in enumerate(labels)}

    def build_row(image_id: int, label: str, item: TrueObject | DetectedObject) -> dict[str, Any]:
        box = convert_box(item.box)
        shape = {"segmentation": item.mask} if iou_type == "segm" else {"bbox": box}
        return {"image_id": image_id, "category_id": category_ids[label], **shape}

    images, annotations, results = [], [], []
    for image_id, (shape, truths, detections) in enumerate(scenes):
        images.append({"id": image_id, "height": shape[0], "width": shape[1]})
        for truth in truths:
            # COCOeval ignores only crowds. It reads `area` for its size ranges, which we omit.
            fields = {"id": len(annotations) + 1, "iscrowd": int(truth.is_ignored), "area": 1}
            annotations.append(build_row(image_id, truth.label, truth) | fields)
        results += [
            build_row(image_id, detection.candidate, detection) | {"score": detection.score}
            for detection in detections
            if detection.candidate in category_ids
        ]
    if not results:
        return 0.0
    with redirect_stdout(io.StringIO()):
        coco: Any = COCO()
        categories = [{"id": category_id} for category_id in category_ids.values()]
        coco.dataset = {
            "info": {},
            "images": images,
            "annotations": annotations,
            "categories": categories,
        }
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(results), iou_type)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * float(evaluation.stats[0])
