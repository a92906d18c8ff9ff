"""List a directory in numeric order, without hidden files and operating-system metadata."""

import os
import re
from functools import cached_property
from pathlib import Path

from natsort import natsort_keygen, ns

# In order of preference: of two files for one role, the lossless one is taken.
IMAGE_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".ppm", ".pnm", ".npy", ".bmp", ".webp")
CONTAINER_SUFFIXES = (".exr", ".pfm", ".npz", ".raw")
"""Files that usually hold depth or other arrays, and an image only if they are named so."""
IMAGE_SUFFIXES += (".jpg", ".jpeg", *CONTAINER_SUFFIXES)
_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
_SYSTEM_NAMES |= {"lost+found"}
_SEPARATING_DOT = re.compile(r"(?<!\d)\.")  # depth.10.png is number 10, not 0.10.

_get_natural_key = natsort_keygen(alg=ns.IGNORECASE | ns.FLOAT | ns.NOEXP)


def get_natural_sort_key(name: str) -> tuple[object, str]:
    return _get_natural_key(_SEPARATING_DOT.sub("-", name)), name


def list_subdirectories(directory: Path) -> list[Path]:
    names = sorted(_list_names(directory, of_directories=True), key=get_natural_sort_key)
    return [directory / name for name in names]


def list_image_names(directory: Path, substring: str = "") -> list[str]:
    """Return the names of the image files, in no order: sorting is the expensive part of a scan."""
    names = _list_names(directory, of_directories=False)
    return [name for name in names if substring in name and is_image_name(name)]


def list_other_files(directory: Path) -> list[Path]:
    names = (
        name for name in _list_names(directory, of_directories=False) if not is_image_name(name)
    )
    return [directory / name for name in sorted(names, key=get_natural_sort_key)]


class CaseInsensitiveDirectory:
    """Resolves lower-case names in one directory, whatever their case on disk."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def resolve_name(self, name: str) -> Path:
        """Return the path of the entry `name`. It does not exist if no entry matches."""
        path = self._directory / name
        return path if path.exists() else self._paths_by_name.get(name, path)

    @cached_property
    def _paths_by_name(self) -> dict[str, Path]:
        try:
            return {path.name.lower(): path for path in self._directory.iterdir()}
        except OSError:
            return {}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def get_relative_name(path: Path | str, directory: Path) -> str:
    """Return a path as text that any output can carry, with the same slashes everywhere."""
    name = os.path.relpath(path, directory).replace(os.sep, "/")
    return os.fsencode(name).decode(errors="replace")


def _list_names(directory: Path, of_directories: bool) -> list[str]:
    with os.scandir(directory) as entries:
        return [
            entry.name
            for entry in entries
            if not entry.name.startswith((".", "~$"))
            and entry.name.lower() not in _SYSTEM_NAMES
            and entry.is_dir() == of_directories
        ]
