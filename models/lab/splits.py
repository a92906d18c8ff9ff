"""Ways to divide labelled views into those to teach and those to test."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...drivers import InputError
from ...drivers.datasets.labelled_dataset import DatasetEntry
from ..sampling import allocate_quotas

_TIME_BLOCK_COUNT = 5
_RANDOM_TEST_FRACTION = 0.2


class Split(NamedTuple):
    """Ascending indices into a list of views."""

    teach: np.ndarray
    test: np.ndarray


_Groups = list[np.ndarray]
"""One class's indices, an array for each of its groups."""
_TestSelector = Callable[[_Groups, int, np.random.Generator], _Groups]


def _select_half_of_groups(groups: _Groups, run: int, rng: np.random.Generator) -> _Groups:
    return [groups[i] for i in rng.permutation(len(groups))[: len(groups) // 2]]


def _select_one_group(groups: _Groups, run: int, rng: np.random.Generator) -> _Groups:
    return _select_half_of_groups(groups, run, rng)[:1]


def _select_time_block(groups: _Groups, run: int, rng: np.random.Generator) -> _Groups:
    block = (-1 - run) % _TIME_BLOCK_COUNT
    return [np.array_split(group, _TIME_BLOCK_COUNT)[block] for group in groups if len(group) > 1]


def _select_at_random(groups: _Groups, run: int, rng: np.random.Generator) -> _Groups:
    views = rng.permutation(np.concatenate(groups))
    count = max(1, round(len(views) * _RANDOM_TEST_FRACTION))
    return [views[: min(count, len(views) - 1)]]


_TEST_SELECTORS: dict[str, _TestSelector] = {
    "instance": _select_half_of_groups,
    "leave-one-out": _select_one_group,
    "time": _select_time_block,
    "random": _select_at_random,
}
SPLIT_DESCRIPTIONS = {
    "instance": "half of each class's instances are tested and the rest taught",
    "leave-one-out": "one instance of each class is tested and the rest taught",
    "time": "a fifth of each group, in one block, is tested and the rest taught",
    "random": "a random fifth of each class is tested; neighbouring frames make this optimistic",
    "given": "teach and test as given",
}


def group_indices(keys: Iterable[Hashable]) -> list[np.ndarray]:
    """Return where each distinct key occurs, in order of first appearance."""
    indices_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        indices_by_key[key].append(index)
    return [np.array(indices) for indices in indices_by_key.values()]


def choose_split_method(entries: Sequence[DatasetEntry]) -> str:
    """Name the strictest split that tests most classes."""
    grouped = [len(groups) > 1 for groups in _group_by_class(entries)]
    return "instance" if np.mean(grouped) > 0.5 else "time"


def make_splits(
    entries: Sequence[DatasetEntry], method: str, run_count: int, seed: int = 0
) -> list[Split]:
    """Return up to `run_count` different splits. Every class keeps a view to teach in each."""
    if method not in _TEST_SELECTORS:
        raise InputError(
            f"there is no split {method!r}; choose from {', '.join(SPLIT_DESCRIPTIONS)}"
        )
    classes, rng = _group_by_class(entries), np.random.default_rng(seed)
    splits: dict[bytes, Split] = {}
    # A repeated split would understate the spread, so draw again where one comes up.
    for run in range(run_count * _TIME_BLOCK_COUNT):
        is_test = np.zeros(len(entries), bool)
        for groups in classes:
            for test_indices in _TEST_SELECTORS[method](groups, run, rng):
                is_test[test_indices] = True
        if is_test.any():
            splits[is_test.tobytes()] = Split(np.flatnonzero(~is_test), np.flatnonzero(is_test))
        if len(splits) == run_count:
            break
    if not splits:
        by_group = method in ("instance", "leave-one-out")
        requirement = (
            "two instances, as CLASS/INSTANCE/ directories"
            if by_group
            else "two views in a directory"
        )
        raise InputError(
            f"the {method} split has nothing to test: it needs a class with {requirement}"
        )
    return list(splits.values())


def subsample_entries(entries: Sequence[DatasetEntry], max_count: int) -> np.ndarray:
    """Return the indices of at most `max_count` views, spread evenly over groups and through time.

    Small classes are kept whole, and every class keeps at least one view.
    """
    classes = _group_by_class(entries)
    quotas = allocate_quotas(
        [sum(map(len, groups)) for groups in classes], max(max_count, len(classes))
    )
    selected = [
        group[np.linspace(0, len(group), count, endpoint=False).astype(int)]
        for groups, quota in zip(classes, quotas, strict=True)
        for group, count in zip(groups, allocate_quotas([*map(len, groups)], quota), strict=True)
    ]
    return np.sort(np.concatenate(selected))


def sample_fraction(
    indices: np.ndarray, labels: np.ndarray, fraction: float, seed: int
) -> np.ndarray:
    """Return a random `fraction` of each class's `indices`. For one `seed` the samples nest."""
    rng = np.random.default_rng(seed)
    selected = [
        rng.permutation(members)[: max(1, round(fraction * len(members)))]
        for members in group_indices(labels[indices].tolist())
    ]
    return indices[np.sort(np.concatenate(selected))]


def _group_by_class(entries: Sequence[DatasetEntry]) -> list[_Groups]:
    classes = defaultdict(list)
    for group in group_indices((entry.label, entry.group) for entry in entries):
        classes[entries[group[0]].label].append(group)
    return list(classes.values())
