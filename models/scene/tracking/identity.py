"""A track's identity: when to classify it again, and whether it is still the same object."""

import math

from ...results import Prediction
from .label_voting import LabelVoter
from .scheduling import ClassificationScheduler
from .track import ABRUPT_CHANGE, TrackObservation

MIN_SAME_OBJECT_SIMILARITY = 0.72
"""The cosine of signatures that nearby views of one object reach, and other objects rarely do."""
_MIN_DISCONTINUOUS_SIMILARITY = 0.55
"""Different kinds of object rarely reach it. It applies if the colour or position has jumped."""
_MIN_WHOLE_SIMILARITY, _MIN_PART_SIMILARITY = 0.45, 0.3
"""Consecutive views of one object stay above these: with poor outlines; with a part missing."""
_MAX_COLOUR_DISTANCE = 1.1
_MAX_SAME_OBJECT_SIZE_RATIO = 1.35
_MIN_PART_AREA_RATIO = 1.4
_MAX_CONTINUOUS_DISTANCE = 0.5
_TYPICAL_CHANGE_FACTOR = 1.5
"""A change within this multiple of a track's typical one is its own motion or outline noise."""
_MIN_EXCHANGE_CHANGE = 1.4
"""Exchanging an object for another kind of the same size and colour causes at least this."""
_MAX_TURN_COLOUR_DISTANCE, _MAX_TURN_LOG_AREA_RATIO = 0.3, 0.25
"""Nine turns in ten of up to 25 degrees stay within these; another object's colour rarely does."""
_MAX_CLUTTER_FAMILIARITY = 0.1
"""A less familiar region that keeps changing is clutter, whose changes can wait for the budget."""

_UNCERTAIN_INTERVAL_S, _CHANGED_INTERVAL_S, _UNCHANGED_INTERVAL_S = 0.095, 0.7, 1.5
_CHANGED_INTERVAL_PER_TRACK_S = 0.25
"""With many tracks, gradual changes share four checks a second, up to the unchanged interval."""
# Added to the seconds since the last classification, so that no track starves.
_OUTDATED_PRIORITY, _UNDECIDED_PRIORITY, _UNCERTAIN_PRIORITY, _CHANGED_PRIORITY = 100, 3, 2, 1
_LABELLED_BONUS = 0.5
"""Among undecided tracks, those with a label go first: their settling emits `identified`."""


