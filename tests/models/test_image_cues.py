"""What the image adds to depth segmentation, and what it must not add."""

import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba.extending import is_jitted
from requirements import get_dataset_path

from rangesight.drivers import Frame, Lens, sim
from rangesight.drivers.sim import Finish, Pattern, Placed, SimCamera
from rangesight.drivers.sources import open_source
from rangesight.models.region import Region
from rangesight.models.scene.empty import EmptyScene
from rangesight.models.scene.find import SceneSettings, segment_objects
from rangesight.models.scene.geometry import Pose, Volume
from rangesight.models.scene.image_cues.warmup import warm_up_image_cues
from rangesight.models.scene.image_cues.watershed import BACKGROUND, flood_markers

CAMERA = SimCamera(
    size=(640, 480),
    image="colour",
    distortion=False,
    elevation_deg=55,
    table_finish=Finish((0.7, 0.55, 0.4), Pattern.GRAIN, (0.64, 0.5, 0.36), 26),
)
DEPTH_ONLY = SceneSettings(use_image=False)
RED, BLUE = (0.8, 0.1, 0.1), (0.1, 0.2, 0.8)
PEN = Placed(sim.box(0.14, 0.008, 0.002).recoloured(BLUE), -0.12, yaw_deg=30)
CAN = Placed(sim.cylinder(0.035, 0.11).recoloured(RED), 0.1)


def compute_ious(regions, masks):
    """Return the best IoU of `regions` with each of `masks`."""
    return [max((Region.from_mask(m).compute_iou(r) for r in regions), default=0) for m in masks]


def assert_finds(frame, masks, scene_settings=SceneSettings(), min_iou=0.8):
    regions = segment_objects(frame, scene_settings).regions
    assert len(regions) == len(masks)
    assert min(compute_ious(regions, masks), default=1) > min_iou


@pytest.mark.parametrize("size", [(320, 240), (640, 480), (1280, 960)])
def test_flat_object_is_found_only_with_the_image(size):
    frame, truth = sim.render([PEN, CAN], replace(CAMERA, size=size))
    assert_finds(frame, truth.masks, min_iou=0.55)
    assert_finds(frame, truth.masks[1:], DEPTH_ONLY)


def test_flat_object_is_found_in_amplitude():
    phone = Placed(sim.box(0.13, 0.07, 0.002).recoloured((0.9, 0.9, 0.9)))
    frame, truth = sim.render([phone])
    assert_finds(frame, truth.masks)


@pytest.mark.parametrize("missing_rows", [np.s_[:], np.s_[:190], np.s_[170:200]])
def test_mask_covers_pixels_without_depth(missing_rows):
    frame, truth = sim.render([CAN], CAMERA)
    depth_m = frame.depth_m.copy()
    depth_m[missing_rows] *= ~truth.masks[0][missing_rows]
    assert_finds(replace(frame, depth_m=depth_m), truth.masks, min_iou=0.9)


def test_outline_snaps_to_a_misregistered_image():
    frame, truth = sim.render([Placed(sim.sphere(0.03).recoloured(BLUE))], CAMERA)
    frame = replace(frame, depth_m=np.roll(frame.depth_m, 7, axis=1))
    assert compute_ious(segment_objects(frame, DEPTH_ONLY).regions, truth.masks)[0] < 0.8
    assert_finds(frame, truth.masks, min_iou=0.88)


def test_hole_in_depth_is_glass_only_if_the_image_shows_texture():
    _, truth = sim.render([CAN], CAMERA)
    mask, table = truth.masks[0], sim.render([], CAMERA).frame
    table = replace(table, depth_m=table.depth_m * ~mask)
    assert_finds(table, [])
    glints = (mask * 20 * (np.arange(640) % 8 < 2)).astype(np.uint8)
    assert_finds(replace(table, image=table.image + glints[..., None]), [mask])


@pytest.mark.parametrize("gain", [0.5, 1.6], ids=["shadow", "glare"])
def test_soft_change_of_light_is_no_object(gain):
    frame, truth = sim.render([CAN], CAMERA)
    patch = cv2.circle(np.zeros(frame.shape, np.float32), (200, 280), 60, 1, cv2.FILLED)
    gains = 1 + (gain - 1) * cv2.GaussianBlur(patch, (0, 0), 10)[..., None]
    image = np.clip(frame.image * gains, 0, 255).astype(np.uint8)
    assert_finds(replace(frame, image=image), truth.masks)


@pytest.mark.parametrize("pattern", [Pattern.CHECKS, Pattern.BLOTCHES, Pattern.GRAIN])
def test_pattern_of_the_table_is_no_object(pattern):
    finish = Finish((0.85, 0.85, 0.8), pattern, (0.25, 0.15, 0.1), 30)
    frame, truth = sim.render([CAN], replace(CAMERA, table_finish=finish))
    assert_finds(frame, truth.masks)


