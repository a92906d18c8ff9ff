"""Teaching over HTTP, editing classes, the history, and the model file."""

from dataclasses import replace
from urllib.parse import quote

import cv2
import numpy as np
import pytest
from server_fixtures import build_form, create_taught_model, render_unseen_view, serve

from rangesight.drivers import sim
from rangesight.models import Model
from rangesight.models.storage import example_repository

POTS = [sim.view("pot", 0, index, masks=True) for index in range(2)]


@pytest.fixture(scope="module")
def module_http(tmp_path_factory):
    with serve(create_taught_model(tmp_path_factory.mktemp("model"))) as server:
        yield server.http


@pytest.fixture
def http(module_http):
    yield module_http
    for label in count_examples(module_http).keys() - {"cup", "shoe"}:
        module_http.delete(get_class_url(label)).raise_for_status()


def get_class_url(label):
    return f"/v1/classes/{quote(label, safe='')}"


def count_examples(http):
    return {row["label"]: row["examples"] for row in http.get("/v1/classes").json()["classes"]}


def teach(http, label, frame, **query):
    return http.post(f"{get_class_url(label)}/examples", params=query, **build_form(frame))


def get_first_candidate(http, frame):
    return http.post("/v1/classify", **build_form(frame)).json()["candidates"][0]["label"]


def test_teach_applies_immediately_and_is_idempotent(http):
    before = http.get("/v1/model").json()
    first, again = teach(http, "pot", POTS[0], group="steel"), teach(http, "pot", POTS[0])
    result = http.post("/v1/classify", **build_form(POTS[0])).json()
    assert (first.status_code, again.status_code) == (201, 200)
    assert (first.json()["added"], again.json()["added"]) == (True, False)
    assert result["label"] == "pot"
    assert result["revision"] >= first.json()["revision"] > before["revision"]
    (example,) = http.get("/v1/classes/pot/examples").json()["examples"]
    assert (example["id"], example["group"]) == (again.json()["id"], "steel")
    after = http.get("/v1/model").json()
    assert (after["classes"], after["examples"]) == (3, before["examples"] + 1)


def test_move_rename_and_forget(http):
    moved, kept = (teach(http, "pot", frame).json()["id"] for frame in POTS)
    http.patch(f"/v1/classes/pot/examples/{moved}", json={"label": "pan"}).raise_for_status()
    http.patch("/v1/classes/pot", json={"label": "kettle"}).raise_for_status()
    assert [get_first_candidate(http, frame) for frame in POTS] == ["pan", "kettle"]
    assert http.get("/v1/classes/pan").json()["examples"] == 1

    assert http.delete(f"/v1/classes/pan/examples/{kept}").status_code == 404
    http.delete(f"/v1/classes/kettle/examples/{kept}").raise_for_status()
    http.delete("/v1/classes/pan/examples").raise_for_status()
    assert count_examples(http).keys() == {"cup", "shoe"}
    assert get_first_candidate(http, POTS[0]) in ("cup", "shoe")


@pytest.mark.parametrize("label", ["M6/20 bolt", "cup/examples", "50%2F ?#+.v2", "<script>茶碗🍵"])
def test_label_with_special_characters_round_trips(http, label):
    before = count_examples(http)
    example = teach(http, label, POTS[0]).json()
    assert example["label"] == get_first_candidate(http, POTS[0]) == label
    assert http.get(f"{get_class_url(label)}/examples/{example['id']}/thumbnail").status_code == 200
    http.delete(get_class_url(label)).raise_for_status()
    assert count_examples(http) == before


def test_label_is_unicode_normalised(http):
    assert teach(http, " cafe\u0301", POTS[0]).json()["label"] == "caf\xe9"
    assert http.get(get_class_url("cafe\u0301")).json()["label"] == "caf\xe9"


@pytest.mark.parametrize("limit", ["MAX_CLASSES", "MAX_EXAMPLES"])
def test_teach_is_rejected_when_the_model_is_full(http, monkeypatch, limit):
    before = count_examples(http)
    full = len(before) if limit == "MAX_CLASSES" else sum(before.values())
    monkeypatch.setattr(example_repository, limit, full)
    assert teach(http, "pot", POTS[0]).status_code == 413
    assert count_examples(http) == before


@pytest.mark.parametrize("escaped", ["%2E%2E", "a%0Ab", "a%00", "%20", "%FF", "x" * 5000], ids=len)
def test_invalid_label_is_refused(http, escaped):
    response = http.post(f"/v1/classes/{escaped}/examples", **build_form(POTS[0]))
    assert response.status_code == 422
    assert count_examples(http).keys() == {"cup", "shoe"}


@pytest.mark.parametrize("body", [b'{"label": "\\ud800"}', b'{"name": "mug"}', b"{", b'"\xff"'])
def test_rename_rejects_an_invalid_label(http, body):
    headers = {"Content-Type": "application/json"}
    assert http.patch("/v1/classes/cup", content=body, headers=headers).status_code in (400, 422)
    assert "cup" in count_examples(http)


