"""Teach from the scenes of a BOP split or a COCO file."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from ...drivers import Frame, InputError
from ...drivers.datasets.annotations import (
    AnnotatedDataset,
    AnnotatedPose,
    AnnotatedScene,
    Annotation,
    Instance,
    MeshFile,
)
from ...drivers.datasets.labelled_dataset import DatasetEntry
from ..attention import attend
from ..mesh import Mesh
from ..mesh.loading import load_mesh
from ..model import MIN_EXAMPLE_PIXELS
from ..region import Region
from ..scene.geometry import METRES_PER_UNIT, Pose
from ..storage.example_repository import Lesson
from .teaching_set import TeachingSet

MIN_VISIBLE_FRACTION = 0.3
"""A less visible object is neither taught nor scored: its fragment does not identify it."""


class UnusableInstanceError(InputError):
    """An annotated object cannot be taught or scored. The message follows a count of them."""


def select_instance_region(frame: Frame, instance: Instance, max_range_m: float | None) -> Region:
    """Return the pixels of `instance` as a query with its mask or box would get them."""
    if instance.annotation.is_crowd:
        raise UnusableInstanceError("marked as a crowd")
    if instance.annotation.visible_fraction < MIN_VISIBLE_FRACTION:
        raise UnusableInstanceError(f"less than {MIN_VISIBLE_FRACTION:.0%} visible")
    try:
        region = attend(instance.apply(frame), max_range_m)
    except InputError as error:
        raise InputError(f"{frame.name}: {error}") from None
    if np.count_nonzero(region.mask) < MIN_EXAMPLE_PIXELS:
        raise UnusableInstanceError(f"smaller than {MIN_EXAMPLE_PIXELS} pixels")
    return region


def format_omissions(reason_counts: Counter[str]) -> list[str]:
    return [f"omitted {count:,} annotation(s) {reason}" for reason, count in reason_counts.items()]


def load_mesh_file(mesh_file: MeshFile) -> Mesh:
    units = {metres: name for name, metres in METRES_PER_UNIT.items()}[mesh_file.unit_m]
    return load_mesh(mesh_file.path, units)


def convert_annotated_pose(pose: AnnotatedPose) -> Pose:
    """Return `pose` with its rotation made orthonormal: published ones are rounded."""
    return Pose(Rotation.from_matrix(pose.rotation).as_matrix(), pose.translation_m, "camera")


def list_annotated_views(dataset: AnnotatedDataset) -> list[DatasetEntry]:
    """Return each sufficiently visible annotation as a frame with its mask or box."""

    def load_view(scene: AnnotatedScene, annotation: Annotation) -> Frame:
        frame, instances = scene.load()
        for instance in instances:
            if instance.annotation is annotation:
                return instance.apply(frame)
        raise InputError(f"{scene.name}: the annotation of {annotation.label!r} has no pixels")

    return [
        DatasetEntry(
            annotation.label, scene.group, scene.name, partial(load_view, scene, annotation)
        )
        for scene in dataset.scenes
        for annotation in scene.annotations
        if annotation.visible_fraction >= MIN_VISIBLE_FRACTION and not annotation.is_crowd
    ]


def read_annotated_scenes(dataset: AnnotatedDataset, max_range_m: float | None) -> TeachingSet:
    """Return one lesson for each usable annotation, with the data set's poses and meshes."""
    notes: list[str] = []

    def generate_lessons() -> Iterator[Lesson]:
        omissions: Counter[str] = Counter()
        lesson_count = 0
        for scene in (scene for scene in dataset.scenes if scene.annotations):
            frame, instances = scene.load()
            for instance in instances:
                try:
                    region = select_instance_region(frame, instance, max_range_m)
                except UnusableInstanceError as error:
                    omissions[str(error)] += 1
                    continue
                annotation = instance.annotation
                pose = annotation.pose and convert_annotated_pose(annotation.pose)
                lesson_count += 1
                yield Lesson(annotation.label, frame, region, scene.group, pose=pose)
        notes.extend(format_omissions(omissions))
        if not lesson_count:
            raise InputError("; ".join(["the data set has no annotation to teach", *notes]))

    meshes = {label: load_mesh_file(mesh_file) for label, mesh_file in dataset.meshes.items()}
    total = sum(len(scene.annotations) for scene in dataset.scenes)
    return TeachingSet(generate_lessons(), total, meshes, notes=notes)