class TrackIdentity:
    """The classifications of one track. Times are on the scheduler's clock."""

    def __init__(
        self, observation: TrackObservation, prediction: Prediction, time_s: float
    ) -> None:
        self.votes = LabelVoter(prediction, observation.is_emerging)
        self.tracklet = 0
        """Increases at each discontinuity after which it may be another object."""
        self._prediction = prediction
        self._appearance = observation.appearance
        self._time_s = time_s
        self._first_settled_appearance = observation.appearance

    def compute_priority(
        self,
        observation: TrackObservation,
        revision: int,
        scheduler: ClassificationScheduler,
        track_count: int,
    ) -> float:
        """Return the need to classify `observation`: 0 for none, infinity for in this frame."""
        votes, elapsed_s = self.votes, scheduler.time_s - self._time_s
        if observation.is_occluded:
            return 0
        has_label = votes.prediction.label is not None
        tolerance = max(1, _TYPICAL_CHANGE_FACTOR * observation.track.typical_change)
        is_clutter = tolerance > 1 and votes.prediction.familiarity < _MAX_CLUTTER_FAMILIARITY
        is_motion = (
            tolerance > 1 and scheduler.has_dropped_frames and self._may_have_turned(observation)
        )
        if self._is_abrupt(observation) and not (is_clutter or is_motion):
            return math.inf
        if has_label:
            tolerance = min(tolerance, _MIN_EXCHANGE_CHANGE)
        is_unexpected = observation.change > tolerance and not is_motion
        if self._prediction.revision != revision or (has_label and is_unexpected):
            return _OUTDATED_PRIORITY + observation.change + elapsed_s
        if is_unexpected:
            return _UNDECIDED_PRIORITY + elapsed_s
        if self._is_partial(observation):
            return _UNDECIDED_PRIORITY + elapsed_s if elapsed_s > _UNCERTAIN_INTERVAL_S else 0
        if votes.is_undecided or observation.has_returned:
            return _UNDECIDED_PRIORITY + _LABELLED_BONUS * has_label + elapsed_s
        # The longer a label has held, the less often it is checked.
        max_interval_s = max(_CHANGED_INTERVAL_S, track_count * _CHANGED_INTERVAL_PER_TRACK_S)
        streak = votes.streak if votes.is_settled else 1
        if elapsed_s < min(streak * _UNCERTAIN_INTERVAL_S, max_interval_s, _UNCHANGED_INTERVAL_S):
            return 0
        if votes.is_uncertain:
            return _UNCERTAIN_PRIORITY + elapsed_s
        appearance = observation.appearance
        if appearance.compute_difference(self._appearance) > 1:
            return _CHANGED_PRIORITY + elapsed_s
        if appearance.is_lit_like(self._appearance):
            return elapsed_s if elapsed_s > _UNCHANGED_INTERVAL_S else 0
        # The same shape in dimmer light is the same object, whatever the model would answer.
        may_improve = (
            votes.prediction.label is None
            or appearance.brightness > self._appearance.brightness
            or appearance.is_lit_like(self._first_settled_appearance)
        )
        return _CHANGED_PRIORITY + elapsed_s if may_improve else 0

    def is_other_object(self, observation: TrackObservation, prediction: Prediction) -> bool:
        """Return whether `observation`, classified as `prediction`, was matched in error."""
        if observation.change <= 1:
            return False
        appearance, reference = observation.appearance, observation.track.reference
        has_same_colour = appearance.compute_colour_distance(reference) < _MAX_COLOUR_DISTANCE
        if not has_same_colour or observation.distance >= _MAX_CONTINUOUS_DISTANCE:
            min_similarity = _MIN_DISCONTINUOUS_SIMILARITY
        elif prediction.label is not None and prediction.label == self.votes.prediction.label:
            return False  # It may have turned far since the previous prediction.
        elif (
            1 / _MIN_PART_AREA_RATIO < appearance.area_m2 / reference.area_m2 < _MIN_PART_AREA_RATIO
        ):
            min_similarity = _MIN_WHOLE_SIMILARITY
        else:
            # An occluder, the frame's edge or segmentation may have removed or restored a part.
            min_similarity = _MIN_PART_SIMILARITY
        if (similarity := prediction.signature @ self._prediction.signature) < min_similarity:
            return True
        if observation.was_more_occluded or not self.votes.has_settled:
            return False
        # A poor outline can make an object unknown, or known again, but rarely gives another label.
        smaller_m, larger_m = sorted((max(appearance.size_m), max(reference.size_m)))
        may_be_outline_error = (
            None in (prediction.label, self.votes.prediction.label)
            and similarity >= MIN_SAME_OBJECT_SIMILARITY
            and larger_m < _MAX_SAME_OBJECT_SIZE_RATIO * smaller_m
            and has_same_colour
        )
        return self._contradicts_label(observation, prediction) and not may_be_outline_error

    def add_prediction(
        self, observation: TrackObservation, prediction: Prediction, time_s: float
    ) -> None:
        votes, had_settled = self.votes, self.votes.has_settled
        similarity = prediction.signature @ self._prediction.signature
        is_interrupted = observation.change > 1 or observation.has_returned
        if similarity < (MIN_SAME_OBJECT_SIMILARITY if is_interrupted else _MIN_WHOLE_SIMILARITY):
            self.tracklet += 1
            votes.unlock_label()
        if self._contradicts_label(observation, prediction):
            votes.clear_votes()
        elif observation.change > 1:
            votes.halve_votes()
        votes.add_vote(prediction, self._is_partial(observation))
        self._prediction, self._time_s = prediction, time_s
        self._appearance = observation.appearance
        if not had_settled:
            self._first_settled_appearance = observation.appearance

    def _may_have_turned(self, observation: TrackObservation) -> bool:
        """Whether all that a turn preserves is unchanged: the path, the area and the RGB colour."""
        appearance, reference = observation.appearance, observation.track.reference
        return (
            self._is_trusted(observation)
            and len(appearance.colour) == len(reference.colour) == 3
            and appearance.compute_colour_distance(reference) < _MAX_TURN_COLOUR_DISTANCE
            and abs(math.log(appearance.area_m2 / reference.area_m2)) < _MAX_TURN_LOG_AREA_RATIO
        )

    def _is_partial(self, observation: TrackObservation) -> bool:
        return observation.is_emerging and not self.votes.has_settled

    def _contradicts_label(self, observation: TrackObservation, prediction: Prediction) -> bool:
        """Whether the label changed together with the appearance, and not by noise alone."""
        return self._is_abrupt(observation) and prediction.label != self.votes.prediction.label

    def _is_abrupt(self, observation: TrackObservation) -> bool:
        """A settled track that moved continuously may change more before it is suspect."""
        return observation.change > (ABRUPT_CHANGE if self._is_trusted(observation) else 1)

    def _is_trusted(self, observation: TrackObservation) -> bool:
        is_continuous = observation.distance < _MAX_CONTINUOUS_DISTANCE
        return self.votes.has_settled and is_continuous and not observation.has_returned
