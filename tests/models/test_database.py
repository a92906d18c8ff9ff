"""The model file: formats, damage, and access by several processes."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

from rangesight.drivers import InputError, sim
from rangesight.drivers.errors import UnavailableError
from rangesight.models import Lesson, Model
from rangesight.models.channels import resolve_channels
from rangesight.models.storage import schema
from rangesight.models.storage.change_coordinator import resolve_features
from rangesight.models.storage.database import ModelDatabase

FIXTURES = Path(__file__).parents[1] / "fixtures"
VIEWS = [sim.view("pot", 0, index, masks=True) for index in range(2)]


def execute_sql(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(sql).fetchall()


def count_examples(model):
    return {info.label: info.examples for info in model.classes()}


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "parts #1?.rsm"
    with Model.open(path, "geometry", create=True) as model:
        model.teach_all(Lesson(k, frame) for k, _, frame in sim.views(["cup", "shoe"], 1, 2))
    return path


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("version", range(1, schema.FORMAT_VERSION + 1))
def test_every_format_opens_whole(tmp_path, version, read_only):
    path = Path(shutil.copy(FIXTURES / f"model-v{version}.rsm", tmp_path))
    original = path.read_bytes()
    with Model.open(path, read_only=read_only) as model:
        assert count_examples(model) == {"cup": 3, "shoe": 3}
        example = model.list_examples("shoe")[1]
        assert (example.group, example.camera, example.image_kind) == ("0", "sim", "amplitude")
        assert model.classify(sim.view("shoe", 0, 7)).candidates[0].label == "shoe"
        optional_data = (
            model.get_mesh("cup"),
            model.get_grasp("cup"),
            model.list_examples("cup")[0].pose,
        )
        assert [value is not None for value in optional_data] == [version > 1] * 3
        model.export(tmp_path / "copy")
        if not read_only:
            model.forget_class("shoe")
            model.undo()
            if version > 1:
                assert model.undo().removed == len(model.list_examples("pot")) == 1
    assert (path.read_bytes() == original) == read_only
    assert execute_sql(tmp_path / "copy", "PRAGMA user_version") == [(schema.FORMAT_VERSION,)]


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("version", [1, 2])
def test_format_1_default_channels_are_upgraded_only_in_format_1(tmp_path, version, read_only):
    path = Path(shutil.copy(FIXTURES / f"model-v{version}.rsm", tmp_path))
    stored = schema.FORMAT_1_DEFAULT_CHANNELS
    execute_sql(path, f"UPDATE settings SET value = '{stored}' WHERE key = 'channels'")
    execute_sql(path, "UPDATE settings SET value = 'o2nbnn' WHERE key = 'fusion'")
    expected = resolve_channels("default" if version == 1 else stored)
    for source in (path, tmp_path / "copy"):
        with closing(ModelDatabase(source, create=False, read_only=read_only)) as database:
            channels, fusion = resolve_features(database)
            assert (channels, fusion.name) == (expected, "o2nbnn")
            if source == path:
                database.copy_to(tmp_path / "copy")


def test_model_is_one_complete_file_when_closed_and_when_idle(path, tmp_path):
    with Model.open(path) as model:
        model.teach("pot", VIEWS[0])
        with model.freeze():
            copy = shutil.copy(path, tmp_path / "copy")
    assert {file.suffix for file in tmp_path.iterdir()} == {"", ".rsm", ".lock"}
    assert execute_sql(path, "PRAGMA journal_mode") == [("delete",)]
    with Model.open(copy, read_only=True) as model:
        assert count_examples(model)["pot"] == 1


@pytest.mark.parametrize("journal_mode", ["DELETE", "WAL"])
def test_reader_creates_no_file_on_read_only_media(tmp_path, monkeypatch, journal_mode):
    """Permissions do not bind the superuser, so `os.access` stands in for a read-only mount."""
    path = Path(shutil.copy(FIXTURES / "model-v1.rsm", tmp_path))
    execute_sql(path, f"PRAGMA journal_mode = {journal_mode}")
    monkeypatch.setattr(os, "access", lambda _, mode, **__: mode != os.W_OK)
    with Model.open(path, read_only=True) as model:
        assert len(model.list_examples("cup")) == 3
        assert list(tmp_path.iterdir()) == [path]


def test_readers_are_not_blocked_by_a_transaction_that_exceeds_the_page_cache(path):
    observed = []

    def read_both_ways():
        with Model.open(path, read_only=True) as reader:
            observed.extend([count_examples(reader), model.list_labels()])

    def generate_lessons():
        yield Lesson("pot", VIEWS[0])
        model._database.set_settings(padding=bytes(8 << 20))
        thread = threading.Thread(target=read_both_ways)
        thread.start()
        thread.join(20)

    with Model.open(path) as model:
        model.teach_all(generate_lessons())
    assert observed == [{"cup": 2, "shoe": 2}, ["cup", "shoe"]]


def test_writer_is_not_blocked_by_a_long_read(path):
    with Model.open(path) as model, Model.open(path, read_only=True) as reader, reader.freeze():
        assert reader.list_labels() == ["cup", "shoe"]
        model.teach("pot", VIEWS[0])
        assert reader.list_labels() == ["cup", "shoe"]
    with Model.open(path, read_only=True) as model:
        assert count_examples(model)["pot"] == 1


@pytest.mark.parametrize(
    "error", [sqlite3.DatabaseError("the caller's"), UnicodeDecodeError("utf-8", b"", 0, 1, "")]
)
def test_teach_all_propagates_the_iterators_exception(path, error):
    def generate_lessons():
        yield Lesson("pot", VIEWS[0])
        raise error

    with Model.open(path) as model:
        with pytest.raises(type(error)) as raised:
            model.teach_all(generate_lessons())
        assert raised.value is error
        assert model.list_labels() == ["cup", "shoe"]


def test_old_sqlite_is_named_as_the_cause(path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(UnavailableError, match=r"SQLite 3\.37"):
        Model.open(path, read_only=True)


def test_damaged_caches_are_rebuilt(path):
    with Model.open(path) as model:
        expected = model.classify(VIEWS[0]).confidence
    execute_sql(path, "UPDATE caches SET arrays = zeroblob(length(arrays))")
    with Model.open(path) as model:
        assert model.classify(VIEWS[0]).confidence == pytest.approx(expected)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:100_000]), "damaged"),
        (lambda path: path.write_text("a shopping list" * 50), "not a Rangesight model"),
        (lambda path: path.write_text("1"), "not a Rangesight model"),
        (lambda path: execute_sql(path, "PRAGMA user_version = 99"), "upgrade Rangesight"),
        (lambda path: execute_sql(path, "PRAGMA user_version = 1"), "tables"),
        (lambda path: execute_sql(path, "CREATE VIEW extra AS SELECT 1"), "tables"),
    ],
)
def test_damaged_model_is_refused_and_not_modified(path, damage, message):
    damage(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        Model.open(path, create=True)
    assert path.read_bytes() == before


def test_second_writer_and_writes_by_a_reader_are_refused(path):
    with Model.open(path), Model.open(path, read_only=True) as reader:
        with pytest.raises(UnavailableError, match="another process"):
            Model.open(path)
        with pytest.raises(InputError, match="read-only"):
            reader.teach("pot", VIEWS[0])


def test_failed_creation_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="no channel 'sfit'"):
        Model.open(tmp_path / "new.rsm", "sfit", create=True)
    assert not list(tmp_path.iterdir())


def test_export_replaces_only_a_model_that_is_not_in_use(path, tmp_path):
    notes, copy = tmp_path / "notes.txt", tmp_path / "copy"
    notes.write_text("text")
    with Model.open(path) as model:
        model.export(copy)
        model.teach("pot", VIEWS[0])
        model.export(copy)
        with Model.open(copy) as other:
            assert "pot" in count_examples(other)
            for target, message in ((notes, "not a model"), (path, "itself"), (copy, "in use")):
                with pytest.raises(InputError, match=message):
                    model.export(target)
    assert notes.read_text() == "text"


def test_first_change_does_not_replace_a_file_that_has_appeared(tmp_path):
    path = tmp_path / "new.rsm"
    with Model.open(path, "size", create=True, keep_empty=False) as model:
        path.write_text("a copied model")
        with pytest.raises(UnavailableError, match="has appeared"):
            model.set_strictness(0.7)
        assert not model.list_changes()
    assert path.read_text() == "a copied model"


def test_export_replaces_a_model_before_the_first_change(path, tmp_path):
    with Model.open(tmp_path / "new.rsm", "size", create=True, keep_empty=False) as model:
        model.export(path)
    with Model.open(path, read_only=True) as copy:
        assert copy.is_empty


def test_new_model_ignores_the_log_of_a_deleted_one(tmp_path):
    path, log_path = tmp_path / "new.rsm", tmp_path / "new.rsm-wal"
    with Model.open(path, "size", create=True) as model:
        model._database.query("REPLACE INTO settings VALUES ('strictness', 0.9)")
        log = log_path.read_bytes()
    path.unlink()
    log_path.write_bytes(log)
    with Model.open(path, "size", create=True, keep_empty=False) as model:
        model.set_strictness(0.7)
        assert model.get_settings()["strictness"] == 0.7
