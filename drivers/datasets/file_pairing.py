"""Group files into captures by their names. Paths are strings: a data set may have a million."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ..codecs.frame_decoder import decode_depth
from ..codecs.image_decoder import read_file
from ..errors import InputError
from ..file_roles import (
    IMAGE_WORDS,
    NO_ROLE,
    Words,
    count_alignment_words,
    is_calibration_name,
    split_role,
    split_words,
)
from ..frame import ImageKind
from .directory_listing import (
    CONTAINER_SUFFIXES,
    IMAGE_SUFFIXES,
    get_natural_sort_key,
    list_image_names,
    list_subdirectories,
)

log = logging.getLogger(__name__)

# In order of preference: a capture with several images uses the first of these.
_KIND_BY_ROLE: dict[str, ImageKind | None] = {
    "colour": None,
    NO_ROLE: None,
    "amplitude": "amplitude",
    "grey": "grey",
}
_PREVIEW_WORDS = {"vis", "viz", "preview", "colormap", "colourmap", "colorized", "colored"}

_PathsByRole = dict[str, list[str]]


class Capture(NamedTuple):
    """The paths of one frame's files."""

    depth: str
    image: str | None = None
    mask: str | None = None
    image_kind: ImageKind | None = None


class _File(NamedTuple):
    path: str
    words: Words
    role: str
    key: Words


def find_captures(
    directory: Path, depth_layer: Path | None = None, warn_of_unpaired: bool = True
) -> list[Capture]:
    """Return the captures in a directory and its layer directories, in numeric order.

    With `depth_layer`, depth files elsewhere are skipped.
    """
    groups = _group_files(directory).values()
    # BOP's masks are named FRAME_INSTANCE, and belong to its annotations.
    warn_of_unpaired = warn_of_unpaired and not (directory / "scene_gt.json").exists()
    captures = []
    for roles in groups:
        depths = roles.get("depth", [])
        if depths := [
            path for path in depths if not depth_layer or Path(path).parent == depth_layer
        ]:
            captures.append(_build_capture(depths, roles))
    unpaired = [path for roles in groups if "depth" not in roles for path, *_ in roles.values()]
    unpaired = [path for path in unpaired if not _is_container(path)]
    if captures and unpaired and warn_of_unpaired:
        log.warning("left out %d image(s) with no depth, such as %s", len(unpaired), min(unpaired))
    return sorted(
        captures, key=lambda capture: get_natural_sort_key(capture.depth.rpartition(os.sep)[2])
    )


def find_captures_for_files(files: Collection[Path]) -> dict[Path, Capture]:
    """Return each file's capture, leaving out images and masks whose depth is given too."""
    # One file's partners share its number, so a large directory need not be grouped for it.
    numbers = re.findall(r"\d+", min(files).stem) if len(files) == 1 else []
    roles_by_path = {
        path: (role, roles)
        for directory in set(map(_get_directory, files))
        for roles in _find_nearby_groups(directory, max(numbers, key=len, default=""))
        for role, paths in roles.items()
        for path in paths
    }
    given_paths = {file.resolve() for file in files}
    captures = {}
    for file in files:
        role, roles = roles_by_path.get(str(_get_directory(file) / file.name), ("depth", {}))
        if role == "depth":
            others = [path for path in roles.get("depth", []) if Path(path).name != file.name]
            if others and not _holds_depth(str(file)):  # A preview, such as 1_Depth.png.
                if given_paths.isdisjoint(Path(path).resolve() for path in others):
                    raise InputError(f"{file} does not hold measured depth: give {others[0]}")
                continue
            captures[file] = _build_capture([str(file)], roles)
        elif given_paths.isdisjoint(Path(depth).resolve() for depth in roles["depth"]):
            if role != NO_ROLE:
                raise InputError(f"{file} is not depth, by its name: give {roles['depth'][0]}")
            captures[file] = Capture(str(file))
    return captures


def find_layer_directories(directory: Path, substring: str = "") -> dict[Path, str]:
    """Return the subdirectories that hold one layer each, such as depth/, with their roles.

    A directory of whole captures is no layer, even if it is called `depth` or `mask`.
    """
    layers = {}
    for path in list_subdirectories(directory):
        if role := _get_directory_role(path):
            file_roles = {file.role for file in _list_files(path, substring)}
            if file_roles and (
                file_roles <= {"depth", NO_ROLE} if role == "depth" else "depth" not in file_roles
            ):
                layers[path] = role
    return layers


