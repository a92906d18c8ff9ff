"""The service on a real Ray cluster of two nodes, each with one core for a replica."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from ray_fixtures import start_two_node_cluster
from requirements import require_or_skip
from server_fixtures import (
    build_form,
    create_taught_model,
    find_free_port,
    render_unseen_view,
    run_cli,
    serve_process,
    wait_until,
)
from websockets.sync.client import connect

from rangesight.drivers import message, sim
from rangesight.models import Model
from rangesight.service.runtime.multipart import read_frame

SHOE_SCENE = sim.render([sim.Placed(sim.instance("shoe", 0), 0, 0, 35)], seed=7).frame


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    require_or_skip(find_spec("ray"), "needs the cluster extra")
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def http(directory):
    arguments = directory / "log", create_taught_model(directory), "--camera", "pushed=push"
    with (
        start_two_node_cluster() as (address, environment),
        serve_process(*arguments, RANGESIGHT_CLUSTER__ADDRESS=address, **environment) as (_, url),
        httpx.Client(base_url=url, timeout=60, trust_env=False) as http,
    ):
        yield http


def get_job_counts(http, operation="run_inference"):
    """Return how many jobs of `operation` each replica has run."""
    return {
        sample.labels["replica"]: sample.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
        if sample.name == "rangesight_cluster_jobs_total"
        and sample.labels["replica"]
        and sample.labels["operation"] == operation
    }


def classify(http, frame):
    return http.post("/v1/classify", **build_form(frame)).raise_for_status().json()


def repeat_until_both_replicas_answer(http, send_request, operation="run_inference"):
    before = get_job_counts(http, operation)

    def have_both_answered():
        send_request()
        return len(get_job_counts(http, operation).items() - before.items()) >= 2

    wait_until(have_both_answered, timeout_s=150)


def test_replicas_give_same_result_as_local_model(http, directory):
    frame = sim.view("cup", 1, 5)
    request = httpx.Request("POST", http.base_url, **build_form(frame))
    with Model.open(directory / "taught.rsm", read_only=True) as model:
        expected = model.classify(
            read_frame(request.read(), request.headers["content-type"], 10**6)
        )

    def send_request():
        result = classify(http, frame)
        assert (result["label"], tuple(result["box"])) == (expected.label, expected.box)
        assert result["familiarity"] == pytest.approx(expected.familiarity, abs=1e-3)

    repeat_until_both_replicas_answer(http, send_request)
    refused = http.post("/v1/classify", files={"depth": b"not an image"})
    assert refused.status_code == 422
    assert "depth" in refused.json()["detail"]


def test_replicas_detect_and_estimate_poses(http, directory):
    form = build_form(SHOE_SCENE)
    request = httpx.Request("POST", http.base_url, **form)
    frame = read_frame(request.read(), request.headers["content-type"], 10**6)
    with Model.open(directory / "taught.rsm", read_only=True) as model:
        (expected,) = model.detect(frame, pose=True)
    assert expected.pose

    def send_request():
        (actual,) = http.post("/v1/detect?pose=true", **form).json()["objects"]
        assert actual["label"] == expected.label == "shoe"
        assert actual["pose"]["translation_m"] == pytest.approx(
            expected.pose.translation_m, abs=2e-3
        )

    repeat_until_both_replicas_answer(http, send_request)


def test_camera_finds_and_names_objects_on_replicas(http):
    url = str(http.base_url.copy_with(scheme="ws", path="/v1/cameras/pushed/frames"))
    with connect(url, proxy=None) as socket:

        def push():
            socket.send(message.encode(SHOE_SCENE))
            socket.recv()

        repeat_until_both_replicas_answer(http, push, "propose_regions")
        wait_until(lambda: push() or get_job_counts(http, "classify_regions"))
        (tracked_object,) = http.get("/v1/cameras/pushed/result?after=0").json()["objects"]
    assert tracked_object["candidates"][0]["label"] == "shoe"


def test_teaching_applies_immediately_and_reaches_every_replica(http):
    frame = sim.view(sim.KINDS[0], 3, 0, masks=True)
    teach_result = http.post("/v1/classes/new/examples", **build_form(frame)).json()

    def send_request():
        result = classify(http, frame)
        assert result["candidates"][0]["label"] == "new"
        assert result["revision"] >= teach_result["revision"]

    repeat_until_both_replicas_answer(http, send_request)


def test_no_request_fails_when_replica_is_killed_under_load(http):
    frame, done = render_unseen_view("cup"), threading.Event()

    def generate_load():
        while not done.wait(0.05):
            assert classify(http, frame)["candidates"][0]["label"] == "cup"

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(generate_load) for _ in range(3)]
        try:
            repeat_until_both_replicas_answer(http, lambda: None)
            killed_replica, surviving_replica = job_counts = get_job_counts(http)
            os.kill(int(killed_replica.rpartition(":")[2]), signal.SIGKILL)
            target_count = job_counts[surviving_replica] + 10
            wait_until(
                lambda: (
                    get_job_counts(http)[surviving_replica] > target_count
                    or any(c.done() for c in clients)
                ),
                timeout_s=150,
            )
        finally:
            done.set()
    for client in clients:
        client.result()


def test_serve_reports_unreachable_cluster(directory, tmp_path, monkeypatch):
    address = f"127.0.0.1:{find_free_port()}"
    monkeypatch.setenv("RANGESIGHT_CLUSTER__ADDRESS", address)
    result = run_cli("serve", create_taught_model(tmp_path), "--port", 0)
    assert result.code == 1
    assert f"no Ray head at {address}" in result.err
