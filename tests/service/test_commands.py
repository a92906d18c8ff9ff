"""`teach`, `classify`, `export` and `serve`, and what all commands share."""

import gc
import json
import socket

import numpy as np
import pytest
from server_fixtures import KINDS, create_taught_model, encode_png, run_cli, serve

from rangesight.drivers import sim
from rangesight.models import Model
from rangesight.service.cli import COMMANDS


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    views = sim.views(KINDS, instances=1, views=3, masks=True)
    return sim.write_directory(tmp_path_factory.mktemp("views"), views)


def count_examples(path):
    with Model.open(path, read_only=True) as model:
        return {class_info.label: class_info.examples for class_info in model.classes()}


def assert_one_line(result, cause):
    assert result.code == 1
    assert result.err.startswith("error: ")
    assert result.err.count("\n") == 1
    assert cause in result.err


def test_help_lists_every_command():
    text = run_cli("--help").out
    assert [name for name in COMMANDS if f"\n  {name} " not in text] == []


def test_teach_then_classify(directory, tmp_path):
    model = tmp_path / "model"
    assert "Taught 6 examples" in run_cli("teach", model, directory, "--channels", "paper").out
    assert "Taught 0 examples (6 known already)" in run_cli("teach", model, directory).out

    depth_path = directory / "shoe/0/1_depth.png"
    result = run_cli("classify", model, directory / "cup/0", depth_path, "--json", "--explain")
    lines = [json.loads(line) for line in result.out.splitlines()]
    assert [line["label"] for line in lines] == ["cup", "cup", "cup", "shoe"]
    assert [line["frame"] for line in lines] == [0, 1, 2, 0]
    assert lines[3]["source"] == str(depth_path)
    assert all(line["why"]["votes"] and "revision" in line and "assumed" in line for line in lines)
    assert run_cli("classify", model, depth_path).out.startswith(f"{depth_path}: shoe (")


def test_channels_alone_rebuild_a_model(tmp_path):
    model = create_taught_model(tmp_path)
    assert run_cli("teach", model, "--channels", "sift-dd").out.endswith("channels: sift-dd.\n")
    assert count_examples(model) == {"cup": 4, "shoe": 4}


def test_files_are_all_taught_but_a_recordings_near_duplicates_are_not(tmp_path):
    cup = [sim.Placed(sim.instance("cup", 0))]
    stills = [("cup", "0", shot.frame) for shot in sim.film(lambda _: cup, 0.2)]
    files = sim.write_directory(tmp_path / "stills", stills) / "cup/0"
    recording = tmp_path / "take.rsr"
    assert run_cli("record", files, recording).code == 0

    run_cli("teach", tmp_path / "a", files, "--label", "my cup", "--channels", "paper")
    run_cli("teach", tmp_path / "b", recording, "--label", "my cup", "--channels", "paper")
    assert count_examples(tmp_path / "a") == {"my cup": len(stills)}
    assert 1 <= count_examples(tmp_path / "b")["my cup"] < len(stills) / 2


def test_teach_reads_a_live_camera_for_the_given_seconds(tmp_path):
    arguments = ("sim", "--label", "thing", "--seconds", 0.2, "--channels", "paper")
    assert run_cli("teach", tmp_path / "model", *arguments).code == 0
    assert count_examples(tmp_path / "model")["thing"] >= 1
    assert len(run_cli("classify", tmp_path / "model", "sim", "--frames", 2).out.splitlines()) == 2


def test_a_frame_that_cannot_be_taught_is_named_and_nothing_is_taught(tmp_path):
    directory = sim.write_directory(tmp_path / "views", sim.views(["pot"], instances=1, views=2))
    depth_path = directory / "pot/0/1_depth.png"
    model = create_taught_model(tmp_path)
    for content in (depth_path.read_bytes()[:200], encode_png(np.zeros((144, 176), np.uint16))):
        depth_path.write_bytes(content)
        assert_one_line(run_cli("teach", model, directory), "1_depth.png")
    assert count_examples(model).keys() == set(KINDS)


def test_invalid_input_gets_a_one_line_error(directory, tmp_path):
    damaged, absent = tmp_path / "damaged", tmp_path / "absent"
    damaged.write_bytes(create_taught_model(tmp_path).read_bytes()[:5000])
    assert_one_line(run_cli("classify", absent, directory / "cup/0"), "absent")
    assert_one_line(run_cli("classify", damaged, directory / "cup/0"), "damaged")
    assert_one_line(run_cli("teach", absent, tmp_path / "typo"), "typo")
    assert_one_line(run_cli("teach", absent, directory / "cup/0"), "--label")
    assert_one_line(run_cli("teach", absent, directory, "--channels", "sift"), "sift-dd")
    assert_one_line(run_cli("teach", absent, directory, "--fx", "nan"), "fx")
    assert_one_line(run_cli("serve", "--port", 0), "MODEL")
    assert_one_line(run_cli("serve", "--port", 0, "--config", absent), "absent")
    assert not absent.exists()


def test_serve_exits_with_the_cause_when_it_cannot_start(tmp_path):
    model = create_taught_model(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert_one_line(run_cli("serve", model, "--port", listener.getsockname()[1]), "in use")
    assert_one_line(run_cli("serve", model, "--port", 0, "--camera", f"a={tmp_path}/typo"), "typo")
    assert "NAME=SOURCE" in run_cli("serve", model, "--port", 0, "--camera", "sim").err
    model.write_text("not a model")
    assert_one_line(run_cli("serve", model, "--port", 0), model.name)
    assert model.read_text() == "not a model"
    assert gc.isenabled()


def test_served_model_allows_export_and_classify_but_not_teach(directory, tmp_path):
    model, copy = create_taught_model(tmp_path), tmp_path / "copy"
    with serve(model):
        assert run_cli("export", model, copy).code == 0
        assert run_cli("classify", model, directory / "cup/0").code == 0
        assert_one_line(run_cli("teach", model, directory), model.name)
    assert count_examples(copy) == count_examples(model)
    assert "exists" in run_cli("export", copy, model).err


def test_teach_reports_moves_which_history_lists_and_undo_reverts(directory, tmp_path):
    model = tmp_path / "model"
    run_cli("teach", model, directory, "--channels", "geometry")
    assert (
        "Moved 3 examples from cup"
        in run_cli("teach", model, directory / "cup/0", "--label", "mug").out
    )
    latest, first = map(json.loads, run_cli("history", model, "--json").out.splitlines())
    assert (latest["labels"], latest["moved"], first["added"]) == (["cup", "mug"], 3, 6)

    assert "3 examples moved" in run_cli("undo", model).out
    assert count_examples(model) == {"cup": 3, "shoe": 3}
    assert "(undone)" in run_cli("history", model).out.splitlines()[0]
    assert run_cli("undo", model, latest["id"], "--redo").code == 0
    assert count_examples(model) == {"mug": 3, "shoe": 3}
    assert run_cli("history", model, "--purge").out == "Erased 2 changes.\n"
    assert_one_line(run_cli("undo", model), "no change to undo")


def test_serve_keeps_a_new_model_only_if_it_was_taught(tmp_path):
    with serve(tmp_path / "mistyped.rsm", channels="size"):
        pass
    assert not list(tmp_path.iterdir())
    with serve(tmp_path / "new.rsm", channels="size") as server:
        server.context.model.teach("cup", sim.view("cup", 0, 0, masks=True))
    assert count_examples(tmp_path / "new.rsm") == {"cup": 1}
