"""Score taught examples as if they had not been taught."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..channels.channel import Channel, sample_indices
from ..fusion import DistanceTensor
from ..matching.class_descriptors import Example, TaughtClass
from ..matching.metric import Metric, fit_metric
from ..matching.search import ChannelIndex
from ..sampling import allocate_quotas

_MAX_CLASS_COUNT = 64
_MAX_EXAMPLE_COUNT = 1280
_MAX_FOLD_FRACTION = 0.8
"""If whole groups put more of a class than this in one fold, blocks of time are used instead."""
NO_FOLD = -1


class CrossValidationResult(NamedTuple):
    tensor: DistanceTensor
    truth: np.ndarray
    """(N,): each view's class index."""
    examples: list[Example]


def subsample_classes(classes: Sequence[TaughtClass]) -> list[TaughtClass]:
    """Return an even sample small enough that a fit takes seconds, whatever the model's size."""
    classes = [classes[i] for i in sample_indices(len(classes), _MAX_CLASS_COUNT)]
    quotas = allocate_quotas([len(c.examples) for c in classes], _MAX_EXAMPLE_COUNT)
    return [
        _select_examples(c, sample_indices(len(c.examples), quota))
        for c, quota in zip(classes, quotas, strict=True)
    ]


def assign_folds(groups: Sequence[str | None], fold_count: int) -> np.ndarray:
    """Give one class's examples a fold each: by whole groups, or else by blocks of time.

    Neighbouring frames are near duplicates, so splitting them across folds would leak.
    """
    if len(groups) < 2:
        return np.full(len(groups), NO_FOLD)
    indices = {group: index for index, group in enumerate(dict.fromkeys(groups))}
    folds = np.array([indices[group] % fold_count for group in groups])
    if np.bincount(folds).max() <= _MAX_FOLD_FRACTION * len(groups):
        return folds
    return np.arange(len(groups)) * fold_count // len(groups)


def cross_validate(
    channels: Sequence[Channel],
    classes: Sequence[TaughtClass],
    metrics: Mapping[str, Metric],
    fold_count: int,
    on_step: Callable[[], None] = lambda: None,
) -> CrossValidationResult:
    """A class's only example is never held out. `on_step` follows each fold of each channel."""
    class_folds = [assign_folds([e.group for e in c.examples], fold_count) for c in classes]
    held_out = [
        (class_index, example, fold)
        for class_index, (c, folds) in enumerate(zip(classes, class_folds, strict=True))
        for example, fold in zip(c.examples, folds, strict=True)
        if fold != NO_FOLD
    ]
    truth = np.array([class_index for class_index, _, _ in held_out], np.int64)
    examples = [example for _, example, _ in held_out]
    example_folds = np.array([fold for _, _, fold in held_out], np.int64)
    class_ids = np.array([c.id for c in classes], np.int64)
    tensor = DistanceTensor.create_empty(channels, class_ids, len(held_out))

    for fold in range(fold_count):
        training = [
            _select_examples(c, np.flatnonzero(folds != fold))
            for c, folds in zip(classes, class_folds, strict=True)
        ]
        for column, channel in enumerate(channels):
            name = channel.name
            rows = [
                i for i in np.flatnonzero(example_folds == fold) if name in examples[i].descriptors
            ]
            if rows:
                # A supervised metric has seen the held-out labels, so each fold fits its own.
                metric = metrics[name] if channel.kind == "local" else fit_metric(channel, training)
                index = ChannelIndex(channel, metric, training)
                queries = [index.prepare_query(examples[i].descriptors[name][0]) for i in rows]
                tensor.distances[rows, column] = index.compute_distances(queries)
                tensor.counts[rows, column] = [len(query) for query in queries]
            on_step()
    return CrossValidationResult(tensor, truth, examples)


def _select_examples(taught_class: TaughtClass, indices: np.ndarray) -> TaughtClass:
    return replace(taught_class, examples=tuple(taught_class.examples[i] for i in indices))
