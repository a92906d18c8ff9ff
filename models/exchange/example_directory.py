"""A model's source data as a directory, which teaches an equivalent model.

docs/reference/model-file.md describes the layout. An example's class is the directory that holds
it, so users may delete and move examples, and rename classes, with a file manager.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, TypeVar

from pydantic import BaseModel

from ...drivers import InputError
from ...drivers.datasets.directory_listing import get_natural_sort_key, get_relative_name
from ...drivers.datasets.frame_files import FrameMetadata, read_frame_files, write_frame_files
from ...drivers.datasets.labelled_dataset import DatasetEntry
from ...drivers.source_types import NO_OPTIONS, SourceOptions, translate_read_errors
from ...drivers.validation import parse_json_object, validate_fields
from ..mesh import Mesh
from ..model import Model
from ..progress import Progress, ignore_progress
from ..scene.geometry import Pose
from ..storage.example_repository import Lesson
from .teaching_set import TeachingSet

MANIFEST_NAME = "rangesight-examples.json"
_EXAMPLE_SUFFIX = "_example.json"
_MESH_NAME = "mesh.safetensors"
_GRASP_NAME = "grasp.json"
_UNPORTABLE_CHARACTERS = re.compile(r'[<>:"/\\|?*]|^\.|[. ]$')
"""Forbidden in a file name on some system, or the mark of a hidden file."""
_MAX_DIRECTORY_NAME_LENGTH = 50
"""At four bytes a character, within the 255 bytes of a file name."""

_Schema = TypeVar("_Schema", bound=BaseModel)


class _Manifest(BaseModel):
    version: Literal[1] = 1
    settings: dict[str, str | float] = {}
    labels: dict[str, str] = {}
    """By directory name, in the order of teaching. Another directory's label is its name."""


class _ExampleFile(FrameMetadata):
    group: str | None = None
    camera: str | None = None
    pose: dict[str, object] | None = None


def write_examples(model: Model, directory: Path, progress: Progress = ignore_progress) -> int:
    """Write the directory, which must be absent or empty, atomically. Return the example count."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} exists and is not an empty directory: choose another name")
    directory = directory.resolve()
    directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".rangesight-", dir=directory.parent) as temporary:
        partial = Path(temporary, "examples")
        partial.mkdir()
        with model.freeze():
            example_count = _write_classes(model, partial, progress)
        if directory.exists():  # It may be the working directory or a mount point.
            for path in partial.iterdir():
                path.rename(directory / path.name)
        else:
            partial.rename(directory)
    return example_count


def read_examples(directory: Path, options: SourceOptions = NO_OPTIONS) -> TeachingSet:
    """Open a directory that has a `MANIFEST_NAME` file, for teaching."""
    manifest = _read_json(directory / MANIFEST_NAME, _Manifest)
    examples = _list_examples(directory, manifest)
    meshes, grasps = {}, {}
    for label, path in dict.fromkeys((label, stem.parent) for label, stem in examples):
        if (path / _MESH_NAME).exists():
            with translate_read_errors(path / _MESH_NAME):
                meshes[label] = Mesh.from_bytes((path / _MESH_NAME).read_bytes())
        if (path / _GRASP_NAME).exists():
            grasps[label] = Pose.load(path / _GRASP_NAME)
    lessons = (_read_lesson(label, stem, options) for label, stem in examples)
    return TeachingSet(lessons, len(examples), meshes, grasps, manifest.settings)


def scan_examples(directory: Path, options: SourceOptions = NO_OPTIONS) -> list[DatasetEntry]:
    """List the examples of a directory that has a `MANIFEST_NAME` file, for evaluation."""
    return [
        DatasetEntry(
            label,
            _read_json(Path(f"{stem}{_EXAMPLE_SUFFIX}"), _ExampleFile).group,
            get_relative_name(stem, directory),
            lambda label=label, stem=stem: _read_lesson(label, stem, options).frame,
        )
        for label, stem in _list_examples(
            directory, _read_json(directory / MANIFEST_NAME, _Manifest)
        )
    ]


def _list_examples(directory: Path, manifest: _Manifest) -> list[tuple[str, Path]]:
    """Return each example's label and path prefix, in the order of teaching."""
    ranks = {name: rank for rank, name in enumerate(manifest.labels)}
    paths = sorted(directory.glob("[!.]*/"), key=lambda p: (ranks.get(p.name, len(ranks)), p))
    examples = [
        (manifest.labels.get(path.name, path.name), stem)
        for path in paths
        for stem in _list_stems(path)
    ]
    if not examples:
        raise InputError(f"{directory} has no examples, such as mug/1{_EXAMPLE_SUFFIX}")
    return examples


