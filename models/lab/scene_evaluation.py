"""Score a model on annotated scenes: classification with the true regions, then detection."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from pycocotools import mask as coco_mask

from ...drivers import Frame
from ...drivers.datasets.annotations import AnnotatedDataset, AnnotatedScene
from ..exchange.annotated_scenes import (
    UnusableInstanceError,
    convert_annotated_pose,
    format_omissions,
    load_mesh_file,
    select_instance_region,
)
from ..exchange.result_files import compute_detection_score, encode_mask
from ..model import Model
from ..progress import Progress, ignore_progress
from ..region import Region
from ..scene.find import SceneSettings
from ..scene.geometry import Pose
from ..storage.example_repository import normalise_label
from .detection_metrics import (
    DetectedObject,
    SceneMatches,
    SceneObjects,
    TrueObject,
    choose_iou_type,
    match_objects,
    score_detections,
)
from .evaluation import ClassifiedView, list_taught_labels, summarise_views
from .pose_metrics import GROSS_ADD_S_M, PoseError, ReferenceShape, match_poses, score_poses
from .results import Evaluation, Miss
from .thumbnails import render_outlines
from .workers import add_error_context, map_with_progress


class _SceneResult(NamedTuple):
    objects: SceneObjects
    views: list[ClassifiedView]
    omissions: Counter[str]
    assumed: tuple[str, ...]


class _DetectionError(NamedTuple):
    kind: str
    scene: AnnotatedScene
    truth: TrueObject | None
    detections: list[DetectedObject]
    """Those to draw. The first is the answer, unless the object was not found."""


def evaluate_scenes(
    model: Model,
    dataset: AnnotatedDataset,
    mistake_count: int = 12,
    max_range_m: float | None = None,
    progress: Progress = ignore_progress,
    strictness: float | None = None,
    with_pose: bool = True,
) -> Evaluation:
    """Score `model` on `dataset`, with up to `mistake_count` mistakes and as many misses.

    With `with_pose`, poses are scored too where the data set has poses and meshes.
    """
    taught_labels = set(list_taught_labels(model))
    mesh_files = {normalise_label(label): file for label, file in dataset.meshes.items()}
    mesh_labels = sorted(mesh_files.keys() & taught_labels) if with_pose else []
    shapes = {
        label: ReferenceShape.from_mesh(load_mesh_file(file), file.diameter_m)
        for label, file in mesh_files.items()
        if label in mesh_labels and _has_annotated_axes(model, label)
    }
    evaluate = partial(_evaluate_scene, model, taught_labels, max_range_m, strictness, bool(shapes))
    results = list(map_with_progress(evaluate, dataset.scenes, "Detecting", progress))
    scenes = [result.objects for result in results]
    iou_type = choose_iou_type(scenes)
    matches = [match_objects(scene, iou_type) for scene in scenes]
    views = [view for result in results for view in result.views]
    assumptions = list(dict.fromkeys(line for result in results for line in result.assumed))
    pose_errors = [match_poses(scene, shapes) for scene in scenes]
    errors = _list_errors(dataset.scenes, scenes, matches, pose_errors)
    omissions = format_omissions(sum((result.omissions for result in results), Counter()))
    if labels := [label for label in mesh_labels if label not in shapes]:
        omissions.append(f"omitted the poses of {', '.join(labels)}: taught with no mesh or pose")
    return replace(
        summarise_views(model, views, mistake_count, assumptions, strictness),
        omissions=omissions,
        detection=score_detections(scenes, matches, iou_type),
        pose=score_poses(list(chain.from_iterable(pose_errors))) if shapes else None,
        misses=[_render_miss(error) for error in islice(errors, mistake_count)],
    )


def _has_annotated_axes(model: Model, label: str) -> bool:
    """Whether the class's axes were given. Otherwise they are those of its first view."""
    return model.get_mesh(label) is not None or any(e.pose for e in model.list_examples(label))


