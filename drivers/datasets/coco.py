"""COCO instance annotations (polygons, run lengths or boxes) over directories of depth frames."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Annotated
from urllib.parse import unquote

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field

from ..codecs.image_decoder import check_size
from ..errors import InputError
from ..file_roles import get_pairing_key
from ..frame import Frame
from ..source_types import SourceOptions, translate_read_errors
from ..validation import parse_json_object, validate_fields
from .annotations import (
    AnnotatedDataset,
    AnnotatedPixels,
    AnnotatedScene,
    Annotation,
    Instance,
    build_instance,
    fill_box,
)
from .capture_reader import CaptureReader
from .directory_listing import (
    get_relative_name,
    list_image_names,
    list_other_files,
    list_subdirectories,
)
from .file_pairing import Capture, find_captures

log = logging.getLogger(__name__)

_ANNOTATIONS_DIRECTORY = "annotations"
_MAX_LEVELS = 3
"""How far below the data set's root frames are looked for."""
_PROBE_BYTES = 1 << 16
_COCO_KEY = re.compile(rb'"(annotations|categories|file_name|category_id)"')
# Label Studio prefixes an uploaded file's name with a hash; Roboflow appends one.
_EXPORT_DECORATION = re.compile(r"^[0-9a-f]{8}(-|__)|_(jpe?g|png)\.rf\.\w+$", re.IGNORECASE)
_COMPRESSED_COUNTS = re.compile(r"(?:[P-o]{0,6}[0-O])+")
"""Whole variable-length integers. pycocotools reads past the end of any other string."""
_MAX_COORDINATE_PX = 1e5
"""pycocotools allocates memory in proportion to the length of a polygon's edges."""

_Id = Annotated[int | str, Field(union_mode="left_to_right")]
_Coordinate = Annotated[float, Field(ge=-_MAX_COORDINATE_PX, le=_MAX_COORDINATE_PX)]


class _Image(BaseModel):
    id: _Id
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(BaseModel, coerce_numbers_to_str=True, str_strip_whitespace=True):
    id: int
    name: Annotated[str, Field(min_length=1)]


class _RunLengths(BaseModel):
    size: tuple[int, int]
    counts: str | list[Annotated[int, Field(ge=0, lt=2**32)]]


class _Row(BaseModel):
    image_id: _Id
    category_id: int
    iscrowd: bool | None = False
    attributes: object = None
    bbox: Annotated[
        tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate] | None,
        BeforeValidator(lambda value: value or None),
    ] = None
    segmentation: Annotated[
        _RunLengths | list[list[_Coordinate]] | list[_Coordinate] | None,
        BeforeValidator(lambda value: value or None),
    ] = None


class _Document(BaseModel):
    images: list[_Image]
    annotations: list[_Row]
    categories: list[_Category]


def find_annotation_file(path: Path) -> Path | None:
    """Return `path` if it is a JSON file, or the COCO file in it or in its `annotations/`."""
    if not path.is_dir():
        return path if path.suffix.lower() == ".json" and path.is_file() else None
    directories = [path, *(child for child in list_subdirectories(path) if _is_annotations(child))]
    paths = [
        candidate
        for directory in directories
        for candidate in list_other_files(directory)
        if candidate.suffix.lower() == ".json" and _has_coco_keys(candidate)
    ]
    if len(paths) > 1:
        names = ", ".join(map(str, paths[:8]))
        raise InputError(f"{path} has {len(paths)} COCO files; name one: {names}")
    return paths[0] if paths else None


