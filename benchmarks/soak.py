"""Run the service under every kind of load at once, and check that it stays stable. Linux only.

Four cameras in their own processes, one of them killed every minute; a ROS 2 camera and output;
eight HTTP clients; a WebSocket that never reads; continual teaching, forgetting and undo; settings
reloads; history queries. It passes with no failed request, every killed camera recovered, no
growing delay, and under 5 % memory growth after warm-up.

The cameras are the SwissRanger driver over the tests' fake SDK, playing simulated frames. The ROS 2
peer runs in a network namespace, which needs root or `unshare -rn`; --no-ros2 leaves it out.
"""

import argparse
import itertools
import json
import os
import signal
import socket
import statistics
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np
import pytest
from harness import RunningServer, run_command, run_server

from rangesight.drivers import Frame, message, sim
from rangesight.drivers.sim.camera import get_placed_objects
from rangesight.service.runtime.multipart import MESSAGE

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from bags import BagWriter
from hardware import FakeSdk, convert_to_swissranger
from ros2_fixtures import Ros2Peer, isolate_network

CAMERA_COUNT, CLIENT_COUNT = 4, 8
KILL_INTERVAL_S, TEACH_INTERVAL_S, RELOAD_INTERVAL_S, STALL_INTERVAL_S = 60, 1, 10, 40
MAX_TRANSIENT_EXAMPLE_COUNT = 12
WARM_UP_FRACTION = 0.2
MAX_MEMORY_GROWTH = 0.05
MAX_DELAY_GROWTH, DELAY_NOISE_S = 0.25, 0.01
ROS2_SETTINGS = '[ros2]\n[cameras.ros]\nsource = "ros2:/cam/depth/image"\n'
ZONE_SETTING = "zones.bin = { min_m = [-1, -1, 0], max_m = [0, 1, 2] }\n"


