"""Find and read the calibration files that apply to the depth files of one directory."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from ..errors import InputError, TooLargeError
from ..file_roles import Words, get_pairing_key, is_calibration_name, split_role, split_words
from ..source_types import translate_read_errors
from . import documents
from .calibration_file import CalibrationFile
from .documents import Section, parse_document
from .keys import interpret_document, is_camera_json

MAX_PARENT_LEVELS = 3
"""From DATASET/CLASS/GROUP/depth/ to DATASET, and no further into unrelated files."""

_METADATA_NAME = re.compile("meta|camera|lens", re.IGNORECASE)
_CALIBRATION_DIRECTORY = re.compile(r"(calib|intrinsic|extrinsic|meta)\w*|cam(era)?s?(_\w+)?", re.I)
_UNRELATED_NAME = re.compile(
    r"^scene_gt|^models_info|_loc$|(^|[\W_])(poses?|traj\w*)($|[\W_])", re.I
)
_NON_FRAME_SUFFIXES = tuple(set(documents.SUFFIXES) - {".npy", ".npz"})
_BOP_TABLE_NAME = "scene_camera"
_CALIBRATION_KEY = re.compile(
    rb"intrinsic|camera_matrix|cam_K|\bfx\b|distortion_model|depth_?scale"
)
_MAX_UNNAMED_BYTES = 64 << 10
_MAX_UNNAMED_FILE_COUNT = 16
"""How many files of other names are examined beside the frames."""
_MAX_SHARED_VARIANT_COUNT = 4
"""More files whose names differ only in a number belong to one frame each."""
_EMPTY_CAUSE = "it has no camera matrix, focal length or depth scale"
_DIGITS = re.compile(r"\d+")

_Numbers = tuple[int, ...]


def parse_calibration(data: bytes, name: str) -> CalibrationFile:
    """Return the calibration in `data`, or an empty one with a note if there is none."""
    file = interpret_document(parse_document(data, name), name)
    return _make_unused(name, _EMPTY_CAUSE) if _needs_note(file) else file


class CalibrationFinder:
    """The calibration files for a directory of depth files. Each is read once, when first needed.

    Files beside the frames, or in a directory such as `calib/`, apply if they have a frame's name,
    its number or neither. So do the nearest camera.json and, if no nearer file has a lens, the
    nearest parent's files that are named as calibration.
    """

    def __init__(self, directory: Path) -> None:
        directory = directory.absolute() if ".." not in directory.parts else directory.resolve()
        self._directories = (directory, *directory.parents[:MAX_PARENT_LEVELS])
        self._shared_paths: list[list[Path]] = []
        """By level, nearest first."""
        self._paths_by_frame: dict[Words | _Numbers, list[Path]] = defaultdict(list)
        self._read_shared = cache(_read_shared_file)
        self._is_indexed = False
        self._index_lock = threading.Lock()

    def list_files(self, depth_path: Path) -> list[Path]:
        """List every file that `read_files` may open for `depth_path`."""
        self._index_files()
        frame_paths = self._get_frame_paths(depth_path)
        return [*frame_paths, *(path for paths in self._shared_paths for path in paths)]

    def read_files(self, depth_path: Path) -> list[CalibrationFile]:
        """Return the calibration files of `depth_path`, camera.json first."""
        self._index_files()
        numbers = _get_numbers(depth_path.stem)
        files = [_read_frame_file(path) for path in self._get_frame_paths(depth_path)]
        has_camera_json = has_bop_table = False
        for level, paths in enumerate(self._shared_paths):
            needs_lens = level == 0 or not any(file.intrinsics for file in files)
            for path in paths:
                if is_camera_json(path.name):
                    if not has_camera_json:
                        files.insert(0, self._read_shared(path).get_file(numbers))
                    has_camera_json = True
                elif needs_lens:
                    file = self._read_shared(path).get_file(numbers)
                    if level and file.intrinsics:  # It may belong to other frames.
                        note = f"the intrinsics are those of {path.name} in a parent directory"
                        file = replace(file, notes=[*file.notes, note])
                    files.append(file)
                    has_bop_table |= path.stem.lower() == _BOP_TABLE_NAME
        return [file for file in files if not (has_bop_table and _is_bop_default(file))]

    def _get_frame_paths(self, depth_path: Path) -> list[Path]:
        keys = {_get_key(depth_path.stem), _get_numbers(depth_path.stem)}
        return sorted(path for key in keys for path in self._paths_by_frame.get(key, ()))

    def _index_files(self) -> None:
        with self._index_lock:  # A data set's frames are loaded on several threads.
            if not self._is_indexed:
                self._build_index()
                self._is_indexed = True

    def _build_index(self) -> None:
        directory = self._directories[0]
        # The frames of depth/ have their calibration beside that directory.
        is_layer = split_role(split_words(directory.name))[0] == "depth"
        local_count = 2 if is_layer else 1
        local_paths, frame_stems = [], []
        for local_directory in self._directories[:local_count]:
            names, subdirectory_names = _list_directory(local_directory)
            local_paths += _select_documents(local_directory, names)
            if local_directory == directory:
                frame_names = (
                    name for name in names if not name.lower().endswith(_NON_FRAME_SUFFIXES)
                )
                frame_stems = [name.rpartition(".")[0] for name in frame_names]
            for name in filter(_CALIBRATION_DIRECTORY.fullmatch, subdirectory_names):
                paths = _select_documents(local_directory / name)
                # A class called `camera` holds frames, which this calibration is not for.
                if not any(is_camera_json(path.name) for path in paths):
                    local_paths += paths
        self._shared_paths = [self._split_shared(local_paths, frame_stems)]
        for parent in self._directories[local_count:]:
            paths = _select_documents(parent)
            self._shared_paths.append([path for path in paths if is_calibration_name(path.name)])

    def _split_shared(self, paths: list[Path], frame_stems: list[str]) -> list[Path]:
        """Index the files that belong to one frame, by name or else by number; return the rest."""
        if all(is_camera_json(path.name) for path in paths):
            return paths
        frame_stems = [stem for stem in frame_stems if not is_calibration_name(f"{stem}.")]
        frame_keys = set(map(_get_key, frame_stems)) - {()}
        frame_numbers = set(map(_get_numbers, frame_stems)) - {()}
        paths_by_pattern = defaultdict(list)
        for path in paths:
            if (key := _get_key(path.stem)) in frame_keys:
                self._paths_by_frame[key].append(path)
            else:
                paths_by_pattern[_DIGITS.sub("*", path.name)].append(path)
        shared_paths = []
        for variants in paths_by_pattern.values():
            numbers = [_get_numbers(path.stem) for path in variants]
            is_series = len(variants) > 1 and not frame_numbers.isdisjoint(numbers)
            is_series |= len(variants) > _MAX_SHARED_VARIANT_COUNT
            # One file such as cam0_intrinsics.json serves every frame, not only frame 0.
            is_own = not frame_numbers.isdisjoint(numbers) and (
                len(frame_numbers) == 1 or not is_calibration_name(variants[0].name)
            )
            is_own |= _is_frame_name(variants[0].stem)
            if is_series or is_own:
                for path, number in zip(variants, numbers, strict=True):
                    self._paths_by_frame[number].append(path)
            else:
                shared_paths += variants
        named = [path for path in shared_paths if is_calibration_name(path.name)]
        unnamed = [path for path in shared_paths if not is_calibration_name(path.name)]
        unnamed.sort(key=lambda path: not _METADATA_NAME.search(path.name))
        return named + unnamed[:_MAX_UNNAMED_FILE_COUNT]


class _SharedFile:
    """A file for all frames of a directory: one calibration, or a table by frame number."""

    def __init__(self, path: Path, file: CalibrationFile | None, rows: dict[int, Section]) -> None:
        self._path, self._file, self._rows = path, file, rows

    def get_file(self, numbers: _Numbers) -> CalibrationFile:
        if self._file:
            return self._file
        if numbers and numbers[-1] in self._rows:
            return interpret_document(self._rows[numbers[-1]], str(self._path), is_bop_row=True)
        raise InputError(f"{self._path} has no entry for frame {numbers[-1] if numbers else 0}")


def _read_shared_file(path: Path) -> _SharedFile:
    if path.stem.lower() != _BOP_TABLE_NAME:
        return _SharedFile(path, _read_file(path), {})
    with translate_read_errors(path):
        document = parse_document(_read_bytes(path, documents.MAX_BYTES), str(path))
        if not all(key.strip().isdecimal() and isinstance(row, Section) for key, row in document):
            return _SharedFile(path, _read_file(path), {})
        return _SharedFile(path, None, {int(key): row for key, row in document})


def _read_frame_file(path: Path) -> CalibrationFile:
    """Read one frame's file, with notes that are the same for every frame."""
    file = _read_file(path)
    file.notes = [note.replace(path.name, _DIGITS.sub("*", path.name)) for note in file.notes]
    return file


