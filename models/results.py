"""The values that the pipeline returns."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..drivers import Box, InputError
from .region import Region
from .scene.geometry import Vector
from .scene.localisation.measurement import Location, OrientedBox
from .scene.localisation.object_pose import ObjectPose, Pick

NONE_OF_THESE = "_none"
"""The background class, whose examples must be unknown. It is never a label or a candidate."""

DEFAULT_STRICTNESS = 0.5

NoveltyTest = Literal["appearance", "colour", "shape", "size", "ambiguity", "background"]
"""A mismatch with the best class in one respect; a near tie between classes; a match to `_none`."""


def validate_strictness(strictness: object) -> float:
    """Return `strictness` as a float, or raise `InputError` unless it lies between 0 and 1."""
    if not isinstance(strictness, int | float) or not 0 < strictness < 1:
        raise InputError(f"strictness is {strictness!r}; expected a number above 0 and below 1")
    return float(strictness)


@dataclass(frozen=True)
class Candidate:
    label: str
    probability: float


@dataclass(frozen=True)
class Vote:
    """One channel's best class, and the channel's weight in the decision."""

    channel: str
    label: str
    weight: float


@dataclass(frozen=True)
class Match:
    """A taught example that resembles the object; `similarity` runs from 0 to 1."""

    example_id: int
    label: str
    similarity: float


@dataclass(frozen=True)
class Explanation:
    votes: tuple[Vote, ...]
    matches: tuple[Match, ...]
    weakest_test: NoveltyTest | None = None
    """What lowers `familiarity` most. For an unknown object, this is the reason."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """The classification of one region by one revision of a model."""

    label: str | None
    """None when the object is unknown."""
    confidence: float
    """The calibrated probability that the first candidate is right, if the object was taught."""
    familiarity: float
    """From 0 to 1; higher is more like something taught. Below one half is unknown."""
    candidates: tuple[Candidate, ...]
    """Best first; empty only when nothing has been taught."""
    revision: int
    signature: np.ndarray
    """A unit vector; the dot product of two from one model is the similarity of two views."""
    why: Explanation | None = None
    strictness: float = DEFAULT_STRICTNESS
    runner_up_familiarity: float = 0.0
    """What `familiarity` would be, at the default strictness, for the second candidate alone."""

    def apply_strictness(self, strictness: float | None) -> "Prediction":
        """Return the prediction at another strictness, or for None unchanged.

        An object is named if its familiarity at the default is at least `strictness`. The odds of
        `familiarity` are rescaled, so that below one half is still unknown.
        """
        if strictness is None or validate_strictness(strictness) == self.strictness:
            return self
        known = self.familiarity * self.strictness * (1 - strictness)
        unknown = (1 - self.familiarity) * (1 - self.strictness) * strictness
        familiarity = known / (known + unknown)
        label = self.candidates[0].label if self.candidates and familiarity >= 0.5 else None
        return replace(self, label=label, familiarity=familiarity, strictness=strictness)


@dataclass(frozen=True, eq=False, repr=False)
class Recognition:
    """An object, named and measured. It has every field of the JSON result, by the same name."""

    prediction: Prediction
    region: Region
    location: Location
    occluded: float
    """The fraction of the outline that is hidden by something nearer or by the frame's border."""
    frame_shape: tuple[int, int]
    assumed: tuple[str, ...]
    """What was defaulted, inferred or left out, for the frame and for this object."""
    pose: ObjectPose | None = None
    """Only on request; None where no pose could be verified."""
    pick: Pick | None = None
    """Present exactly when poses were requested."""

    def __repr__(self) -> str:
        return f"Recognition({self.label!r}, confidence={self.confidence:.2f}, box={self.box})"

    @property
    def label(self) -> str | None:
        return self.prediction.label

    @property
    def confidence(self) -> float:
        return self.prediction.confidence

    @property
    def familiarity(self) -> float:
        return self.prediction.familiarity

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        return self.prediction.candidates

    @property
    def revision(self) -> int:
        return self.prediction.revision

    @property
    def why(self) -> Explanation | None:
        return self.prediction.why

    @property
    def box(self) -> Box:
        return self.region.box

    @property
    def position_m(self) -> Vector | None:
        return self.location.position_m

    @property
    def size_m(self) -> Vector | None:
        return self.location.size_m

    @property
    def oriented_box(self) -> OrientedBox | None:
        return self.location.oriented_box

    @property
    def top_point_m(self) -> Vector | None:
        return self.location.top_point_m

    @property
    def top_normal(self) -> Vector | None:
        return self.location.top_normal

    @property
    def reference(self) -> str:
        return self.location.reference

    @property
    def objectness(self) -> float:
        return self.region.objectness

    @property
    def mask(self) -> np.ndarray:
        """The object's pixels, bool (H, W) over the whole frame."""
        return self.region.full_mask(self.frame_shape)
