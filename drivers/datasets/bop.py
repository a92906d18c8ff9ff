"""The BOP layout: scenes with visible masks and object poses, and a mesh for each object.

The format is described in the BOP toolkit's docs/bop_datasets_format.md. Lengths are millimetres.
"""

from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, RootModel

from ..codecs.depth_units import MILLIMETRE
from ..codecs.frame_decoder import decode_mask
from ..codecs.image_decoder import read_file
from ..errors import InputError
from ..frame import Frame
from ..source_types import SourceOptions
from ..validation import parse_json_object, validate_fields
from .annotations import (
    AnnotatedDataset,
    AnnotatedPixels,
    AnnotatedPose,
    AnnotatedScene,
    Annotation,
    Instance,
    MeshFile,
    build_instance,
    fill_box,
)
from .capture_reader import CaptureReader
from .directory_listing import CaseInsensitiveDirectory, list_image_names, list_subdirectories
from .file_pairing import Capture

_POSES_FILE = "scene_gt.json"
_VISIBILITY_FILE = "scene_gt_info.json"
_MODELS_FILE = "models_info.json"
# In order of preference. T-LESS has no `models`; `models_eval` is resampled for error metrics.
_MODEL_DIRECTORIES = ("models", "models_cad", "models_reconst", "models_eval")
_ROTATION_TOLERANCE = 0.02
"""The largest deviation from orthonormality: published rotations are rounded to a few digits."""

_Value = TypeVar("_Value")
_Numbers = Annotated[
    list[FiniteFloat], BeforeValidator(lambda value: np.ravel(np.array(value, object)).tolist())
]


class _PoseRow(BaseModel):
    obj_id: Annotated[int, Field(ge=0)]
    cam_R_m2c: Annotated[_Numbers, Field(min_length=9, max_length=9)]
    cam_t_m2c: Annotated[_Numbers, Field(min_length=3, max_length=3)]


class _VisibilityRow(BaseModel):
    visib_fract: FiniteFloat = 1.0
    bbox_visib: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None


class _ModelRow(BaseModel, coerce_numbers_to_str=True, str_strip_whitespace=True):
    name: str | None = None
    diameter: FiniteFloat | None = None


def find_scene_directories(path: Path) -> list[Path]:
    """Return the annotated scenes of the split or scene at `path`; none if it is neither."""
    if not path.is_dir():
        return []
    if _is_scene(path):
        return [path]
    subdirectories = list_subdirectories(path)
    scenes = [scene for scene in subdirectories if _is_scene(scene)]
    if not scenes and any(child.name.lower() in _MODEL_DIRECTORIES for child in subdirectories):
        splits = [
            str(split)
            for split in subdirectories
            if any(map(_is_scene, list_subdirectories(split)))
        ]
        if splits:
            raise InputError(f"{path} is a BOP data set; expected one split: {', '.join(splits)}")
    return scenes


def read_split(scene_directories: list[Path], options: SourceOptions) -> AnnotatedDataset:
    """Read the annotations of `scene_directories`, which share one directory of models."""
    models_directory = _find_models_directory(scene_directories[0])
    model_files = models_directory and CaseInsensitiveDirectory(models_directory)
    models = _read_table(model_files.resolve_name(_MODELS_FILE), _ModelRow) if model_files else {}
    readers = [_SceneReader(directory, models, options) for directory in scene_directories]
    scenes = [scene for reader in readers for scene in reader.list_scenes()]
    if not scenes:
        raise InputError(f"{scene_directories[0] / _POSES_FILE} lists no frames")
    shown_ids = {annotation.category_id for scene in scenes for annotation in scene.annotations}
    category_ids, meshes = {}, {}
    for object_id in sorted(shown_ids | models.keys()):
        label = _get_label(object_id, models)
        if category_ids.setdefault(label, object_id) != object_id:
            raise InputError(
                f"{_MODELS_FILE} gives objects {category_ids[label]} and {object_id} the same "
                f"name, {label!r}; expected one name for each mesh"
            )
        mesh_path = model_files and model_files.resolve_name(f"obj_{object_id:06d}.ply")
        if object_id in shown_ids and mesh_path and mesh_path.is_file():
            diameter_mm = models.get(object_id, _ModelRow()).diameter
            meshes[label] = MeshFile(mesh_path, MILLIMETRE, diameter_mm and diameter_mm / 1000)

    def list_files() -> list[Path]:
        paths = [path for reader in readers for path in reader.list_files()]
        return paths + (list(models_directory.iterdir()) if models_directory else [])

    return AnnotatedDataset("bop", scenes, category_ids, list_files, meshes)


