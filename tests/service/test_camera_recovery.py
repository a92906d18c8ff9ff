"""Recovery from camera faults. benchmarks/cameras.py times the same faults."""

import json
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import cv2
import httpx
import numpy as np
import pytest
from hardware import is_running, read_first_frames, record_realsense, use_fakenect
from requirements import get_dataset_path
from server_fixtures import run_cli, serve_process, wait_until
from websockets.sync.client import connect

from rangesight.drivers import Frame, InputError
from rangesight.drivers.errors import UnavailableError
from rangesight.drivers.sources import SourceOptions
from rangesight.service.cameras import playback
from rangesight.service.cameras.frame_buffer import open_frame_buffer

FAULTS = {
    "unplug": "unplugged|no SwissRanger is attached",
    "hang": "silent",
    "freeze": "frozen",
    "segfault": "crashed (Segmentation fault)",
}


@contextmanager
def run_buffer(spec, options=None):
    buffer = open_frame_buffer(str(spec), options)
    buffer.start()
    try:
        yield buffer
    finally:
        buffer.stop()


def is_down_with(buffer, causes):
    status = buffer.get_status()
    return status.state == "down" and any(cause in status.problem for cause in causes.split("|"))


def write_depth(path, millimetres, shape=(6, 8)):
    path.parent.mkdir(exist_ok=True)
    cv2.imwrite(str(path), np.full(shape, millimetres, np.uint16))
    return path


@pytest.mark.parametrize("fault", FAULTS)
def test_failed_camera_is_reported_down_and_recovers(fake_sdk, fault):
    with run_buffer(fake_sdk.get_spec("swissranger")) as buffer:
        before = buffer.pop_frame(60)
        fake_sdk.set_state(fault)
        wait_until(lambda: is_down_with(buffer, FAULTS[fault]))
        assert buffer.pop_frame(0) is None, "an old frame was returned as new"
        assert buffer.get_status().fps == 0

        returned_s = time.time()
        fake_sdk.set_state("ok")
        after = buffer.pop_frame(60)
        assert after.time_s > returned_s and after.number > before.number
        assert buffer.get_status().restarts >= 1 and len(fake_sdk.pids) >= 2
    assert not any(map(is_running, fake_sdk.pids))


def test_frozen_frame_is_not_repeated_after_a_restart(fake_sdk):
    fake_sdk.set_state("freeze")
    with run_buffer(fake_sdk.get_spec("swissranger")) as buffer:
        wait_until(lambda: buffer.get_status().frames and buffer.get_status().restarts >= 2)
        assert buffer.get_status().frames == 1


def test_unplugged_camera_is_awaited_and_released_on_stop(fake_sdk):
    fake_sdk.set_state("unplug")
    with run_buffer(fake_sdk.get_spec("swissranger"), SourceOptions(fx=300)) as buffer:
        wait_until(lambda: is_down_with(buffer, "no SwissRanger is attached"))
        wait_until(lambda: fake_sdk.calls.count("usb 0") >= 3)
        assert len(fake_sdk.pids) == 1, "each retry started a process"
        fake_sdk.set_state("ok")
        assert buffer.pop_frame(60).lens.fx == 300
        assert buffer.get_status().problem is None
    assert fake_sdk.calls[-1] == "close"


def test_missing_library_is_reported_with_advice(tmp_path):
    with run_buffer(f"k4a?library={tmp_path}/libk4a.so") as buffer:
        wait_until(lambda: is_down_with(buffer, "install Microsoft's libk4a1.4"))


def test_hung_driver_exits_when_its_parent_is_killed(fake_sdk):
    fake_sdk.set_state("hang")
    script = "import sys; from rangesight.service.cameras.frame_buffer import *; "
    script += "open_frame_buffer(sys.argv[1]).start(); input()"
    command = [sys.executable, "-c", script, fake_sdk.get_spec("swissranger")]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as parent:
        wait_until(lambda: "hang" in fake_sdk.calls)
        parent.kill()
    wait_until(lambda: not any(map(is_running, fake_sdk.pids)))


def test_command_fails_with_a_message_when_the_driver_hangs(fake_sdk):
    fake_sdk.set_state("hang")
    result = run_cli("inspect", fake_sdk.get_spec("swissranger"))
    assert result.code == 1 and "opened but sent no frame" in result.err
    assert not any(map(is_running, fake_sdk.pids))


def test_buffer_returns_its_newest_frame_once_and_counts_drops():
    buffer = open_frame_buffer("push")
    for metres in (1, 2, 3):
        buffer.put(Frame(np.full((2, 2), metres, np.float32), number=7))
    frame = buffer.pop_frame(0)
    assert (frame.depth_m[0, 0], frame.number, buffer.pop_frame(0)) == (3, 2, None)
    assert (buffer.get_status().frames, buffer.get_status().dropped) == (3, 2)

    buffer.put(frame)
    wait_until(lambda: is_down_with(buffer, "no frame has been pushed for"))
    assert buffer.pop_frame(0) is None


