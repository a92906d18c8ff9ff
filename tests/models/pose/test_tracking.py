import pytest
from pose_fixtures import (
    BRACKET,
    CARTON,
    MARKED_CARTON,
    FakeStore,
    build_mesh,
    get_true_pose,
    measure_error,
    measure_objects,
    render_example,
)

from rangesight.drivers import sim
from rangesight.drivers.sim import Placed
from rangesight.models.pose import tracking
from rangesight.models.pose.estimator import RegistrationPoseEstimator


@pytest.fixture(scope="module")
def estimator():
    store = FakeStore()
    store.add("bracket", mesh=build_mesh(BRACKET))
    store.add("carton", mesh=build_mesh(CARTON))
    store.add("marked", mesh=build_mesh(CARTON), views=[render_example(Placed(MARKED_CARTON))])
    return RegistrationPoseEstimator(store)


@pytest.fixture
def searches(monkeypatch):
    calls, search_pose = [], tracking.search_pose
    monkeypatch.setattr(tracking, "search_pose", lambda *a: calls.append(a) or search_pose(*a))
    return calls


def track_poses(estimator, label, placements, interval_s=0.1):
    tracker, poses = estimator.create_tracker(), []
    for index, placed in enumerate(placements):
        frame, (recognition,), *context, _ = measure_objects([placed], [label])
        poses.append(
            tracker.add_poses(frame, index * interval_s, {7: recognition}, *context)[0].pose
        )
    return poses


def test_moving_object_is_refined_without_further_searches(estimator, searches):
    placements = [Placed(BRACKET, 0.03 * index - 0.12, 0, 8 * index) for index in range(8)]
    poses = track_poses(estimator, "bracket", placements)
    assert max(map(measure_error, poses, placements)) < 0.004
    assert len(searches) == 1


def test_symmetric_object_keeps_one_of_its_equivalent_poses(estimator):
    placements = [Placed(CARTON, yaw_deg=10 * index) for index in range(8)]
    poses = track_poses(estimator, "carton", placements)
    offsets = [
        get_true_pose(placed)[:3, :3].T @ pose.rotation
        for placed, pose in zip(placements, poses, strict=True)
    ]
    assert all(offset == pytest.approx(offsets[0], abs=0.08) for offset in offsets)
    assert all(pose.symmetries for pose in poses)


@pytest.mark.parametrize(("label", "sim_object"), [("bracket", BRACKET), ("marked", MARKED_CARTON)])
def test_sudden_half_turn_is_found_by_a_new_search(estimator, label, sim_object):
    placements = [Placed(sim_object, yaw_deg=yaw_deg) for yaw_deg in (20, 20, 200)]
    poses = track_poses(estimator, label, placements, interval_s=0.5)
    assert max(map(measure_error, poses, placements)) < 0.004


def test_failing_searches_back_off(estimator, searches):
    assert track_poses(estimator, "bracket", [Placed(sim.sphere(0.05))] * 10) == [None] * 10
    assert len(searches) == 3