def _read_file(path: Path) -> CalibrationFile:
    """Read `path`. How a file that cannot be used is reported depends on its name.

    An invalid file that is named as calibration is an error, since it may hold the depth unit. One
    named as metadata, or with calibration keys, gives a note. Any other is unrelated.
    """
    is_named = is_calibration_name(path.name) or _CALIBRATION_DIRECTORY.fullmatch(path.parent.name)
    is_strict = is_calibration_name(path.name) and path.suffix.lower() not in (".txt", ".xml")
    is_reported = is_named or _METADATA_NAME.search(path.stem)
    data = b""
    try:
        with translate_read_errors(path):
            is_binary = path.suffix.lower() in (".mat", ".npz")
            max_bytes = documents.MAX_BYTES if is_reported or is_binary else _MAX_UNNAMED_BYTES
            data = _read_bytes(path, max_bytes)
            document = parse_document(data, str(path))
            file = interpret_document(document, str(path))
    except InputError as error:
        if (is_strict and not isinstance(error, TooLargeError)) or is_camera_json(path.name):
            raise
        cause = str(error).replace(str(path), "it").removeprefix("it: ")
        return (
            _make_unused(path.name, cause)
            if is_reported or _CALIBRATION_KEY.search(data)
            else CalibrationFile("")
        )
    if "assumed" in dict(document):  # The output of `inspect --json`.
        return CalibrationFile("")
    return _make_unused(path.name, _EMPTY_CAUSE) if is_reported and _needs_note(file) else file


