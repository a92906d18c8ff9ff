from dataclasses import replace

import cv2
import numpy as np
import pytest
from requirements import get_dataset_path

from rangesight.drivers import Frame, Lens, sim
from rangesight.drivers.sim import Placed, SimCamera
from rangesight.drivers.sources import open_source
from rangesight.models.region import Region
from rangesight.models.scene.find import segment_objects
from rangesight.models.scene.geometry import Pose
from rangesight.models.scene.localisation.measurement import POSITION_FROM_SUPPORT, localise_region

CAMERA = SimCamera(distance_m=1.0)
TO_TABLE = np.linalg.inv(CAMERA.from_table)
TABLE = Pose(TO_TABLE[:3, :3], TO_TABLE[:3, 3], "table")
CARTON = Placed(sim.box(0.2, 0.1, 0.08), 0.1, 0.05, 30)


def localise_placed(placed, camera=CAMERA, pose=None):
    frame, truth = sim.render([placed], camera)
    segmentation = segment_objects(frame)
    return localise_region(frame, segmentation.regions[0], segmentation.support, pose), truth


@pytest.mark.parametrize("kind", sim.KINDS)
@pytest.mark.parametrize("size", [(176, 144), (640, 480)])
def test_position_error_is_under_10_mm_at_1_m(kind, size):
    location, truth = localise_placed(
        Placed(sim.instance(kind), 0.2, 0, 70), replace(CAMERA, size=size)
    )
    assert np.linalg.norm(location.position_m - truth.centroids_m[0]) < 0.01
    assert location.size_m == tuple(sorted(location.size_m, reverse=True))
    assert location.reference == "camera"


def test_location_is_in_the_frame_of_the_camera_pose():
    location, _ = localise_placed(CARTON, pose=TABLE)
    box = location.oriented_box
    assert location.reference == "table"
    assert box.centre_m == pytest.approx((0.1, 0.05, 0.04), abs=0.01)
    assert box.size_m == pytest.approx((0.2, 0.1, 0.08), abs=0.015)
    assert abs(np.dot(box.axes[0], (np.cos(np.pi / 6), 0.5, 0))) > 0.995
    assert np.cross(*box.axes[:2]) == pytest.approx(box.axes[2])
    assert box.axes[2] == pytest.approx((0, 0, 1), abs=0.02)
    assert location.top_point_m == pytest.approx((0.1, 0.05, 0.08), abs=0.01)
    assert location.top_normal[2] > 0.99


def test_top_point_of_a_cup_is_on_its_rim():
    cup = sim.instance("cup")
    x, y, z = localise_placed(Placed(cup), pose=TABLE)[0].top_point_m
    assert np.hypot(x, y) > 0.028
    assert z == pytest.approx(cup.height_m, abs=0.012)


def test_top_faces_the_camera_without_a_support():
    camera = SimCamera(table=False, elevation_deg=0)
    location, _ = localise_placed(Placed(sim.sphere(0.05)), camera)
    assert location.top_point_m == pytest.approx((0, 0, 0.7), abs=0.008)
    assert location.top_normal[2] < -0.97


def test_size_ignores_mask_overspill_onto_the_background():
    frame, truth = sim.render([CARTON], replace(CAMERA, table=False))
    frame = replace(frame, depth_m=np.where(truth.masks[0], frame.depth_m, np.float32(3)))
    dilated_mask = truth.masks[0] | np.roll(truth.masks[0], 1, axis=1)
    assert localise_region(frame, Region.from_mask(dilated_mask)).size_m[0] < 0.24


def test_position_uses_a_single_reading_without_a_support():
    depth_m = np.zeros((100, 100), np.float32)
    depth_m[1, 0] = 0.8
    frame = Frame(depth_m, lens=Lens(200, 200, 0, 1))
    location = localise_region(frame, Region.whole((0, 0, 100, 100)))
    assert location.position_m == pytest.approx((0, 0, 0.8))
    assert location.top_normal == pytest.approx((0, 0, -1))


def test_measurements_are_none_without_the_needed_intrinsics():
    frame, truth = sim.render([CARTON], replace(CAMERA, distortion=False))
    region = Region.from_mask(truth.masks[0])
    uncentred = localise_region(replace(frame, lens=Lens(frame.lens.fx, frame.lens.fy)), region)
    assert uncentred.position_m is uncentred.top_point_m is uncentred.oriented_box is None
    assert uncentred.size_m == pytest.approx(localise_region(frame, region).size_m)
    assert localise_region(replace(frame, lens=None), region).size_m is None


def localise_mask(placed, camera, index=0, is_support_given=True):
    """Localise an object by its true mask, as `classify` does without `is_support_given`."""
    frame, truth = sim.render(placed, camera)
    support = segment_objects(frame).support if is_support_given else None
    return localise_region(frame, Region.from_mask(truth.masks[index]), support)


@pytest.mark.parametrize("is_support_given", [True, False])
@pytest.mark.parametrize("elevation_deg", [35, 65, 90])
def test_oriented_box_reaches_down_to_the_support(elevation_deg, is_support_given):
    camera = SimCamera(elevation_deg=elevation_deg, distance_m=1.2)
    placed = [Placed(sim.box(0.3, 0.2, 0.15), yaw_deg=20)]
    box = localise_mask(placed, camera, 0, is_support_given).oriented_box
    assert box.size_m == pytest.approx((0.3, 0.2, 0.15), abs=0.008)


