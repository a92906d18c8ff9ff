"""Scan a labelled directory: a subdirectory for each class, and within it for each group."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..errors import InputError
from ..frame import Frame
from ..source_types import NO_OPTIONS, SourceOptions, translate_read_errors
from .directory_listing import get_relative_name, list_subdirectories
from .directory_source import (
    MAX_LEVELS,
    StoredFrame,
    detect_recording,
    explain_missing_frames,
    list_recordings,
    walk_directory,
)
from .file_pairing import find_layer_directories

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class DatasetEntry:
    """One labelled frame, not yet read."""

    label: str
    group: str | None
    """The subdirectory of the class that it lies in: an instance or a session."""
    name: str
    """Its path within the data set."""
    load: Callable[[], Frame] = field(compare=False, repr=False)
    list_files: Callable[[], list[Path]] = field(default=list, compare=False, repr=False)
    """List every file that `load` reads."""


def scan_dataset(directory: Path | str, options: SourceOptions = NO_OPTIONS) -> list[DatasetEntry]:
    """Return every labelled frame, by class and then in numeric order."""
    directory = Path(directory)
    if not directory.is_dir():
        cause = "is a file" if directory.exists() else "does not exist"
        raise InputError(f"{directory} {cause}: expected a directory with one subdirectory a class")
    with translate_read_errors(directory):
        if _holds_unlabelled_frames(directory, options):
            raise InputError(
                f"{directory} holds frames outside any class: put them in a directory a class, "
                "or name their class with --label"
            )
        class_directories = list_subdirectories(directory)
        entries = [entry for path in class_directories for entry in _scan_class(path, options)]
    if not entries:
        raise InputError(
            f"{directory} has no subdirectory with depth frames, such as mug/1_depth.png"
        )
    return entries


def _holds_unlabelled_frames(directory: Path, options: SourceOptions) -> bool:
    if detect_recording(directory):
        return True
    _, stored = next(walk_directory(directory, options))
    # depth/ beside rgb/ is one recording; beside mug/ it is a class with an odd name.
    layers = find_layer_directories(directory)
    return any(
        frame.files.image or Path(frame.files.depth).parent not in layers for frame in stored
    )


def _scan_class(directory: Path, options: SourceOptions) -> list[DatasetEntry]:
    label = get_relative_name(directory, directory.parent)
    entries = []
    for subdirectory, stored in walk_directory(directory, options, MAX_LEVELS - 1):
        for path, recording_format in list_recordings(subdirectory):
            if not recording_format.frame_suffix:
                raise InputError(f"{path} is a recording: teach it by itself, with --label")
        group = (
            None
            if subdirectory == directory
            else get_relative_name(subdirectory, directory).partition("/")[0]
        )
        for frame in stored:
            name = get_relative_name(frame.files.depth, directory.parent)
            load = partial(_load_frame, frame, name, options)
            entries.append(DatasetEntry(label, group, name, load, frame.list_files))
    if not entries:
        explain_missing_frames(directory)
        log.warning("left out %s, which has no frames", directory)
    return entries


def _load_frame(stored: StoredFrame, name: str, options: SourceOptions) -> Frame:
    return options.apply_overrides(stored.load(name))
