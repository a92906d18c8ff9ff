"""Public depth files as their authors saved them, opened with no option."""

import json
import shutil

import av
import numpy as np
import pytest
from files import get_depth_mm, save_image
from requirements import get_dataset_path

from rangesight.drivers import InputError, SourceOptions, open_source

CASES = [
    "bop_camera_json",
    "bop_root_camera_json",
    "bop_root_camera_json/test/000001",
    "bop_scene",
    "colour_other_size",
    "exr",
    "invalid_65535",
    "iphone_3d_scanner_app",
    "k_matrix_txt",
    "npz_ros_camera_info",
    "nyu_raw_pgm",
    "open3d_intrinsic_json",
    "opencv_yaml",
    "realsense_viewer",
]
UNREGISTERED_CASES = {"invalid_65535", "k_matrix_txt"}
CASES_WITHOUT_COLOUR = {"npz_ros_camera_info", "nyu_raw_pgm", "realsense_viewer"}
# These state no unit, so they are refused with the option that reads them.
OPTIONS_BY_REFUSED_CASE = {
    "scale_tenth_mm": ("depth_scale", 0.0001),
    "sun_bit_rotated/near_crop": ("depth_encoding", "sun-rgbd"),
    "sun_bit_rotated/whole": ("depth_encoding", "sun-rgbd"),
}


@pytest.fixture(scope="module")
def expected():
    return json.loads(get_dataset_path("inputs/EXPECTED.json").read_text())


def read_first(name, **options):
    return next(open_source(get_dataset_path(f"inputs/{name}"), SourceOptions(**options)).frames())


def compute_median_m(frame):
    return np.median(frame.depth_m[frame.depth_m > 0])


def test_every_expected_case_is_listed(expected):
    assert expected.keys() <= {*CASES, *OPTIONS_BY_REFUSED_CASE}


@pytest.mark.parametrize("name", CASES)
def test_real_input_gives_expected_depth_lens_and_colour(expected, name):
    frame, case = read_first(name), expected[name.partition("/")[0]]
    assert compute_median_m(frame) == pytest.approx(case["median_depth_m"], abs=0.001)
    assert frame.depth_m.max() < 65
    assert case["fx"] is None or frame.lens.fx == pytest.approx(case["fx"], abs=0.01)
    assert (frame.image is None) == (name in CASES_WITHOUT_COLOUR)
    assert any("not registered" in note for note in frame.assumed) == (name in UNREGISTERED_CASES)


@pytest.mark.parametrize("name", OPTIONS_BY_REFUSED_CASE)
def test_real_input_without_unit_names_the_option_that_reads_it(expected, name):
    option, value = OPTIONS_BY_REFUSED_CASE[name]
    with pytest.raises(InputError, match=f"--{option.replace('_', '-')} {value}"):
        read_first(name)
    frame = read_first(name, **{option: value})
    assert compute_median_m(frame) == pytest.approx(expected[name]["median_depth_m"], abs=0.001)


def test_saturated_pixels_in_a_mask_are_no_reading():
    frame = read_first("saturated_in_mask")
    assert frame.depth_m[frame.mask].max() < 1


def test_exported_azure_kinect_images_match_their_recording(tmp_path):
    recording = get_dataset_path("recordings/k4a_mkv/recording.mkv")
    expected_frame = next(open_source(recording).frames())
    with av.open(recording) as container:
        (tmp_path / "1_color.jpg").write_bytes(bytes(next(container.demux(video=0))))
    save_image(tmp_path / "1_depth.png", np.uint16(get_depth_mm(expected_frame)))
    shutil.copy(recording.with_name("calibration.json"), tmp_path)
    frame = next(open_source(tmp_path).frames())
    assert frame.lens == expected_frame.lens
    assert np.abs(frame.image.astype(int) - expected_frame.image).mean() < 2
