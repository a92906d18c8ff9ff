"""The file that `replay --save` writes: the objects and events of every frame."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from ...drivers import Box, InputError
from ...models.results import Prediction
from ...models.scene.follow import Scene, TrackedObject
from ...models.scene.geometry import Vector
from ...models.scene.tracking.events import EventKind
from ..schemas import format_validation_error

_NEAR_TIE_MARGIN = 0.1
"""Probabilities, or a familiarity and its threshold, this close may swap on another processor."""

_Schema = TypeVar("_Schema", bound=BaseModel)


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Tolerances(_StrictModel):
    box_iou: float = Field(default=0.8, ge=0, le=1)
    position_m: float = Field(default=0.01, ge=0)
    frames: int = Field(default=3, ge=0, le=1000)
    """How much sooner or later an event, a track or a change of label may come."""
    rotation_deg: float = Field(default=5, ge=0)


def _validate_quaternion(values: tuple[float, ...]) -> tuple[float, ...]:
    if not math.isclose(norm := math.hypot(*values), 1, abs_tol=0.01):
        raise ValueError(f"its norm is {norm:g}; expected 1")
    return values


class RecordedPose(_StrictModel):
    centre_m: Vector
    """The posed centroid of the model, which its symmetries hardly move."""
    quaternion_xyzw: Annotated[
        tuple[float, float, float, float], AfterValidator(_validate_quaternion)
    ]
    is_symmetric: bool = False
    """Several rotations fit equally well, so the rotation is not compared."""


class RecordedObject(_StrictModel):
    track: int
    label: str | None
    box: Box
    position_m: Vector | None = None
    near_ties: list[str | None] = []
    """Other labels that it nearly got."""
    pose: RecordedPose | None = None

    @property
    def has_pose(self) -> bool:
        return self.pose is not None

    @classmethod
    def from_object(cls, tracked: TrackedObject) -> Self:
        recognition, pose = tracked.recognition, tracked.recognition.pose
        return cls.model_validate(
            {
                "track": tracked.track,
                "label": recognition.label,
                "box": recognition.box,
                "position_m": recognition.position_m and _round_values(recognition.position_m),
                "near_ties": _list_near_ties(recognition.prediction),
                "pose": pose
                and {
                    "centre_m": _round_values(
                        pose.rotation @ pose.model_points_m.mean(0) + pose.translation_m
                    ),
                    "quaternion_xyzw": _round_values(pose.quaternion_xyzw),
                    "is_symmetric": bool(pose.symmetries),
                },
            }
        )


class RecordedEvent(_StrictModel):
    kind: EventKind
    track: int
    label: str | None = None
    zone: str | None = None


class RecordedFrame(_StrictModel):
    name: str = ""
    objects: list[RecordedObject]
    events: list[RecordedEvent] = []

    @classmethod
    def from_scene(cls, scene: Scene) -> Self:
        return cls(
            name=scene.frame.name,
            objects=list(map(RecordedObject.from_object, scene.objects)),
            events=[RecordedEvent.model_validate(e, from_attributes=True) for e in scene.events],
        )


class Replay(_StrictModel):
    version: Literal[1] = 1
    reference: str = "camera"
    tolerances: Tolerances = Tolerances()
    has_poses: bool = False
    frames: list[RecordedFrame]

    def save(self, path: Path) -> None:
        """Write JSON with a line for each frame, so that a change makes a small diff."""
        header = self.model_dump_json(exclude={"frames"}).removesuffix("}")
        lines = ",\n".join(frame.model_dump_json(exclude_defaults=True) for frame in self.frames)
        path.write_text(f'{header},"frames":[\n{lines}\n]}}\n', "utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        return load_json(cls, path, "what `replay --save` writes")


def load_json(schema: type[_Schema], path: Path, description: str) -> _Schema:
    """Read and validate a JSON file. An InputError says that `path` is not `description`."""
    try:
        return schema.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        cause = format_validation_error(error.errors()[0])
        raise InputError(f"{path} is not {description}: {cause}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None


def _round_values(values: Iterable[float]) -> list[float]:
    return [round(float(value), 4) for value in values]


def _list_near_ties(prediction: Prediction) -> list[str | None]:
    candidates = prediction.candidates
    threshold = candidates[0].probability - _NEAR_TIE_MARGIN if candidates else 0
    labels: list[str | None] = [c.label for c in candidates if c.probability > threshold]
    if labels and abs(prediction.familiarity - 0.5) < _NEAR_TIE_MARGIN / 2:
        labels.append(None)
    elif prediction.label is None:
        return []
    return [label for label in labels if label != prediction.label]
