"""Open any DATASET, detecting its layout from its content."""

from pathlib import Path

from ...drivers.datasets.annotated_dataset import open_annotated_dataset
from ...drivers.datasets.labelled_dataset import DatasetEntry, scan_dataset
from ...drivers.source_types import NO_OPTIONS, SourceOptions
from ..storage.example_repository import Lesson
from .annotated_scenes import list_annotated_views, read_annotated_scenes
from .example_directory import MANIFEST_NAME, read_examples, scan_examples
from .teaching_set import TeachingSet


def open_teaching_set(
    path: Path | str, options: SourceOptions = NO_OPTIONS, max_range_m: float | None = None
) -> TeachingSet:
    """Open exported examples, a BOP split, a COCO data set, or one subdirectory a class.

    `max_range_m` limits the search for an object within an annotated box.
    """
    path = Path(path)
    if (path / MANIFEST_NAME).is_file():
        return read_examples(path, options)
    if dataset := open_annotated_dataset(path, options):
        return read_annotated_scenes(dataset, max_range_m)
    entries = scan_dataset(path, options)
    lessons = (Lesson(entry.label, entry.load(), group=entry.group) for entry in entries)
    return TeachingSet(lessons, len(entries))


def scan_labelled_views(directory: Path, options: SourceOptions = NO_OPTIONS) -> list[DatasetEntry]:
    """List the labelled views of any layout that `open_teaching_set` reads."""
    if (directory / MANIFEST_NAME).is_file():
        return scan_examples(directory, options)
    if dataset := open_annotated_dataset(directory, options):
        return list_annotated_views(dataset)
    return scan_dataset(directory, options)
