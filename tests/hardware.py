"""Fake camera SDKs in C, and recordings generated for the real SDKs."""

import functools
import json
import shutil
import subprocess
import tempfile
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
from requirements import require_or_skip

from rangesight.drivers import sim
from rangesight.drivers.sources import open_source

_SOURCES = Path(__file__).with_name("fake_sdks")
_BUILD = tempfile.TemporaryDirectory()
FAKENECT = sorted(Path("/usr/lib").glob("*/fakenect"))


def read_first_frames(spec, count):
    with closing(open_source(str(spec)).frames()) as frames:
        return list(islice(frames, count))


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@functools.cache
def _build_library(kind):
    require_or_skip(shutil.which("c++"), "needs a C++ compiler")
    require_or_skip(
        kind != "openni" or Path("/usr/include/openni2").is_dir(), "needs libopenni2-dev"
    )
    (source,), built = _SOURCES.glob(f"{kind}.*"), Path(_BUILD.name, f"lib{kind}.so")
    compiler = "cc" if source.suffix == ".c" else "c++"
    flags = ["-shared", "-fPIC", "-O1", "-w", "-I/usr/include/openni2"]
    subprocess.run([compiler, *flags, source, "-o", built], check=True)
    return built


class FakeSdk:
    """The state that controls the fake SDKs, and the log of the calls that they received."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        self.set_state("ok")
        (directory / "calls").touch()
        (directory / "k4a.json").write_text(json.dumps(_K4A_CALIBRATION))

    def get_spec(self, kind, camera="", **settings):
        if kind == "swissranger" and not (self.directory / kind).exists():
            self.record_swissranger([render_swissranger_blocks(seed) for seed in range(3)])
        query = "&".join(
            f"{k}={v}" for k, v in {"library": _build_library(kind), **settings}.items()
        )
        return f"{kind}:{camera}?{query}"

    def record_swissranger(self, recording):
        with (self.directory / "swissranger").open("wb") as file:
            for x, y, z, amplitude, confidence in recording:
                distance = np.where(z > 0, np.sqrt(x * x + y * y + z * z) / 5 * 0xFFFF, 0)
                file.write(np.array([x, y, np.maximum(z, 0.011)], np.float32).tobytes())
                file.write(np.array([distance.clip(0, 0xFFFF), amplitude, confidence], np.uint16))

    def set_state(self, state):
        (self.directory / "next").write_text(state)
        (self.directory / "next").replace(self.directory / "state")

    @property
    def calls(self):
        return [line.partition(" ")[2] for line in self._read_log()]

    @property
    def pids(self):
        return {int(line.partition(" ")[0]) for line in self._read_log()}

    def _read_log(self):
        return (self.directory / "calls").read_text().splitlines()


def render_swissranger_blocks(seed):
    """Return a simulated cup as the camera gives it: x left, y up, z, amplitude, confidence."""
    frame, _ = sim.render([sim.Placed(sim.instance("cup", 0), 0, 0)], seed=seed)
    return convert_to_swissranger(frame)


def convert_to_swissranger(frame):
    x, y = -np.moveaxis(frame.lens.rays(frame.shape), 2, 0) * frame.depth_m
    amplitude = frame.image.clip(0, 0x7FFF).astype(np.uint16)
    return x, y, frame.depth_m.copy(), amplitude, np.full(frame.shape, 0xF000, np.uint16)


def _build_k4a_camera(location, fx, fy, shift_m):
    return {
        "Location": f"CALIBRATION_CameraLocation{location}",
        "Intrinsics": {"ModelParameters": [0.5, 0.5, fx, fy] + [0] * 10},
        "Rt": {"Rotation": [1, 0, 0, 0, 1, 0, 0, 0, 1], "Translation": [shift_m, 0, 0]},
    }


_K4A_CALIBRATION = {
    "CalibrationInformation": {
        "Cameras": [
            _build_k4a_camera("D0", 0.5, 0.5, 0),
            _build_k4a_camera("PV0", 0.48, 0.64, -0.03),
        ]
    }
}


def use_fakenect(directory, monkeypatch, frames):
    """Do as the `fakenect` command does, with a dump of walls at disparities 750 and 751."""
    require_or_skip(FAKENECT, "needs libfreenect-bin")
    directory.mkdir()
    for wall in range(2):
        pixels = np.full((480, 640), 750 + wall, "<u2")
        pixels[:, -8:] = 2047
        (directory / f"wall{wall}").write_bytes(b"P5 640 480 65535\n" + pixels.tobytes())
    names = [f"d-{1 + number / 10:.6f}-{number}.pgm" for number in range(frames)]
    for number, name in enumerate(names):
        (directory / name).symlink_to(f"wall{number % 2}")
    (directory / "INDEX.txt").write_text("\n".join(names) + "\n")
    monkeypatch.setenv("FAKENECT_PATH", str(directory))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(FAKENECT[0]))


def import_realsense_sdk():
    try:
        import pyrealsense2
    except ImportError:
        require_or_skip(False, "needs pyrealsense2")
    return pyrealsense2


def add_realsense_stream(sensor, uid, kind, pixel_format, index=0, size=(64, 48)):
    """Add a 30 fps stream to a software sensor, and return its profile."""
    rs = import_realsense_sdk()
    lens, stream = rs.intrinsics(), rs.video_stream()
    lens.width, lens.height = stream.width, stream.height = size
    lens.fx, lens.fy, lens.ppx, lens.ppy = 60, 60, 31.5, 23.5
    stream.type, stream.fmt = getattr(rs.stream, kind), getattr(rs.format, pixel_format)
    stream.fps, stream.bpp = 30, {"y8": 1, "bgr8": 3, "rgb8": 3}.get(pixel_format, 2)
    stream.uid, stream.index, stream.intrinsics = uid, index, lens
    return sensor.add_video_stream(stream, True).as_video_stream_profile()


def record_realsense(path, frames, image="color", depth_units=0.00025):
    """Record a 64x48 software camera with the SDK. Frame N is 4000 + N units away, at brightness N.

    Colour is red right of its middle, and its lens sits 0.1 m to the left of depth's.
    """
    rs = import_realsense_sdk()
    device = rs.software_device()
    sensors = [device.add_sensor("Stereo"), device.add_sensor("Image")]
    sensors[0].add_read_only_option(rs.option.depth_units, depth_units)
    image_layout = ("bgr8", 0) if image == "color" else ("y8", 1)
    profiles = [
        add_realsense_stream(sensors[0], 0, "depth", "z16"),
        add_realsense_stream(sensors[1], 1, image, *image_layout),
    ]
    extrinsics = rs.extrinsics()
    extrinsics.rotation = [1, 0, 0, 0, 1, 0, 0, 0, 1]
    extrinsics.translation = [0.1 * (image == "color"), 0, 0]
    profiles[0].register_extrinsics_to(profiles[1], extrinsics)

    recorder = rs.recorder(str(path), device)
    for sensor, profile in zip(sensors, profiles, strict=True):
        sensor.open(profile)
        sensor.start(rs.frame_queue(1))
    for number in range(frames):
        image_pixels = np.full((48, 64, 3) if image == "color" else (48, 64), number, np.uint8)
        if image == "color":
            image_pixels[:, 32:, 2] = 255
        depth = np.full((48, 64), 4000 + number, np.uint16)
        for sensor, profile, pixels in zip(sensors, profiles, (depth, image_pixels), strict=True):
            frame = rs.software_video_frame()
            frame.pixels, frame.bpp, frame.stride = pixels, pixels.strides[1], pixels.strides[0]
            frame.timestamp, frame.domain = 1000 + number * 33, rs.timestamp_domain.hardware_clock
            frame.frame_number, frame.profile, frame.depth_units = number + 1, profile, depth_units
            sensor.on_video_frame(frame)
        time.sleep(0.02)  # The recorder writes on a thread of its own, from a pool of 16 frames.
    for sensor in sensors:
        sensor.stop()
        sensor.close()
    del recorder
    return path
