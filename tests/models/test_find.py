from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from requirements import get_dataset_path

from rangesight.drivers import Frame, InputError, Lens, sim
from rangesight.drivers.sim import Placed, SimCamera
from rangesight.drivers.sources import open_source
from rangesight.models.attention import attend
from rangesight.models.region import Region
from rangesight.models.scene.empty import EmptyScene
from rangesight.models.scene.find import MAX_OBJECT_COUNT, SceneSettings, segment_objects
from rangesight.models.scene.geometry import Pose, Volume
from rangesight.models.scene.localisation.measurement import localise_region

CUP, BEAR, CARTON = sim.instance("cup"), sim.instance("teddy bear"), sim.box(0.1, 0.06, 0.12)
THREE = [Placed(CUP, -0.15), Placed(BEAR, 0, 0.05), Placed(CARTON, 0.16, 0, 30)]


def assert_finds(frame, masks, settings=SceneSettings(), min_iou=0.75):
    """Assert that there is one region for each of `masks`, and no other."""
    actual_masks = [
        region.full_mask(frame.shape) for region in segment_objects(frame, settings).regions
    ]
    assert len(actual_masks) == len(masks)
    for mask in masks:
        assert max((mask & m).sum() / (mask | m).sum() for m in actual_masks) > min_iou


def assert_finds_placed(placed, camera=SimCamera(), seed=0):
    frame, truth = sim.render(placed, camera, seed)
    assert_finds(frame, truth.masks)


@pytest.mark.parametrize("size", [(176, 144), (320, 240), (640, 480), (1280, 720)])
def test_finds_each_object_at_any_resolution(size):
    assert_finds_placed(THREE, SimCamera(size=size))


@pytest.mark.parametrize("elevation_deg", [15, 45, 70, 90])
def test_finds_objects_and_support_normal_at_any_tilt(elevation_deg):
    frame, truth = sim.render(THREE[1:], SimCamera(elevation_deg=elevation_deg))
    assert_finds(frame, truth.masks)
    assert segment_objects(frame).up @ truth.up > np.cos(np.radians(1))


@pytest.mark.parametrize("rotation_count", [1, 2, 3])
def test_finds_objects_at_any_camera_roll(rotation_count):
    frame, truth = sim.render(THREE, SimCamera(distortion=False))
    lens = Lens(frame.lens.fx, frame.lens.fy)
    rolled = Frame(np.rot90(frame.depth_m, rotation_count), lens=lens)
    assert_finds(rolled, [np.rot90(mask, rotation_count) for mask in truth.masks])


@pytest.mark.parametrize("kind", sim.KINDS)
@pytest.mark.parametrize("yaw_deg", [0, 130])
def test_hollow_and_composite_objects_are_one_region(kind, yaw_deg):
    assert_finds_placed([Placed(sim.instance(kind, 3), yaw_deg=yaw_deg)])


@pytest.mark.parametrize(
    "placed",
    [
        [Placed(sim.cylinder(0.04, 0.12), x) for x in (-0.04, 0.04)],
        [Placed(sim.sphere(0.045), x) for x in (-0.045, 0.045)],
        [Placed(sim.box(0.22, 0.16, 0.05)), Placed(CARTON, yaw_deg=20, z_m=0.05)],
        [Placed(sim.box(0.22, 0.16, 0.05)), Placed(CUP, z_m=0.05)],
        [Placed(sim.box(0.28, 0.05, 0.07), 0, 0.05), Placed(sim.cylinder(0.03, 0.22), 0, -0.06)],
    ],
    ids=["touching cans", "touching balls", "stacked boxes", "cup on a box", "box cut in two"],
)
def test_separates_touching_stacked_and_occluded_objects(placed):
    assert_finds_placed(placed, SimCamera(distance_m=0.85))


def test_holes_and_a_missing_lens_do_not_split_objects():
    frame, truth = sim.render(THREE, SimCamera(size=(640, 480), distortion=False))
    noise = cv2.resize(np.random.default_rng(0).random((60, 80)), (640, 480))
    is_valid = ~(np.any(truth.masks, axis=0) & (noise > 0.7))
    assert_finds(Frame(frame.depth_m * is_valid), [mask & is_valid for mask in truth.masks])


