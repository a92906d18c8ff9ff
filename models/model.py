"""`Model`: teaching and recognition, behind every interface. `ModelStore` adds the editing."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from ..drivers import Frame, InputError
from ..drivers.errors import NotFoundError
from .attention import attend
from .depth_plausibility import check_depth_unit
from .mesh import Mesh
from .mesh.views import MESH_GROUP, render_teaching_views
from .model_store import ModelStore
from .parallelism import LoadCounter
from .pipeline import Pipeline
from .progress import Progress, ignore_progress
from .region import Region
from .results import Prediction, Recognition
from .scene.find import SceneSettings, warm_up_segmentation
from .scene.geometry import Pose
from .storage.change_coordinator import resolve_features
from .storage.database import ModelDatabase
from .storage.example_repository import (
    MAX_EXAMPLES,
    Lesson,
    TeachResult,
    normalise_label,
)
from .storage.snapshot_manager import SnapshotManager
from .view import cut_out
from .warmup_frames import make_warmup_frame

if TYPE_CHECKING:
    from .pose.estimator import RegistrationPoseEstimator

MIN_EXAMPLE_PIXELS = 16
"""A smaller mask has no shape or texture to describe."""
_DEPTH_SAMPLE_COUNT = 64
"""How many examples are read to test an assumed depth unit."""


class Model(ModelStore):
    """An open model file. It is thread-safe, and recognition never waits for teaching."""

    def __init__(
        self, database: ModelDatabase, snapshots: SnapshotManager, progress: Progress
    ) -> None:
        super().__init__(database, snapshots, progress)
        self._mesh_count = (-1, 0)
        """A revision, and the number of meshes that it has."""

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        channels: str | Sequence[str] | None = None,
        fusion: str | None = None,
        create: bool = False,
        read_only: bool = False,
        refit: bool = True,
        progress: Progress | None = None,
        keep_empty: bool = True,
    ) -> Self:
        """Open a model, or with `create` start one. Other channels or fusion rebuild it.

        Only one process at a time may open a model for writing. If the stored fit is out of date,
        a reader refits in memory, unless `refit` is false. Without `keep_empty`, a new model's
        file appears only with its first change.
        """
        path, progress = Path(path), progress or ignore_progress
        database = ModelDatabase(path, create, read_only)
        try:
            snapshots = SnapshotManager(
                database, *resolve_features(database, channels, fusion), progress
            )
            if read_only and refit:
                snapshots.refit(progress)
            if keep_empty:
                database.publish()
            return cls(database, snapshots, progress)
        except BaseException:
            database.close()
            raise

    def warm_up(self) -> None:
        """Compile all that a first request would."""
        # First, because a program's worker processes compile the other kernels meanwhile.
        if self._count_meshes():
            self.pose_estimator.warm_up()
        frame = make_warmup_frame()
        self.classify(frame)
        self.classify(replace(frame, mask=None))
        self.classify(replace(frame, mask=None).cropped((58, 42, 118, 102)))
        self.detect(replace(frame, mask=None))
        warm_up_segmentation()

    @property
    def load_counter(self) -> LoadCounter:
        """While another thread has a job in it, a classification uses only one core."""
        return self._snapshot.config.load

    def classify_regions(
        self, frame: Frame, regions: Sequence[Region], explain: bool = False, screen: bool = False
    ) -> list[Prediction]:
        """Name each region, all by one revision. `screen` saves time where few are objects."""
        verify = self.pose_estimator.verify_prediction if self._count_meshes() else None
        return self._snapshot.classify_regions(frame, regions, explain, screen, verify)

    def classify(
        self,
        frame: Frame,
        explain: bool = False,
        max_range_m: float | None = None,
        pose: bool = False,
        camera_pose: Pose | None = None,
        strictness: float | None = None,
    ) -> Recognition:
        """Name one object: the frame's mask, the object in its box, or its most salient one.

        `pose` adds the object's pose and pick. Positions are in the frame of `camera_pose`.
        `strictness` overrides the model's for this call.
        """
        check_depth_unit(frame, self._sample_examples())
        settings = SceneSettings(max_range_m, pose=camera_pose)
        return self._build_pipeline(pose, strictness).classify(frame, settings, explain)

    def detect(
        self,
        frame: Frame,
        settings: SceneSettings | None = None,
        explain: bool = False,
        pose: bool = False,
        strictness: float | None = None,
    ) -> list[Recognition]:
        """Find and name every object; with a mask or box, those that lie mostly inside it."""
        check_depth_unit(frame, self._sample_examples())
        pipeline = self._build_pipeline(pose, strictness)
        return pipeline.detect(frame, settings or SceneSettings(), explain)

    @cached_property
    def pose_estimator(self) -> "RegistrationPoseEstimator":
        """The pose stage, with its cache of object models. It is imported on first use."""
        from .pose.estimator import RegistrationPoseEstimator

        return RegistrationPoseEstimator(self)

    def teach(
        self,
        label: str,
        frame: Frame,
        region: Region | None = None,
        group: str | None = None,
        camera: str | None = None,
        pose: Pose | None = None,
    ) -> TeachResult:
        """Teach one view. On return it is stored and counts in answers; the refit follows.

        Content that is stored already is corrected: see `TeachResult.moved_from` and `updated`.
        """
        lesson = Lesson(normalise_label(label), frame, region, group, camera, pose)
        cutout = self._cut_out_lesson(lesson)
        with self._changes.begin_change("teach") as (repository, _):
            return repository.add_example(lesson, cutout)

    def teach_all(
        self,
        lessons: Iterable[Lesson],
        total: int | None = None,
        meshes: Mapping[str, Mesh] | None = None,
    ) -> list[TeachResult]:
        """Teach many views as one change, and fit.

        `total` is for the progress report. `meshes` are stored by label, as by `set_mesh`.
        """
        results: list[TeachResult] = []
        first_uses: dict[int, tuple[str, str]] = {}
        with self._changes.begin_change("teach", refit=True) as (repository, _):
            for lesson in lessons:
                result = repository.add_example(lesson, self._cut_out_lesson(lesson))
                label, name = normalise_label(lesson.label), lesson.frame.name
                first_label, first_name = first_uses.setdefault(result.id, (label, name))
                if first_label != label:
                    raise InputError(
                        f"the same view is given as {first_label!r} ({first_name}) and as "
                        f"{label!r} ({name}): remove one"
                    )
                results.append(result)
                if len(first_uses) > MAX_EXAMPLES:
                    repository.check_limits()
                self._progress("Reading", len(results), total or len(results))
            for label, mesh in (meshes or {}).items():
                self.set_mesh(label, mesh)
        return results

    def teach_mesh(self, label: str, mesh: Mesh) -> list[TeachResult]:
        """Teach a class from views rendered of `mesh`, and store it in place of any other mesh."""
        lessons = [
            Lesson(label, view.frame, group=MESH_GROUP, pose=view.pose)
            for view in render_teaching_views(mesh)
        ]
        if not lessons:
            raise InputError("the mesh is too thin to be seen from any side")
        with self._changes.begin_change("teach_mesh", refit=True):
            with suppress(NotFoundError):
                self.forget_mesh(label)
            return self.teach_all(lessons, len(lessons), {label: mesh})

    def teach_grasp(self, label: str, grasp: Pose) -> None:
        """Set the tool's pose in the object's axes. It applies while those axes stay the same."""
        self.list_examples(label)  # Raises NotFoundError for a class that does not exist.
        self.set_grasp(label, self.pose_estimator.bind_grasp(label, grasp))

    def _count_meshes(self) -> int:
        """Read the file once per revision, not once per request."""
        revision = self.revision
        if self._mesh_count[0] != revision:
            self._mesh_count = revision, self._repository.count_meshes()
        return self._mesh_count[1]

    def _build_pipeline(self, pose: bool, strictness: float | None) -> Pipeline:
        pose_estimator = self.pose_estimator if pose else None
        return Pipeline(self, pose_estimator=pose_estimator, strictness=strictness)

    def _cut_out_lesson(self, lesson: Lesson) -> Frame:
        try:
            check_depth_unit(lesson.frame, self._sample_examples())
            region = lesson.region or attend(lesson.frame)
            if (pixel_count := np.count_nonzero(region.mask)) < MIN_EXAMPLE_PIXELS:
                raise InputError(
                    f"the mask has {pixel_count} pixels; expected at least {MIN_EXAMPLE_PIXELS}"
                )
            return cut_out(lesson.frame, region)
        except InputError as error:
            name = lesson.frame.name
            raise InputError(f"{name}: {error}" if name else str(error)) from None

    def _sample_examples(self) -> Iterator[Frame]:
        """Lazily read examples spread over all classes, skipping any deleted meanwhile."""
        example_ids = [e.id for taught in self._snapshot.classes for e in taught.examples]
        for example_id in example_ids[:: len(example_ids) // _DEPTH_SAMPLE_COUNT + 1]:
            with suppress(InputError):
                yield self.get_example_frame(example_id)
