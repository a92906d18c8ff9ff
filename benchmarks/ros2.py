"""One simulated 640x480 RGB-D camera at 30 Hz through ROS 2, and the same frames over WebSocket.

    python benchmarks/ros2.py [--seconds 8]

Latency runs from before a frame is serialised until its Detection3DArray, or its JSON result, has
arrived. Poses are off for both. The ROS 2 peer is the tests' Fast DDS program, in a network
namespace, which needs root or `unshare -rn`. Linux only.
"""

import argparse
import itertools
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from harness import run_command, run_server
from websockets import ConnectionClosed
from websockets.sync.client import connect

from rangesight.drivers import Frame, message, sim
from rangesight.drivers.codecs.depth_units import convert_to_metres
from rangesight.drivers.ros.messages import load_typestore
from rangesight.drivers.sim.camera import get_placed_objects
from rangesight.service.integrations.ros2.result_messages import DETECTION_ARRAY

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from bags import BagWriter
from ros2_fixtures import Ros2Peer, isolate_network

FRAME_RATE_HZ, FRAME_COUNT = 30, 15
WARM_UP_S, FIRST_RESULT_TIMEOUT_S = 2, 60
ROS2_SETTINGS = '[ros2]\npose = false\n[cameras.cam]\nsource = "ros2:/cam/depth/image"\n'


class LatencyRecorder:
    """Sends frames in a loop at `FRAME_RATE_HZ`, and collects the latencies of their results."""

    def __init__(self, frames: list[Frame], duration_s: float) -> None:
        self.latencies_s: list[float] = []
        self._frames, self._duration_s = frames, duration_s

    def measure_latencies_s(self, send_frame: Callable[[Frame], None]) -> list[float]:
        """Return the latencies of the results in `duration_s`, after a warm-up."""
        frames = self._pace_frames()
        deadline_s = time.monotonic() + FIRST_RESULT_TIMEOUT_S
        while not self.latencies_s:
            if time.monotonic() > deadline_s:
                sys.exit(f"no result arrived within {FIRST_RESULT_TIMEOUT_S} s")
            send_frame(next(frames))
        for duration_s in (WARM_UP_S, self._duration_s):
            self.latencies_s, deadline_s = [], time.monotonic() + duration_s
            while time.monotonic() < deadline_s:
                send_frame(next(frames))
        return self.latencies_s.copy()

    def _pace_frames(self) -> Iterator[Frame]:
        due_s = time.monotonic()
        for frame in itertools.cycle([*self._frames, *self._frames[-2:0:-1]]):
            time.sleep(max(due_s - time.monotonic(), 0))
            due_s = max(due_s + 1 / FRAME_RATE_HZ, time.monotonic())
            yield frame


def build_bag(frame: Frame) -> BagWriter:
    bag, depth_mm = BagWriter("db3"), np.rint(frame.depth_m * 1000).astype(np.uint16)
    bag.add_image("/cam/depth/image", depth_mm, "16UC1", "cam_optical")
    bag.add_image("/cam/color/image", frame.image, "rgb8", "cam_optical")
    bag.add_camera_info("/cam/depth/camera_info", frame.lens, frame.shape, "cam_optical")
    return bag


def measure_ros2(model: Path, frames: list[Frame], duration_s: float) -> list[float]:
    recorder, settings = LatencyRecorder(frames, duration_s), model.with_name("ros2.toml")
    settings.write_text(ROS2_SETTINGS)
    bags = {frame: build_bag(frame) for frame in frames}

    def record_result(_: str, cdr: bytes) -> None:
        stamp = load_typestore().deserialize_cdr(cdr, DETECTION_ARRAY).header.stamp
        recorder.latencies_s.append(time.time() - stamp.sec - stamp.nanosec / 1e9)

    def publish_frame(frame: Frame) -> None:
        bag = bags[frame]
        header = bag.build_header("cam_optical", time.time())
        for _, _, ros_message in bag.messages:
            ros_message.header = header
        peer.publish_messages(bag.messages)

    subscriptions = {"/rangesight/cam/detections": DETECTION_ARRAY}
    with (
        Ros2Peer(bags[frames[0]], subscriptions, record_result, is_periodic=False) as peer,
        run_server(model, "--config", settings),
    ):
        return recorder.measure_latencies_s(publish_frame)


def measure_websocket(model: Path, frames: list[Frame], duration_s: float) -> list[float]:
    recorder, send_times_s = LatencyRecorder(frames, duration_s), []

    def record_results() -> None:
        with suppress(ConnectionClosed):
            for result in map(json.loads, results):
                if "objects" in result:
                    recorder.latencies_s.append(time.time() - send_times_s[result["frame"]])

    def push_frame(frame: Frame) -> None:
        send_times_s.append(time.time())
        sender.send(message.encode(frame))
        sender.recv()

    with run_server(model, "--camera", "cam=push") as server:
        url = f"ws{server.url.removeprefix('http')}/v1/cameras/cam"
        with (
            connect(f"{url}/frames", compression=None, proxy=None) as sender,
            connect(f"{url}/stream", proxy=None) as results,
        ):
            threading.Thread(target=record_results, daemon=True).start()
            return recorder.measure_latencies_s(push_frame)


def render_frames() -> list[Frame]:
    """Return the simulator's scene, with depth in whole millimetres as a camera gives it."""
    camera = sim.SimCamera(size=(640, 480), image="colour")
    frames = (
        sim.render(get_placed_objects(index / FRAME_RATE_HZ), camera, seed=index).frame
        for index in range(FRAME_COUNT)
    )
    return [
        replace(f, depth_m=convert_to_metres(np.rint(f.depth_m * 1000), 0.001), depth_scale=0.001)
        for f in frames
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=8)
    duration_s, frames = parser.parse_args().seconds, render_frames()
    with (
        TemporaryDirectory() as directory,
        pytest.MonkeyPatch.context() as patch,
        isolate_network(patch),
    ):
        model, camera = Path(directory, "model.rsm"), sim.SimCamera(image="colour")
        views = sim.write_directory(
            Path(directory, "views"), sim.views(sim.KINDS, 1, 2, camera=camera)
        )
        run_command("teach", model, views)
        print(f"{'':10}{'results/s':>10}{'median ms':>11}{'95th percentile ms':>20}")
        for name, measure in (("ROS 2", measure_ros2), ("WebSocket", measure_websocket)):
            latencies_s = measure(model, frames, duration_s)
            median_ms, high_ms = 1000 * np.percentile(latencies_s, [50, 95])
            print(f"{name:10}{len(latencies_s) / duration_s:10.1f}{median_ms:11.1f}{high_ms:20.1f}")


if __name__ == "__main__":
    main()