class _SceneReader:
    """Reads the frames of one scene directory."""

    def __init__(
        self, directory: Path, models: dict[int, _ModelRow], options: SourceOptions
    ) -> None:
        self._directory = directory
        self._name = directory.resolve().name if directory.name in ("", "..") else directory.name
        self._models = models
        self._options = options
        resolve_name = CaseInsensitiveDirectory(directory).resolve_name
        self._poses = _read_table(resolve_name(_POSES_FILE), list[_PoseRow])
        self._visibility = _read_table(resolve_name(_VISIBILITY_FILE), list[_VisibilityRow])
        self._depth_paths = _index_images(resolve_name("depth"))
        self._image_paths = _index_images(resolve_name("rgb")) or _index_images(
            resolve_name("gray")
        )
        self._visible_masks, self._amodal_masks = (
            CaseInsensitiveDirectory(path) if path.is_dir() else None
            for path in map(resolve_name, ("mask_visib", "mask"))
        )
        if not self._depth_paths:
            raise InputError(f"{directory / 'depth'} has no depth images, such as 000000.png")
        self._reader = CaptureReader(resolve_name("depth"), options)

    def list_scenes(self) -> list[AnnotatedScene]:
        """List the annotated frames that are on disk: a subset often keeps the full tables."""
        scenes = []
        for image_id in sorted(self._poses.keys() & self._depth_paths.keys()):
            annotations = self._build_annotations(image_id)
            name = f"{self._name}/depth/{Path(self._depth_paths[image_id]).name}"
            load = partial(self._load_scene, image_id, name, annotations)
            scene_id = int(self._name) if self._name.isdecimal() else None
            scenes.append(AnnotatedScene(name, self._name, image_id, annotations, load, scene_id))
        return scenes

    def list_files(self) -> list[Path]:
        paths = []
        for path in self._directory.iterdir():
            if path.name.lower().startswith(("scene_", "mask")):
                paths += path.iterdir() if path.is_dir() else [path]
        for image_id in self._depth_paths:
            paths += self._reader.list_files(self._get_capture(image_id))
        return paths

    def _get_capture(self, image_id: int) -> Capture:
        return Capture(self._depth_paths[image_id], self._image_paths.get(image_id))

    def _get_visibility(self, image_id: int) -> list[_VisibilityRow]:
        object_count = len(self._poses[image_id])
        rows = self._visibility.get(image_id, [_VisibilityRow()] * object_count)
        if len(rows) != object_count:
            raise InputError(
                f"{self._directory / _VISIBILITY_FILE} lists {len(rows)} objects for frame "
                f"{image_id}; expected {object_count}, as in {_POSES_FILE}"
            )
        return rows

    def _build_annotations(self, image_id: int) -> tuple[Annotation, ...]:
        annotations = []
        for row, visibility in zip(
            self._poses[image_id], self._get_visibility(image_id), strict=True
        ):
            rotation = np.reshape(row.cam_R_m2c, (3, 3)).clip(-2, 2)
            if np.abs(rotation @ rotation.T - np.eye(3)).max() > _ROTATION_TOLERANCE:
                raise InputError(
                    f"{self._directory / _POSES_FILE}: cam_R_m2c of object {row.obj_id} in frame "
                    f"{image_id} is not a rotation matrix"
                )
            pose = AnnotatedPose(rotation, np.array(row.cam_t_m2c) * MILLIMETRE)
            label = _get_label(row.obj_id, self._models)
            annotations.append(Annotation(label, row.obj_id, visibility.visib_fract, pose=pose))
        return tuple(annotations)

    def _load_scene(
        self, image_id: int, name: str, annotations: tuple[Annotation, ...]
    ) -> tuple[Frame, list[Instance]]:
        frame, image_grid = self._reader.read_with_image_grid(
            self._get_capture(image_id), name=name
        )
        instances = []
        for index, annotation in enumerate(annotations):
            mask, is_box = self._read_pixels(image_id, index, image_grid.size)
            instances.append(build_instance(annotation, image_grid.resample_mask(mask), is_box))
        return self._options.apply_overrides(frame), list(filter(None, instances))

    def _read_pixels(self, image_id: int, index: int, size: tuple[int, int]) -> AnnotatedPixels:
        """Read the visible mask or, without one, a box: `mask/` includes occluded pixels."""
        file_name = f"{image_id:06d}_{index:06d}.png"
        if masks := self._visible_masks:
            return AnnotatedPixels(_read_mask(masks.resolve_name(file_name)), is_box=False)
        if box := self._get_visibility(image_id)[index].bbox_visib:
            return fill_box(box, size)
        if masks := self._amodal_masks:
            return AnnotatedPixels(_read_mask(masks.resolve_name(file_name)), is_box=True)
        raise InputError(
            f"{self._directory} has no mask_visib/, mask/ or {_VISIBILITY_FILE}, so the pixels of "
            "its objects are unknown: generate them with the BOP toolkit's calc_gt_masks.py"
        )


def _is_scene(directory: Path) -> bool:
    return CaseInsensitiveDirectory(directory).resolve_name(_POSES_FILE).is_file()


def _read_mask(path: Path) -> np.ndarray:
    if not path.is_file():
        raise InputError(f"{path} does not exist, but {_POSES_FILE} lists its object")
    return decode_mask(read_file(path), str(path))


def _get_label(object_id: int, models: dict[int, _ModelRow]) -> str:
    return models.get(object_id, _ModelRow()).name or f"obj_{object_id:06d}"


def _find_models_directory(scene_directory: Path) -> Path | None:
    """Look beside the scene, then beside its split. Either may be a symbolic link."""
    parents = (*scene_directory.absolute().parents[:2], *scene_directory.resolve().parents[:2])
    for parent in map(CaseInsensitiveDirectory, parents):
        for directory in map(parent.resolve_name, _MODEL_DIRECTORIES):
            if any(p.name.lower().startswith((_MODELS_FILE, "obj_")) for p in directory.glob("*")):
                return directory
    return None


def _read_table(path: Path, row_type: type[_Value]) -> dict[int, _Value]:
    """Read a JSON object whose keys are numbers; an empty one if `path` does not exist."""
    if not path.is_file():
        return {}
    fields = parse_json_object(path.read_bytes(), str(path))
    return validate_fields(RootModel[dict[int, row_type]], fields, str(path)).root


def _index_images(directory: Path) -> dict[int, str]:
    """Return the paths of the images in `directory` by frame number."""
    names = sorted(list_image_names(directory)) if directory.is_dir() else []
    stems = ((name.partition(".")[0], name) for name in names)
    return {int(stem): str(directory / name) for stem, name in stems if stem.isdecimal()}