@pytest.mark.parametrize("wall_m", [0, 2.5])
@pytest.mark.parametrize("kind", ["bottle", "teddy bear", "pot"])
def test_a_held_object_is_found_without_its_arm(kind, wall_m):
    camera = SimCamera(table=False, elevation_deg=10, image=None)
    frame, truth = sim.render([Placed(sim.instance(kind), held=True)], camera)
    frame = replace(frame, depth_m=np.where(frame.depth_m > 0, frame.depth_m, np.float32(wall_m)))
    assert_finds(frame, truth.masks)
    assert segment_objects(frame).up is None


def test_a_wall_behind_the_table_is_no_object():
    frame, truth = sim.render([*THREE, Placed(sim.box(2, 0.05, 1.5), 0, 0.25)])
    assert_finds(frame, truth.masks[:3])
    assert segment_objects(frame).up @ truth.up > 0.999


def test_finds_objects_when_the_table_is_mostly_occluded():
    boxes = [
        Placed(sim.box(0.15, 0.13, 0.04 + 0.025 * ((i + j) % 3)), 0.19 * i, 0.18 * j, 5 * i)
        for i in (-1, 0, 1)
        for j in (-1, 0, 1)
    ]
    assert_finds_placed(boxes, SimCamera(elevation_deg=75, distance_m=0.95))


@given(st.floats(10, 90), st.floats(0.35, 2), st.floats(0.2, 2), st.integers(0, 999))
def test_empty_table_gives_no_regions(elevation_deg, distance_m, light, seed):
    camera = SimCamera(elevation_deg=elevation_deg, distance_m=distance_m, light=light)
    assert segment_objects(sim.render([], camera, seed).frame).regions == []


def test_noise_does_not_change_what_is_found():
    for seed in range(25):
        assert_finds_placed(THREE, seed=seed)


