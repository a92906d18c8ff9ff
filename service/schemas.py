"""The JSON that REST, the streams and `--json` share."""

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_serializer

if TYPE_CHECKING:
    from ..drivers import Frame
    from ..models import Recognition
    from ..models.region import Region


def round_vector(vector: Iterable[float] | None) -> tuple[float, ...] | None:
    """Drop the digits that no camera measures: those below 10 micrometres."""
    return None if vector is None else tuple(round(float(value), 5) for value in vector)


Vector = Annotated[tuple[float, float, float], AfterValidator(round_vector)]
Quaternion = Annotated[tuple[float, float, float, float], AfterValidator(round_vector)]
Revision = Annotated[int, Field(description="The model's revision; it rises with every change.")]
Assumed = Annotated[tuple[str, ...], Field(description="What was defaulted, inferred or left out.")]


class BaseSchema(BaseModel):
    """A JSON object. Fields' docstrings become their OpenAPI descriptions."""

    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


def make_optional_field() -> Any:
    """Declare a field that is left out of the JSON, rather than null, when it has no value."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Problem(BaseSchema):
    detail: str
    """One line that names the cause."""


class CandidateOut(BaseSchema):
    label: str
    probability: float


class VoteOut(BaseSchema):
    channel: str
    label: str
    """The class that this channel favours."""
    weight: float
    """The channel's weight in the decision."""


class MatchOut(BaseSchema):
    example_id: int
    label: str
    similarity: float
    """From 0 to 1."""


class WhyOut(BaseSchema):
    votes: list[VoteOut]
    matches: list[MatchOut]
    """The taught examples most like the object, best first."""
    weakest_test: str | None = None
    """What lowers `familiarity` most, and so why an unknown object is unknown: `appearance`,
    `colour`, `shape`, `size`, `ambiguity` (between classes) or `background` (like `_none`)."""


