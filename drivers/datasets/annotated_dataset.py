"""Open a data set with instance annotations, detecting its format from its content."""

from pathlib import Path

from ..source_types import NO_OPTIONS, SourceOptions, translate_read_errors
from . import bop, coco
from .annotations import AnnotatedDataset


def open_annotated_dataset(
    path: Path | str, options: SourceOptions = NO_OPTIONS
) -> AnnotatedDataset | None:
    """Open a BOP split or scene, a COCO file or a directory with one; None for any other path."""
    path = Path(path)
    with translate_read_errors(path):
        if scene_directories := bop.find_scene_directories(path):
            return bop.read_split(scene_directories, options)
        if annotation_path := coco.find_annotation_file(path):
            return coco.read_dataset(annotation_path, options)
    return None