def _evaluate_scene(
    model: Model,
    taught_labels: Collection[str],
    max_range_m: float | None,
    strictness: float | None,
    with_pose: bool,
    scene: AnnotatedScene,
) -> _SceneResult:
    frame, instances = scene.load()
    truths, labels, regions, omissions = [], [], [], Counter[str]()
    for instance in instances:
        label, is_ignored = normalise_label(instance.annotation.label), False
        try:
            regions.append(select_instance_region(frame, instance, max_range_m))
            labels.append(label)
        except UnusableInstanceError as error:
            omissions[str(error)] += 1
            is_ignored = True
        if label in taught_labels:
            mask = None if instance.mask is None else encode_mask(instance.mask)
            annotation = instance.annotation
            pose = annotation.pose and convert_annotated_pose(annotation.pose)
            truths.append(
                TrueObject(label, instance.box, mask, is_ignored, annotation.is_crowd, pose)
            )
    with add_error_context(scene.name):
        predictions = model.classify_regions(frame, regions)
        recognitions = model.detect(
            frame, SceneSettings(max_range_m), pose=with_pose, strictness=strictness
        )
    views = [
        ClassifiedView(
            scene.name, label, prediction, partial(_load_view, scene, _encode_region(frame, region))
        )
        for label, region, prediction in zip(labels, regions, predictions, strict=True)
    ]
    detections = [
        DetectedObject(
            recognition.label,
            recognition.candidates[0].label,
            compute_detection_score(recognition),
            recognition.box,
            encode_mask(recognition.mask),
            recognition.pose and Pose.from_matrix(recognition.pose.to_camera),
            recognition.pose.score if recognition.pose else 0.0,
        )
        for recognition in recognitions
        if recognition.candidates
    ]
    objects = SceneObjects(frame.shape, truths, detections)
    return _SceneResult(objects, views, omissions, frame.assumed)


def _encode_region(frame: Frame, region: Region) -> dict[str, object]:
    return encode_mask(region.full_mask(frame.shape))


def _decode_region(mask: dict[str, object]) -> Region:
    return Region.from_mask(coco_mask.decode(mask).astype(bool))  # pyright: ignore[reportArgumentType]


def _load_view(scene: AnnotatedScene, mask: dict[str, object]) -> tuple[Frame, Region]:
    return scene.load()[0], _decode_region(mask)


def _list_errors(
    annotated_scenes: Sequence[AnnotatedScene],
    scenes: Sequence[SceneObjects],
    matches: Sequence[SceneMatches],
    pose_errors: Sequence[Sequence[PoseError]],
) -> Iterator[_DetectionError]:
    """Yield the errors of each kind in turn, so that a few of them show every kind."""
    errors: dict[str, list[_DetectionError]] = {}

    def add_error(error: _DetectionError) -> None:
        errors.setdefault(error.kind, []).append(error)

    for annotated, scene, scene_matches, scene_pose_errors in zip(
        annotated_scenes, scenes, matches, pose_errors, strict=True
    ):
        add_s_m = {error.truth: error.add_s_m for error in scene_pose_errors}
        for truth, match in zip(scene.truths, scene_matches.by_truth, strict=True):
            if truth.is_ignored:
                continue
            if match is None:
                add_error(_DetectionError("not found", annotated, truth, scene.detections))
            elif match.label != truth.label:
                kind = "unknown" if match.label is None else "wrong name"
                add_error(_DetectionError(kind, annotated, truth, [match]))
            elif add_s_m.get(truth, 0) > GROSS_ADD_S_M:
                kind = "wrong pose" if match.pose else "no pose"
                add_error(_DetectionError(kind, annotated, truth, [match]))
        for detection in scene_matches.false_detections:
            if detection not in scene_matches.by_truth:
                add_error(_DetectionError("false detection", annotated, None, [detection]))
    return filter(None, chain.from_iterable(zip_longest(*errors.values())))


def _render_miss(error: _DetectionError) -> Miss:
    kind, scene, truth, detections = error
    true_region = truth and (_decode_region(truth.mask) if truth.mask else Region.whole(truth.box))
    regions = [_decode_region(detection.mask) for detection in detections]
    figure = render_outlines(scene.name, scene.load()[0], true_region, regions)
    answer = None if kind == "not found" else detections[0].label
    return Miss(scene.name, kind, truth and truth.label, answer, figure)
