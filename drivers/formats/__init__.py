"""The registry of recording formats, which are detected by their content.

A built-in format is a module with `open_recording(path, options) -> Source`. It is imported only
when a file of that format is opened.
"""

import importlib
import re
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError, UnavailableError
from ..frame import Frame
from ..source_types import Source, SourceOptions, translate_read_errors

_HEADER_BYTES = 4096

Recogniser = Callable[[Path], bool]
Opener = Callable[[Path, SourceOptions], Source]


@dataclass(frozen=True)
class Format:
    """A kind of recording. See `register_format` for the fields."""

    kind: str
    recognises: Recogniser
    open_recording: Opener
    frame_suffix: str | None = None
    reads_image_files: bool = False
    """Whether depth is in image files, to which `SourceOptions.depth_encoding` applies."""

    def open(self, path: Path, options: SourceOptions) -> Source:
        """Open `path`, so that any error in reading it is an `InputError` that names it."""
        if not self.reads_image_files:
            options.check_no_encoding(self.kind)
        with translate_read_errors(path):
            source = self.open_recording(path, options)

        def read() -> Generator[Frame, None, None]:
            with translate_read_errors(path), closing(source.read()) as frames:
                if (first := next(frames, None)) is None:
                    raise InputError("it holds no whole frame")
                yield first
                yield from frames

        def list_files() -> list[Path]:
            return source.list_files() or (list(path.iterdir()) if path.is_dir() else [path])

        return replace(source, read=read, list_files=list_files)


def register_format(
    kind: str, recognises: Recogniser, open_recording: Opener, *, frame_suffix: str | None = None
) -> None:
    """Make the paths for which `recognises(path)` is true a SOURCE, ahead of built-in formats.

    `recognises` is called for files and directories, and should read only a file's header.
    `open_recording(path, options)` returns the `Source`. Where a file is one frame, so that a
    directory of them is a recording, `frame_suffix` is its usual suffix, such as ".dat".
    """
    if any(file_format.kind == kind for file_format in _formats):
        raise InputError(f"the format {kind!r} is already registered")
    _formats.insert(0, Format(kind, recognises, open_recording, frame_suffix))


def list_formats() -> tuple[Format, ...]:
    return tuple(_formats)


def detect_format(path: Path) -> Format | None:
    return next((file_format for file_format in _formats if file_format.recognises(path)), None)


def _define_format(module: str, recognises: Recogniser, frame_suffix: str | None = None) -> Format:
    def open_recording(path: Path, options: SourceOptions) -> Source:
        try:
            imported = importlib.import_module(f".{module}", __name__)
        except ImportError as error:
            raise UnavailableError(
                f"reading {path} needs {error.name}: pip install 'rangesight[recordings]'"
            ) from error
        return imported.open_recording(path, options)

    return Format(module.replace("_", "-"), recognises, open_recording, frame_suffix)


def _read_header(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def _match_header(pattern: bytes) -> Recogniser:
    return lambda path: bool(re.match(pattern, _read_header(path), re.DOTALL))


def _is_ros(path: Path) -> bool:
    if path.is_dir():
        return (path / "metadata.yaml").exists() and any(
            [*path.glob("*.db3*"), *path.glob("*.mcap*")]
        )
    # A model is an SQLite file too, so a ROS 2 bag is identified by its name.
    sqlite = b"|SQLite format 3" if path.suffix.lower() == ".db3" else b""
    return _match_header(b"#ROSBAG|\x89MCAP" + sqlite)(path)


def _is_fakenect(path: Path) -> bool:
    depth_pattern = "d-[0-9]*.[0-9]*-[0-9]*.pgm"
    directory = path.parent if path.name == "INDEX.txt" else path
    return path.match(depth_pattern) or (directory.is_dir() and any(directory.glob(depth_pattern)))


def _is_ply_cloud(path: Path) -> bool:
    """A PLY file with faces is an object's mesh, unless the RealSense Viewer wrote it."""
    header = _read_header(path).partition(b"end_header")[0]
    has_faces = re.search(rb"element\s+face\s+0*[1-9]", header)
    return bool(re.match(rb"ply\s", header)) and (not has_faces or b"realsense" in header.lower())


_formats = [
    _define_format("rangesight", _match_header(b"\x89RSR\r\n\x1a\n")),
    _define_format(
        "swissranger_dat", _match_header(rb"(?i).*%\W{,9}calibrated\W+distance"), ".dat"
    ),
    _define_format("pcd", _match_header(rb"(.*\n)?FIELDS\s.*\nWIDTH\s"), ".pcd"),
    _define_format("ply", _is_ply_cloud, ".ply"),
    _define_format("ros", _is_ros),
    _define_format("k4a_mkv", _match_header(b"\x1a\x45\xdf\xa3")),
    _define_format("oni", _match_header(b"NI10")),
    _define_format("fakenect", _is_fakenect),
]
