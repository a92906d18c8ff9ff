"""Open any SOURCE: a file, a directory or a device."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import live
from .datasets import directory_source
from .datasets.directory_listing import is_image_name, list_other_files
from .errors import InputError
from .frame import Frame
from .source_types import NO_OPTIONS, Source, SourceOptions, translate_read_errors

__all__ = ["Source", "SourceOptions", "open_source", "open_sources"]

DEFAULT_FPS = 30.0
_MAX_INTERVAL_S = 1.0


def open_source(spec: str | Path, options: SourceOptions = NO_OPTIONS) -> Source:
    """Open a device such as `realsense:1234`, or else a path. No device is touched until read."""
    name, address = live.split_spec(str(spec))
    if isinstance(spec, str) and name == "sim":
        from .sim import camera

        source = Source(name, partial(camera.stream_frames, address or None), live=True)
    elif isinstance(spec, str) and name in live.DEVICES:
        source = live.DEVICES[name].open_source(address, options)
    else:
        with translate_read_errors(Path(spec)):
            source = _open_path(spec, options)
    if source.live:
        options.check_no_encoding(source.kind)
    return replace(source, options=options)


def open_sources(
    specs: Sequence[str], options: SourceOptions = NO_OPTIONS
) -> list[tuple[str, Source]]:
    """Open `specs`, omitting the images and masks of listed depth files, as in `*.png`."""
    files = {spec: Path(spec) for spec in specs if is_image_name(spec) and Path(spec).is_file()}
    images = directory_source.open_images(files.values(), options)
    sources = []
    for spec in specs:
        if spec not in files:
            sources.append((spec, open_source(spec, options)))
        elif source := images.get(files[spec]):
            sources.append((spec, replace(source, options=options)))
    return sources


def compute_frame_interval_s(previous: Frame, frame: Frame) -> float:
    """Return the playback interval between two frames: from their times, at most a second."""
    if previous.time_s is None or frame.time_s is None or frame.time_s <= previous.time_s:
        return 1 / DEFAULT_FPS
    return min(frame.time_s - previous.time_s, _MAX_INTERVAL_S)


def _open_path(spec: str | Path, options: SourceOptions) -> Source:
    path = Path(spec)
    if not spec or not path.exists():
        devices = ", ".join(["sim", *live.DEVICES])
        raise InputError(f"{path} is not a file, a directory or a device ({devices})")
    if recording_format := directory_source.detect_recording(path):
        return recording_format.open(path, options)
    if path.is_dir():
        return directory_source.open_directory(path, options) or _open_only_recording(path, options)
    if path.is_file() and is_image_name(path.name):
        return directory_source.open_images([path], options)[path]
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path} is empty")
    if path.suffix.lower() in (".ply", ".obj", ".stl"):
        raise InputError(f"{path} is a mesh, not a camera's point cloud: teach it with --mesh")
    raise InputError(f"{path} is not a depth image or a recording in a supported format")


def _open_only_recording(directory: Path, options: SourceOptions) -> Source:
    recordings = directory_source.list_recordings(directory)
    if len(recordings) == 1:
        path, recording_format = recordings[0]
        return recording_format.open(path, options)
    if recordings:
        names = ", ".join(path.name for path, _ in recordings[:8])
        raise InputError(f"{directory} holds {len(recordings)} recordings; name one: {names}")
    directory_source.explain_missing_frames(directory)
    paths = list_other_files(directory)
    example = f": {paths[0].name} is not in a supported format" if paths else ""
    raise InputError(f"{directory} holds no depth frames{example}")
