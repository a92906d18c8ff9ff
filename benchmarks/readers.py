"""Frames a second of each reader, beside the rate of the camera that writes the format.

Real recordings come from ../shared. Where they are too short to time, or there are none, longer
files are made of their pixels. Exits with 1 if a binary format is slower than its camera.

    python benchmarks/readers.py
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import cv2
import numpy as np
from harness import DATA, SHARED

from rangesight.drivers import Frame
from rangesight.drivers.codecs import frame_decoder
from rangesight.drivers.formats.rangesight import Writer
from rangesight.drivers.frame_builder import decode_frame
from rangesight.drivers.sources import open_source

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))
from bags import BagWriter, encode_rvl, write_mkv  # noqa: E402
from files import encode_image  # noqa: E402

REAL = SHARED / "recordings"
WALK = DATA / "walk"
FRAME_COUNT = 30
DURATION_S = 1.5

# A name, its path, the camera's frames a second, and whether the format is binary.
Case = tuple[str, Path, float, bool]


def list_cases(temporary_directory: Path) -> Iterator[Case]:
    yield "SR4000 .dat (text)", REAL / "swissranger_dat/Y1", 30, False
    yield "RealSense .bag", REAL / "realsense/single_depth_color_640x480.bag", 30, True
    yield "RealSense .db3", REAL / "realsense/single_depth_color_640x480.db3", 30, True
    yield "OpenNI .oni", REAL / "oni/test.oni", 30, True
    yield "Azure Kinect .mkv, 720p", write_long_mkv(temporary_directory / "720.mkv", 720), 30, True
    yield (
        "Azure Kinect .mkv, 1080p",
        write_long_mkv(temporary_directory / "1080.mkv", 1080),
        30,
        True,
    )
    yield (
        "Azure Kinect .mkv, 2160p",
        write_long_mkv(temporary_directory / "2160.mkv", 2160),
        30,
        True,
    )
    yield "fakenect", REAL / "fakenect", 30, True
    yield "PCD, compressed", REAL / "pcd/frame_20121214T142255.814212.pcd", 30, True
    yield "PCD, ascii 128x96 (text)", REAL / "pcd/derived_128x96_ascii.pcd", 30, False
    yield "PNG directory", WALK, 30, True
    yield "TIFF directory", REAL / "tiff16", 30, True
    yield "PGM directory", REAL / "pgm16", 30, True
    yield "TUM directory", REAL / "tum", 30, True
    frame = next(open_source(WALK).frames())
    for container, codec in (("ros1", "raw"), ("db3", "png"), ("mcap", "rvl")):
        name = f"ROS {container}, {codec}, colour registered"
        yield name, write_ros_bag(temporary_directory, frame, container, codec), 30, True
    with (temporary_directory / "walk.rsr").open("wb") as file:
        writer = Writer(file)
        write_s = measure_call_s(lambda: writer.write(frame))
    yield (
        f".rsr (written at {1 / write_s:.0f} a second)",
        temporary_directory / "walk.rsr",
        30,
        True,
    )


def write_long_mkv(path: Path, height: int) -> Path:
    with av.open(str(REAL / "k4a_mkv/recording.mkv")) as container:
        colour, depth, infrared = [bytes(p) for p in container.demux(video=(0, 1, 2)) if p.size]
    image = frame_decoder.decode_image(colour, "colour")
    image = cv2.resize(image, (height * 16 // 9, height), interpolation=cv2.INTER_CUBIC)
    first = {"COLOR": image} | {
        title: np.frombuffer(data, ">u2").reshape(576, 640)
        for title, data in (("DEPTH", depth), ("IR", infrared))
    }
    captures = [first, *[first | {"COLOR": encode_image(image, ".jpg")}] * (FRAME_COUNT - 1)]
    return write_mkv(path, captures, (REAL / "k4a_mkv/calibration.json").read_bytes())


def write_ros_bag(directory: Path, frame: Frame, container: str, codec: str) -> Path:
    bag, depth = BagWriter(container), np.rint(frame.depth_m * 1000).astype(np.uint16)
    packed, jpeg = (
        encode_rvl(depth) if codec == "rvl" else encode_image(depth),
        encode_image(frame.image, ".jpg"),
    )
    for name in ("depth", "colour"):
        bag.add_camera_info(f"/{name}/camera_info", frame.lens, frame.shape, name)
    bag.add_static_transform("depth", "colour", (0.02, 0, 0))
    for time_s in 1 + np.arange(FRAME_COUNT) / 30:
        if codec == "raw":
            bag.add_image("/depth/image", depth, "16UC1", "depth", time_s)
            bag.add_image("/colour/image", frame.image, "rgb8", "colour", time_s)
        else:
            description = f"16UC1; compressedDepth {codec}"
            bag.add_compressed_image(
                "/depth/image", bytes(12) + packed, description, "depth", time_s
            )
            bag.add_compressed_image("/colour/image", jpeg, "jpeg", "colour", time_s)
    return bag.save(directory)


def measure_fps(path: Path) -> float:
    """An SDK's recording starts a process on each pass, so its clock starts at the first frame."""
    source = open_source(path)
    next(source.frames())  # Compiles what it needs.
    in_process = source.kind not in ("oni", "realsense-bag")
    count, elapsed_s, end_s = 0, 0.0, time.perf_counter() + DURATION_S
    while time.perf_counter() < end_s:
        stamps_s = [time.perf_counter()] * in_process
        stamps_s += [time.perf_counter() for _ in source.frames()]
        count, elapsed_s = count + len(stamps_s) - 1, elapsed_s + stamps_s[-1] - stamps_s[0]
    return count / elapsed_s


def measure_call_s(work: Callable[[], object]) -> float:
    work()
    start_s = time.perf_counter()
    for _ in range(FRAME_COUNT):
        work()
    return (time.perf_counter() - start_s) / FRAME_COUNT


def main() -> None:
    slow_readers = []
    print(f"{'reader':<40}{'frames/s':>10}{'x camera':>10}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name, path, camera_fps, binary in list_cases(Path(temporary_directory)):
            fps = measure_fps(path)
            print(f"{name:<40}{fps:>10.0f}{fps / camera_fps:>10.1f}", flush=True)
            if binary and fps < camera_fps:
                slow_readers.append(name)
    files = [(WALK / name).read_bytes() for name in ("table_1_1_depth.png", "table_1_1.png")]
    ours_s = measure_call_s(lambda: decode_frame(*files))
    opencv_s = measure_call_s(lambda: [cv2.imdecode(np.frombuffer(f, np.uint8), -1) for f in files])
    print(f"\nA posted 640x480 frame: {ours_s * 1e3:.1f} ms; cv2.imdecode, {opencv_s * 1e3:.1f} ms")
    sys.exit(f"slower than the camera: {', '.join(slow_readers)}" if slow_readers else 0)


if __name__ == "__main__":
    main()
