"""Results a second, and the delay from capture to a client, through a real server and WebSocket.

    python benchmarks/streams.py [--compare CHECKOUT] [--directory CACHE] [--case 640x480:30:2]

A case is one of:

WIDTHxHEIGHT:FPS:CAMERAS  Each camera loops a rendering of five objects that circle and turn.
push                      One such 640x480 camera, sent by `rangesight push`.
overload                  Such 640x480 cameras, at twice the load that saturates the host.
walk                      The real `walk` frames at 30 a second, with `tabletop-objects` taught.
"""

import argparse
import asyncio
import json
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import harness
import httpx
import numpy as np
from websockets.asyncio.client import connect

from rangesight.drivers import sim
from rangesight.drivers.formats.rangesight import Writer
from rangesight.models import Lesson, Model

CASES = ("176x144:54:1", "640x480:30:2", "640x480:30:4", "overload", "push", "walk")
KINDS = ("cup", "bottle", "teddy bear", "stapler", "doll")
POSITIONS_M = ((-0.19, -0.08), (-0.25, 0.24), (0.25, 0.24), (0.18, -0.1), (0.0, 0.06))
LOOP_S = 4.0
WARM_UP_S = 6.0
SETTLING_S = 3.0
"""Decoding the first pass saturates the host, so tracks settle only after it."""
VGA_SIZE, VGA_FPS = (640, 480), 30
WALK_FRAME_COUNT = 60
MIN_UNSATURATED_FRACTION = 0.9
"""A host that processes less of its cameras' frames is saturated."""
COMPARISON_ROUND_COUNT = 2


def place_objects(time_s: float) -> list[sim.Placed]:
    """Everything circles at 6 cm/s and turns at 90 degrees a second, so the loop has no seam."""
    angle = math.tau * time_s / LOOP_S
    x_m, y_m = 0.04 * math.cos(angle), 0.04 * math.sin(angle)
    return [
        sim.Placed(sim.instance(kind, 0), x + x_m, y + y_m, math.degrees(angle))
        for kind, (x, y) in zip(KINDS, POSITIONS_M, strict=True)
    ]


def make_camera(size: tuple[int, int]) -> sim.SimCamera:
    image = "colour" if size[0] > 176 else "amplitude"
    return sim.SimCamera(size=size, image=image, elevation_deg=45, distance_m=0.95)


def write_model_and_recording(
    directory: Path, size: tuple[int, int], fps: int, channels: str | None
) -> None:
    directory.mkdir()
    camera = make_camera(size)
    with Model.open(directory / "model", channels, create=True) as model:
        views = sim.views(instances=2, views=8, camera=camera)
        model.teach_all(Lesson(label, frame, group=group) for label, group, frame in views)
    with (directory / "loop.rsr").open("xb") as file:
        recording = Writer(file)
        for frame, _ in sim.film(place_objects, LOOP_S, camera, fps):
            recording.write(frame)


async def receive_results(
    url: str, seconds: float, warm_up_s: float = WARM_UP_S
) -> tuple[np.ndarray, list[dict]]:
    delays_s, results = [], []
    async with connect(url, proxy=None) as socket:
        start_s = time.time() + warm_up_s
        async for text in socket:
            now_s, message = time.time(), json.loads(text)
            if now_s > start_s + seconds:
                break
            if now_s > start_s and message["type"] == "result":
                delays_s.append(now_s - message["time_s"])
                results.append(message)
    return np.array(delays_s), results


def read_cpu_s(url: str) -> float:
    lines = httpx.get(f"{url}/metrics", trust_env=False).text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("process_cpu_seconds"))


@contextmanager
def serve_cameras(directory: Path, camera_count: int) -> Iterator[str]:
    """Serve the directory's model with cameras c0, c1... on its recording; yield the URL."""
    options = [f"--camera=c{index}={directory / 'loop.rsr'}" for index in range(camera_count)]
    with harness.run_server(directory / "model", *options) as server:
        yield server.url


class Measurement(NamedTuple):
    rates: list[float]
    """Results a second, for each camera."""
    delays_ms: np.ndarray
    cpu_ms: float
    """The service's, for each result."""
    object_count: float
    named_count: float

    def format_row(self, title: str) -> str:
        median_ms, p99_ms = np.percentile(self.delays_ms, (50, 99))
        return (
            f"{title:18}{min(self.rates):9.1f}{sum(self.rates):9.1f}{median_ms:8.1f}{p99_ms:8.1f}"
            f"{self.cpu_ms:14.1f}{self.object_count:9.2f}{self.named_count:7.2f}"
        )


def measure_streams(url: str, loop_frame_count: int, seconds: float) -> Measurement:
    """Measure every camera, once each has played its recording once and so has it decoded."""

    def list_cameras() -> list[dict]:
        return httpx.get(f"{url}/v1/cameras", trust_env=False, timeout=60).json()["cameras"]

    async def receive_streams() -> list[tuple[np.ndarray, list[dict]]]:
        urls = [f"ws{url[4:]}/v1/cameras/{camera['name']}/stream" for camera in cameras]
        return await asyncio.gather(*(receive_results(stream, seconds, 0) for stream in urls))

    cameras = list_cameras()
    while any(c["frames"] <= loop_frame_count or c["state"] != "streaming" for c in cameras):
        time.sleep(0.5)
        cameras = list_cameras()
    time.sleep(SETTLING_S)
    start_s, start_cpu_s = time.monotonic(), read_cpu_s(url)
    received = asyncio.run(receive_streams())
    core_count = (read_cpu_s(url) - start_cpu_s) / (time.monotonic() - start_s)
    objects = [result["objects"] for _, results in received for result in results]
    return Measurement(
        [len(results) / seconds for _, results in received],
        1000 * np.concatenate([delays_s for delays_s, _ in received]),
        1000 * core_count * seconds / len(objects),
        mean(map(len, objects)),
        mean(sum(item["label"] is not None for item in items) for items in objects),
    )


