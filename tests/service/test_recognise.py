"""Posting frames, and the routes about the service as a whole."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from server_fixtures import (
    InferenceBlocker,
    build_form,
    create_taught_model,
    encode_png,
    render_unseen_view,
    serve,
    sum_metric,
    wait_until,
)

from rangesight.drivers import InputError, message, sim
from rangesight.models import Model
from rangesight.models.region import Region
from rangesight.service.runtime.multipart import read_frame
from rangesight.service.schemas import MaskOut

CUP = render_unseen_view("cup")
DEPTH = build_form(CUP)["files"]["depth"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(create_taught_model(tmp_path_factory.mktemp("model"))) as server:
        yield server


def decode_mask(mask):
    runs = np.repeat(np.arange(len(mask["counts"])) % 2, mask["counts"])
    return runs.reshape(mask["size"], order="F").astype(bool)


@pytest.mark.parametrize("kind", ["cup", "shoe"])
def test_classify_names_and_measures_the_object(server, kind):
    frame = render_unseen_view(kind)
    result = server.http.post("/v1/classify", **build_form(frame)).json()
    assert result["label"] == result["candidates"][0]["label"] == kind
    assert result["box"] == pytest.approx(Region.from_mask(frame.mask).box, abs=2)
    assert result["position_m"][2] == pytest.approx(frame.depth_m[frame.mask].mean(), abs=0.02)
    assert result["assumed"] == []
    assert isinstance(result["revision"], int)
    assert not {"why", "mask"} & result.keys()


def test_classify_leaves_measurements_null_without_a_lens(server):
    files = build_form(CUP)["files"]
    del files["image"]
    result = server.http.post(
        "/v1/classify", files=files, data={"dept_scale": "1", "fx": ""}
    ).json()
    assert result["candidates"][0]["label"] == "cup"
    assert result["position_m"] is None
    assert result["size_m"] is None
    assert len(result["assumed"]) == 2
    assert "dept_scale" in result["assumed"][1]


def test_classify_accepts_a_frame_message(server):
    headers = {"Content-Type": "application/octet-stream"}
    result = server.http.post("/v1/classify", content=message.encode(CUP), headers=headers)
    assert result.json()["label"] == "cup"


def test_explain_gives_votes_and_examples_that_can_be_fetched(server):
    why = server.http.post("/v1/classify?explain=true", **build_form(CUP)).json()["why"]
    channels = server.http.get("/v1/model").json()["channels"]
    assert why["votes"]
    assert {vote["channel"] for vote in why["votes"]} <= set(channels)
    best = why["matches"][0]
    thumbnail = server.http.get(f"/v1/classes/cup/examples/{best['example_id']}/thumbnail")
    assert thumbnail.headers["content-type"] == "image/jpeg"


def test_classify_rejects_a_non_boolean_flag(server):
    response = server.http.post("/v1/classify?explain=perhaps", **build_form(CUP))
    assert (response.status_code, "explain" in response.json()["detail"]) == (422, True)


def test_detect_finds_each_object_and_a_box_picks_one(server):
    placed = [sim.Placed(sim.instance("cup", 0), -0.13), sim.Placed(sim.instance("shoe", 0), 0.12)]
    frame, truth = sim.render(placed)
    objects = server.http.post("/v1/detect?masks=true", **build_form(frame)).json()["objects"]
    objects.sort(key=lambda detection: detection["box"][0])
    for detection, true_mask in zip(objects, truth.masks, strict=True):
        mask = decode_mask(detection["mask"])
        assert (mask & true_mask).sum() / (mask | true_mask).sum() > 0.6
        box = ",".join(map(str, detection["box"]))
        picked = server.http.post("/v1/classify", **build_form(frame, box=box)).json()
        assert picked["position_m"] == pytest.approx(detection["position_m"], abs=0.03)


@pytest.mark.parametrize("has_mask", [False, True])
def test_detect_and_console_find_the_one_object_of_a_crop(server, has_mask):
    left, top, right, bottom = Region.from_mask(CUP.mask).box
    crop = CUP.cropped((left - 4, top - 4, right + 4, bottom + 4))
    form = build_form(crop if has_mask else replace(crop, mask=None))
    (detection,) = server.http.post("/v1/detect", **form).json()["objects"]
    preview = server.http.post("/v1/view", **form).content
    (preview_object,) = json.loads(preview[4 : 4 + int.from_bytes(preview[:4], "little")])[
        "objects"
    ]
    assert (detection["label"], detection["box"]) == ("cup", preview_object["box"])


def test_strictness_of_a_request_moves_the_unknown_threshold(server):
    labels = [
        server.http.post("/v1/classify", params=query, **build_form(CUP)).json()["label"]
        for query in ({}, {"strictness": 1 - 1e-9})
    ]
    assert labels == ["cup", None]
    assert server.http.post("/v1/classify?strictness=1", **build_form(CUP)).status_code == 422


def test_detect_returns_no_objects_and_a_revision_for_an_empty_scene(server):
    result = server.http.post("/v1/detect", **build_form(sim.render([]).frame)).json()
    assert result["objects"] == []
    assert result["revision"] == server.http.get("/readyz").json()["revision"]


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=6)).filter(np.any))
def test_run_length_encoding_round_trips(mask):
    out = MaskOut.from_region(Region.from_mask(mask), mask.shape).model_dump()
    assert np.array_equal(decode_mask(out), mask)
    assert np.array_equal(MaskOut(**out), mask)
    assert all(out["counts"][1:])


@pytest.mark.parametrize(
    ("files", "data", "cause"),
    [
        ({"depth": DEPTH[:300]}, {}, "truncated"),
        ({"depth": DEPTH, "image": b""}, {}, "image"),
        ({"depth": DEPTH, "image": encode_png(np.zeros((9, 9, 3), np.uint8))}, {}, "9x9"),
        ({"depth": encode_png(np.full((60, 60), 90, np.uint8))}, {}, "8-bit"),
        ({"depth": encode_png(np.zeros((60, 60), np.uint16))}, {}, "no valid depth"),
        ({"image": DEPTH}, {}, "depth"),
        ({"depth": DEPTH, "color": DEPTH}, {}, "depth, image or mask"),
        ([("depth", DEPTH), ("depth", DEPTH)], {}, "twice"),
        ({"depth": DEPTH}, {"fx": "nan"}, "fx"),
        ({"depth": DEPTH}, {"fx": "570,3"}, "fx"),
        ({"depth": DEPTH}, {"depth_scale": "-1"}, "scale"),
        ({"depth": DEPTH}, {"box": "1,2,3"}, "left,top,right,bottom"),
        ({"depth": DEPTH}, {"box": "0,0,500,500"}, "inside"),
        ({"depth": DEPTH}, {"image_kind": "thermal"}, "image_kind"),
        (None, {"depth": "frame.png"}, "multipart/form-data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_classify_names_the_cause_of_bad_input_in_one_line(server, files, data, cause):
    response = server.http.post("/v1/classify", files=files, data=data)
    assert response.status_code == 422
    assert cause in response.json()["detail"]
    assert "\n" not in response.json()["detail"]


def _encode_form():
    small = encode_png(np.full((4, 4), 700, np.uint16))
    parts = [(b'"depth"; filename="d"', small), (b'"fx"', b"200"), (b'"box"', b"0,0,2,2")]
    head = b"--b\r\nContent-Disposition: form-data; name=%s\r\n\r\n%s\r\n"
    return b"".join(head % part for part in parts) + b"--b--\r\n"


FORM = _encode_form()


@given(st.integers(0, len(FORM)), st.integers(0, 40), st.binary(max_size=8))
def test_read_frame_reads_or_rejects_a_corrupt_form(start, length, replacement):
    body = FORM[:start] + replacement + FORM[start + length :]
    try:
        frame = read_frame(body, "multipart/form-data; boundary=b", 100)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert frame.shape == (4, 4)


def test_read_frame_rejects_a_truncated_form():
    assert read_frame(FORM, "multipart/form-data; boundary=b", 100).box == (0, 0, 2, 2)
    for end in range(len(FORM) - len(b"--\r\n")):
        with pytest.raises(InputError):
            read_frame(FORM[:end], "multipart/form-data; boundary=b", 100)


def test_slow_recognition_blocks_neither_health_nor_teaching(server, monkeypatch):
    with ThreadPoolExecutor() as pool, InferenceBlocker(server, monkeypatch) as blocker:
        slow = pool.submit(server.http.post, "/v1/classify", **build_form(CUP))
        wait_until(blocker.entered.is_set)
        assert server.http.get("/readyz").status_code == 200
        other = build_form(sim.view("pot", 0, 0, masks=True))
        assert server.http.post("/v1/classes/pot/examples", **other).status_code == 201
        assert server.http.delete("/v1/classes/pot").status_code == 200
        assert not slow.done()
    assert slow.result().status_code == 200


def test_metrics_count_stages_unknowns_and_refusals_by_route(tmp_path):
    with serve(tmp_path / "empty") as server:
        result = server.http.post("/v1/classify", **build_form(replace(CUP, image=None))).json()
        server.http.get("/v1/classes/some-name/examples")
        page = server.http.get("/metrics").text
    assert (result["label"], result["candidates"]) == (None, [])
    assert sum_metric(page, "rangesight_objects_total", outcome="unknown") == 1
    assert sum_metric(page, "rangesight_objects_total", outcome="named") == 0
    for stage in ("queue", "decode", "classify", "encode"):
        assert sum_metric(page, "rangesight_stage_seconds_count", stage=stage) == 1
    route = "/v1/classes/{label}/examples"
    assert sum_metric(page, "rangesight_requests_total", route=route, status="404") == 1
    assert "some-name" not in page


def test_service_is_alive_while_loading_and_ready_after_warm_up(tmp_path, monkeypatch):
    warm = threading.Event()
    monkeypatch.setattr(Model, "warm_up", lambda model: warm.wait(60))
    with serve(tmp_path / "new", wait=False) as server:
        assert server.http.get("/healthz").status_code == 200
        for early in (
            server.http.get("/readyz"),
            server.http.post("/v1/classify", **build_form(CUP)),
        ):
            assert (early.status_code, early.headers["retry-after"]) == (503, "1")
        warm.set()
        wait_until(lambda: server.http.get("/readyz").status_code == 200)
