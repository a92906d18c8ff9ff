"""An untrusted model file is either refused with a one-line error, or it works."""

import json
import sqlite3
import zlib
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from rangesight.drivers import InputError, sim
from rangesight.models import Lesson, Model
from rangesight.models.storage.array_codec import decode_arrays

CHANNELS = {"blend": "geometry", "o2nbnn": "gift-sw,size"}
CORRUPTIONS = {
    "NaN": lambda a: np.full(a.shape, np.nan, np.float32),
    "infinite": lambda a: np.full(a.shape, np.inf, np.float32),
    "zero": np.zeros_like,
    "negative": lambda a: -a.astype(np.float32) - 1,
    "huge": lambda a: np.full(a.shape, 2**62) if a.dtype.kind in "iu" else a * 0 + 6e4,
    "bool": lambda a: a.astype(bool),
    "double": lambda a: a.astype(float),
    "flat": np.ravel,
    "deeper": lambda a: a[None],
    "empty": lambda a: a[:0],
    "narrower": lambda a: a[..., :-1],
    "one wide": lambda a: a[..., :1],
    "longer": lambda a: np.concatenate([a, a]),
    "absent": lambda a: None,
}


@cache
def render_view(kind, index):
    return sim.view(kind, 0, index, masks=True)


@cache
def get_model_bytes(fusion):
    with TemporaryDirectory() as directory:
        with Model.open(Path(directory, "m"), CHANNELS[fusion], fusion, create=True) as model:
            model.teach_all(Lesson(k, render_view(k, i)) for k in ("cup", "shoe") for i in range(2))
        return Path(directory, "m").read_bytes()


def edit_database(data, edit):
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.deserialize(data)
        edit(db)
        return db.serialize()


def exercise_model(data):
    """Do with a file all that a service would."""
    with TemporaryDirectory() as directory:
        Path(directory, "m").write_bytes(data)
        with Model.open(Path(directory, "m")) as model:
            answer = model.classify(render_view("cup", 3), explain=True)
            assert np.isfinite([answer.confidence, answer.familiarity]).all()
            for class_info in model.classes():
                model.get_example_frame(model.list_examples(class_info.label)[0].id)
            model.teach("cup", render_view("cup", 2))
            model.refit()
            assert np.isfinite(model.classify(render_view("cup", 3)).confidence)


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_open_survives_flipped_bits_and_truncation(seed):
    rng, data = (
        np.random.default_rng(seed),
        np.frombuffer(get_model_bytes("blend"), np.uint8).copy(),
    )
    # Half of the damage goes to the starts of pages, where the structure is.
    offsets = (
        np.flatnonzero(data) if seed % 2 else np.flatnonzero(np.arange(len(data)) % 16384 < 40)
    )
    data[rng.choice(offsets, rng.integers(1, 5))] ^= np.uint8(1 << rng.integers(8))
    with suppress(InputError):
        exercise_model(data[: rng.integers(len(data)) if seed % 7 == 0 else None].tobytes())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("fusion", CHANNELS)
@given(st.data())
def test_open_rebuilds_invalid_caches_with_valid_checksums(fusion, data):
    def corrupt_cache(db):
        kinds = sorted(key for (key,) in db.execute("SELECT DISTINCT key FROM caches"))
        sql = "SELECT rowid, arrays FROM caches WHERE key = ?"
        rows = db.execute(sql, [data.draw(st.sampled_from(kinds))]).fetchall()
        name = data.draw(st.sampled_from(sorted(safetensors.numpy.load(rows[0][1]))))
        corruption = CORRUPTIONS[data.draw(st.sampled_from(list(CORRUPTIONS)))]
        for row, blob in rows[: data.draw(st.sampled_from([1, None]))]:
            arrays = safetensors.numpy.load(blob)
            arrays[name] = corruption(arrays[name])
            blob = safetensors.numpy.save({k: a.copy() for k, a in arrays.items() if a is not None})
            sql = "UPDATE caches SET checksum = ?, arrays = ? WHERE rowid = ?"
            db.execute(sql, [zlib.crc32(blob), blob, row])

    exercise_model(edit_database(get_model_bytes(fusion), corrupt_cache))


@pytest.mark.parametrize(
    ("start", "size", "is_valid"),
    [(0, 8, True), (1, 8, False), (-4096, 8, False), (2**63 - 200, 4096, False)],
)
def test_decode_arrays_rejects_offsets_outside_the_blob(start, size, is_valid):
    entry = {"dtype": "U8", "shape": [size], "data_offsets": [start, start + size]}
    header = json.dumps({"values": entry}).encode()
    blob = len(header).to_bytes(8, "little") + header + bytes(8)
    assert bool(decode_arrays(zlib.crc32(blob), blob)) == is_valid


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TRIGGER t AFTER INSERT ON examples BEGIN DELETE FROM examples; END",
        "PRAGMA writable_schema = ON; INSERT INTO sqlite_schema VALUES ('trigger', 'sqlite_t', "
        "'examples', 0, 'CREATE TRIGGER sqlite_t AFTER INSERT ON examples "
        "BEGIN DELETE FROM examples; END')",
        "DROP TABLE classes; CREATE VIEW classes AS WITH RECURSIVE n(id, label) AS "
        "(SELECT 1, 'a' UNION ALL SELECT id + 1, 'a' FROM n) SELECT * FROM n",
        "ALTER TABLE examples ADD COLUMN more TEXT",
        "DROP TABLE caches",
        "UPDATE settings SET value = 'os.system' WHERE key = 'channels'",
        "UPDATE settings SET value = x'ff' WHERE key = 'fusion'",
        "DELETE FROM caches; UPDATE examples SET frame = x'', checksum = 0",
        "UPDATE classes SET label = char(27) || '[2J' || id",
        "UPDATE classes SET label = hex(zeroblob(5000)) || id",
        "UPDATE examples SET id = 0 WHERE id = 1",
        "UPDATE examples SET class_id = 99 WHERE id = 1",
        "UPDATE examples SET image_kind = 'smell'",
        "UPDATE examples SET time_s = 9e999",
    ],
)
def test_other_schemas_and_impossible_rows_are_refused_on_opening(script, tmp_path):
    (tmp_path / "m").write_bytes(
        edit_database(get_model_bytes("blend"), lambda db: db.executescript(script))
    )
    with pytest.raises(InputError) as error:
        Model.open(tmp_path / "m").close()
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "script",
    [
        "UPDATE changes SET summary = '[]'",
        "UPDATE changes SET summary = json_set(summary, '$.time_s', 1e300)",
        "UPDATE change_records SET name = 'x' || name",
        "UPDATE change_records SET kind = 'table'",
        "UPDATE change_records SET previous = '{'",
        "UPDATE change_records SET data = x'00'",
        "UPDATE change_records SET previous = json_set(previous, '$.label', char(27))",
        "UPDATE change_records SET previous = json_set(previous, '$.content_hash', 'z')",
        "UPDATE change_records SET previous = json_set(previous, '$.class_id', -1)",
        "UPDATE change_records SET previous = json_set(previous, '$.class_id', 1e30)",
    ],
)
def test_undo_refuses_an_invalid_history_and_modifies_nothing(script, tmp_path):
    path = tmp_path / "m"
    path.write_bytes(get_model_bytes("blend"))
    with Model.open(path) as model:
        model.forget_class("cup")
    path.write_bytes(edit_database(path.read_bytes(), lambda db: db.executescript(script)))
    with Model.open(path) as model:
        with pytest.raises(InputError, match="damaged"):
            model.undo()
        assert model.list_labels() == ["shoe"]