class Soak:
    """The load on one service, and the measurements of it."""

    def __init__(self, server: RunningServer, settings_path: Path) -> None:
        self.server, self.start_s = server, time.monotonic()
        self.http = httpx.Client(base_url=server.url, timeout=60, trust_env=False)
        self.stopping = threading.Event()
        self.failures: list[str] = []
        self.series: dict[str, list[tuple[float, float]]] = {}
        self.request_counter, self.kill_count = itertools.count(), 0
        views = sim.views(instances=[3], views=4)
        self._frames = itertools.cycle([message.encode(frame) for _, _, frame in views])
        self._lesson_indices, self._example_routes = itertools.count(), deque[str]()
        self._settings_path = settings_path
        settings = settings_path.read_text()
        # The file ends in a camera's table, which gains and loses a zone.
        extended = f'{settings}{ZONE_SETTING}[cameras.extra]\nsource = "push"\n'
        self._settings_texts = itertools.cycle([extended, settings])
        self._stalled_socket = open_stalled_websocket(server.url)
        self._clocks = read_cpu_s(server.pid), time.monotonic()

    def start_loop(self, step: Callable[[], object], interval_s: float) -> threading.Thread:
        def run_loop() -> None:
            while not self.stopping.wait(interval_s):
                try:
                    step()
                except Exception as error:
                    self.failures.append(f"{step.__name__}: {error!r}")

        thread = threading.Thread(target=run_loop, daemon=True)
        thread.start()
        return thread

    def post_frames(self) -> None:
        for task in ("classify", "detect"):
            start_s = time.monotonic()
            self._send_request("POST", f"/v1/{task}", next(self._frames))
            self._record_sample(f"{task} s", time.monotonic() - start_s)

    def edit_model(self) -> None:
        """Teach an example, and undo that or forget the oldest."""
        index = next(self._lesson_indices)
        kind = sim.KINDS[index % len(sim.KINDS)]
        # Every third goes to a class of its own, so that classes are added and removed too.
        route = f"/v1/classes/{kind if index % 3 else f'transient {index}'}/examples"
        frame = message.encode(sim.view(kind, 4, index, masks=True))
        example = self._send_request("POST", route, frame)
        if index % 4 == 0:
            self._send_request("POST", f"/v1/model/undo?change_id={example['change_id']}")
            return
        self._example_routes.append(f"{route}/{example['id']}")
        if len(self._example_routes) > MAX_TRANSIENT_EXAMPLE_COUNT:
            self._send_request("DELETE", self._example_routes.popleft())

    def reload_settings(self) -> None:
        self._settings_path.write_text(next(self._settings_texts))
        changes = self._send_request("POST", "/v1/settings/reload")
        if changes["added"] + changes["removed"] != ["cameras.extra"]:
            raise RuntimeError(f"unexpected changes: {changes}")

    def read_history(self) -> None:
        for route in ("/v1/history/counts", "/v1/cameras/c0/events?since_s=0", "/v1/inbox"):
            self._send_request("GET", route)

    def replace_stalled_websocket(self) -> None:
        """The service disconnects a client that answers no pings, so a new one is needed."""
        previous, self._stalled_socket = (
            self._stalled_socket,
            open_stalled_websocket(self.server.url),
        )
        previous.close()

    def kill_camera(self) -> None:
        restart_count = sum(camera["restarts"] for camera in self._list_cameras())
        os.kill(min(list_driver_pids(self.server.pid)), signal.SIGKILL)
        self.kill_count += 1
        killed_s = time.monotonic()
        while time.monotonic() < killed_s + KILL_INTERVAL_S / 2:
            cameras = self._list_cameras()
            is_up = all(camera["state"] == "streaming" for camera in cameras)
            if is_up and sum(camera["restarts"] for camera in cameras) > restart_count:
                return print(f"a killed camera recovered in {time.monotonic() - killed_s:.1f} s")
            time.sleep(0.2)
        raise TimeoutError("a killed camera did not recover")

    def sample_metrics(self) -> None:
        for camera in self._list_cameras():
            if camera["state"] == "streaming":
                name = "ROS 2 " if camera["name"] == "ros" else ""
                self._record_sample(f"{name}capture to result s", camera["delay_s"])
        pid = self.server.pid
        self._record_sample("service MB", read_resident_mb(pid))
        with suppress(OSError, IndexError):  # A driver may just have been killed.
            sizes_mb = map(read_resident_mb, list_driver_pids(pid))
            self._record_sample("largest camera MB", max(sizes_mb, default=0))
        self._record_sample("open files", len(list(Path(f"/proc/{pid}/fd").iterdir())))
        # These two are not checked. They show whether the machine has slowed or is shared.
        start_s = time.thread_time()
        sum(number * number for number in range(20_000))
        self._record_sample("a fixed job, CPU ms", 1000 * (time.thread_time() - start_s))
        previous, self._clocks = self._clocks, (read_cpu_s(pid), time.monotonic())
        cpu_s, wall_s = np.subtract(self._clocks, previous)
        self._record_sample("service cores", cpu_s / wall_s)

    def _list_cameras(self) -> list[dict[str, Any]]:
        cameras = self._send_request("GET", "/v1/cameras")["cameras"]
        return [camera for camera in cameras if camera["name"] != "extra"]

    def _send_request(self, method: str, route: str, frame: bytes | None = None) -> Any:
        next(self.request_counter)
        headers = {"Content-Type": MESSAGE} if frame else {}
        response = self.http.request(method, route, content=frame, headers=headers)
        if not response.is_success:
            raise RuntimeError(f"{method} {route}: {response.status_code} {response.text}")
        return response.json()

    def _record_sample(self, name: str, value: float) -> None:
        self.series.setdefault(name, []).append((time.monotonic() - self.start_s, value))


def list_driver_pids(pid: int) -> list[int]:
    """Return the camera processes of the service `pid`, without its compilation workers."""
    pids = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            is_child = f"\nPPid:\t{pid}\n" in status.read_text()
            if is_child and b"drivers.live.worker" in status.with_name("cmdline").read_bytes():
                pids.append(int(status.parent.name))
    return pids