@pytest.mark.parametrize(
    "route",
    ["GET nope", "GET nope/examples", "DELETE nope", "GET cup/examples/999/thumbnail"],
)
def test_missing_class_or_example_is_404(http, route):
    method, rest = route.split()
    assert http.request(method, f"/v1/classes/{rest}").status_code == 404


def test_unsupported_method_lists_the_allowed_ones(http):
    response = http.put("/v1/classes/cup/examples")
    assert response.status_code == 405
    assert set(response.headers["allow"].split(", ")) - {"HEAD"} == {"DELETE", "GET", "POST"}


@pytest.mark.parametrize("image", ["colour", None])
def test_thumbnail_shows_the_example(http, image):
    red = np.zeros((*POTS[0].shape, 3), np.uint8) + np.uint8([200, 20, 20])
    frame = replace(POTS[0], image=red if image else None, image_kind=image)
    example = teach(http, "pot", frame).json()["id"]
    jpeg = http.get(f"/v1/classes/pot/examples/{example}/thumbnail").content
    image_rgb = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert max(image_rgb.shape) == 128
    assert image_rgb.std(axis=(0, 1)).max() > 10
    assert (image_rgb[..., 0] > image_rgb[..., 2]).all() == bool(image)


def test_download_contains_every_acknowledged_change(http, tmp_path):
    teach(http, "pot", POTS[0])
    response = http.get("/v1/model/file")
    assert "taught.rsm" in response.headers["content-disposition"]
    (tmp_path / "copy").write_bytes(response.content)
    with Model.open(tmp_path / "copy", read_only=True) as copy:
        assert {row.label: row.examples for row in copy.classes()} == count_examples(http)


def test_teach_reports_a_move_and_undo_reverts_that_change_alone(http):
    example_id = teach(http, "pot", POTS[0]).json()["id"]
    move = teach(http, "pan", POTS[0])
    assert move.status_code == 200
    assert move.json().items() >= {"id": example_id, "added": False, "moved_from": "pot"}.items()
    assert teach(http, "pan", POTS[0]).json()["change_id"] is None
    teach(http, "kettle", POTS[1])

    query = {"change_id": move.json()["change_id"]}
    assert http.post("/v1/model/undo", params=query).json()["change"]["moved"] == 1
    assert count_examples(http).keys() == {"cup", "shoe", "pot", "kettle"}
    assert http.post("/v1/model/undo", params=query).status_code == 409
    assert http.post("/v1/model/undo", params={"change_id": 10**9}).status_code == 404


@pytest.mark.parametrize(("action", "fields"), [("move", {"label": "pan"}), ("forget", {})])
def test_bulk_edit_is_atomic_and_one_change(http, action, fields):
    ids = [teach(http, "pot", frame).json()["id"] for frame in POTS]
    before, url = count_examples(http), f"/v1/classes/pot/examples/{action}"
    assert http.post(url, json={"ids": [*ids, 1], **fields}).status_code == 404
    assert count_examples(http) == before
    http.post(url, json={"ids": ids, **fields}).raise_for_status()
    assert "pot" not in count_examples(http)
    assert http.get("/v1/model/history?limit=1").json()["changes"][0]["kind"] == action
    http.post("/v1/model/undo").raise_for_status()
    assert count_examples(http) == before


def test_strictness_is_stored_applied_and_undone(http):
    def classify():
        return http.post("/v1/classify", **build_form(render_unseen_view("cup"))).json()["label"]

    assert http.put("/v1/model/strictness", json={"strictness": 1}).status_code == 422
    http.put("/v1/model/strictness", json={"strictness": 1 - 1e-12}).raise_for_status()
    assert classify() is None
    http.post("/v1/model/undo").raise_for_status()
    assert (classify(), http.get("/v1/model").json()["strictness"]) == ("cup", 0.5)


def test_upload_replaces_content_and_channels_until_it_is_undone(http, tmp_path):
    def get_state():
        return count_examples(http), http.get("/v1/model").json()["channels"]

    with Model.open(tmp_path / "other", "geometry", create=True) as other:
        other.teach("pot", POTS[0])
        channels = list(other.channels)
    before, content = get_state(), (tmp_path / "other").read_bytes()
    for invalid in (b"", content[:20_000]):
        response = http.put("/v1/model/file", content=invalid)
        assert response.status_code == 422
        assert response.json()["detail"].startswith("the uploaded file is damaged")
    assert get_state() == before

    revision = http.put("/v1/model/file", content=content).json()["revision"]
    assert get_state() == ({"pot": 1}, channels)
    assert get_first_candidate(http, POTS[1]) == "pot"
    assert http.post("/v1/model/undo").json()["revision"] > revision
    assert get_state() == before