class MaskOut(BaseSchema):
    """Uncompressed COCO run lengths over the whole depth image."""

    size: tuple[int, int]
    """Height and width."""
    counts: list[int]
    """Runs down each column in turn, starting with background."""

    @classmethod
    def from_region(cls, region: "Region", shape: tuple[int, int]) -> Self:
        height, width = shape
        left, top, right, bottom = region.box
        # The box's columns, end to end, between two background pixels.
        pixels = np.zeros((right - left) * height + 2, bool)
        pixels[1:-1].reshape(-1, height)[:, top:bottom] = region.mask.T
        edges = (np.flatnonzero(pixels[1:] != pixels[:-1]) + left * height).tolist()
        counts = list(map(operator.sub, [*edges, height * width], [0, *edges]))
        return cls(size=shape, counts=counts if counts[-1] else counts[:-1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Decode to bool (H, W), so that `np.asarray` gives the mask of an in-process result."""
        values = np.repeat(np.arange(len(self.counts)) % 2 == 1, self.counts)
        return values.reshape(self.size, order="F").astype(dtype or bool)


class OrientedBoxOut(BaseSchema):
    """A box around the object. On a support it reaches down to what the object stands on."""

    centre_m: Vector
    axes: tuple[Vector, Vector, Vector]
    """Right-handed unit vectors: length, width and up on a support, else the principal axes."""
    size_m: Vector
    """The extent along each of `axes`."""


class SymmetryOut(BaseSchema):
    """A rotation of the object that the frame cannot detect, in the object's axes."""

    axis: Vector
    point_m: Vector
    """A point on the axis."""
    order: int | None
    """The rotation is by multiples of 360 / `order` degrees; null means by any angle."""


class PoseOut(BaseSchema):
    """Maps the object's axes to `reference`: `rotation @ point + translation_m`."""

    rotation: tuple[Vector, Vector, Vector]
    """By rows."""
    translation_m: Vector
    quaternion_xyzw: Quaternion
    score: float
    """From 0 to 1: how well the posed model agrees with the observed depth and free space."""
    symmetries: list[SymmetryOut]
    """The rotations that neither shape nor appearance resolves in this frame."""


class PickOut(BaseSchema):
    """When and where a robot can pick the object. Other objects are identified by `order`."""

    order: int
    """From 1. An object comes after all that lie on it; otherwise the highest is first."""
    rests_on: list[int]
    covered_by: list[int]
    kind: Literal["grasp", "suction"] | None
    """Null where there is neither a taught grasp with a pose, nor a flat uncovered patch."""
    position_m: Vector | None
    quaternion_xyzw: Quaternion | None
    """The tool's axes in `reference`. For suction, z points into the surface."""
    clearance_m: float | None
    """For suction: the radius of the flat, uncovered disc around `position_m`, up to 30 mm."""


class RecognitionOut(BaseSchema):
    """What one object is and where."""

    label: str | None
    """Null when the object is unknown."""
    confidence: float
    """The probability that the first candidate is right, given that the object was taught."""
    familiarity: float
    """From 0 to 1; higher is more like something taught. Below one half is unknown."""
    candidates: list[CandidateOut]
    """Best first; present even when `label` is null."""
    box: tuple[int, int, int, int]
    """Left, top, right, bottom in 0-based depth pixels; right and bottom are exclusive."""
    objectness: float
    """From 0 to 1: the confidence that the mask is one whole object, whatever its class."""
    occluded: float
    """The fraction of the outline that is hidden by something nearer or by the frame's border."""
    position_m: Vector | None
    """The centroid of the visible points; null without a principal point."""
    size_m: Vector | None
    """Their extent along their principal axes, longest first; null without a focal length."""
    oriented_box: OrientedBoxOut | None
    top_point_m: Vector | None
    """The middle of the highest surface; without a support, of the one nearest the camera."""
    top_normal: Vector | None
    reference: str
    """The frame that positions are in: `camera` (x right, y down, z forward) or a pose's name."""
    revision: Revision
    assumed: Assumed = Field(default=(), exclude_if=lambda assumed: not assumed)
    mask: MaskOut | None = make_optional_field()
    """Only on request."""
    why: WhyOut | None = make_optional_field()
    """Only on request."""
    pose: PoseOut | None = None
    """Only with `pose=true`; null where no pose could be verified."""
    pick: PickOut | None = make_optional_field()
    """Only with `pose=true`."""

    # A return annotation would replace this model's OpenAPI schema.
    @model_serializer(mode="wrap")
    def _omit_unrequested_pose(self, serialise: Any):  # noqa: ANN202
        fields = serialise(self)
        if self.pick is None:
            fields.pop("pose", None)
        return fields

    @classmethod
    def from_recognition(
        cls, recognition: "Recognition", mask_shape: tuple[int, int] | None = None, **extra: Any
    ) -> Self:
        """Build from a result, with its mask if given the frame's shape, and subclasses' fields."""
        mask = mask_shape and MaskOut.from_region(recognition.region, mask_shape)
        fields = {name: getattr(recognition, name) for name in _RECOGNITION_FIELDS}
        return cls.model_validate(
            fields | {"mask": mask, "assumed": recognition.location.assumed} | extra
        )


_RECOGNITION_FIELDS = RecognitionOut.model_fields.keys() - {"mask"}


class Classification(RecognitionOut):
    """The result for a frame's one object."""

    assumed: Assumed = Field()


class FrameReference(BaseSchema):
    """Which frame a line of `--json` is about."""

    source: str
    frame: int
    """Its number in the source, from 0."""
    name: str
    """Its path within the source, where it is a file."""
    time_s: float | None


class ClassificationLine(Classification, FrameReference):
    pass


class Detection(BaseSchema):
    """The result for every object in a frame."""

    objects: list[RecognitionOut]
    revision: Revision
    assumed: Assumed

    @classmethod
    def from_recognitions(
        cls,
        recognitions: Sequence["Recognition"],
        frame: "Frame",
        revision: int,
        masks: bool = False,
    ) -> Self:
        """Build from results; `revision` is used when `recognitions` is empty."""
        mask_shape = frame.shape if masks else None
        return cls(
            objects=[
                RecognitionOut.from_recognition(recognition, mask_shape)
                for recognition in recognitions
            ],
            revision=recognitions[0].revision if recognitions else revision,
            assumed=_list_frame_assumptions(recognitions[0]) if recognitions else frame.assumed,
        )


def _list_frame_assumptions(recognition: "Recognition") -> tuple[str, ...]:
    return tuple(text for text in recognition.assumed if text not in recognition.location.assumed)


def format_validation_error(problem: Any) -> str:
    """Format a pydantic error as one line that names the key and never shows its value."""
    key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    text = "there is no such key" if problem["type"] == "extra_forbidden" else problem["msg"]
    text = text.removeprefix("Value error, ")
    return f"{key}: {text}" if key else text