def test_scene_settings_apply_to_objects_that_only_the_image_shows():
    frame, truth = sim.render([PEN, CAN], CAMERA)
    to_table = np.linalg.inv(CAMERA.from_table)
    pose = Pose(to_table[:3, :3], to_table[:3, 3])
    left, right = (Volume((x, -0.3, 0), (x + 0.3, 0.3, 0.3)) for x in (-0.3, 0))
    assert_finds(frame, truth.masks[:1], SceneSettings(volume=left, pose=pose), min_iou=0.55)
    assert_finds(frame, truth.masks[1:], SceneSettings(volume=right, pose=pose))
    assert_finds(frame, [], SceneSettings(max_range_m=0.5))
    empty = EmptyScene.of([sim.render([PEN], CAMERA, seed=1).frame])
    assert_finds(frame, truth.masks[1:], SceneSettings(empty=empty))


def render_flush_cartons(column_count, row_count):
    """Return a frame whose depth shows one block, and whose image shows seams; and the masks."""
    carton = sim.box(0.12, 0.1, 0.08).recoloured((0.6, 0.6, 0.6))
    placed = [
        Placed(carton, 0.12 * (column - (column_count - 1) / 2), 0.1 * (row - (row_count - 1) / 2))
        for column in range(column_count)
        for row in range(row_count)
    ]
    frame, truth = sim.render(placed, replace(CAMERA, elevation_deg=90, distance_m=1.0))
    image = frame.image.copy()
    for mask in truth.masks:
        contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        cv2.drawContours(image, contours, -1, (60, 60, 60))
    return replace(frame, image=image), truth.masks


def test_flush_cartons_are_separated_at_their_seams():
    frame, masks = render_flush_cartons(3, 2)
    assert_finds(frame, masks)
    assert len(segment_objects(frame, DEPTH_ONLY).regions) == 1


def test_one_seam_gives_only_an_alternative_because_it_may_lie_between_flaps():
    frame, masks = render_flush_cartons(2, 1)
    result = segment_objects(frame)
    assert len(result.regions) == 1
    assert min(compute_ious(result.alternatives, masks)) > 0.8


def test_watershed_meets_at_the_edge_and_background_avoids_the_foreground():
    lab = np.full((5, 20, 3), 128, np.uint8)
    lab[:, 6:, 1] = 180
    markers = np.zeros((5, 20), np.int32)
    markers[:, 0], markers[:, -1] = 1, BACKGROUND
    constrained, is_foreground = markers.copy(), np.zeros((5, 20), bool)
    flood_markers(lab, markers, is_foreground)
    assert (markers == [1] * 6 + [BACKGROUND] * 14).all()
    is_foreground[:, :15] = True
    flood_markers(lab, constrained, is_foreground)
    assert (constrained == [1] * 15 + [BACKGROUND] * 5).all()


@settings(max_examples=25)
@given(
    st.integers(1, 200),
    st.integers(1, 200),
    st.integers(1, 40),
    st.floats(0, 1),
    st.sampled_from(["colour", "grey", "amplitude"]),
)
def test_any_image_gives_disjoint_regions_inside_the_frame(height, width, block, density, kind):
    rng = np.random.default_rng(block)

    def sample_blocks():
        values = rng.random((height // block + 1, width // block + 1))
        values *= rng.random(values.shape) < density
        return np.kron(values, np.ones((block, block)))[:height, :width]

    image = (255 * np.dstack([sample_blocks()] * 2 + [sample_blocks()])).astype(np.uint8)
    image = {"colour": image, "grey": image[..., 0], "amplitude": np.float32(image[..., 0])}[kind]
    depth_m = (1 - 0.2 * sample_blocks()) * (sample_blocks() < 0.7)
    frame = Frame(depth_m, image, lens=Lens(200, 200, width / 2, height / 2))
    result = segment_objects(frame)
    assert np.max(sum(region.full_mask(frame.shape) * 1 for region in result.regions)) <= 1
    for region in [*result.regions, *result.alternatives]:
        assert region.full_mask(frame.shape).any()
        assert 0 < region.objectness <= 1


@pytest.mark.parametrize("use_image", [True, False])
def test_real_time_of_flight_frames_give_one_object_away_from_the_furniture(use_image):
    for frame in open_source(str(get_dataset_path("data/tof-box"))).frames():
        regions = segment_objects(frame, SceneSettings(use_image=use_image)).regions
        (carton,) = [r for r in regions if min(*r.box[:2], 512 - r.box[2]) > 30 or r.box[3] > 160]
        assert carton.full_mask(frame.shape)[210, 260]


def test_warm_up_reaches_every_image_cue_kernel(monkeypatch):
    uncalled = set()
    for name, module in list(sys.modules.items()):
        for attribute, kernel in list(vars(module).items()) if ".image_cues." in name else ():
            if is_jitted(kernel):
                uncalled.add(kernel)

                def record_call(*arguments, kernel=kernel):
                    uncalled.discard(kernel)
                    return kernel(*arguments)

                monkeypatch.setattr(module, attribute, record_call)
    assert uncalled
    warm_up_image_cues()
    assert not uncalled
