"""Exporting examples as files, and merging models."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from server_fixtures import run_cli

from rangesight.drivers import message, sim
from rangesight.models import Lesson, Model, Pose
from rangesight.models.mesh import Mesh

MESH = Mesh(np.eye(4, 3) * 0.1, np.array([[0, 1, 2], [0, 3, 1], [0, 2, 3], [1, 3, 2]]))
POSE = Pose(np.eye(3), np.array([0.1, 0.2, 0.7]), "axes")
LABELS = {"cup": "../M6/20 茶碗", "shoe": "Shoe", "pot": "shoe", "bottle": "_none"}


def render_view(kind, index):
    return sim.view(kind, 0, index, masks=True)


def vary_layers(frame, index):
    """Give each of a class's views another of the kinds of data that a frame can hold."""
    return [
        frame,
        replace(frame, depth_m=frame.depth_m * np.float32(1.0001), image=None, image_kind=None),
        replace(frame, image=frame.image.astype(np.float32), coverage=frame.depth_m > 0),
        replace(frame, lens=replace(frame.lens, measured_rays=frame.lens.rays(frame.shape))),
    ][index]


def dump_examples(model):
    return [
        (
            replace(info, id=0, pose=info.pose and info.pose.fields()),
            message.encode(replace(model.get_example_frame(info.id), number=0, time_s=None)),
        )
        for label in model.list_labels()
        for info in model.list_examples(label)
    ]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A model with every kind of source data, and its examples in a directory beside it."""
    path = tmp_path_factory.mktemp("exchange") / "model.rsm"
    with Model.open(path, "geometry", "nbnn", create=True) as model:
        model.teach("forgotten", render_view("teddy bear", 0))
        model.forget_class("forgotten")
        model.teach_all(
            Lesson(label, vary_layers(render_view(kind, i), i), None, f"a/{i // 2}", "sim", POSE)
            for kind, label in LABELS.items()
            for i in range(4)
        )
        model.set_strictness(0.7)
        model.set_mesh("Shoe", MESH)
        model.set_grasp("Shoe", POSE)
    assert "16 examples" in run_cli("export", path, "--examples", path.with_name("examples")).out
    return path


def test_exported_examples_teach_a_model_with_the_same_data_and_answers(exported, tmp_path):
    assert run_cli("teach", tmp_path / "new.rsm", exported.with_name("examples")).code == 0
    with (
        Model.open(exported, read_only=True) as expected,
        Model.open(tmp_path / "new.rsm", read_only=True) as actual,
    ):
        assert dump_examples(actual) == dump_examples(expected)
        assert actual.get_settings() == expected.get_settings()
        assert actual.get_mesh("Shoe").to_bytes() == MESH.to_bytes()
        assert actual.get_grasp("Shoe").fields() == POSE.fields()
        for frame in (render_view(kind, 9) for kind in LABELS):
            assert actual.classify(frame).candidates == expected.classify(frame).candidates
    assert {path.name for path in exported.parent.iterdir()} <= {
        "model.rsm",
        "model.rsm.lock",
        "examples",
    }


def test_teach_follows_edits_to_exported_examples(exported, tmp_path):
    directory = shutil.copytree(exported.with_name("examples"), tmp_path / "examples")
    (directory / "Shoe").rename(directory / "boot")
    for path in directory.glob("boot/000006_*"):
        path.unlink()
    assert run_cli("teach", tmp_path / "new.rsm", directory).code == 0
    with Model.open(tmp_path / "new.rsm", read_only=True) as model:
        assert (len(model.list_examples("boot")), model.get_mesh("boot") is not None) == (3, True)
    (directory / "boot/000007_example.json").unlink()
    assert "000007_depth" in run_cli("teach", tmp_path / "new.rsm", directory).err


def test_merge_adds_what_is_new_reports_conflicts_and_is_undone_in_one_step(exported, tmp_path):
    path, original = tmp_path / "model.rsm", exported.read_bytes()
    with Model.open(path, "geometry", create=True) as model:
        model.teach_all(
            [Lesson("Shoe", render_view("shoe", 9)), Lesson("pan", render_view("pot", 0))]
        )
        before = dump_examples(model)
    result = run_cli("merge", path, exported)
    assert "Added 15 examples (1 known already)" in result.out
    assert "as 'pan' that the other model has as 'shoe'" in result.err
    assert "Added 0 examples" in run_cli("merge", path, exported).out
    assert exported.read_bytes() == original
    with Model.open(path) as model:
        assert [len(model.list_examples(label)) for label in ("Shoe", "shoe", "pan")] == [5, 3, 1]
        assert model.get_grasp("Shoe").fields() == POSE.fields()
        assert model.classify(render_view("cup", 9)).candidates[0].label == LABELS["cup"]
        model.undo()
        assert dump_examples(model) == before
        model.set_mesh("Shoe", Mesh(MESH.vertices_m * 2, MESH.faces))
    assert "different meshes for 'Shoe'" in run_cli("merge", path, exported).err