def read_dataset(path: Path, options: SourceOptions) -> AnnotatedDataset:
    """Read the COCO file at `path`, and find the depth frame of each image that it lists."""
    document = validate_fields(
        _Document, parse_json_object(path.read_bytes(), str(path)), str(path)
    )
    labels = {category.id: category.name for category in document.categories}
    rows_by_image = _group_rows(document, path)
    root = path.absolute().parent.parent if _is_annotations(path.absolute().parent) else path.parent
    index = _CaptureIndex(root)
    captures = [(image, index.find_capture(image.file_name)) for image in document.images]
    for image, capture in captures:
        if capture is None and rows_by_image[image.id]:
            stem = _get_original_stem(PurePosixPath(image.file_name))
            raise InputError(
                f"{path} annotates {image.file_name}, but no depth file in {root} belongs to it; "
                f"expected one such as {stem}_depth.png or depth/{stem}.png"
            )
    captures = [(image, capture) for image, capture in captures if capture]
    if not captures:
        raise InputError(f"{path} lists no image that has a depth file")
    if skipped_count := len(document.images) - len(captures):
        log.warning("skipped %d unannotated image(s) of %s with no depth", skipped_count, path)

    get_reader = cache(lambda directory: CaptureReader(directory, options))
    has_subdirectories = len({Path(capture.depth).parent for _, capture in captures}) > 1
    scenes = []
    for image, capture in captures:
        rows = rows_by_image[image.id]
        annotations = tuple(
            Annotation(labels[row.category_id], row.category_id, is_crowd=_is_crowd(row))
            for row in rows
        )
        name = get_relative_name(capture.depth, root)
        stem = "_".join(get_pairing_key(Path(name).stem))
        group = (name.rpartition("/")[0] if has_subdirectories else stem) or name
        size = (image.width, image.height) if image.width and image.height else None
        reader = get_reader(Path(capture.depth).parent)
        pairs = list(zip(annotations, rows, strict=True))
        load = partial(_load_scene, reader, capture, name, size, pairs, path, options)
        scenes.append(AnnotatedScene(name, group, image.id, annotations, load, image_size=size))

    def list_files() -> list[Path]:
        paths = [path]
        for _, capture in captures:
            paths += get_reader(Path(capture.depth).parent).list_files(capture)
        return paths

    category_ids = {label: category_id for category_id, label in labels.items()}
    return AnnotatedDataset("coco", scenes, category_ids, list_files)


class _CaptureIndex:
    """The captures below a directory, looked up by the `file_name` of a COCO image."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._captures_by_key: dict[tuple[str, ...], dict[str, Capture]] = defaultdict(dict)
        self._images_by_name: dict[str, list[str]] = defaultdict(list)
        for directory in _walk_directories(root, _MAX_LEVELS):
            for name in list_image_names(directory):
                self._images_by_name[name].append(str(directory / name))
            for capture in find_captures(directory, warn_of_unpaired=False):
                key = get_pairing_key(_get_original_stem(PurePosixPath(capture.depth)))
                # A parent directory comes first, and has paired depth/ with rgb/.
                self._captures_by_key[key].setdefault(capture.depth, capture._replace(mask=None))

    def find_capture(self, file_name: str) -> Capture | None:
        """Return the capture of `file_name`, which may be a URL or another computer's path."""
        stated = PurePosixPath(file_name.replace("\\", "/"))
        if stated.name not in self._images_by_name:
            stated = PurePosixPath(unquote(str(stated)))
        keys = (get_pairing_key(stem) for stem in (stated.stem, _get_original_stem(stated)))
        captures = next(filter(None, map(self._captures_by_key.get, keys)), None)
        if not captures:
            return None
        capture = captures[self._select_nearest(list(captures), stated)]
        paths = [path for path in self._images_by_name.get(stated.name, ()) if path not in captures]
        if capture.image is None and paths:
            return capture._replace(image=self._select_nearest(paths, stated))
        return capture

    def _select_nearest(self, paths: list[str], stated: PurePosixPath) -> str:
        """Return the path whose directories best match those of `stated`."""

        def compute_match(path: str) -> tuple[int, int]:
            parts = Path(os.path.relpath(path, self._root)).parts[:-1]
            return len(set(parts) & set(stated.parts)), -len(parts)

        first, *others = sorted(paths, key=compute_match, reverse=True)
        if others and compute_match(first) == compute_match(others[0]):
            raise InputError(
                f"the file_name {str(stated)!r} matches both {first} and {others[0]}; "
                "expected it to include the directory"
            )
        return first


def _walk_directories(directory: Path, levels: int) -> Iterator[Path]:
    yield directory
    for subdirectory in list_subdirectories(directory) if levels else ():
        yield from _walk_directories(subdirectory, levels - 1)


def _get_original_stem(path: PurePosixPath) -> str:
    return _EXPORT_DECORATION.sub("", path.stem)


def _is_annotations(directory: Path) -> bool:
    return directory.name.lower() == _ANNOTATIONS_DIRECTORY


