"""Open frames that are stored one to a file, singly and in directories."""

import logging
import os
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from .. import formats
from ..calibration.discovery import CalibrationFinder
from ..errors import InputError
from ..file_roles import split_role, split_words
from ..frame import Frame
from ..source_types import Source, SourceOptions
from . import tum
from .capture_reader import CaptureReader
from .directory_listing import (
    CONTAINER_SUFFIXES,
    get_relative_name,
    list_image_names,
    list_other_files,
    list_subdirectories,
)
from .file_pairing import (
    Capture,
    find_captures,
    find_captures_for_files,
    find_layer_directories,
    is_depth_layer,
)

log = logging.getLogger(__name__)

MAX_LEVELS = 3
"""How far below a directory frames are looked for."""
_METADATA_SUFFIXES = (".json", ".yaml", ".yml", ".xml", ".txt")


@dataclass(frozen=True, slots=True)
class _SingleFrameReader:
    """Reads a file of a format that holds one frame, with the interface of `CaptureReader`."""

    file_format: formats.Format
    options: SourceOptions
    finder: CalibrationFinder

    def read(self, capture: Capture, name: str) -> Frame:
        (frame,) = self.file_format.open(Path(capture.depth), self.options).frames()
        return replace(frame, name=name)

    def list_files(self, capture: Capture) -> list[Path]:
        return [Path(capture.depth), *self.finder.list_files(Path(capture.depth))]


@dataclass(frozen=True, slots=True)
class StoredFrame:
    """A frame on disk, not yet read."""

    kind: str
    files: Capture
    reader: CaptureReader | _SingleFrameReader

    def load(self, name: str) -> Frame:
        return self.reader.read(self.files, name=name)

    def list_files(self) -> list[Path]:
        return self.reader.list_files(self.files)


def detect_recording(path: Path) -> formats.Format | None:
    """Return the format of the recording at `path`, which may be a file or a directory."""
    return formats.detect_format(path) or (tum.FORMAT if tum.FORMAT.recognises(path) else None)


def open_images(paths: Collection[Path], options: SourceOptions) -> dict[Path, Source]:
    """Open each depth image among `paths`, with its image, mask and calibration."""
    captures = find_captures_for_files(paths)
    frames = _attach_readers(list(captures.values()), options)
    return {
        path: _build_source([frame], path.parent)
        for path, frame in zip(captures, frames, strict=True)
    }


def open_directory(directory: Path, options: SourceOptions) -> Source | None:
    """Open the frames in `directory` or, if it has none, those below it. None if there are none."""
    named_directory = directory if directory.name else directory.absolute()
    if is_depth_layer(named_directory):  # Its images lie in the directories beside it.
        stored = _attach_readers(find_captures(named_directory.parent, named_directory), options)
    else:
        listings = walk_directory(directory, options)
        stored = next(listings)[1] or [frame for _, frames in listings for frame in frames]
    return _build_source(stored, directory) if stored else None


def walk_directory(
    directory: Path, options: SourceOptions, levels: int = MAX_LEVELS
) -> Iterator[tuple[Path, list[StoredFrame]]]:
    """Yield `directory`, then each below it, with the frames that it holds in numeric order."""
    if detect_recording(directory):
        raise InputError(f"{directory} is a recording: give it as a SOURCE by itself")
    finder = CalibrationFinder(directory)
    stored = _attach_readers(find_captures(directory), options) or [
        StoredFrame(
            file_format.kind, Capture(str(path)), _SingleFrameReader(file_format, options, finder)
        )
        for path, file_format in list_recordings(directory)
        if file_format.frame_suffix
    ]
    _warn_of_unread_frames(directory, stored)
    yield directory, stored
    layers = find_layer_directories(directory) if stored else {}
    for path in list_subdirectories(directory):
        if path in layers or _is_link_cycle(path):
            continue
        if not levels:
            log.warning("left out %s, which lies too far down", path)
            continue
        listings = walk_directory(path, options, levels - 1)
        _, frames = next(listings)
        if not frames and list_image_names(path) and not path.name.startswith("mask_visib"):
            log.warning("left out %s, which has images but no depth", path)
        yield path, frames
        yield from listings


def list_recordings(directory: Path) -> list[tuple[Path, formats.Format]]:
    # Washington has a _loc.txt for every frame, which need not be opened to be ruled out.
    paths = (path for path in list_other_files(directory) if not path.name.endswith("_loc.txt"))
    return [(path, file_format) for path in paths if (file_format := detect_recording(path))]


def explain_missing_frames(directory: Path) -> None:
    """Raise an error that names an unusable file, if `directory` has one but no frames."""
    paths = list_other_files(directory)
    for subdirectory in filter(_is_named_depth, list_subdirectories(directory)):
        paths += list_other_files(subdirectory)[:1]
    for path in paths:
        if path.suffix.lower() not in _METADATA_SUFFIXES and (
            _is_named_depth(path) or _is_named_depth(path.parent)
        ):
            raise InputError(
                f"{path} is not in a supported depth format: save it as 16-bit PNG or as .npy"
            )
    if name := min(list_image_names(directory), default=None):
        if Path(name).suffix.lower() in (".npy", *CONTAINER_SUFFIXES):
            # Reading it as depth raises the error that says why it is not.
            CaptureReader(directory, SourceOptions()).read(Capture(str(directory / name)))
        raise InputError(
            f"{directory} has images but no depth: {name} needs a 16-bit or float partner "
            f"such as {Path(name).stem}_depth.png"
        )


def _is_named_depth(path: Path) -> bool:
    return split_role(split_words(path.stem))[0] == "depth"


def _warn_of_unread_frames(directory: Path, stored: list[StoredFrame]) -> None:
    """Formats are detected by content, so a truncated frame would pass for an unrelated file."""
    read_paths = {frame.files.depth for frame in stored}
    # A PLY file that is not read is usually a mesh.
    suffixes = {file_format.frame_suffix for file_format in formats.list_formats()} - {".ply"}
    paths = (path for path in list_other_files(directory) if path.suffix.lower() in suffixes)
    if unread_paths := [path for path in paths if str(path) not in read_paths]:
        log.warning(
            "left out %d file(s) that hold no frame or lie beside depth images, such as %s",
            len(unread_paths),
            unread_paths[0],
        )


def _attach_readers(captures: list[Capture], options: SourceOptions) -> list[StoredFrame]:
    get_reader = cache(lambda directory: CaptureReader(Path(directory), options))
    return [
        StoredFrame("images", capture, get_reader(os.path.split(capture.depth)[0]))
        for capture in captures
    ]


def _build_source(stored: list[StoredFrame], directory: Path) -> Source:
    def read() -> Generator[Frame, None, None]:
        for frame in stored:
            yield frame.load(get_relative_name(frame.files.depth, directory))

    def list_files() -> list[Path]:
        return list(dict.fromkeys(path for frame in stored for path in frame.list_files()))

    return Source(stored[0].kind, read, len(stored), list_files=list_files)


def _is_link_cycle(directory: Path) -> bool:
    return directory.is_symlink() and directory.parent.resolve().is_relative_to(directory.resolve())
