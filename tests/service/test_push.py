"""A camera on another machine."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from server_fixtures import find_free_port, run_cli, serve, wait_until
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from rangesight.drivers import Frame, InputError, message
from rangesight.service.cameras.push_client import build_frames_url

TOKEN, READ_TOKEN = "a-token-that-may-write", "a-token-that-only-reads"
CAMERAS = {"far": {"source": "push"}}
WALL = Frame(np.full((24, 32), 0.9, np.float32), time_s=5.0)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "wall_depth.png"
    cv2.imwrite(str(path), np.full((24, 32), 900, np.uint16))
    return path


@pytest.fixture(scope="module")
def server(tmp_path_factory, recording):
    cameras = CAMERAS | {"near": {"source": str(recording)}}
    model = tmp_path_factory.mktemp("served") / "model"
    with serve(model, cameras=cameras, token=TOKEN, read_token=READ_TOKEN) as server:
        yield server


@pytest.fixture
def idle_server(server):
    wait_until(lambda: get_status(server)["state"] == "down")
    return server


def get_status(server):
    return server.http.get("/v1/cameras/far").json()


def connect_sender(server):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    return connect(build_frames_url(server.url, "far"), additional_headers=headers, proxy=None)


def send_message(socket, data):
    socket.send(data)
    return json.loads(socket.recv(60))


def test_push_waits_for_the_service_and_reconnects_after_its_restart(tmp_path, recording):
    port, log = find_free_port(), tmp_path / "log"
    command = [sys.executable, "-m", "rangesight.service.cli", "push", recording, "--compress"]
    command += [f"http://127.0.0.1:{port}", "--name", "far"]
    environment = os.environ | {"RANGESIGHT_TOKEN": TOKEN, "no_proxy": "127.0.0.1"}
    with log.open("w") as err, subprocess.Popen(command, env=environment, stderr=err) as pusher:
        try:
            wait_until(lambda: "waiting for the service" in log.read_text())
            for _ in range(2):
                with serve(tmp_path / "model", cameras=CAMERAS, token=TOKEN, port=port) as server:
                    wait_until(lambda: server.http.get("/v1/cameras/far/result").is_success)
                    assert server.http.get("/v1/cameras/far/result").json()["size"] == [24, 32]
        finally:
            pusher.terminate()
    assert pusher.returncode == 0
    assert "sending frames" in log.read_text() and TOKEN not in log.read_text()


def test_frame_time_is_relative_to_the_last_reply(idle_server):
    with connect_sender(idle_server) as socket:

        def measure_frame_time():
            sent_s = time.time()
            send_message(socket, json.dumps({"problem": "warming up"}))
            replied_s = time.time()
            send_message(socket, message.encode(WALL, since_reply_s=-0.2))
            response = idle_server.http.get(
                f"/v1/cameras/far/result?after={sent_s - 0.3}&timeout_s=1"
            )
            return response.is_success and (sent_s, response.json()["time_s"] + 0.2, replied_s)

        sent_s, time_s, replied_s = wait_until(measure_frame_time)
        assert sent_s - 0.1 <= time_s <= replied_s + 0.1

        time.sleep(1.6)  # As if the network had held back a frame taken just after the reply.
        assert "too old" in send_message(socket, message.encode(WALL, since_reply_s=0.01))["error"]
    wait_until(lambda: get_status(idle_server)["problem"] == "the sender disconnected")


def test_invalid_messages_get_errors_and_a_reported_problem_is_shown(idle_server):
    with connect_sender(idle_server) as socket:
        for data, cause in (
            (b"\1", "too short"),
            (message.encode(WALL)[:-1], "bytes"),
            (message.encode(WALL, since_reply_s="new"), "since_reply_s must be"),
            (message.encode(WALL, since_reply_s=float("nan")), "since_reply_s must be"),
            ("hello", "binary message"),
        ):
            assert cause in send_message(socket, data)["error"]
        assert send_message(socket, json.dumps({"problem": "lens\ncap"})) == {"ok": True}
        assert get_status(idle_server)["problem"] == "the sender reports: lenscap"


def test_second_sender_replaces_only_a_silent_one(idle_server):
    data = message.encode(WALL)
    with (
        connect_sender(idle_server) as first,
        connect_sender(idle_server) as second,
        connect_sender(idle_server) as third,
    ):
        send_message(first, data)
        with pytest.raises(ConnectionClosed, match="another sender"):
            send_message(second, data)
        wait_until(lambda: get_status(idle_server)["state"] == "down")
        assert send_message(third, data) == {"ok": True}
        with pytest.raises(ConnectionClosed, match="another sender"):
            send_message(first, data)


@pytest.mark.parametrize(
    ("token", "name", "cause"),
    [
        ("", "far", "set RANGESIGHT_TOKEN"),
        (READ_TOKEN, "far", "read-only"),
        (TOKEN, "other", "--camera NAME=push"),
        (TOKEN, "near", "has a source of its own"),
    ],
)
def test_push_exits_on_a_permanent_error(server, recording, monkeypatch, token, name, cause):
    monkeypatch.setenv("RANGESIGHT_TOKEN", token)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    result = run_cli("push", recording, server.url, "--name", name)
    assert result.code == 1 and cause in result.err


def test_documented_sender_delivers_frames(idle_server, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/reference/cameras.md").read_text()
    example = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], example)
    monkeypatch.setenv("RANGESIGHT_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    before = get_status(idle_server)["frames"]

    captures = [(np.full((424, 512), 900, np.float32), np.ones((424, 512), np.float32))] * 3
    example["push"](
        build_frames_url(idle_server.url, "far"), captures, fx=365, fy=365, cx=255.5, cy=211.5
    )

    assert get_status(idle_server)["frames"] == before + 3


def test_build_frames_url_accepts_common_spellings():
    assert build_frames_url("localhost:8000", "a") == "ws://localhost:8000/v1/cameras/a/frames"
    assert build_frames_url("https://[::1]/x/", "a/b") == "wss://[::1]/x/v1/cameras/a%2Fb/frames"
    for invalid_url in ("", "ftp://localhost", "http://localhost:port", "http://localhost?token=1"):
        with pytest.raises(InputError, match="a service's address"):
            build_frames_url(invalid_url, "a")
