"""Which views of a data set are taught and tested in each run, within bounds on time and memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...drivers import InputError
from ...drivers.datasets.labelled_dataset import DatasetEntry
from ..results import NONE_OF_THESE
from .datasets import Dataset
from .splits import SPLIT_DESCRIPTIONS, Split, choose_split_method, make_splits, subsample_entries


@dataclass(frozen=True)
class SplitConfig:
    split: str | None = None
    """By default: as given, else by instance, else by time."""
    runs: int = 5
    seed: int = 0
    max_views: int | None = 5000
    max_range_m: float | None = None


class DatasetSplits(NamedTuple):
    entries: list[DatasetEntry]
    names: list[str]
    labels: np.ndarray
    """Each entry's index in `names`."""
    splits: list[Split]
    description: str
    notes: list[str]


def split_dataset(dataset: Dataset, config: SplitConfig, max_teach_views: int) -> DatasetSplits:
    """Choose the views and split them. `notes` lists everything that was omitted."""
    notes: list[str] = []
    method = config.split or (
        "given" if dataset.given_test else choose_split_method(dataset.entries)
    )
    names = list(dict.fromkeys(e.label for e in dataset.entries if e.label != NONE_OF_THESE))
    if len(names) < 2:
        raise InputError(f"{dataset.name} needs at least two classes to compare anything on")

    def select_entries(entries: Sequence[DatasetEntry]) -> list[DatasetEntry]:
        if untaught_labels := {entry.label for entry in entries} - set(names):
            notes.append(
                f"left out {', '.join(sorted(untaught_labels))}: `evaluate` scores unknown objects"
            )
            entries = [entry for entry in entries if entry.label not in untaught_labels]
        if config.max_views and len(entries) > config.max_views:
            indices = subsample_entries(entries, config.max_views)
            notes.append(
                f"used {len(indices):,} of {len(entries):,} views, evenly spread (--max-views)"
            )
            return [entries[i] for i in indices]
        return list(entries)

    entries = select_entries(dataset.entries)
    if method == "given":
        tested = select_entries(dataset.given_test or [])
        if not tested:
            raise InputError("the given split needs test views of the same classes: see --test")
        splits = [Split(np.arange(len(entries)), len(entries) + np.arange(len(tested)))]
        entries += tested
    else:
        splits = make_splits(entries, method, config.runs, config.seed)
        if dataset.given_test:
            notes.append(f"the {method} split divides the views to teach; the given test is unused")

    if any(len(teach) > max_teach_views for teach, _ in splits):
        notes.append(f"each run taught at most {max_teach_views:,} views, to bound memory")
        splits = [
            Split(teach[subsample_entries([entries[i] for i in teach], max_teach_views)], test)
            for teach, test in splits
        ]
    class_indices = {name: index for index, name in enumerate(names)}
    labels = np.array([class_indices[entry.label] for entry in entries])
    ever_tested = set(labels[np.concatenate([split.test for split in splits])])
    if untested := [name for name in names if class_indices[name] not in ever_tested]:
        notes.append(f"taught but never tested in this split: {', '.join(untested)}")
    taught, tested = (
        round(np.mean([len(side) for side in sides])) for sides in zip(*splits, strict=True)
    )
    runs = f"{len(splits)} runs" if len(splits) > 1 else "One run"
    description = (
        f"{len(names)} classes. {runs} of {taught:,} views taught and {tested:,} tested. "
        f"Split: {SPLIT_DESCRIPTIONS[method]}."
    )
    return DatasetSplits(entries, names, labels, splits, description, notes)