def test_single_frame_recording_loops_from_its_cache(tmp_path):
    path = write_depth(tmp_path / "still_depth.png", 900)
    started_s = time.time()
    with run_buffer(path) as buffer:
        assert buffer.pop_frame(60).time_s >= started_s
        path.unlink()
        wait_until(lambda: buffer.get_status().frames > 60)
        status = buffer.get_status()
        assert buffer.pop_frame(60).depth_m[0, 0] == pytest.approx(0.9)
    assert (status.state, status.restarts) == ("streaming", 0)
    assert status.fps < 35


def test_uncached_recording_recovers_when_its_files_do(tmp_path, monkeypatch):
    monkeypatch.setattr(playback, "_MAX_CACHE_BYTES", 400)
    for number in (1, 2):
        path = write_depth(tmp_path / "take" / f"{number}_depth.png", 900, (6, 8 * number))
    with run_buffer(path.parent) as buffer:
        wait_until(lambda: buffer.get_status().frames > 4)
        path.write_bytes(b"not an image")
        wait_until(lambda: is_down_with(buffer, "2_depth.png"))
        write_depth(path, 700)
        wait_until(lambda: buffer.pop_frame(60).depth_m[0, 0] == pytest.approx(0.7))


@pytest.mark.parametrize("spec", ["no/such/directory", "kinect?depth=far"])
def test_invalid_source_is_refused_immediately(spec):
    with pytest.raises(InputError):
        open_frame_buffer(spec)


def test_absent_camera_raises_unavailable_error(fake_sdk):
    with pytest.raises(UnavailableError, match="no k4a camera with serial 9 is attached"):
        read_first_frames(fake_sdk.get_spec("k4a", "9"), 1)


@contextmanager
def serve_cameras(tmp_path, **sources):
    cameras = [word for name in sources for word in ("--camera", f"{name}={sources[name]}")]
    arguments = (tmp_path / "model", *cameras)
    with ExitStack() as stack:
        process, url = stack.enter_context(serve_process(tmp_path / "log", *arguments))
        yield process, stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))


def connect_stream(http, name):
    return connect(f"ws://{http.base_url.netloc.decode()}/v1/cameras/{name}/stream", proxy=None)


def receive_until(stream, check):
    return wait_until(lambda: check(message := json.loads(stream.recv(60))) and message)


def test_every_driver_streams_through_serve(fake_sdk, tmp_path, monkeypatch):
    use_fakenect(tmp_path / "dump", monkeypatch, frames=100)
    cameras = {
        "swissranger": (fake_sdk.get_spec("swissranger"), [144, 176]),
        "realsense": (f"realsense:{record_realsense(tmp_path / 'take.db3', 3)}", [48, 64]),
        "kinect": ("kinect", [480, 640]),
        "openni": (f"openni:{get_dataset_path('recordings/oni/test.oni')}", [480, 640]),
        "k4a": (fake_sdk.get_spec("k4a", mode="narrow-binned"), [288, 320]),
    }
    with serve_cameras(tmp_path, **{name: cameras[name][0] for name in cameras}) as (_, http):
        for name, (_, size) in cameras.items():
            with connect_stream(http, name) as stream:
                first, second = (receive_until(stream, lambda m: "objects" in m) for _ in range(2))
            assert first["size"] == size
            assert first["frame"] < second["frame"] and first["time_s"] < second["time_s"]


def test_service_survives_camera_faults_and_stops_with_a_hung_driver(fake_sdk, tmp_path):
    fake_sdk.set_state("unplug")
    with (
        serve_cameras(tmp_path, belt=fake_sdk.get_spec("swissranger")) as (process, http),
        connect_stream(http, "belt") as stream,
    ):
        assert "no SwissRanger" in receive_until(stream, lambda m: m["state"] == "down")["problem"]
        fake_sdk.set_state("ok")
        receive_until(stream, lambda m: "objects" in m)

        fake_sdk.set_state("hang")
        receive_until(stream, lambda m: "silent" in (m.get("problem") or ""))
        (camera,) = http.get("/v1/cameras").json()["cameras"]
        assert camera["state"] == "down" and camera["problem"].startswith("the camera ")
        assert http.get("/v1/cameras/belt/result?after=0").status_code == 503
        assert http.get("/v1/classes").status_code == 200

        hang_count = fake_sdk.calls.count("hang")
        wait_until(lambda: fake_sdk.calls.count("hang") > hang_count)
        process.send_signal(signal.SIGTERM)
        process.wait(30)
    wait_until(lambda: not any(map(is_running, fake_sdk.pids)))
