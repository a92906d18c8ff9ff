import json

import cv2
import numpy as np
import pytest
from bags import build_k4a_json
from files import assert_reads_or_rejects, corrupt_bytes
from hypothesis import given
from requirements import get_dataset_path

from rangesight.drivers import Frame, InputError, Lens
from rangesight.drivers.calibration.k4a_calibration import parse_k4a_calibration
from rangesight.drivers.calibration.registration import ImageCameraCalibration, register_image
from rangesight.drivers.codecs.organised_cloud import recover_depth_and_lens

SHAPE = (60, 80)
LENS = Lens(70, 70, 39.5, 29.5)
WALL = Frame(np.full(SHAPE, 2.0), lens=LENS)


@pytest.mark.parametrize("zoom", [1, 3])
def test_register_image_samples_where_opencv_projects(zoom):
    lens = Lens(90 * zoom, 92 * zoom, 41 * zoom, 28 * zoom, (0.3, -0.1, 0.01, -0.02, 0, 0.1, 0, 0))
    rotation, shift_m = np.array([0.1, -0.05, 0.02]), np.array([0.05, 0.01, -0.02])
    rig = ImageCameraCalibration(lens, cv2.Rodrigues(rotation)[0], shift_m)
    points = 2 * np.dstack([LENS.rays(SHAPE), np.ones(SHAPE)]).reshape(-1, 3)
    k = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]], float)
    expected = cv2.projectPoints(points, rotation, shift_m, k, lens.distortion)[0].reshape(
        *SHAPE, 2
    )
    inside = ((expected > 2 * zoom) & (expected < np.multiply((78, 58), zoom))).all(axis=2)
    outside = ((expected < -zoom) | (expected > np.multiply((81, 61), zoom))).any(axis=2)
    for axis, ramp in zip((1, 0), np.indices(np.multiply(SHAPE, zoom), np.float32), strict=True):
        frame = register_image(WALL, ramp, rig)
        np.testing.assert_allclose(frame.image[inside], expected[inside, axis], atol=0.1)
    assert frame.coverage[inside].all() and outside.any() and not frame.coverage[outside].any()


def test_register_image_excludes_occluded_pixels_but_fills_small_holes():
    depth_m = np.full(SHAPE, 2.0)
    depth_m[20:40, 30:50] = 0.5
    depth_m[5:8, 5:8] = 0
    # From 10 cm to the left, the box hides 70 * 0.1 * (1/0.5 - 1/2) = 10.5 px on its right.
    rig = ImageCameraCalibration(LENS, np.eye(3), np.array([0.1, 0, 0]))
    frame = register_image(Frame(depth_m, lens=LENS), np.full(SHAPE, 200, np.uint8), rig)
    assert not frame.coverage[20:40, 50:60].any() and not frame.image[20:40, 50:60].any()
    assert frame.coverage[20:40, :50].all() and frame.coverage[20:40, 63:75].all()
    assert (frame.image[5:8, 5:8] == 200).all()


def test_register_image_excludes_rays_beyond_the_lens():
    wide = Frame(np.full(SHAPE, 2.0), lens=Lens(20, 20, 39.5, 29.5))
    rig = ImageCameraCalibration(
        Lens(100, 100, 39.5, 29.5, (-0.4, 0, 0, 0)), np.eye(3), np.zeros(3)
    )
    coverage = register_image(wide, np.ones(SHAPE, np.uint8), rig).coverage
    assert coverage[25:35, 35:45].all() and not coverage[:, :25].any()


def test_register_image_has_no_coverage_without_depth():
    blank = Frame(np.zeros(SHAPE), lens=LENS)
    rig = ImageCameraCalibration(LENS, np.eye(3), np.zeros(3))
    assert not register_image(blank, np.ones(SHAPE, np.uint8), rig).coverage.any()


def test_k4a_calibration_scales_and_crops_by_mode():
    fields = json.loads(build_k4a_json())
    depth = fields["CalibrationInformation"]["Cameras"][0]["Intrinsics"]
    depth["ModelParameters"] = [0.510234, 0.5, 0.493517, 0.5, 1, 2, 3, 4, 5, 6, 0, 0, 8, 7]
    parsed = parse_k4a_calibration(json.dumps(fields).encode() + b"\0", (640, 576), (1280, 720))
    lens = parsed.depth_lens
    assert (lens.fx, lens.cx, lens.cy) == pytest.approx((505.36, 329.98, 331.5), abs=0.01)
    assert lens.distortion == (1, 2, 7, 8, 3, 4, 5, 6)
    assert parsed.colour.lens == Lens(640, 640, 639.5, 359.5, (0,) * 8)


def test_k4a_calibration_has_finite_rays_in_widest_mode():
    data = get_dataset_path("recordings/k4a_mkv/calibration.json").read_bytes()
    assert np.isfinite(parse_k4a_calibration(data, (512, 512)).depth_lens.rays((512, 512))).all()


@given(corrupt_bytes(build_k4a_json()))
def test_k4a_calibration_handles_fuzzed_json(data):
    assert_reads_or_rejects(lambda: parse_k4a_calibration(data, (320, 288), (1280, 720)))


@pytest.mark.parametrize("distortion", [(), (-0.4, 0.2, 0, 0)])
def test_recover_lens_reproduces_rays_in_holes(distortion):
    true = Lens(110, 112, 41, 28, distortion)
    z = np.random.default_rng(0).uniform(0.5, 3, SHAPE)
    z[:9, :9], z[30, 30] = np.nan, -0.01
    x, y = np.moveaxis(true.rays(SHAPE), 2, 0) * z
    depth_m, lens = recover_depth_and_lens(x, y, z)
    np.testing.assert_allclose(depth_m, np.where(z > 0, z, 0), rtol=1e-6)
    np.testing.assert_allclose(lens.rays(SHAPE), true.rays(SHAPE), atol=1e-4)
    assert lens.is_pinhole == true.is_pinhole


def test_recover_lens_rejects_points_outside_camera_axes():
    z = np.random.default_rng(0).uniform(0.5, 3, SHAPE)
    x, y = np.moveaxis(LENS.rays(SHAPE), 2, 0) * z
    for axes in ((x, -y, z), (x + 0.5, y, z), (y, x, z)):
        with pytest.raises(InputError, match="camera's own frame"):
            recover_depth_and_lens(*axes)
    assert recover_depth_and_lens(x, y, z * 0)[1] is None
