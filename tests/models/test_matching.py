"""Class indices, their stored graphs, and the learned metric."""

import sqlite3
import zlib
from contextlib import closing

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from rangesight.drivers import Frame, sim
from rangesight.models import Lesson, Model
from rangesight.models import snapshot as snapshot_module
from rangesight.models.channels import Channel, Sight
from rangesight.models.channels.channel import unit
from rangesight.models.fitting.fitted_parameters import fit_parameters
from rangesight.models.fusion import Fusion
from rangesight.models.matching import index as index_module
from rangesight.models.matching import search
from rangesight.models.matching.class_descriptors import Example, TaughtClass
from rangesight.models.matching.hnsw_graph import build_links
from rangesight.models.matching.index import ClassIndex
from rangesight.models.matching.metric import compute_nuisance_axes
from rangesight.models.snapshot import FeatureConfig, ModelSnapshot
from rangesight.models.view import View

VECTORS, QUERIES = np.split(np.random.default_rng(0).normal(size=(600, 8)).astype("f4"), [500])


@given(st.integers(1, 300), st.integers(1, 40), st.integers(0, 99))
def test_exact_search_finds_the_nearest(count, width, seed):
    rows = np.random.default_rng(seed).normal(size=(count + 7, width))
    vectors, queries = np.split(rows, [count])
    actual = ClassIndex(vectors).search_nearest(queries.astype(np.float32))
    assert actual == pytest.approx(cdist(queries, vectors, "sqeuclidean").min(axis=1), abs=1e-3)


def test_graph_search_agrees_with_exact_search():
    index = ClassIndex(VECTORS, build_links(VECTORS))
    expected = ClassIndex(VECTORS).search_nearest(QUERIES)
    assert np.isclose(index.search_nearest(QUERIES), expected, atol=1e-4).mean() >= 0.98
    for invalid_queries in (QUERIES[:, :4], QUERIES * np.nan):
        with pytest.raises(ValueError, match="finite"):
            index.search_nearest(invalid_queries)


@pytest.mark.parametrize(
    ("field", "corrupt"),
    [
        ("levels", lambda a: a + 1),
        ("levels", lambda a: -a),
        ("levels", lambda a: a[::-1].copy()),
        ("levels", lambda a: a[:-1]),
        ("base_links", lambda a: np.maximum(a, np.uint32(25))),
        ("base_links", lambda a: np.where(a > 400, np.uint32(500), a)),
        ("base_links", lambda a: a.astype(np.int64)),
        ("upper_links", lambda a: a[:-1]),
        ("upper_links", lambda a: np.where(a > 12, a - 1, a)),
    ],
)
def test_class_index_rejects_links_that_hnswlib_would_follow_out_of_bounds(field, corrupt):
    links = build_links(VECTORS)
    with pytest.raises(ValueError, match="graph"):
        ClassIndex(VECTORS, links._replace(**{field: corrupt(getattr(links, field))}))


@pytest.fixture
def indexed_path(tmp_path, monkeypatch):
    """A model whose two classes have graphs."""
    monkeypatch.setitem(index_module.HNSW_MIN_VECTOR_COUNT, "local", 100)
    with Model.open(tmp_path / "model.rsm", "sift-dd", create=True) as model:
        model.teach_all(Lesson(k, f) for k, _, f in sim.views(["cup", "doll"], 1, 4, masks=True))
    return tmp_path / "model.rsm"