def _has_coco_keys(path: Path) -> bool:
    """Test a file's start and end, since a directory may hold a JSON file for every frame."""
    with path.open("rb") as file:
        text = file.read(_PROBE_BYTES)
        file.seek(max(file.tell(), path.stat().st_size - _PROBE_BYTES))
        text += file.read()
    keys = set(_COCO_KEY.findall(text.replace(b"\0", b"")))  # UTF-16 has zeros between letters.
    if not text:  # A failed export, which is reported as invalid JSON.
        return _is_annotations(path.with_suffix("")) or _is_annotations(path.parent)
    return len(keys) > 1  # A file of results has `category_id` alone.


def _group_rows(document: _Document, path: Path) -> dict[int | str, list[_Row]]:
    """Return the annotations of each image id, checking every reference."""
    rows_by_image: dict[int | str, list[_Row]] = {image.id: [] for image in document.images}
    category_ids = {category.id for category in document.categories}
    if len(rows_by_image) < len(document.images) or len(category_ids) < len(document.categories):
        raise InputError(f"{path} gives two images or two categories the same id")
    for index, row in enumerate(document.annotations):
        location = f"{path}: annotations.{index}"
        if row.image_id not in rows_by_image:
            raise InputError(f"{location} has image_id {row.image_id}, which is not in images")
        if row.category_id not in category_ids:
            raise InputError(
                f"{location} has category_id {row.category_id}, which is not in categories"
            )
        if not (row.segmentation or row.bbox):
            raise InputError(f"{location} has neither a segmentation nor a bbox")
        rows_by_image[row.image_id].append(row)
    return rows_by_image


def _is_crowd(row: _Row) -> bool:
    """CVAT sets `iscrowd` on every brush mask, and marks its rows with `attributes`."""
    return bool(row.iscrowd) and row.attributes is None


def _load_scene(
    reader: CaptureReader,
    capture: Capture,
    name: str,
    size: tuple[int, int] | None,
    rows: list[tuple[Annotation, _Row]],
    path: Path,
    options: SourceOptions,
) -> tuple[Frame, list[Instance]]:
    frame, image_grid = reader.read_with_image_grid(capture, name=name)
    instances = []
    for annotation, row in rows:
        with translate_read_errors(path):
            input_name = f"an annotation of image {row.image_id}"
            mask, is_box = _rasterise_row(row, size or image_grid.size, input_name)
            instances.append(build_instance(annotation, image_grid.resample_mask(mask), is_box))
    return options.apply_overrides(frame), list(filter(None, instances))


def _rasterise_row(row: _Row, size: tuple[int, int], input_name: str) -> AnnotatedPixels:
    """Return the pixels of `row` on an image of `size` (width, height)."""
    from pycocotools import mask as coco_mask

    segmentation = row.segmentation
    if isinstance(segmentation, _RunLengths):
        return AnnotatedPixels(_decode_run_lengths(segmentation, input_name), is_box=False)
    check_size(*size, input_name)
    polygons = [part for part in segmentation or () if isinstance(part, list)] or [segmentation]
    if polygons := [polygon for polygon in polygons if polygon and len(polygon) >= 6]:
        encoded = coco_mask.merge(coco_mask.frPyObjects(polygons, size[1], size[0]))  # pyright: ignore
        return AnnotatedPixels(np.ascontiguousarray(coco_mask.decode(encoded), bool), is_box=False)
    if row.bbox is None:
        raise InputError(f"{input_name} has no bbox, and no polygon of at least three points")
    return fill_box(row.bbox, size)


def _decode_run_lengths(encoded: _RunLengths, input_name: str) -> np.ndarray:
    """Return the mask, bool (H, W), of column-major run lengths that start with background."""
    from pycocotools import mask as coco_mask

    (height, width), counts = encoded.size, encoded.counts
    check_size(width, height, input_name)
    error = InputError(
        f"the run lengths of {input_name} do not add up to its size, {width}x{height}"
    )
    if isinstance(counts, list):
        if sum(counts) != width * height:
            raise error
        values = np.repeat(np.arange(len(counts)) % 2 == 1, counts)
        return np.ascontiguousarray(values.reshape(width, height).T)
    if not _COMPRESSED_COUNTS.fullmatch(counts):
        raise error
    compressed = {"size": [height, width], "counts": counts}
    try:
        mask = np.ascontiguousarray(coco_mask.decode(compressed), bool)  # pyright: ignore
    except ValueError:
        raise error from None
    if np.count_nonzero(mask) != coco_mask.area(compressed):  # pyright: ignore
        raise error
    return mask
