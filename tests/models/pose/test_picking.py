from dataclasses import replace

import numpy as np
import pytest
from pose_fixtures import CAMERA, FakeStore, estimate_poses
from scipy.spatial.transform import Rotation

from rangesight.drivers import sim
from rangesight.drivers.sim import Placed
from rangesight.models.pose.estimator import RegistrationPoseEstimator
from rangesight.models.pose.stacking import order_picks
from rangesight.models.scene.localisation.measurement import OrientedBox


def find_picks(placed, elevation_deg):
    camera = replace(CAMERA, elevation_deg=elevation_deg)
    estimator = RegistrationPoseEstimator(FakeStore())
    return [r.pick for r in estimate_poses(estimator, placed, [None] * len(placed), camera)]


@pytest.mark.parametrize("elevation_deg", [40, 90])
def test_suction_point_is_central_and_points_into_the_surface(elevation_deg):
    (pick,) = find_picks([Placed(sim.box(0.16, 0.1, 0.06), 0.05, 0.02, 30)], elevation_deg)
    assert (pick.kind, pick.order, pick.clearance_m) == ("suction", 1, 0.03)
    assert pick.position_m == pytest.approx((0.05, 0.02, 0.06), abs=0.012)
    axes = Rotation.from_quat(pick.quaternion_xyzw).as_matrix().T
    assert axes[2] == pytest.approx((0, 0, -1), abs=0.07)
    assert abs(axes[0] @ (np.cos(np.pi / 6), 0.5, 0)) > 0.99


@pytest.mark.parametrize("elevation_deg", [45, 90])
def test_covered_object_is_picked_later_and_clear_of_its_cover(elevation_deg):
    tin, mug = Placed(sim.cylinder(0.08, 0.05)), Placed(sim.cylinder(0.035, 0.07), 0.02, z_m=0.05)
    low_box = Placed(sim.box(0.06, 0.06, 0.03), -0.15)
    tin_pick, box_pick, mug_pick = find_picks([tin, low_box, mug], elevation_deg)
    assert (mug_pick.order, tin_pick.order, box_pick.order) == (1, 2, 3)
    assert (mug_pick.rests_on, tin_pick.covered_by, tin_pick.rests_on) == ((2,), (1,), ())
    assert box_pick.rests_on == box_pick.covered_by == ()
    x_m, y_m, z_m = tin_pick.position_m
    assert np.hypot(x_m - 0.02, y_m) > 0.035 + 0.012
    assert z_m == pytest.approx(0.05, abs=0.004)


@pytest.mark.parametrize("elevation_deg", [40, 90])
def test_touching_neighbours_do_not_rest_on_each_other(elevation_deg):
    placed = [Placed(sim.box(0.1, 0.1, 0.04), -0.05), Placed(sim.box(0.1, 0.1, 0.15), 0.051)]
    picks = find_picks(placed, elevation_deg)
    assert [(pick.order, pick.rests_on) for pick in picks] == [(2, ()), (1, ())]


def test_object_without_a_flat_patch_has_no_suction_point():
    (pick,) = find_picks([Placed(sim.cylinder(0.006, 0.2).tipped(90))], 60)
    assert pick.kind is pick.position_m is None


def test_raised_object_rests_on_a_fragment_that_it_does_not_overlap():
    axes = ((1, 0, 0), (0, 1, 0), (0, 0, 1))
    upper = OrientedBox((0, 0, 0.06), axes, (0.12, 0.07, 0.04))
    fragment = OrientedBox((0, 0.08, 0.02), axes, (0.07, 0.04, 0.04))
    lower_neighbour = OrientedBox((0, -0.075, 0.0125), axes, (0.07, 0.04, 0.025))
    boxes = [upper, fragment, lower_neighbour]
    points_m = [np.array([box.centre_m]) for box in boxes]
    picks = order_picks(boxes, points_m, [0.08, 0.04, 0.025])
    assert [(p.rests_on, p.covered_by) for p in picks] == [((2,), ()), ((), (1,)), ((), ())]