def is_depth_layer(directory: Path) -> bool:
    return _get_directory_role(directory) == "depth" and directory in find_layer_directories(
        directory.parent
    )


def _get_directory(file: Path) -> Path:
    return file.parent if file.parent.name else file.absolute().parent


def _find_nearby_groups(directory: Path, substring: str) -> list[_PathsByRole]:
    """Return the groups with depth in `directory` or, if it is a layer, in its parent."""
    layers = (
        find_layer_directories(directory.parent, substring)
        if _get_directory_role(directory)
        else {}
    )
    root = directory.parent if directory in layers and "depth" in layers.values() else directory
    return [roles for roles in _group_files(root, substring).values() if "depth" in roles]


def _get_directory_role(directory: Path) -> str | None:
    role, key = split_role(split_words(directory.name))
    return role if not key and (role != NO_ROLE or directory.name.lower() in IMAGE_WORDS) else None


def _list_files(directory: Path, substring: str) -> list[_File]:
    prefix = str(directory / "_")[:-1]
    files = []
    for name in sorted(list_image_names(directory, substring)):
        words = split_words(name.rpartition(".")[0])
        role, key = split_role(words)
        if (
            role == NO_ROLE
            and name.lower().endswith((".npy", ".npz"))
            and is_calibration_name(name)
        ):
            continue
        if role != "depth" or _PREVIEW_WORDS.isdisjoint(key[-1:]):
            files.append(_File(prefix + name, words, role, key))
    return files


def _group_files(directory: Path, substring: str = "") -> dict[Words, _PathsByRole]:
    files = _list_files(directory, substring)
    layers = find_layer_directories(directory, substring)
    if "depth" in layers.values() or any(file.role == "depth" for file in files):
        # face_mask.png beside face_mask_depth.png is the image, whatever its name says.
        keys = {file.key for file in files if file.role == "depth"}
        files = [f._replace(role=NO_ROLE, key=f.words) if f.words in keys else f for f in files]
        for layer, role in layers.items():
            files += [file._replace(role=role) for file in _list_files(layer, substring)]
    else:
        files = _detect_unnamed_depth(files)
    groups: dict[Words, _PathsByRole] = defaultdict(lambda: defaultdict(list))
    for file in files:
        groups[file.key][file.role].append(file.path)
    return groups


def _detect_unnamed_depth(files: list[_File]) -> list[_File]:
    """Where no name says depth, a few of the plain files (1.npy, 1.png) show which suffix does."""
    plain = [file.path for file in files if file.role == NO_ROLE]
    suffixes = {_get_suffix(path) for path in {*plain[:2], *plain[-2:]} if _holds_depth(path)}
    return [
        file._replace(role="depth")
        if file.role == NO_ROLE and _get_suffix(file.path) in suffixes
        else file
        for file in files
    ]


def _build_capture(depths: list[str], roles: _PathsByRole) -> Capture:
    if len(depths) > 1:  # Often one is a preview of the other, or an archive that it came from.
        depths = [path for path in depths if _holds_depth(path)] or depths[:1]
        depths = [path for path in depths if not _is_container(path)] or depths
    if len(depths) > 1:
        raise InputError(f"{depths[0]} and {depths[1]} are both one frame's depth: keep one")
    # An archive or a raw file that is not named as an image holds something else.
    roles = roles | {NO_ROLE: [path for path in roles.get(NO_ROLE, []) if not _is_container(path)]}
    role = next((role for role in _KIND_BY_ROLE if roles.get(role)), NO_ROLE)
    image, mask = (_select_preferred(roles.get(name, [])) for name in (role, "mask"))
    return Capture(depths[0], image, mask, _KIND_BY_ROLE[role])


def _select_preferred(paths: list[str]) -> str | None:
    """Return the file that is named as aligned and, of equals, the lossless one."""
    return min(
        paths,
        key=lambda path: (-count_alignment_words(path), IMAGE_SUFFIXES.index(_get_suffix(path))),
        default=None,
    )


def _get_suffix(path: str) -> str:
    return path[path.rindex(".") :].lower()


def _is_container(path: str) -> bool:
    return _get_suffix(path) in CONTAINER_SUFFIXES


def _holds_depth(path: str) -> bool:
    if _get_suffix(path) == ".raw":  # It has no header to test.
        return split_role(split_words(Path(path).stem))[0] == "depth"
    try:
        decode_depth(read_file(Path(path)), path)
    except InputError:
        return False
    return True
