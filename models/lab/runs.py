"""Teach and test, with the search and fusion that a served model uses.

A channel's distances do not depend on the other channels, so each is searched once per run, and
every configuration only fuses those distances.
"""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..channels import Channel, Sight
from ..fitting.channel_selection import fit_modality_classifier
from ..fitting.cross_validation import CrossValidationResult, cross_validate, subsample_classes
from ..fitting.fitted_parameters import get_median_sight
from ..fusion import DistanceTensor, Fusion
from ..matching.class_descriptors import TaughtClass
from ..matching.metric import fit_metric
from ..matching.search import ChannelIndex
from ..progress import Progress
from .descriptor_store import DescriptorStore
from .experiment_plans import ModelConfig
from .splits import Split
from .workers import map_with_progress

_BATCH_ROWS = 4096


class EvaluationRun(NamedTuple):
    split: Split
    configs: Sequence[ModelConfig]

    @property
    def channels(self) -> list[Channel]:
        return list(
            dict.fromkeys(channel for config in self.configs for channel in config.channels)
        )


class RunResult(NamedTuple):
    confusion: np.ndarray
    """Counts (true class, first candidate)."""
    channels: tuple[Channel, ...]
    """Those that channel selection kept."""
    decision_ms: float
    """The search and fusion time per frame."""

    @property
    def error(self) -> float:
        return float(100 * (1 - np.trace(self.confusion) / self.confusion.sum()))


class _ChannelDistances(NamedTuple):
    """One channel in one run."""

    cross_validation: dict[int, CrossValidationResult]
    """By the number of folds."""
    test_distances: DistanceTensor
    sight: Sight
    seconds: float


def execute_runs(
    store: DescriptorStore, labels: np.ndarray, runs: Sequence[EvaluationRun], progress: Progress
) -> Iterator[dict[ModelConfig, RunResult]]:
    """Yield each run's results. `labels` (N,) holds each view's class index."""
    jobs = [(run, channel) for run in runs for channel in run.channels]
    distances = map_with_progress(
        lambda job: _search_channel(store, labels, *job), jobs, "Teaching and testing", progress
    )
    for run in runs:
        parts = {channel: next(distances) for channel in run.channels}
        truth = labels[run.split.test]
        yield {
            config: _fuse_channels(
                config.fusion, [parts[channel] for channel in config.channels], truth
            )
            for config in run.configs
        }
    next(distances, None)  # Shuts down the thread pool.


def _get_fold_count(fusion: Fusion) -> int:
    """Equal weights rank the classes alike whatever cross-validation says, so they skip it."""
    return fusion.folds if fusion.is_blend or fusion.r is not None else 0


def _search_channel(
    store: DescriptorStore, labels: np.ndarray, run: EvaluationRun, channel: Channel
) -> _ChannelDistances:
    teach, test = run.split
    members = [
        teach[labels[teach] == class_index].tolist() for class_index in range(labels.max() + 1)
    ]
    classes = [
        TaughtClass(
            class_index, store.entries[indices[0]].label, tuple(map(store.get_example, indices))
        )
        for class_index, indices in enumerate(members)
    ]
    sample = subsample_classes(classes)
    metric = fit_metric(channel, classes if channel.head else sample)
    cross_validations = {
        count: cross_validate([channel], sample, {channel.name: metric}, count)
        for count in {
            _get_fold_count(config.fusion) for config in run.configs if channel in config.channels
        }
        - {0}
    }

    index = ChannelIndex(channel, metric, classes)
    distances = np.full((len(test), 1, 2, len(classes)), np.nan, np.float32)
    counts, batch, row_count, seconds = np.zeros((len(test), 1)), {}, 0, 0.0
    for row, view_index in enumerate(test.tolist()):
        if (stack := store.get_example(view_index).descriptors.get(channel.name)) is not None:
            batch[row] = index.prepare_query(stack[0])
            counts[row] = len(batch[row])
            row_count += len(batch[row])
        if batch and (row_count >= _BATCH_ROWS or row == len(test) - 1):
            start_s = time.thread_time()
            distances[list(batch), 0] = index.compute_distances(list(batch.values()))
            seconds += time.thread_time() - start_s
            batch, row_count = {}, 0
    tensor = DistanceTensor([channel], np.arange(len(classes)), distances, counts)
    return _ChannelDistances(cross_validations, tensor, get_median_sight(classes), seconds)


def _fuse_channels(
    fusion: Fusion, parts: Sequence[_ChannelDistances], truth: np.ndarray
) -> RunResult:
    tensor = _concatenate_channels([part.test_distances for part in parts])
    if _get_fold_count(fusion):
        cross_validations = [part.cross_validation[fusion.folds] for part in parts]
        joined = cross_validations[0]._replace(
            tensor=_concatenate_channels([part.tensor for part in cross_validations])
        )
        sight = max(parts[0].sight, min(channel.needs for channel in tensor.channels))
        classifier = fit_modality_classifier(joined, fusion, sight)
        assert classifier is not None, "at least one channel supports this modality"
        rule, tensor = classifier.rule, tensor.select_channels(classifier.channels)
    else:
        rule = fusion.fit(tensor.select_views(np.arange(0)), np.arange(0))

    start_s = time.thread_time()
    confusion = np.zeros((len(tensor.class_ids),) * 2, np.int64)
    for rows in np.array_split(np.arange(len(truth)), len(truth) // _BATCH_ROWS + 1):
        np.add.at(
            confusion,
            (truth[rows], rule.compute_logits(tensor.select_views(rows)).argmax(axis=1)),
            1,
        )
    seconds = time.thread_time() - start_s
    seconds += sum(
        part.seconds for part in parts if part.test_distances.channels[0] in tensor.channels
    )
    return RunResult(confusion, tuple(tensor.channels), 1000 * seconds / len(truth))


def _concatenate_channels(parts: Sequence[DistanceTensor]) -> DistanceTensor:
    return DistanceTensor(
        [channel for part in parts for channel in part.channels],
        parts[0].class_ids,
        np.concatenate([part.distances for part in parts], axis=1),
        np.concatenate([part.counts for part in parts], axis=1),
    )
