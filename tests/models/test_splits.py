"""How the lab divides views."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rangesight.drivers import InputError
from rangesight.drivers.datasets.labelled_dataset import DatasetEntry
from rangesight.models.lab.splits import (
    choose_split_method,
    make_splits,
    sample_fraction,
    subsample_entries,
)

shapes = st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=4), min_size=1, max_size=5)


def make_entries(shape):
    """`shape` lists each class's group sizes."""
    return [
        DatasetEntry(f"c{label}", f"g{group}", f"{label}/{group}/{view}", None)
        for label, groups in enumerate(shape)
        for group, views in enumerate(groups)
        for view in range(views)
    ]


def list_instances(entries, indices):
    return {(entries[i].label, entries[i].group) for i in indices}


@given(shapes, st.sampled_from(["instance", "leave-one-out", "time", "random"]))
def test_splits_partition_the_views_and_teach_every_class(shape, method):
    entries = make_entries([*shape, [2, 2]])
    splits = make_splits(entries, method, run_count=4)
    assert len({split.test.tobytes() for split in splits}) == len(splits)
    for teach, test in splits:
        assert sorted([*teach, *test]) == list(range(len(entries)))
        assert {entries[i].label for i in teach} == {entry.label for entry in entries}
        if method in ("instance", "leave-one-out"):
            assert not list_instances(entries, teach) & list_instances(entries, test)


@pytest.mark.parametrize(("method", "tested"), [("instance", 5), ("leave-one-out", 1)])
def test_instance_splits_follow_the_papers_protocols(method, tested):
    entries = make_entries([[12] * 10] * 8)
    splits = make_splits(entries, method, run_count=5)
    assert len(splits) == 5
    for split in splits:
        per_class = Counter(label for label, _ in list_instances(entries, split.test))
        assert list(per_class.values()) == [tested] * 8


def test_time_blocks_are_contiguous_and_start_with_the_last():
    entries = make_entries([[10]])
    assert choose_split_method(entries) == "time"
    tested = [split.test.tolist() for split in make_splits(entries, "time", run_count=9)]
    assert tested == [[8, 9], [6, 7], [4, 5], [2, 3], [0, 1]]


def test_an_instance_split_needs_instances():
    with pytest.raises(InputError, match="two instances"):
        make_splits(make_entries([[5], [5]]), "instance", run_count=1)


@given(shapes, st.integers(1, 100))
def test_subsample_entries_fills_max_count_and_keeps_every_class(shape, max_count):
    entries = make_entries(shape)
    selected = subsample_entries(entries, max_count)
    assert len(set(selected)) == min(len(entries), max(max_count, len(shape)))
    assert len({entries[i].label for i in selected}) == len(shape)


def test_learning_curves_grow_by_adding_views():
    labels, indices = np.repeat([0, 1], [40, 4]), np.arange(2, 44)
    small, large = (sample_fraction(indices, labels, fraction, seed=1) for fraction in (0.1, 0.5))
    assert set(small) < set(large) < set(indices)
    assert np.bincount(labels[small]).tolist() == [4, 1]
