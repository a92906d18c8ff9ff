from dataclasses import replace

import numpy as np
import pytest
from pose_fixtures import (
    BRACKET,
    FakeStore,
    build_mesh,
    estimate_poses,
    measure_error,
    render_example,
)

from rangesight.drivers import Frame, Lens, sim
from rangesight.drivers.sim import Placed
from rangesight.models import Pipeline, Region, SceneSettings, SegmentationResult
from rangesight.models.mesh import Mesh
from rangesight.models.mesh.views import sample_directions
from rangesight.models.pose.estimator import RegistrationPoseEstimator
from rangesight.models.pose.icp import refine_hypotheses
from rangesight.models.pose.surface import build_surface
from rangesight.models.results import Prediction

LABELS = "bracket", "sheet", "wire", "views", "blank"


@pytest.fixture(scope="module")
def estimator():
    store = FakeStore()
    store.add("bracket", mesh=build_mesh(BRACKET))
    store.add("sheet", mesh=Mesh(np.diag((0.1, 0.1, 0)), np.array([(0, 1, 2)])))
    store.add("wire", mesh=build_mesh(sim.box(1.0, 0.0001, 0.0001)))
    frame, pose = render_example(Placed(BRACKET))
    store.add("views", views=[(frame, None)])
    store.add("blank", views=[(replace(frame, depth_m=0 * frame.depth_m), pose)])
    return RegistrationPoseEstimator(store)


@pytest.mark.parametrize("seed", range(12))
def test_arbitrary_region_gives_a_finite_result_or_none(estimator, seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.choice([1, 3, 40, 90], 2, p=[0.1, 0.1, 0.4, 0.4]))
    depth_m = random.choice([0.002, 0.7, 900]) * (
        1 + random.choice([0, 0.01, 1]) * random.random(shape)
    )
    depth_m *= random.random(shape) < random.choice([0, 0.5, 1, 1])
    mask = random.random(shape) < random.choice([0.02, 0.9, 1])
    mask[0, 0] = True
    focal_px = random.choice([2, 200, 1e5])
    frame = Frame(
        depth_m,
        random.integers(0, 255, (*shape, 3), np.uint8),
        lens=Lens(focal_px, focal_px, 20, 20),
    )
    context = SegmentationResult([Region.from_mask(mask)]), SceneSettings()
    for label in LABELS:
        prediction = Prediction(label, 1, 1, (), 1, np.ones(1))
        recognition = Pipeline(None).measure_object(
            frame, context[0].regions[0], prediction, *context
        )
        (result,) = estimator.add_poses(frame, [recognition], *context)
        assert result.pick.order == 1
        assert np.isfinite(result.pick.position_m or 0).all()
        assert np.isfinite(result.top_point_m or 0).all()
        assert result.pose is None or label != "blank"
        assert result.pose is None or np.isfinite(result.pose.to_camera).all()


def test_overflowing_hypothesis_has_no_fit_and_indexes_within_the_grid():
    normals = sample_directions(500)
    points_m = normals * (0.05, 0.04, 0.031)
    surface = build_surface(points_m, normals)
    # With an even last side, an invalid index does not wrap round to a valid one.
    assert surface.nearest_indices.shape[2] % 2 == 0
    hypotheses = np.eye(4)[None].copy()
    hypotheses[0, :3, 3] = 1e20
    assert not refine_hypotheses(surface, points_m, hypotheses, np.full(3, 0.01), True)[0] > 0


def test_mesh_far_from_its_origin_is_posed():
    mesh, store, placed = build_mesh(BRACKET), FakeStore(), Placed(BRACKET, yaw_deg=40)
    offset_m = np.array([30, -20, 5])
    store.add("bracket", mesh=replace(mesh, vertices_m=mesh.vertices_m + offset_m))
    pose = estimate_poses(RegistrationPoseEstimator(store), [placed], ["bracket"])[0].pose
    pose = replace(pose, translation_m=pose.translation_m + np.array(pose.rotation) @ offset_m)
    assert measure_error(pose, placed) < 0.004


def test_background_in_a_taught_mask_is_not_part_of_the_model():
    frame, pose = render_example(Placed(BRACKET))
    depth_m, (row, column) = frame.depth_m.copy(), np.argwhere(frame.mask).mean(axis=0).astype(int)
    depth_m[row : row + 12, column : column + 12] = 4
    store, placed = FakeStore(), Placed(BRACKET, yaw_deg=15)
    store.add("bracket", views=[(replace(frame, depth_m=depth_m), pose)])
    (result,) = estimate_poses(RegistrationPoseEstimator(store), [placed], ["bracket"])
    assert measure_error(result.pose, placed) < 0.004
