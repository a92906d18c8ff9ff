"""Reranking two close candidates by the fit of their meshes."""

from dataclasses import replace

import numpy as np
import pytest
from pose_fixtures import BRACKET, CAMERA, FakeStore, build_mesh

from rangesight.drivers import sim
from rangesight.models.pose.geometric_check import rerank_by_mesh_fit
from rangesight.models.pose.model_cache import ObjectModelCache
from rangesight.models.region import Region
from rangesight.models.results import Candidate, Prediction


@pytest.fixture(scope="module")
def models():
    store = FakeStore()
    store.add("small", mesh=build_mesh(BRACKET))
    store.add("large", mesh=build_mesh(BRACKET.scaled(1.25)))
    store.add("meshless")
    return ObjectModelCache(store)


@pytest.mark.parametrize(
    ("scale", "label", "candidate_labels", "expected_label"),
    [
        (1, "large", ("large", "small"), "small"),
        (1.25, "small", ("small", "large"), "large"),
        (1, "small", ("small", "large"), "small"),
        (1, "meshless", ("meshless", "small"), "meshless"),
        (1, None, ("large", "small"), None),
    ],
)
def test_mesh_fit_decides_between_scaled_twins(
    models, scale, label, candidate_labels, expected_label
):
    frame, truth = sim.render([sim.Placed(BRACKET.scaled(scale), yaw_deg=40)], CAMERA)
    candidates = tuple(map(Candidate, candidate_labels, (0.9, 0.1)))
    prediction = Prediction(label, 0.9, 0.8 if label else 0.2, candidates, 1, np.ones(1))
    region = Region.from_mask(truth.masks[0])
    assert rerank_by_mesh_fit(models, frame, region, prediction) is prediction, "unlike runner-up"
    prediction = replace(prediction, runner_up_familiarity=0.6)
    actual = rerank_by_mesh_fit(models, frame, region, prediction)
    assert actual.label == expected_label
    assert sum(candidate.probability for candidate in actual.candidates) == pytest.approx(1)
