"""The feature-lab channels and their SVM in a model."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rangesight.drivers import Frame, sim
from rangesight.models import Lesson, Model
from rangesight.models.channels import resolve_channels, whole_crop
from rangesight.models.channels.linear_svm import fit_svm
from rangesight.models.view import View

ALL = ",".join(channel.name for channel in whole_crop.CHANNELS)


@given(st.sets(st.integers(0, 4), min_size=1), st.floats(1e-3, 1e3))
def test_the_svm_separates_any_classes_at_any_scale(present, scale):
    labels = np.repeat(sorted(present), 6)
    vectors = scale * (
        3 + np.eye(8)[labels] + np.random.default_rng(0).normal(0, 0.05, (len(labels), 8))
    )
    weights, offsets = fit_svm(vectors, labels, 5)
    assert ((vectors @ weights.T + offsets).argmax(axis=1) == labels).all()


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([0.0, 0.5, 900.0]))
def test_tiny_flat_and_empty_crops_have_finite_descriptors(height, width, depth_m):
    frame = Frame(
        np.full((height, width), depth_m, np.float32), np.zeros((height, width), np.uint8)
    )
    stacks = [
        channel.compute_augmented_descriptors(View(frame), {})
        for channel in resolve_channels(f"{ALL},hog+normals")
    ]
    assert [stack.shape[-1] for stack in stacks] == [324, 324, 256, 396, 396, 396, 396, 580]
    assert all(np.isfinite(stack).all() for stack in stacks)


@pytest.mark.parametrize("fusion", ["blend", "nbnn"])
def test_a_concatenation_learns_class_by_class_and_survives_reopening(tmp_path, fusion):
    path, kinds = tmp_path / "m.rsm", ("pot", "bottle", "remote control")
    with Model.open(path, "hog+normals,depth-hog", fusion, create=True) as model:
        for kind in kinds:
            model.teach_all([Lesson(kind, frame) for *_, frame in sim.views([kind], 1, 6)])
            assert model.classify(sim.view(kind, 0, 1, seed=1)).candidates[0].label == kind
    with Model.open(path, read_only=True) as model:
        assert model.channels == ("hog+normals", "depth-hog")
        for kind in kinds:
            frame = sim.view(kind, 0, 2, seed=1)
            for query in (frame, replace(frame, image=None, image_kind=None)):
                assert model.classify(query).candidates[0].label == kind
