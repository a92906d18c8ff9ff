"""`replay`, as a user's CI runs it."""

import json
import os
from pathlib import Path

import pytest
from requirements import get_dataset_path
from server_fixtures import create_taught_model, run_cli

from rangesight.drivers import sim
from rangesight.models import Model
from rangesight.service.cli.replay_comparison import compare_replays
from rangesight.service.cli.replay_file import Replay

EXPECTED = Path(__file__).parent / "expected"
ZONES = {"zones": {"right": {"min_m": [0, -1, 0], "max_m": [1, 1, 2]}}}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A directory with a model, a recording of a cup that crosses into a zone, and expectations."""
    directory = tmp_path_factory.mktemp("replay")
    cup = sim.instance("cup", 0)
    sequence = sim.film(lambda t: [sim.Placed(cup, -0.06 + 0.3 * t)], 0.4)
    sim.write_directory(directory / "recording", (("", "", frame) for frame, _ in sequence))
    (directory / "layout.json").write_text(json.dumps(ZONES))
    create_taught_model(directory)
    assert run_replay(directory, "--save", directory / "saved.json").code == 0
    return directory


def run_replay(directory, *flags, model=None):
    model = model or directory / "taught.rsm"
    return run_cli(
        "replay", model, directory / "recording", "--layout", directory / "layout.json", *flags
    )


def run_edited_replay(saved, tmp_path, edit):
    expected = json.loads((saved / "saved.json").read_text())
    edit(expected["frames"])
    (tmp_path / "edited.json").write_text(json.dumps(expected, indent=1), "utf-8-sig")
    return run_replay(saved, "--expect", tmp_path / "edited.json")


def test_replay_is_reproducible(saved, tmp_path):
    again = run_replay(saved, "--expect", saved / "saved.json", "--save", tmp_path / "again.json")
    assert (again.code, again.out.splitlines()[-1]) == (
        0,
        "As expected: 12 frames, 1 track, 3 events.",
    )
    assert (tmp_path / "again.json").read_bytes() == (saved / "saved.json").read_bytes()


def test_small_numeric_and_timing_differences_are_tolerated(saved, tmp_path):
    def perturb_frames(frames):
        for frame in frames:
            for item in frame["objects"] + frame.get("events", []):
                item["track"] += 5
            frame["objects"][0]["box"][0] += 1
            frame["objects"][0]["position_m"][2] += 0.004
        last = max(n for n, frame in enumerate(frames) if frame.get("events"))
        frames[last + 1]["events"] = frames[last].pop("events")
        frames[0]["objects"].clear()

    assert run_edited_replay(saved, tmp_path, perturb_frames).code == 0


@pytest.mark.parametrize(
    ("edit", "expected_text"),
    [
        (lambda f: f[5]["objects"][0].update(label="shoe"), "frame 5 (5_depth.png): 'shoe' at ["),
        (lambda f: f[5]["objects"][0].update(label=None, near_ties=["cup"]), "named 'cup' instead"),
        (lambda f: f[5]["objects"][0].update(position_m=[0, 0, 1]), "mm off"),
        (lambda f: f[5]["objects"][0]["box"].__setitem__(0, 40), "its box is"),
        (lambda f: f[5]["objects"].clear(), "not expected"),
        (
            lambda f: f[5]["objects"].append({"track": 9, "label": "x", "box": [0, 0, 9, 9]}),
            "not found",
        ),
        (lambda f: f[11].update(events=[{"kind": "left", "track": 1}]), "left: did not happen"),
        (lambda f: [item.pop("events", 0) for item in f], "entered 'right': not expected"),
        (lambda f: f.pop(), "expected 11 frames, got 12"),
    ],
)
def test_each_kind_of_difference_is_reported(saved, tmp_path, edit, expected_text):
    result = run_edited_replay(saved, tmp_path, edit)
    assert result.code == 1
    assert expected_text in result.out


def test_lasting_difference_is_reported_once(saved, tmp_path):
    with Model.open(create_taught_model(tmp_path)) as model:
        model.rename("cup", "mug")
    result = run_replay(saved, "--expect", saved / "saved.json", model=tmp_path / "taught.rsm")
    assert result.code == 1
    assert "frames 0-11" in result.out
    assert result.out.count("named 'mug' instead") == 1


@pytest.mark.parametrize("text", ["", "[1]", '{"frames": [{"objects": 3}]}', "\xff"])
def test_invalid_expectations_file_gets_one_line(saved, tmp_path, text):
    (tmp_path / "bad.json").write_text(text, "latin-1")
    result = run_replay(saved, "--expect", tmp_path / "bad.json")
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert "bad.json is not" in result.err


def test_save_refuses_to_overwrite_an_input(saved):
    for path in (saved / "taught.rsm", saved / "layout.json", saved / "recording/0_depth.png"):
        content = path.read_bytes()
        assert run_replay(saved, "--save", path).code == 1
        assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("pose", "expected_texts"),
    [
        ({"quaternion_xyzw": [0, 0, -0.03, -1]}, []),
        ({"quaternion_xyzw": [0, 0, 1, 0]}, ["its pose is 0 mm and 180 degrees off"]),
        ({"centre_m": [0, 0, 1.02]}, ["its pose is 20 mm and 0 degrees off"]),
        ({"quaternion_xyzw": [0, 0, 1, 0], "is_symmetric": True}, []),
        (None, ["it has no pose"]),
    ],
)
def test_poses_are_compared_within_tolerances(pose, expected_texts):
    def build_replay(changes):
        identity = {"centre_m": [0, 0, 1], "quaternion_xyzw": [0, 0, 0, 1]}
        item = {"track": 1, "label": "cup", "box": [0, 0, 9, 9]}
        item["pose"] = None if changes is None else identity | changes
        return Replay(has_poses=True, frames=[{"objects": [item]}])

    differences = compare_replays(build_replay({}), build_replay(pose))
    assert [difference.text.partition(": ")[2] for difference in differences] == expected_texts


def test_live_source_is_refused(saved, tmp_path):
    assert "record" in run_cli("replay", saved / "taught.rsm", "sim", "--save", tmp_path / "x").err


def test_real_recording_matches_its_expectations(tmp_path):
    """One hand spells b, c, l. After an intended change, run this once with SAVE_EXPECTED=1."""
    model, spelled = tmp_path / "m.rsm", tmp_path / "spelled"
    spelled.mkdir()
    (spelled / "camera.json").symlink_to(get_dataset_path("data/hands/test/camera.json"))
    for letter in "bcl":
        source = get_dataset_path(f"data/hands/teach/{letter}")
        assert run_cli("teach", model, source, "--label", letter, "--channels", "paper").code == 0
        for file in sorted(get_dataset_path(f"data/hands/test/{letter}").iterdir())[:20]:
            (spelled / f"{letter}{file.name}").symlink_to(file)
    flag = "--save" if os.environ.get("SAVE_EXPECTED") else "--expect"
    result = run_cli("replay", model, spelled, flag, EXPECTED / "spelled.json")
    assert result.code == 0, result.out
    frames = json.loads((EXPECTED / "spelled.json").read_text())["frames"]
    assert sum([o["label"] for o in f["objects"]] == [f["name"][0]] for f in frames) >= 27
