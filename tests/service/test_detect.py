"""`detect`: its text, its JSON and its drawings."""

import json

import cv2
import numpy as np
import pytest
from server_fixtures import create_taught_model, run_cli

from rangesight.drivers import sim
from rangesight.service.cli.image_writer import ImageWriter

ZONES = {"zones": {"right": {"min_m": [0, -1, 0], "max_m": [1, 1, 2]}}}


@pytest.fixture(scope="module")
def detect(tmp_path_factory):
    """The arguments for detecting a cup that moves into a zone, over 12 frames."""
    directory = tmp_path_factory.mktemp("detect")
    cup = sim.instance("cup", 0)
    film = sim.film(lambda time_s: [sim.Placed(cup, -0.06 + 0.3 * time_s)], 0.4)
    sim.write_directory(directory / "film", (("", "", frame) for frame, _ in film))
    (directory / "layout.json").write_text(json.dumps(ZONES))
    model = create_taught_model(directory)
    return "detect", model, directory / "film", "--layout", directory / "layout.json"


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.mkv", "out.avi", "out.jpg"])
def test_image_writer_replaces_its_earlier_output(tmp_path, name):
    for level in (0, 200):
        with ImageWriter("--out", tmp_path / name, []) as writer:
            writer.write(np.full((32, 48, 3), level, np.uint8))
    assert cv2.VideoCapture(str(tmp_path / name)).read()[1].mean() == pytest.approx(200, abs=5)


def test_detect_prints_a_line_a_frame_and_draws_a_video(detect, tmp_path):
    result = run_cli(*detect, "--json", "--track", "--out", tmp_path / "out.MP4")
    lines = [json.loads(line) for line in result.out.splitlines()]
    assert {(o["track"], o["label"]) for line in lines for o in line["objects"]} == {(1, "cup")}
    assert lines[-1]["zones"]["right"]["by_label"] == {"cup": 1}
    video = cv2.VideoCapture(str(tmp_path / "out.MP4"))
    assert video.get(cv2.CAP_PROP_FRAME_COUNT) == len(lines) == 12
    assert video.read()[1].shape == (576, 704, 3)


def test_detect_prints_zone_totals_after_tracking(detect):
    assert run_cli(*detect, "--track").out.endswith("zone right: 1 (cup 1)\n")


def test_detect_draws_outlines_and_numbers_coco_results(detect, tmp_path):
    arguments = *detect, "--frames", 2
    result = run_cli(*arguments, "--out", tmp_path / "images", "--coco", tmp_path / "coco.json")
    assert result.out.count("1 object\n") == result.out.count("cup (") == 2
    rows = json.loads((tmp_path / "coco.json").read_text())
    assert [(row["image_id"], row["category_id"]) for row in rows] == [(0, 1), (1, 1)]
    left, top, width, height = (4 * value for value in rows[0]["bbox"])
    image = cv2.imread(str(min((tmp_path / "images").iterdir())))
    is_coloured = image.max(2) - image.min(2) > 40
    assert is_coloured[top : top + height, left : left + width].sum() > 200
    assert not is_coloured[top + height + 8 :].any()
    assert "holds one frame" in run_cli(*arguments, "--out", tmp_path / "one.png").err
    assert ".mp4" in run_cli(*arguments, "--out", tmp_path / "one.xyz").err
