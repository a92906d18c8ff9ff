"""Everything that a directory or an annotation file has to teach."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..mesh import Mesh
from ..model import Model
from ..results import validate_strictness
from ..scene.geometry import Pose
from ..storage.example_repository import Lesson, TeachResult, normalise_label


@dataclass(frozen=True)
class TeachingSet:
    lessons: Iterable[Lesson]
    """Read on iteration, once."""
    total: int | None = None
    """The number of lessons, or an upper bound, for the progress report."""
    meshes: Mapping[str, Mesh] = field(default_factory=dict)
    grasps: Mapping[str, Pose] = field(default_factory=dict)
    settings: Mapping[str, str | float] = field(default_factory=dict)
    """Those of the model that the examples were exported from, for creating a new one.

    `teach` applies `strictness`; the others are for `Model.open`.
    """
    notes: list[str] = field(default_factory=list)
    """What was omitted, and why. It is complete once `lessons` is exhausted."""

    def teach(self, model: Model) -> list[TeachResult]:
        """Teach the lessons as one change, with the meshes and grasps of their classes."""
        labels: set[str] = set()

        def track_labels() -> Iterable[Lesson]:
            for lesson in self.lessons:
                labels.add(normalise_label(lesson.label))
                yield lesson

        with model.record_change("teach", refit=True):
            results = model.teach_all(track_labels(), self.total)
            for label, mesh in self.meshes.items():
                if normalise_label(label) in labels:
                    model.set_mesh(label, mesh)
            for label, grasp in self.grasps.items():
                if normalise_label(label) in labels:
                    model.set_grasp(label, grasp)
            if "strictness" in self.settings:
                model.set_strictness(validate_strictness(self.settings["strictness"]))
        return results
