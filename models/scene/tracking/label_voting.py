"""Decide a track's label from its recent predictions."""

from collections import defaultdict, deque

from ...results import Prediction

_MAX_VOTE_COUNT = 9
_SETTLED_STREAK = 3
"""This many equal predictions in a row settle a label, and replace any other."""
_RELABEL_MARGIN = 1.3
"""The ratio of support by which another label must lead to replace the current one sooner."""
_VOTE_DECAY = 0.75
_UNKNOWN_WEIGHT = 0.5
"""An unfamiliar side of an object is weaker evidence than a familiar one."""
_MIN_LABEL_WEIGHT = 0.3
_PARTIAL_WEIGHT = 0.25
"""For a prediction on part of the object, both in the vote and in the streak."""
_MIN_CERTAIN_CONFIDENCE = 0.7
_MIN_LOCK_FAMILIARITY = 0.85
"""A label that settles with this familiarity is locked: unknown then means an untaught side."""


class LabelVoter:
    """An exponentially weighted vote with hysteresis. It always holds at least one prediction."""

    def __init__(self, prediction: Prediction, is_partial: bool = False) -> None:
        self.prediction = prediction
        """The latest prediction that gave the current label."""
        self.has_settled = self._is_locked = False
        self.streak = 0.0
        """The weighted number of consecutive predictions that gave the latest label."""
        self._votes: deque[tuple[Prediction, float]] = deque(maxlen=_MAX_VOTE_COUNT)
        self.add_vote(prediction, is_partial)

    @property
    def is_settled(self) -> bool:
        """Whether the last few predictions all gave the current label."""
        return self.streak >= _SETTLED_STREAK

    @property
    def is_undecided(self) -> bool:
        """Whether another prediction may soon change or settle the label."""
        is_contested = self._votes[-1][0].label != self.prediction.label
        return is_contested or (not self.is_settled and len(self._votes) < _MAX_VOTE_COUNT)

    @property
    def is_uncertain(self) -> bool:
        is_weak = self.prediction.confidence < _MIN_CERTAIN_CONFIDENCE
        return not self.is_settled or (self.prediction.label is not None and is_weak)

    def clear_votes(self) -> None:
        """Let the next prediction alone decide the label."""
        self._votes.clear()
        self.streak, self._is_locked = 0.0, False

    def unlock_label(self) -> None:
        """Let unknown predictions replace the label again, after a discontinuity."""
        self._is_locked = False

    def halve_votes(self) -> None:
        """Reduce the weight of the past predictions, because the object has changed."""
        self._votes = deque(((vote, weight / 2) for vote, weight in self._votes), _MAX_VOTE_COUNT)

    def add_vote(self, prediction: Prediction, is_partial: bool = False) -> None:
        """Count a prediction. `is_partial` means that it saw only part of the object."""
        previous = self._votes[-1][0] if self._votes else prediction
        if previous.revision != prediction.revision and prediction.label != self.prediction.label:
            self.clear_votes()  # What a user has just taught overrides the previous revision.
        if self._is_locked and prediction.label is None:
            prediction = self.prediction
        visibility = _PARTIAL_WEIGHT if is_partial else 1.0
        self.streak = (self.streak if previous.label == prediction.label else 0.0) + visibility
        confidence = max(prediction.confidence, _MIN_LABEL_WEIGHT)
        weight = _UNKNOWN_WEIGHT if prediction.label is None else confidence
        self._votes.append((prediction, weight * visibility))

        support: dict[str | None, float] = defaultdict(float)
        for age, (vote, weight) in enumerate(reversed(self._votes)):
            support[vote.label] += weight * _VOTE_DECAY**age
        if (
            prediction.label == self.prediction.label
            or self.is_settled
            or support[prediction.label] > _RELABEL_MARGIN * support[self.prediction.label]
        ):
            self._is_locked &= prediction.label == self.prediction.label
            self.prediction = prediction
        self.has_settled |= self.is_settled
        self._is_locked |= self.is_settled and prediction.familiarity >= _MIN_LOCK_FAMILIARITY
