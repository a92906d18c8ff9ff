"""How well each class is taught, from the cross-validation of its examples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ..matching.class_descriptors import TaughtClass
from .fitted_parameters import FittedParameters

_MIN_EXAMPLE_COUNT = 5
_MIN_ACCURACY = 0.85
_MIN_CONFUSED_FRACTION = 0.08


class FittedClasses(Protocol):
    """The part of a `ModelSnapshot` that the statistics come from."""

    @property
    def classes(self) -> Sequence[TaughtClass]: ...

    @property
    def fit(self) -> FittedParameters: ...


@dataclass(frozen=True)
class ClassInfo:
    label: str
    examples: int
    groups: int
    accuracy: float | None
    """The fraction of its held-out examples classified correctly; None where none was held out."""
    confused_with: tuple[str, ...]
    """The classes that those were often assigned to, the most frequent first."""
    needs_views: bool


def compute_class_statistics(snapshot: FittedClasses) -> list[ClassInfo]:
    labels = {taught_class.id: taught_class.label for taught_class in snapshot.classes}
    predictions: dict[int, Counter[int]] = defaultdict(Counter)
    for class_id, predicted_id, count in snapshot.fit.confusions.tolist():
        if predicted_id in labels:
            predictions[class_id][predicted_id] = count
    infos = []
    for taught_class in sorted(snapshot.classes, key=lambda c: c.label.casefold()):
        counts, example_count = predictions[taught_class.id], len(taught_class.examples)
        accuracy = counts[taught_class.id] / counts.total() if counts else None
        confused_with = tuple(
            labels[other_id]
            for other_id, count in counts.most_common()
            if other_id != taught_class.id and count >= _MIN_CONFUSED_FRACTION * counts.total()
        )
        is_inaccurate = accuracy is not None and accuracy < _MIN_ACCURACY
        infos.append(
            ClassInfo(
                taught_class.label,
                example_count,
                len({example.group for example in taught_class.examples}),
                accuracy,
                confused_with,
                example_count < _MIN_EXAMPLE_COUNT or is_inaccurate,
            )
        )
    return infos
