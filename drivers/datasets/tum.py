"""The TUM RGB-D layout: depth.txt and rgb.txt list a time and a file on each line."""

import math
from collections.abc import Generator
from pathlib import Path

from ..calibration.calibration_file import CalibrationFile, Intrinsics
from ..errors import InputError
from ..formats import Format
from ..frame import Frame
from ..lens import Lens
from ..source_types import Source, SourceOptions
from ..time_sync import NO_IMAGE_IN_TIME, pair_by_timestamp
from .capture_reader import CaptureReader
from .file_pairing import Capture

# The benchmark's directories name their camera, as in rgbd_dataset_freiburg1_xyz.
_PUBLISHED_LENSES = {
    "freiburg1": Lens(517.3, 516.5, 318.6, 255.3),
    "freiburg2": Lens(520.9, 521.0, 325.1, 249.7),
    "freiburg3": Lens(535.4, 539.2, 320.1, 247.6),
}


def _is_tum(path: Path) -> bool:
    directory = path.parent if path.name == "depth.txt" else path
    return (directory / "depth.txt").is_file() and (directory / "depth").is_dir()


def _open_recording(path: Path, options: SourceOptions) -> Source:
    path = path if path.is_dir() else path.parent
    depths = _read_list(path / "depth.txt")
    if not depths:
        raise InputError("depth.txt lists no frames")
    colours = _read_list(path / "rgb.txt") if (path / "rgb.txt").exists() else []
    reader, assumed = CaptureReader(path / "depth", options, _get_published_calibration(path)), ()
    if not colours and (path / "rgb").is_dir():
        assumed = ("colour is left out: no rgb.txt lists its times",)

    def read() -> Generator[Frame, None, None]:
        for time_s, depth, colour in pair_by_timestamp(depths, colours):
            capture = Capture(str(path / depth), colour and str(path / colour))
            notes = (*assumed, NO_IMAGE_IN_TIME) if colours and not colour else assumed
            yield reader.read(capture, time_s=time_s, name=depth, assumed=notes)

    def list_files() -> list[Path]:
        paths = [path / name for name in ("depth.txt", "rgb.txt", *(name for _, name in colours))]
        for _, name in depths:
            paths += reader.list_files(Capture(str(path / name)))
        return list(dict.fromkeys(paths))

    return Source("tum", read, len(depths), list_files=list_files)


def _get_published_calibration(directory: Path) -> CalibrationFile | None:
    for name, lens in _PUBLISHED_LENSES.items():
        if name in directory.resolve().name.lower():
            note = f"the intrinsics are those published for {name}, after the directory's name"
            return CalibrationFile(name, [Intrinsics(name, lens)], notes=[note])
    return None


def _read_list(path: Path) -> list[tuple[float, str]]:
    entries = []
    for line_number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            time_text, name = line.split(maxsplit=1)
            if not math.isfinite(time_s := float(time_text)):
                raise ValueError(time_text)
        except ValueError:
            raise InputError(
                f"{path.name} line {line_number} must be a time and a file name, not {line[:60]!r}"
            ) from None
        entries.append((time_s, name.strip().replace("\\", "/")))
    return sorted(entries)


FORMAT = Format("tum", _is_tum, _open_recording, reads_image_files=True)