class Benchmark:
    """Runs cases and prints their rows. Models and recordings are kept in `directory`."""

    def __init__(self, directory: Path, channels: str | None, seconds: float) -> None:
        self._directory, self._channels, self._seconds = directory, channels, seconds
        self._measurements: dict[tuple[tuple[int, int], int, int], Measurement] = {}

    def measure_simulated(self, size: tuple[int, int], fps: int, camera_count: int) -> Measurement:
        if (key := (size, fps, camera_count)) not in self._measurements:
            with serve_cameras(self._prepare_simulation(size, fps), camera_count) as url:
                self._measurements[key] = measure_streams(url, round(LOOP_S * fps), self._seconds)
            print(self._measurements[key].format_row(f"{size[0]}x{size[1]}:{fps}:{camera_count}"))
        return self._measurements[key]

    def measure_overload(self) -> None:
        def measure_total_rate(camera_count: int) -> float:
            return sum(self.measure_simulated(VGA_SIZE, VGA_FPS, camera_count).rates)

        count = 2
        while measure_total_rate(count) > MIN_UNSATURATED_FRACTION * count * VGA_FPS:
            count *= 2
        # The peak lies at the smallest load that saturates the host, or just below it.
        saturating_count = math.ceil(max(map(measure_total_rate, (count // 2, count))) / VGA_FPS)
        peak_rate = max(map(measure_total_rate, (count // 2, saturating_count, count)))
        fraction = measure_total_rate(2 * saturating_count) / peak_rate
        print(f"{2 * saturating_count} cameras keep {fraction:.0%} of the peak, {peak_rate:.1f}/s")

    def measure_push(self) -> None:
        directory = self._prepare_simulation(VGA_SIZE, VGA_FPS)
        with ExitStack() as stack:
            url = stack.enter_context(
                harness.run_server(directory / "model", "--camera=c0=push")
            ).url
            command = [*harness.RANGESIGHT, "push", directory / "loop.rsr", url, "--name=c0"]
            sender = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(sender.terminate)
            print(measure_streams(url, round(LOOP_S * VGA_FPS), self._seconds).format_row("push"))

    def measure_walk(self, other_checkout: Path | None) -> None:
        """Alternate with `other_checkout`, so that a change of the host's load affects both."""
        environments: dict[str, dict[str, str]] = {"walk": {}}
        if other_checkout:
            environments["walk-compared"] = {"PYTHONPATH": str(other_checkout.resolve().parent)}
        rates: dict[str, list[float]] = {title: [] for title in environments}
        for _ in range(COMPARISON_ROUND_COUNT if other_checkout else 1):
            for title, environment in environments.items():
                if not (model := self._directory / f"{title}.rsm").exists():
                    examples = harness.DATA / "tabletop-objects/teach"
                    command = [*harness.RANGESIGHT, "teach", model, examples]
                    subprocess.run(
                        command, env=os.environ | environment, capture_output=True, check=True
                    )
                camera = f"--camera=c0={harness.DATA / 'walk'}"
                with harness.run_server(model, camera, **environment) as server:
                    measurement = measure_streams(server.url, WALK_FRAME_COUNT, self._seconds)
                rates[title] += measurement.rates
                print(measurement.format_row(title))
        if other_checkout:
            ratio = mean(rates["walk"]) / mean(rates["walk-compared"])
            print(f"walk gives {ratio:.1f} times the results of {other_checkout}")

    def _prepare_simulation(self, size: tuple[int, int], fps: int) -> Path:
        directory = self._directory / f"{size[0]}-{size[1]}-{fps}-{self._channels or 'default'}"
        if not directory.exists():
            write_model_and_recording(directory, size, fps, self._channels)
        return directory


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--case", action="append")
    parser.add_argument("--channels", help="of the simulated cameras' model")
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--compare", type=Path, help="another checkout, named rangesight, for walk")
    parser.add_argument("--directory", type=Path, help="keeps models and recordings between runs")
    arguments = parser.parse_args()
    if (
        arguments.compare
        and not (arguments.compare.resolve().parent / "rangesight/service").is_dir()
    ):
        parser.error(f"--compare is {arguments.compare}; expected a checkout named rangesight")
    print("case              slowest/s  total/s  p50 ms  p99 ms  CPU ms/frame  objects  named")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        benchmark = Benchmark(directory, arguments.channels, arguments.seconds)
        for case in arguments.case or CASES:
            if case == "overload":
                benchmark.measure_overload()
            elif case == "push":
                benchmark.measure_push()
            elif case == "walk":
                benchmark.measure_walk(arguments.compare)
            else:
                width, height, fps, camera_count = map(int, case.replace("x", ":").split(":"))
                benchmark.measure_simulated((width, height), fps, camera_count)


if __name__ == "__main__":
    main()