def _read_lesson(label: str, stem: Path, options: SourceOptions) -> Lesson:
    path = Path(f"{stem}{_EXAMPLE_SUFFIX}")
    fields = _read_json(path, _ExampleFile)
    pose = Pose.from_json(json.dumps(fields.pose), str(path)) if fields.pose else None
    frame = options.apply_overrides(read_frame_files(stem, fields))
    return Lesson(label, frame, None, fields.group, fields.camera, pose)


def _write_classes(model: Model, directory: Path, progress: Progress) -> int:
    manifest = _Manifest(settings=model.get_settings())
    examples_by_label = {label: model.list_examples(label) for label in model.list_labels()}
    done, total = 0, sum(map(len, examples_by_label.values()))
    used_names = {MANIFEST_NAME}
    for label, examples in examples_by_label.items():
        name = _choose_directory_name(label, used_names)
        manifest.labels[name] = label
        class_directory = directory / name
        class_directory.mkdir()
        if (mesh := model.get_mesh(label)) is not None:
            (class_directory / _MESH_NAME).write_bytes(mesh.to_bytes())
        if grasp := model.get_grasp(label):
            grasp.save(class_directory / _GRASP_NAME)
        for example in examples:
            stem = class_directory / f"{example.id:06}"
            frame = replace(model.get_example_frame(example.id), time_s=example.time_s)
            fields = _ExampleFile(
                **vars(write_frame_files(stem, frame)),
                group=example.group,
                camera=example.camera,
                pose=example.pose and example.pose.fields(),
            )
            _write_json(Path(f"{stem}{_EXAMPLE_SUFFIX}"), fields)
            done += 1
            progress("Exporting", done, total)
    _write_json(directory / MANIFEST_NAME, manifest)
    return total


def _choose_directory_name(label: str, used_names: set[str]) -> str:
    """Return a portable name for `label` that is unique even on a case-insensitive file system."""
    name = _UNPORTABLE_CHARACTERS.sub("_", label[:_MAX_DIRECTORY_NAME_LENGTH])
    while name.casefold() in used_names:
        name += f" ({len(used_names)})"
    used_names.add(name.casefold())
    return name


def _list_stems(class_directory: Path) -> list[Path]:
    """Return the path prefix of each example, and refuse depth files that belong to none."""
    names = [path.name for path in class_directory.glob("[!.]*")]
    stems = {name.removesuffix(_EXAMPLE_SUFFIX) for name in names if name.endswith(_EXAMPLE_SUFFIX)}
    for name in names:
        is_depth = "depth" in name.lower() and name.rpartition("_")[0] not in stems
        if is_depth or (class_directory / name).is_dir():
            raise InputError(
                f"{class_directory / name} is not an exported example, which has a file named "
                f"*{_EXAMPLE_SUFFIX}: teach other frames from a directory of their own"
            )
    return [class_directory / stem for stem in sorted(stems, key=get_natural_sort_key)]


def _read_json(path: Path, schema: type[_Schema]) -> _Schema:
    return validate_fields(schema, parse_json_object(path.read_bytes(), str(path)), str(path))


def _write_json(path: Path, fields: BaseModel) -> None:
    path.write_text(fields.model_dump_json(indent=2, exclude_none=True) + "\n", "utf-8")
