"""How soon a camera's faults are detected and recovered from, and what reading it costs.

The faults are scripted in the tests' fake SwissRanger library and watched through a real
`rangesight serve`. Run: python benchmarks/cameras.py
"""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

from websockets.sync.client import ClientConnection, connect

from rangesight.drivers import sim
from rangesight.service.cameras.frame_buffer import open_frame_buffer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from hardware import FakeSdk
from requirements import SHARED
from server_fixtures import serve_process

REPETITION_COUNT = 3
READ_DURATION_S = 5


def time_until_state(stream: ClientConnection, state: str) -> float:
    start_s = time.time()
    while True:
        message = json.loads(stream.recv(60))
        if message.get("state", "streaming") == state and message.get("time_s", start_s) >= start_s:
            return time.time() - start_s


def time_faults(fake_sdk: FakeSdk, directory: Path) -> None:
    camera = f"belt={fake_sdk.get_spec('swissranger')}"
    arguments = (directory / "model", "--channels", "geometry", "--camera", camera)
    with (
        serve_process(directory / "log", *arguments) as (process, url),
        connect(f"ws{url.removeprefix('http')}/v1/cameras/belt/stream", max_queue=None) as stream,
    ):
        time_until_state(stream, "streaming")
        print(f"worst of {REPETITION_COUNT}   detected (limit 2 s)   resumed (limit 3 s)")
        for fault in ("unplug", "hang", "freeze", "segfault"):
            detected_s, resumed_s = [], []
            for repetition in range(REPETITION_COUNT):
                fake_sdk.set_state(fault)
                detected_s.append(time_until_state(stream, "down"))
                time.sleep(
                    1.3 * repetition
                )  # So that the camera returns at any point of the back-off.
                fake_sdk.set_state("ok")
                resumed_s.append(time_until_state(stream, "streaming"))
            print(f"{fault:12} {max(detected_s):12.2f} s {max(resumed_s):19.2f} s")
        fake_sdk.set_state("hang")
        time.sleep(0.2)
        start_s = time.monotonic()
        process.terminate()
        process.wait()
        print(f"SIGTERM with a hung driver (limit 3 s): {time.monotonic() - start_s:.2f} s\n")


def time_source(name: str, spec: str) -> None:
    def get_children_cpu_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    buffer, children_before_s = open_frame_buffer(spec), get_children_cpu_s()
    buffer.start()
    time.sleep(2)
    first_count, before_s = buffer.get_status().frames, time.process_time()
    time.sleep(READ_DURATION_S)
    frame_count, service_s = buffer.get_status().frames, time.process_time() - before_s
    buffer.stop()
    service_ms = 1000 * service_s / max(frame_count - first_count, 1)
    driver_ms = 1000 * (get_children_cpu_s() - children_before_s) / max(frame_count, 1)
    fps = (frame_count - first_count) / READ_DURATION_S
    print(f"{name:34} {fps:6.1f} {service_ms:12.2f} {driver_ms:12.2f}")


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        directory = Path(root)
        os.environ["FAKE_SDK_DIRECTORY"] = str(directory / "fake_sdk")
        fake_sdk = FakeSdk(directory / "fake_sdk")
        time_faults(fake_sdk, directory)

        fake_sdk.set_state("ok")
        camera = sim.SimCamera(size=(640, 480), image="colour")
        sim.write_directory(directory / "views", sim.views(["cup"], 1, 20, camera=camera))
        recording = next((directory / "views").rglob("*_depth.png")).parent
        sources = {
            "looping PNG directory, 640x480 RGB-D": str(recording),
            "swissranger fake SDK": fake_sdk.get_spec("swissranger"),
            "k4a fake SDK, colour registered": fake_sdk.get_spec("k4a"),
        }
        if (oni := SHARED / "recordings/oni/test.oni").exists():
            sources["openni playing 640x480 RGB-D"] = f"openni:{oni}"
        print("CPU ms a frame; the driver's includes its start, and fake SDKs give at most 20 fps")
        print(f"{'':34} {'fps':>6} {'service':>12} {'driver':>12}")
        for name, spec in sources.items():
            time_source(name, spec)


if __name__ == "__main__":
    main()