def list_graph_rows(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT rowid, arrays FROM caches WHERE owner < 0").fetchall()


def list_answers(model):
    results = [model.classify(sim.view(kind, 1, 5, masks=True)) for kind in ("cup", "doll")]
    return [(r.revision, r.familiarity, r.confidence, r.candidates[0].label) for r in results]


@pytest.mark.parametrize(
    ("change", "expected_graph_count"),
    [
        (lambda model: model.rename("cup", "mug"), 2),
        (lambda model: model.teach("cup", sim.view("cup", 0, 9, masks=True)), 1),
        (lambda model: (model.forget(1), model.refit()), 2),
        (lambda model: model.forget_class("cup"), 1),
    ],
)
def test_answers_are_identical_after_reopening(indexed_path, change, expected_graph_count):
    with Model.open(indexed_path) as model:
        model._changes.stop()
        change(model)
        expected = list_answers(model)
    assert len(list_graph_rows(indexed_path)) == expected_graph_count
    with Model.open(indexed_path, read_only=True, refit=False) as model:
        assert list_answers(model) == expected
        assert len(model._snapshot.graphs["sift-dd"]) == expected_graph_count


def test_open_indexes_only_searched_classes_and_gives_the_same_answers(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_MAX_JOINED_VALUES", 0)
    monkeypatch.setattr(snapshot_module, "SHORTLIST_SIZE", 1)
    frames = {kind: [sim.view(kind, 0, i, masks=True) for i in range(3)] for kind in sim.KINDS}

    def classify_all(model):
        return [
            [result.candidates, result.familiarity]
            for result in (model.classify(views[2]) for views in frames.values())
        ]

    with Model.open(tmp_path / "model", "relief", create=True) as model:
        model._changes.stop()
        model.teach_all(Lesson(kind, views[0]) for kind, views in frames.items())
        model.teach("cup", frames["cup"][1])  # Its stored summary is now out of date.
        expected = classify_all(model)
    with Model.open(tmp_path / "model", read_only=True, refit=False) as model:
        entries = model._snapshot.indices["relief"]._entries
        assert sum("index" in vars(entry) for entry in entries) < len(entries)
        assert classify_all(model) == expected


def test_open_rebuilds_a_forged_graph(indexed_path, caplog):
    row_id, data = list_graph_rows(indexed_path)[0]
    arrays = safetensors.numpy.load(data)
    data = safetensors.numpy.save(arrays | {"base_links": arrays["base_links"] << 20})
    with closing(sqlite3.connect(indexed_path)) as connection, connection:
        sql = "UPDATE caches SET checksum = ?, arrays = ? WHERE rowid = ?"
        connection.execute(sql, [zlib.crc32(data), data, row_id])
    for expected_warning_count in (1, 1):
        with Model.open(indexed_path) as model:
            assert [answer[-1] for answer in list_answers(model)] == ["cup", "doll"]
        assert caplog.text.count("Rebuilding the caches") == expected_warning_count


def test_metric_attenuates_only_within_class_variation():
    residuals = np.random.default_rng(0).normal(size=(200, 1)) * np.eye(50)[0]
    axes = compute_nuisance_axes(residuals, 0.1)
    gains = np.diag(np.eye(50) - axes.T @ axes)
    assert gains[0] < 0.2
    assert gains[1:] == pytest.approx(1)


def test_shortlist_keeps_the_true_class_among_200(monkeypatch):
    monkeypatch.setattr("rangesight.models.matching.search._MAX_JOINED_VALUES", 0)
    rng = np.random.default_rng(0)
    centres = unit(rng.normal(size=(200, 96)))

    def draw_descriptor(index):
        return unit(centres[index] + rng.normal(0, 0.07, (1, 96))).astype(np.float32)

    def draw_example(index):
        return Example(0, None, Sight.DEPTH, {"preset": draw_descriptor(index)[None]})

    channels = (Channel("preset", lambda view, _: view.shared["preset"], "whole", weight=5),)
    classes = [TaughtClass(i, str(i), tuple(map(draw_example, [i] * 3))) for i in range(200)]
    config = FeatureConfig(channels, Fusion.parse("blend"), {})
    snapshot = ModelSnapshot(1, config, classes, fit_parameters(channels, config.fusion, classes))
    view = View(Frame(np.ones((8, 8))))
    for index in range(0, 200, 4):
        view.shared["preset"] = draw_descriptor(index)
        assert snapshot.classify_view(view).candidates[0].label == str(index)