def _needs_note(file: CalibrationFile) -> bool:
    return file.is_empty and not file.notes and not is_camera_json(file.name)


def _make_unused(name: str, cause: str) -> CalibrationFile:
    return CalibrationFile(name, notes=[f"ignored {name}: {cause}"])


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    if path.stat().st_size > max_bytes:
        raise TooLargeError(f"{path} is larger than the limit of {max_bytes:,} bytes")
    return path.read_bytes()


def _is_bop_default(file: CalibrationFile) -> bool:
    """Return whether `file` is BOP's camera.json, which a scene's own table overrides."""
    is_bop = any(scale.may_be_millimetres for scale in file.scales)
    return is_bop and Path(file.name).name.lower().startswith("camera")


def _is_frame_name(stem: str) -> bool:
    """Return whether `stem` is a number with at most a role and the word `meta`, as in 17-meta."""
    words = _get_key(stem)
    return bool(words) and all(word.isdecimal() for word in words) and len(words[0]) < 8


def _get_key(stem: str) -> Words:
    return tuple(word for word in get_pairing_key(stem) if not word.startswith("meta"))


def _get_numbers(stem: str) -> _Numbers:
    return tuple(map(int, _DIGITS.findall(stem)))


def _list_directory(directory: Path) -> tuple[list[str], list[str]]:
    """Return the names of the visible files and subdirectories; none if it cannot be read."""
    try:
        with os.scandir(directory) as entries:
            visible = [entry for entry in entries if not entry.name.startswith((".", "~$"))]
    except OSError:
        return [], []
    return [e.name for e in visible if e.is_file()], [e.name for e in visible if e.is_dir()]


def _select_documents(directory: Path, names: Iterable[str] | None = None) -> list[Path]:
    """Return the files that may hold calibration. NumPy files must be named so: most are images."""
    selected = [
        name
        for name in (_list_directory(directory)[0] if names is None else names)
        if name.lower().endswith(documents.SUFFIXES)
        and not _UNRELATED_NAME.search(name.rpartition(".")[0])
        and (not name.lower().endswith((".npy", ".npz")) or is_calibration_name(name))
    ]
    return [directory / name for name in sorted(selected, reverse=True)]
