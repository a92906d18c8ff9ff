"""Undo, redo and purge, and what an exported copy holds."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rangesight.drivers import InputError, sim
from rangesight.drivers.errors import NotFoundError
from rangesight.models import Lesson, Model
from rangesight.models.mesh import Mesh
from rangesight.models.scene.geometry import Pose
from rangesight.models.storage import history
from rangesight.models.storage.history import ConflictError

LABELS = ("cup", "shoe", "pot")
MESH = Mesh(np.eye(4, 3) * 0.1, np.array([[0, 1, 2], [0, 3, 1], [0, 2, 3], [1, 3, 2]]))


@cache
def render_view(kind, index):
    return sim.view(kind, 0, index, masks=True)


def make_pose(z_m):
    return Pose(np.eye(3), np.array([0, 0, z_m]), "axes")


def dump_model(model):
    """Return all source data of `model` as comparable values."""

    def dump_example(info):
        frame, pose = model.get_example_frame(info.id), info.pose and info.pose.fields()
        return replace(info, pose=None), pose, frame.depth_m.tobytes(), frame.lens

    return {
        info.label: (
            [dump_example(example) for example in model.list_examples(info.label)],
            (mesh := model.get_mesh(info.label)) and mesh.to_bytes(),
            (grasp := model.get_grasp(info.label)) and grasp.fields(),
        )
        for info in model.classes()
    }


def open_taught_model(path, channels="size"):
    model = Model.open(path, channels, create=True)
    lessons = [
        Lesson(kind, render_view(kind, index), group="a", pose=make_pose(index))
        for kind in LABELS[:2]
        for index in range(3)
    ]
    model.teach_all(lessons, meshes={"cup": MESH})
    return model


@pytest.fixture
def model(tmp_path):
    with open_taught_model(tmp_path / "parts.rsm") as model:
        yield model


def apply_operation(model, name, label, other_label, index):
    frame = render_view("cup", index)
    operations = {
        "teach": lambda: model.teach(label, frame),
        "regroup": lambda: model.teach(label, frame, group=other_label, pose=make_pose(9)),
        "rekind": lambda: model.teach(label, replace(frame, image_kind="grey")),
        "forget": lambda: model.forget(index + 1),
        "forget_class": lambda: model.forget_class(label),
        "relabel": lambda: model.relabel(index + 1, label),
        "rename": lambda: model.rename(label, other_label),
        "set_mesh": lambda: model.set_mesh(label, MESH if index % 2 else None),
        "set_grasp": lambda: model.set_grasp(label, make_pose(index)),
    }
    try:
        operations[name]()
    except InputError as error:
        assert "there is" in str(error)


OPERATIONS = st.tuples(
    st.sampled_from(
        [
            "teach",
            "regroup",
            "rekind",
            "forget",
            "forget_class",
            "relabel",
            "rename",
            "set_mesh",
            "set_grasp",
        ]
    ),
    st.sampled_from(LABELS),
    st.sampled_from(LABELS),
    st.integers(0, 4),
)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.lists(OPERATIONS, min_size=1, max_size=3), st.booleans()), min_size=3))
def test_undo_and_redo_restore_every_state_of_any_sequence(tmp_path_factory, steps):
    with open_taught_model(tmp_path_factory.mktemp("sequence") / "parts.rsm") as model:
        states, change_id = [dump_model(model)], None
        for operations, amend in steps[:6]:
            with model.record_change("edit", change_id if amend else None) as change:
                for operation in operations:
                    apply_operation(model, *operation)
            if change.id is None:
                assert dump_model(model) == states[-1]
                continue
            if change.id == change_id:
                states.pop()
            states.append(dump_model(model))
            change_id = change.id
        for expected in reversed(states[:-1]):
            model.undo()
            assert dump_model(model) == expected
        for expected in states[1:]:
            model.redo()
            assert dump_model(model) == expected


def test_undo_of_forget_class_restores_answers_after_reopening(tmp_path):
    path, unseen = tmp_path / "parts.rsm", render_view("cup", 7)
    with open_taught_model(path, "default") as model:
        expected = model.classify(unseen)
        model.forget_class("cup")
        model.refit()
    with Model.open(path) as model:
        change = model.undo()
        model.refit()
        actual = model.classify(unseen)
    assert (change.kind, change.labels, change.removed) == ("forget_class", ("cup",), 3)
    assert actual.candidates[0].label == expected.candidates[0].label == "cup"
    assert actual.confidence == pytest.approx(expected.confidence, abs=1e-3)


def test_teach_reports_a_move_and_undo_reverts_it(model):
    before = dump_model(model)
    result = model.teach("shoe", render_view("cup", 0))
    assert (result.id, result.added, result.moved_from) == (1, False, "cup")
    assert model.list_examples("shoe")[0].pose is None
    assert model.undo().moved == 1
    assert dump_model(model) == before


def test_undo_by_id_keeps_later_unrelated_changes(model):
    with model.record_change("forget") as change:
        model.forget_class("cup")
    new_id = model.teach("cup", render_view("cup", 5)).id
    model.undo(change.id)
    assert [example.id for example in model.list_examples("cup")] == [1, 2, 3, new_id]
    assert model.get_mesh("cup") is not None
    with pytest.raises(ConflictError, match="already undone"):
        model.undo(change.id)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda model: model.relabel(1, "pot"), lambda model: model.relabel(1, "shoe")),
        (lambda model: model.forget(1), lambda model: model.teach("pot", render_view("cup", 0))),
    ],
)
def test_undo_by_id_names_the_conflicting_change_and_modifies_nothing(model, first, second):
    first(model)
    second(model)
    before = dump_model(model), model.list_changes()
    with pytest.raises(ConflictError, match=r"undo change 2.*change 3"):
        model.undo(2)
    assert (dump_model(model), model.list_changes()) == before


def test_amended_change_is_one_step_despite_changes_between(model):
    change_id = None
    for index in range(3):
        with model.record_change("teach_track", change_id) as change:
            model.teach("pot", render_view("pot", index))
        change_id = change.id
        model.forget(index + 4)
    assert model.undo(change_id).added == 3
    assert dump_model(model).keys() == {"cup"}


def test_failed_change_leaves_no_trace(model):
    before = dump_model(model), model.list_changes(), model.revision
    with pytest.raises(NotFoundError), model.record_change("forget"):
        model.forget(1)
        model.forget(99)
    assert (dump_model(model), model.list_changes(), model.revision) == before


def test_example_ids_are_not_reused_after_undo(model):
    undone_id = model.teach("pot", render_view("pot", 0)).id
    model.undo()
    assert model.teach("pot", render_view("pot", 1)).id > undone_id


@pytest.mark.parametrize(
    ("limit", "value", "expected_count"), [("MAX_CHANGES", 2, 2), ("MAX_HISTORY_BYTES", 1, 1)]
)
def test_history_is_bounded_but_keeps_the_latest(model, monkeypatch, limit, value, expected_count):
    monkeypatch.setattr(history, limit, value)
    for example_id in (4, 5, 6):
        model.forget(example_id)
    for _ in range(expected_count):
        model.undo()
    assert len(model.list_examples("shoe")) == expected_count
    with pytest.raises(ConflictError, match="no change to undo"):
        model.undo()


def test_deleted_data_is_in_no_export_and_in_no_purged_file(model, tmp_path):
    model.teach("secret label", render_view("pot", 0), group="secret group")
    (frame_bytes,) = model._database.query("SELECT frame FROM examples WHERE id = 7")[0]
    secrets = [b"secret label", b"secret group", frame_bytes[-200:]]
    model.forget_class("secret label")
    assert all(secret in model.path.read_bytes() for secret in secrets)

    model.export(tmp_path / "copy.rsm")
    with Model.open(tmp_path / "copy.rsm", read_only=True) as copy:
        assert (dump_model(copy), copy.list_changes()) == (dump_model(model), [])
    assert model.purge_history() == 3
    for path in tmp_path.iterdir():
        assert not any(secret in path.read_bytes() for secret in secrets), path


def test_pose_in_millimetres_is_refused_and_nothing_is_stored(tmp_path):
    with Model.open(tmp_path / "parts.rsm", create=True, channels="size") as model:
        with pytest.raises(InputError, match="800 m from the camera"):
            model.teach("cup", render_view("cup", 0), pose=Pose(np.eye(3), (0, 0, 800)))
        assert model.list_labels() == []