@given(
    st.integers(1, 200), st.integers(1, 200), st.integers(1, 40), st.floats(-3, 3), st.floats(0, 1)
)
def test_any_depth_gives_disjoint_regions_inside_the_frame(
    height, width, block, scale, hole_fraction
):
    rng = np.random.default_rng(block)
    coarse = rng.random((height // block + 1, width // block + 1)) * 10**scale
    depth_m = np.kron(coarse * (rng.random(coarse.shape) >= hole_fraction), np.ones((block, block)))
    frame = Frame(depth_m[:height, :width], lens=Lens(200, 200, width / 2, height / 2))
    regions = segment_objects(frame).regions
    assert np.max(sum(region.full_mask(frame.shape) * 1 for region in regions)) <= 1
    for region in regions + ([attend(frame)] if frame.depth_m.any() else []):
        assert region.mask.any()
        assert np.isfinite(localise_region(frame, region).position_m or 0).all()


def make_box_grid(pitch_px, side_px, shape=(480, 640)):
    """Return an overhead frame of 40 mm high boxes in a regular grid, and their count."""
    rows, columns = np.indices(shape) - 6
    counts = (np.array(shape) - 6) // pitch_px
    is_box = (rows % pitch_px < side_px) & (rows >= 0) & (rows < counts[0] * pitch_px)
    is_box &= (columns % pitch_px < side_px) & (columns >= 0) & (columns < counts[1] * pitch_px)
    depth_m = 1 - 0.04 * is_box + np.random.default_rng(0).normal(0, 0.001, shape)
    return Frame(depth_m, lens=Lens(525, 525, shape[1] / 2, shape[0] / 2)), counts.prod()


@pytest.mark.parametrize(("pitch_px", "side_px"), [(45, 18), (40, 36), (16, 13), (14, 9)])
def test_every_box_of_a_dense_grid_is_found(pitch_px, side_px):
    frame, expected_count = make_box_grid(pitch_px, side_px)
    result = segment_objects(frame)
    assert len(result.regions) == expected_count
    assert result.support.offset_m == pytest.approx(1, abs=0.003)
    assert not result.warnings


def test_objects_beyond_the_limit_give_a_warning():
    frame, box_count = make_box_grid(18, 13, (720, 1280))
    result = segment_objects(frame)
    assert box_count > len(result.regions) == MAX_OBJECT_COUNT
    assert "limit of 2,000 objects" in result.warnings[0]


@pytest.mark.parametrize("seed", range(3))
def test_time_of_flight_errors_on_a_dark_floor_add_no_objects(seed):
    camera = SimCamera(time_of_flight=sim.KINECT_V2, table_finish=sim.Finish((0.15,) * 3))
    frame, truth = sim.render([Placed(sim.box(0.2, 0.15, 0.12), yaw_deg=25 * seed)], camera, seed)
    assert_finds(frame, truth.masks)
    assert_finds(frame, truth.masks, SceneSettings(use_image=False))


def test_alternatives_hold_both_sides_of_an_occluded_object():
    placed = [
        Placed(sim.box(0.28, 0.05, 0.07), 0, 0.05),
        Placed(sim.cylinder(0.03, 0.22), 0, -0.06),
    ]
    frame, truth = sim.render(placed, SimCamera(distance_m=0.85))
    result = segment_objects(frame)
    assert min(region.objectness for region in result.regions) > 0.8
    for side in (np.arange(176) < 88, np.arange(176) >= 88):
        expected = Region.from_mask(truth.masks[0] & side)
        assert max(expected.compute_iou(region) for region in result.alternatives) > 0.75


def test_volume_in_the_pose_frame_excludes_objects_outside():
    frame, truth = sim.render(THREE)
    to_table = np.linalg.inv(SimCamera().from_table)
    volume = Volume((-0.3, -0.3, -0.05), (0.085, 0.3, 0.4))
    settings = SceneSettings(volume=volume, pose=Pose(to_table[:3, :3], to_table[:3, 3]))
    assert_finds(frame, truth.masks[:2], settings)
    with pytest.raises(InputError, match="lens"):
        segment_objects(replace(frame, lens=None), settings)


def test_max_range_excludes_farther_objects():
    frame, truth = sim.render([Placed(CUP, -0.1, -0.1), Placed(BEAR, 0.1, 0.25)])
    assert_finds(frame, truth.masks[:1], SceneSettings(max_range_m=0.78))


def test_saved_empty_scene_excludes_fixtures(tmp_path):
    EmptyScene.of(sim.render(THREE[1:], seed=n).frame for n in range(4)).save(tmp_path / "empty")
    settings = SceneSettings(empty=EmptyScene.load(tmp_path / "empty"))
    frame, truth = sim.render(THREE, seed=9)
    assert_finds(frame, truth.masks[:1], settings)
    assert_finds(sim.render(THREE[1:], seed=9).frame, [], settings)
    with pytest.raises(InputError, match="176x144 but the frame is 320x240"):
        segment_objects(sim.render([], SimCamera(size=(320, 240))).frame, settings)
    (tmp_path / "empty").write_bytes(b"junk")
    with pytest.raises(InputError, match="cannot read the empty scene"):
        EmptyScene.load(tmp_path / "empty")


@pytest.mark.parametrize("name", ["learn13", "learn17", "learn29", "learn33", "learn37"])
def test_finds_each_object_in_real_tabletop_scenes(name):
    frame = next(
        open_source(str(get_dataset_path(f"data/tabletop/teach/{name}_depth.png"))).frames()
    )
    truth = cv2.imread(
        get_dataset_path(f"data/tabletop/truth/{name}_objects.png"), cv2.IMREAD_UNCHANGED
    )
    assert_finds(frame, [truth == number for number in np.unique(truth[truth > 1])])


def test_finds_the_cartons_in_a_real_sr4000_recording():
    for frame in open_source(str(get_dataset_path("recordings/swissranger_dat/Y1"))).frames():
        (cartons,) = segment_objects(frame).regions
        assert cartons.full_mask(frame.shape)[35, 60]
        assert cartons.box[2] - cartons.box[0] == pytest.approx(50, abs=8)
