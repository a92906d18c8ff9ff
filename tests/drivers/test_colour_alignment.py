"""Colour at another resolution, or from another lens."""

import cv2
import numpy as np
import pytest
from calibration_samples import write_file
from files import encode_image, save_image
from scipy.spatial.transform import Rotation

from rangesight.drivers import InputError, Lens, open_source
from rangesight.drivers.frame_builder import decode_frame

SHAPE = (240, 320)
DEPTH_LENS = {"fx": 200, "fy": 200, "cx": 159.5, "cy": 119.5, "width": 320, "height": 240}
COLOUR_LENS = {"fx": 340, "fy": 340, "cx": 319.5, "cy": 179.5, "width": 640, "height": 360}
ROTATION = Rotation.from_euler("yz", [2, 1], degrees=True).as_matrix()
TRANSLATION_M = np.array([0.05, 0, 0])


def make_scene():
    """Return depth in millimetres and registered colour of rectangles before a wall."""
    random = np.random.default_rng(0)
    depth, image = np.full(SHAPE, 2000, np.uint16), np.full((*SHAPE, 3), 120, np.uint8)
    for left, top, width, height in random.integers(15, (260, 180, 60, 60), (12, 4)):
        depth[top : top + height, left : left + width] = random.integers(800, 1500)
        image[top : top + height, left : left + width] = random.integers(0, 256, 3)
    return depth, image


DEPTH, IMAGE = make_scene()


def read_first(directory):
    return next(open_source(directory).frames())


@pytest.mark.parametrize("factor", [2, 4.5])
def test_image_and_mask_of_same_aspect_are_resampled(factor):
    mask = (DEPTH < 2000) * np.uint8(255)
    layers = (
        encode_image(cv2.resize(layer, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA))
        for layer in (IMAGE, mask)
    )
    frame = decode_frame(encode_image(DEPTH), *layers)
    assert np.abs(frame.image.astype(int) - IMAGE).mean() < 1
    np.testing.assert_array_equal(frame.mask, mask > 0)
    assert len(frame.assumed) == 2 and "resampled" in frame.assumed[1]


@pytest.mark.parametrize(
    ("transform", "is_reported"),
    [
        ([[1, 0, 0], [0, 1, 0]], False),
        ([[1, 0, 2], [0, 1, -1]], False),
        ([[1, 0, 10], [0, 1, 6]], True),
        ([[0.89, 0, 20], [0, 0.89, 12]], True),
    ],
)
def test_misaligned_colour_is_reported(transform, is_reported):
    image = cv2.warpAffine(IMAGE, np.float32(transform), SHAPE[::-1], borderValue=(120,) * 3)
    frame = decode_frame(encode_image(DEPTH), encode_image(image))
    assert any("not registered" in note for note in frame.assumed) == is_reported


@pytest.mark.parametrize(
    "extrinsics",
    [
        {"depth_to_color": {"rotation": ROTATION.tolist(), "translation_m": [0.05, 0, 0]}},
        {"extrinsics": {"rotation": ROTATION.ravel("F").tolist(), "translation": [0.05, 0, 0]}},
        {"R": ROTATION.ravel().tolist(), "T": [50, 0, 0]},
        {
            "color2depth": np.block(
                [[ROTATION.T, -ROTATION.T @ TRANSLATION_M[:, None]], [np.eye(4)[3:]]]
            ).tolist()
        },
    ],
    ids=["rows", "librealsense", "opencv in millimetres", "inverse 4x4"],
)
def test_colour_and_mask_are_registered_with_extrinsics(tmp_path, extrinsics):
    point_m = ROTATION @ [*Lens(200, 200, 159.5, 119.5).rays(SHAPE)[100, 220], 1] + TRANSLATION_M
    centre_px = np.rint(point_m[:2] / point_m[2] * 340 + (319.5, 179.5)).astype(int)
    image = cv2.circle(np.zeros((360, 640, 3), np.uint8), centre_px, 12, (255, 0, 0), -1)
    save_image(tmp_path / "1_depth.png", np.full(SHAPE, 1000, np.uint16))
    save_image(tmp_path / "1_color.png", image)
    save_image(tmp_path / "1_mask.png", image[..., 0])
    write_file(tmp_path / "camera.json", DEPTH_LENS | {"color": COLOUR_LENS} | extrinsics)
    frame = read_first(tmp_path)
    assert frame.lens.fx == 200 and len(frame.assumed) == 1
    for pixels in (frame.image[..., 0] > 127, frame.mask):
        assert np.argwhere(pixels).mean(axis=0) == pytest.approx([100, 220], abs=0.5)


def test_colour_from_another_lens_is_left_out_without_extrinsics(tmp_path):
    save_image(tmp_path / "1_depth.png", DEPTH)
    save_image(tmp_path / "1_color.png", cv2.resize(IMAGE, (640, 360)))
    with pytest.raises(InputError, match="640x360 but depth is 320x240, another aspect ratio"):
        read_first(tmp_path)
    write_file(tmp_path / "depth_intrinsics.json", DEPTH_LENS)
    write_file(tmp_path / "color_intrinsics.json", COLOUR_LENS)
    frame = read_first(tmp_path)
    assert frame.image is None and "no extrinsics" in frame.assumed[1]


@pytest.mark.parametrize(
    ("depth_name", "image"), [("1_aligned_depth_to_color.png", IMAGE * 0), ("1_depth.png", IMAGE)]
)
def test_registered_depth_uses_the_colour_lens(tmp_path, depth_name, image):
    save_image(tmp_path / depth_name, DEPTH)
    save_image(tmp_path / "1_color.png", image)
    extrinsics = {"rotation": np.eye(3).tolist(), "translation": [0.015, 0, 0]}
    cameras = {"depth": DEPTH_LENS, "color": DEPTH_LENS | {"fx": 300, "fy": 300}}
    write_file(tmp_path / "intrinsics.json", cameras | {"extrinsics": extrinsics})
    frame = read_first(tmp_path)
    assert frame.lens.fx == 300 and "registered to colour" in frame.assumed[1]
    np.testing.assert_array_equal(frame.image, image)
