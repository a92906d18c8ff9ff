"""A track, and its observation in one frame."""

from dataclasses import dataclass, field

import numpy as np

from ...region import Region
from .appearance import Appearance
from .motion import VelocityEstimator

ABRUPT_CHANGE = 1.8
"""An `Appearance` difference that a moving object rarely reaches from one frame to the next."""


@dataclass(eq=False)
class Track:
    """One object over time. Times are on the tracker's clock; points are `Appearance.centre`s."""

    appearance: Appearance
    reference: Appearance
    """The latest appearance without a new occlusion."""
    first_seen_s: float
    last_seen_s: float
    predicted_centre: np.ndarray
    """The latest centre, or its extrapolation while the track is missing."""
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(3))
    motion: VelocityEstimator = field(default_factory=VelocityEstimator)
    score: float = 0.0
    """The evidence that it is an object: the sum of objectness over its steady frames."""
    is_confirmed: bool = False
    is_displaced: bool = False
    """Another object took its position, so only an unchanged appearance may match it again."""
    missing_s: float = 0.0
    occluded_s: float = 0.0
    fragmented_s: float = 0.0
    baseline_occluded_fraction: float = 1.0
    """The occlusion that is normal for it, such as by the rim of a bin."""
    typical_change: float = 0.0
    """A running average of `TrackObservation.change`: high for fast motion or a poor outline."""
    max_area_m2: float = 0.0
    last_growth_s: float = 0.0


@dataclass(frozen=True, eq=False)
class TrackObservation:
    """A region of the current frame, associated with a track."""

    track: Track
    region: Region
    appearance: Appearance
    change: float = 0.0
    """The difference or colour distance from `track.reference`, whichever is larger."""
    distance: float = 0.0
    """From the predicted centre, where 1 is the gate."""
    is_merged: bool = False
    """`region` is the union of fragments into which segmentation split the object."""
    is_occluded: bool = False
    """Part of it is newly behind something, or segmentation has joined it to a neighbour."""
    has_returned: bool = False
    """It was missing or occluded until this frame."""
    was_more_occluded: bool = False
    is_emerging: bool = False
    """It is partly occluded, and its visible area has recently grown to a new maximum."""
    is_confirmed: bool = False
    """The value of `track.is_confirmed` once this observation is committed."""
    is_credible: bool = False
    """Its track is confirmed, or the region by itself is very probably a whole object."""
