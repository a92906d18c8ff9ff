import ctypes.util
import json
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
from files import make_colour, make_depth_mm, save_image
from requirements import get_dataset_path, require_or_skip
from server_fixtures import run_cli

# Under recordings/: the source, its frames, its first median in metres, and its image.
REAL_RECORDINGS = [
    ("swissranger_dat/Y1", 4, 2.3986, "amplitude"),
    ("swissranger_dat/Y4/frm_0001.dat", 1, 2.4405, "amplitude"),
    ("realsense/single_depth_color_640x480.bag", 2, 1.471, "colour"),
    ("realsense/single_depth_color_640x480.db3", 2, 1.471, "colour"),
    ("k4a_mkv/recording.mkv", 1, 1.491, "colour"),
    ("oni", 12, 2.777, "colour"),
    ("fakenect", 2, 2.040, None),
    ("ros1_bag/raw.bag", 1, 1.438, None),
    ("ros1_bag/compressedDepth.bag", 1, 1.438, None),
    ("tiff16", 2, 0.878, "colour"),
    ("pcd/frame_20121214T142255.814212.pcd", 1, 0.878, "colour"),
    ("pcd/derived_128x96_ascii.pcd", 1, 0.878, "colour"),
    ("pcd/derived_128x96_binary.pcd", 1, 0.878, "colour"),
    ("png16 --depth-scale 0.0002", 1, 1.502, "colour"),
    ("png16", 1, 1.502, "colour"),
    ("pcd/colored_cloud.pcd", 1, 1.24, "colour"),
    ("pgm16", 1, 2.915, "colour"),
    ("tum --depth-scale 0.001", 3, 6.736, "colour"),
]


@pytest.mark.parametrize(("source", "frames", "median_m", "image_kind"), REAL_RECORDINGS)
def test_inspect_reports_known_median_of_real_recordings(source, frames, median_m, image_kind):
    name, *flags = source.split()
    if name == "oni":
        require_or_skip(ctypes.util.find_library("OpenNI2"), "needs libopenni2-0")
    if name.startswith("realsense"):
        require_or_skip(find_spec("pyrealsense2"), "needs pyrealsense2")
    report = json.loads(
        run_cli("inspect", get_dataset_path(f"recordings/{name}"), "--json", *flags).out
    )
    assert report["median_depth_m"] == pytest.approx(median_m, abs=0.0005)
    assert (report["frames"], report["image_kind"]) == (frames, image_kind)


def test_inspect_reports_assumed_scale(tmp_path):
    path = save_image(tmp_path / "1_depth.png", np.array([[0, 500, 700, 4000]], np.uint16))
    assert "median 0.700 m" in (text := run_cli("inspect", path).out) and "millimetres" in text
    report = json.loads(run_cli("inspect", path, "--json", "--depth-scale", 0.002, "--fx", 9).out)
    assert (report["median_depth_m"], report["assumed"], report["lens"]["fy"]) == (1.4, [], 9)


def test_inspect_reads_first_frame_of_device():
    report = json.loads(run_cli("inspect", "sim", "--json").out)
    assert (report["live"], report["frames"], report["width"]) == (True, None, 176)


def test_inspect_rejects_frame_without_depth(tmp_path):
    result = run_cli("inspect", save_image(tmp_path / "1_depth.png", make_depth_mm() * 0))
    assert result.code == 1 and "no valid depth" in result.err


def test_overlay_marks_near_side_of_edge(tmp_path):
    save_image(tmp_path / "1_depth.png", np.tile(np.repeat(np.uint16([500, 900]), 8), (12, 1)))
    save_image(tmp_path / "1_color.png", make_colour() * 0)
    run_cli("inspect", tmp_path, "--overlay", tmp_path / "overlay.png")
    assert np.flatnonzero(cv2.imread(tmp_path / "overlay.png")[..., 2].any(axis=0)).tolist() == [7]


@pytest.mark.parametrize("name", ["1_depth.png", "1_color.png", "camera.json", "other.png"])
def test_overlay_does_not_replace_an_input_or_another_file(tmp_path, name):
    source = save_image(tmp_path / "1_depth.png", make_depth_mm())
    save_image(tmp_path / "1_color.png", make_colour())
    save_image(tmp_path / "other.png", make_colour())
    (tmp_path / "camera.json").write_text('{"fx": 20}')
    content = (tmp_path / name).read_bytes()
    result = run_cli("inspect", source, "--overlay", tmp_path / name)
    assert result.code == 1 and "--overlay" in result.err
    assert (tmp_path / name).read_bytes() == content