@pytest.mark.parametrize("elevation_deg", [35, 65, 90])
@pytest.mark.parametrize(
    ("other", "base_m"),
    [
        (Placed(sim.box(0.3, 0.25, 0.1), yaw_deg=10), 0.1),
        (Placed(sim.box(0.1, 0.12, 0.04), x_m=0.131), 0.0),
        (Placed(sim.box(0.2, 0.03, 0.06), y_m=-0.14), 0.0),
    ],
    ids=["underneath", "beside", "in front"],
)
def test_oriented_box_ends_on_another_object_only_if_it_is_underneath(elevation_deg, other, base_m):
    camera = SimCamera(elevation_deg=elevation_deg, distance_m=1.0)
    box = localise_mask([Placed(sim.box(0.16, 0.12, 0.08), z_m=base_m), other], camera).oriented_box
    assert box.size_m == pytest.approx((0.16, 0.12, 0.08), abs=0.01)


@pytest.mark.parametrize("elevation_deg", [45, 60])
def test_oriented_box_ends_on_an_object_that_it_lies_across(elevation_deg):
    block = sim.box(0.12, 0.07, 0.04)
    placed = [Placed(block, 0.08, 0.05, yaw_deg=70, z_m=0.04), Placed(block, 0.1, 0.05)]
    box = localise_mask(placed, SimCamera((320, 240), elevation_deg=elevation_deg)).oriented_box
    assert box.size_m == pytest.approx((0.12, 0.07, 0.04), abs=0.01)


def test_oriented_box_of_a_raised_object_does_not_reach_the_support():
    placed = [Placed(sim.box(0.16, 0.12, 0.08), z_m=0.12)]
    assert localise_mask(placed, CAMERA).oriented_box.size_m[2] == pytest.approx(0.08, abs=0.01)


@pytest.mark.parametrize("elevation_deg", [30, 45, 60])
def test_top_normal_on_a_rim_is_vertical(elevation_deg):
    camera = SimCamera(size=(320, 240), elevation_deg=elevation_deg)
    location, truth = localise_placed(Placed(sim.instance("cup")), camera)
    assert location.top_normal @ truth.up > np.cos(np.radians(5))


@pytest.mark.parametrize("elevation_deg", [30, 45, 60])
def test_top_point_of_a_can_is_central(elevation_deg):
    camera = SimCamera(elevation_deg=elevation_deg)
    table = Pose.from_matrix(np.linalg.inv(camera.from_table))
    location, _ = localise_placed(Placed(sim.cylinder(0.04, 0.12)), camera, table)
    assert location.top_point_m == pytest.approx((0, 0, 0.12), abs=0.012)


def test_top_point_avoids_an_object_that_covers_the_top():
    placed = [Placed(sim.cylinder(0.08, 0.05)), Placed(sim.cylinder(0.035, 0.06), 0.03, z_m=0.05)]
    camera = SimCamera(elevation_deg=90)
    x_m, y_m, z_m, _ = np.linalg.inv(camera.from_table) @ (
        *localise_mask(placed, camera).top_point_m,
        1,
    )
    assert np.hypot(x_m - 0.03, y_m) > 0.035 + 0.015
    assert z_m == pytest.approx(0.05, abs=0.006)


@pytest.mark.parametrize("outlier", ["far patch", "near patch", "detached speck", "border"])
def test_size_ignores_outliers_in_the_mask(outlier):
    frame, truth = sim.render([CARTON], replace(CAMERA, size=(320, 240)))
    mask, depth_m = truth.masks[0].copy(), frame.depth_m.copy()
    expected = localise_region(frame, Region.from_mask(mask))
    row, column = np.argwhere(mask).mean(axis=0).astype(int)
    if outlier.endswith("patch"):
        depth_m[row - 12 : row + 12, column - 15 : column + 15] = 65.5 if "far" in outlier else 0.4
    elif outlier == "detached speck":
        mask[row : row + 8, 10:18] = True
    else:
        mask = cv2.dilate(mask.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    actual = localise_region(replace(frame, depth_m=depth_m), Region.from_mask(mask))
    assert actual.size_m == pytest.approx(expected.size_m, abs=0.025)
    assert actual.oriented_box.size_m == pytest.approx((0.2, 0.1, 0.08), abs=0.015)


@pytest.mark.parametrize("sim_object", [sim.cylinder(0.035, 0.12), sim.box(0.15, 0.03, 0.002)])
def test_object_without_depth_is_positioned_on_the_support(sim_object):
    frame, truth = sim.render([Placed(sim_object, 0.1, 0.05)], CAMERA)
    frame = replace(frame, depth_m=frame.depth_m * ~truth.masks[0])
    region = Region.from_mask(truth.masks[0])
    location = localise_region(frame, region, segment_objects(frame).support, TABLE)
    assert location.position_m == pytest.approx((0.1, 0.05, 0), abs=0.015)
    assert location.assumed == (POSITION_FROM_SUPPORT,)
    assert location.size_m is location.oriented_box is None


def test_carton_size_is_repeatable_on_real_time_of_flight_frames():
    sizes_m = []
    for frame in open_source(str(get_dataset_path("data/tof-box"))).frames():
        segmentation = segment_objects(frame)
        region = next(r for r in segmentation.regions if r.full_mask(frame.shape)[240, 260])
        sizes_m.append(localise_region(frame, region, segmentation.support).oriented_box.size_m)
    assert len(sizes_m) == 3
    assert np.ptp(sizes_m, axis=0).max() < 0.02


@pytest.mark.parametrize("kind", ["teddy bear", "doll"])
def test_oriented_box_is_not_fitted_to_a_small_top_at_low_resolution(kind):
    camera = SimCamera(elevation_deg=45, distance_m=1.1)
    for yaw_deg in range(0, 180, 30):
        frame, truth = sim.render([Placed(sim.instance(kind, 0), yaw_deg=yaw_deg)], camera)
        region = Region.from_mask(truth.masks[0])
        location = localise_region(frame, region, segment_objects(frame).support)
        assert location.oriented_box.size_m[0] > 0.7 * location.size_m[1]
