"""Everything that is learned from the taught examples as a whole. It is a cache."""

import hashlib
import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..channels import Channel, Sight
from ..fusion import Fusion
from ..matching.class_descriptors import TaughtClass
from ..matching.metric import Metric, fit_metric
from ..progress import Progress, ignore_progress
from .channel_selection import ModalityClassifier, fit_modality_classifier
from .cross_validation import CrossValidationResult, cross_validate, subsample_classes
from .novelty import OpenSetDetector

VERSION = 9
"""Raise it when fitting changes: models then fit again when opened."""


@dataclass(frozen=True)
class FittedParameters:
    metrics: Mapping[str, Metric]
    classifiers: Mapping[Sight, ModalityClassifier]
    confusions: np.ndarray
    """Rows of a true class id, a predicted class id and a count of held-out examples."""
    memberships: np.ndarray
    """What it was fitted on, from `list_memberships`, which shows when it is out of date."""

    def to_arrays(self) -> dict[str, np.ndarray]:
        parts: dict[str, Any] = {f"metric/{name}": m for name, m in self.metrics.items()}
        for sight, classifier in self.classifiers.items():
            parts[f"rule/{sight.name}"] = classifier.rule
            parts[f"novelty/{sight.name}"] = classifier.novelty
        names = {s.name: [c.name for c in m.channels] for s, m in self.classifiers.items()}
        return {
            "channels": np.frombuffer(json.dumps(names).encode(), np.uint8),
            "confusions": self.confusions,
            "memberships": self.memberships,
            **{f"{key}/{f}": a for key, part in parts.items() for f, a in part._asdict().items()},
        }

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], channels: Sequence[Channel], fusion: Fusion
    ) -> "FittedParameters":
        def get_part(key: str) -> dict[str, np.ndarray]:
            return {k.rpartition("/")[2]: a for k, a in arrays.items() if k.startswith(f"{key}/")}

        channels_by_name = {channel.name: channel for channel in channels}
        classifiers = {
            Sight[sight]: ModalityClassifier(
                tuple(channels_by_name[name] for name in names),
                fusion.restore(get_part(f"rule/{sight}")),
                OpenSetDetector(**get_part(f"novelty/{sight}")),
            )
            for sight, names in json.loads(arrays["channels"].tobytes()).items()
        }
        metrics = {name: Metric(**get_part(f"metric/{name}")) for name in channels_by_name}
        return cls(metrics, classifiers, arrays["confusions"], arrays["memberships"])


def fit_parameters(
    channels: Sequence[Channel],
    fusion: Fusion,
    classes: Sequence[TaughtClass],
    progress: Progress = ignore_progress,
) -> FittedParameters:
    """Learn the metrics, then cross-validate and fit a classifier for each modality."""
    step_count, steps = len(channels) * (fusion.folds + 1) + len(Sight), itertools.count(1)

    def report_step() -> None:
        progress("Fitting", next(steps), step_count)

    sample, metrics = subsample_classes(classes), {}
    for channel in channels:
        metrics[channel.name] = fit_metric(channel, classes if channel.head else sample)
        report_step()
    held_out = cross_validate(channels, sample, metrics, fusion.folds, report_step)
    classifiers: dict[Sight, ModalityClassifier] = {}
    for sight in Sight:
        # A modality that enables no further channel would only repeat the previous fit.
        if Sight(max(sight - 1, 0)) in classifiers and all(c.needs != sight for c in channels):
            classifiers[sight] = classifiers[Sight(sight - 1)]
        elif classifier := fit_modality_classifier(held_out, fusion, sight):
            classifiers[sight] = classifier
        report_step()
    confusions = _count_confusions(held_out, classifiers.get(get_median_sight(sample)))
    return FittedParameters(metrics, classifiers, confusions, list_memberships(classes))


def get_median_sight(classes: Sequence[TaughtClass]) -> Sight:
    """Return the highest modality that at least half of the classes were taught with."""
    sights = sorted(taught_class.sight for taught_class in classes)
    return sights[len(sights) // 2] if sights else Sight.COLOUR


def list_memberships(classes: Sequence[TaughtClass]) -> np.ndarray:
    """Return a row for each example: its id, its class's id, and whether it is augmented."""
    rows = [(e.id, c.id, e.is_augmented) for c in classes for e in c.examples]
    return np.array(rows, np.int64).reshape(-1, 3)


def compute_class_digest(taught_class: TaughtClass) -> bytes:
    """Return the SHA-256 of a class's memberships, which identifies the caches of its examples."""
    return hashlib.sha256(list_memberships([taught_class]).tobytes()).digest()


def _count_confusions(
    held_out: CrossValidationResult, classifier: ModalityClassifier | None
) -> np.ndarray:
    if classifier is None or not len(held_out.truth):
        return np.empty((0, 3), np.int64)
    tensor = held_out.tensor.select_channels(classifier.channels)
    predicted = classifier.rule.compute_logits(tensor).argmax(axis=1)
    pairs = tensor.class_ids[np.column_stack([held_out.truth, predicted])]
    return np.column_stack(np.unique(pairs, axis=0, return_counts=True))