def read_resident_mb(pid: int) -> float:
    """Exclude file-backed pages, which the system may drop at any time and so hide a leak."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[0]) / 1024


def read_cpu_s(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def open_stalled_websocket(url: str) -> socket.socket:
    """Open a camera's stream with a small receive buffer, and never read from it again."""
    address = httpx.URL(url)
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect((address.host, address.port))
    connection.sendall(
        b"GET /v1/cameras/c0/stream?masks=true HTTP/1.1\r\nHost: localhost\r\n"
        b"Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
        b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    if (line := connection.recv(12)) != b"HTTP/1.1 101":
        raise RuntimeError(f"the WebSocket was refused: {line}")
    return connection


@contextmanager
def publish_ros2_camera(frames: list[Frame]) -> Iterator[None]:
    """Enter a network namespace in which a Fast DDS peer publishes `frames` in turn."""
    bag = BagWriter("db3")
    for frame in frames:
        bag.add_image("/cam/depth/image", frame.depth_m, "32FC1", "cam_optical")
    bag.add_camera_info("/cam/depth/camera_info", frames[0].lens, frames[0].shape, "cam_optical")
    with pytest.MonkeyPatch.context() as patch, isolate_network(patch), Ros2Peer(bag):
        yield


def check_results(soak: Soak, total_s: float) -> dict[str, bool]:
    """Compare the medians of the first window after warm-up and of the last, equally long."""
    window_s = WARM_UP_FRACTION * total_s
    checks = {f"no failed request of {next(soak.request_counter):,}": not soak.failures}
    print(f"\n{'':26}{'early':>10}{'late':>10}{'change':>9}")
    for name, samples in sorted(soak.series.items()):
        early = statistics.median(v for t, v in samples if window_s <= t < 2 * window_s)
        late = statistics.median(v for t, v in samples if t >= total_s - window_s)
        print(f"{name:26}{early:10.3f}{late:10.3f}{late / early - 1:+9.1%}")
        if name.endswith(" MB"):
            checks[f"{name} grows under 5 %"] = late < early * (1 + MAX_MEMORY_GROWTH)
        elif name.endswith(" s"):
            checks[f"{name} is steady"] = late < early * (1 + MAX_DELAY_GROWTH) + DELAY_NOISE_S
    return checks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--channels", default="default")
    parser.add_argument("--ros2", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    with ExitStack() as resources:
        directory = Path(resources.enter_context(TemporaryDirectory()))
        views, model, settings = (directory / name for name in ("views", "soak.rsm", "soak.toml"))
        run_command("simulate", views, "--instances", 2, "--views", 4)
        run_command("teach", model, views, "--channels", options.channels)
        # The simulator's scene at 15 times its speed, so that tracks keep starting and ending.
        frames = [
            sim.render(get_placed_objects(index / 2), seed=index).frame for index in range(200)
        ]
        fake_sdk = FakeSdk(directory / "sdk")
        fake_sdk.record_swissranger(map(convert_to_swissranger, frames))
        source = json.dumps(fake_sdk.get_spec("swissranger"))
        tables = [f"[cameras.c{index}]\nsource = {source}\n" for index in range(CAMERA_COUNT)]
        settings.write_text(ROS2_SETTINGS * options.ros2 + "".join(tables))
        if options.ros2:
            resources.enter_context(publish_ros2_camera(frames[:2]))
        service = run_server(model, "--config", settings, FAKE_SDK_DIRECTORY=str(directory / "sdk"))
        soak = Soak(resources.enter_context(service), settings)
        threads = [
            *(soak.start_loop(soak.post_frames, 0) for _ in range(CLIENT_COUNT)),
            soak.start_loop(soak.edit_model, TEACH_INTERVAL_S),
            soak.start_loop(soak.reload_settings, RELOAD_INTERVAL_S),
            soak.start_loop(soak.read_history, RELOAD_INTERVAL_S),
            soak.start_loop(soak.kill_camera, KILL_INTERVAL_S),
            soak.start_loop(soak.replace_stalled_websocket, STALL_INTERVAL_S),
            soak.start_loop(soak.sample_metrics, 1),
        ]
        time.sleep(60 * options.minutes)
        soak.stopping.set()
        for thread in threads:
            thread.join()
    print(*soak.failures[:10], f"{soak.kill_count} cameras killed", sep="\n")
    checks = check_results(soak, 60 * options.minutes)
    for description, has_passed in checks.items():
        print("pass" if has_passed else "FAIL", description)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
