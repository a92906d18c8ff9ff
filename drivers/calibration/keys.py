"""Interpret the keys of a calibration document: intrinsics, extrinsics and the depth unit.

Programs disagree on names, so a camera matrix is recognised by its structure, and other values by
their key without case, separators or words such as `camera`.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from ..codecs.depth_encodings import parse_depth_encoding
from ..codecs.depth_units import check_scale
from ..codecs.frame_decoder import make_lens
from ..codecs.image_decoder import RawLayout
from ..errors import InputError
from ..file_roles import is_calibration_name, is_named_aligned
from ..lens import Lens
from .calibration_file import CalibrationFile, CameraRole, Extrinsics, Intrinsics, Size, StatedScale
from .documents import Section, convert_to_json, parse_numbers

CAMERA_JSON = "camera.json"
"""Rangesight's own file. It is validated strictly, since it was written for this program."""

_ALIASES_BY_FIELD = {
    "fx": "fx flx focalx focallengthx focallength",
    "fy": "fy fly focaly focallengthy",
    "cx": "cx ppx mx u0 centerx centrex principalpointx",
    "cy": "cy ppy my v0 centery centrey principalpointy",
    "centre": "principalpoint pp",
    "width": "width w xres resolutionx cols",
    "height": "height h yres resolutiony",
    "size": "size resolution",
    "distortion": "distortion d dist coeffs distcoeffs distcoef distortioncoefficients "
    "distortioncoeffs",
    "model": "distortionmodel model",
    "projection": "p projectionmatrix",
    "rotation": "rotation r rotationmatrix",
    "translation": "translation t translationm translationmm translationvector",
    "format": "format",
    "image_kind": "kind",
    "depth_encoding": "encoding",
    **{name: name for name in ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")},
}
_FIELD_BY_ALIAS = {
    alias: name for name, aliases in _ALIASES_BY_FIELD.items() for alias in aliases.split()
}
_ROLE_BY_WORD: dict[str, CameraRole] = {
    **dict.fromkeys(("depth", "ir", "infrared", "tof"), "depth"),
    **dict.fromkeys(("color", "colour", "rgb"), "colour"),
}
_STOP_WORDS = {"camera", "camera1", "cam", "image", "img", "intrinsic", "intrinsics", "in"}
_STOP_WORDS |= {"pixels"}
_OTHER_SENSOR_WORDS = {"right", "fisheye", "imu", "gyro", "accel", "new", "optimal", "inv"}
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+")
_SCALE_KEY = re.compile(
    r"(png|integer|m|rgbd|camera)?depth(map|unit)?(scal(e|ing)(factor)?|units?|factor|shift)"
    r"(m|mm|meters|metres)?|(scale|factor)depth"
)
_DIRECTION = re.compile(r"(depth|ir)(to|2)(colou?r|rgb)|(?P<inverse>colou?r|rgb)(to|2)(depth|ir)")
_RELEVANT_KEY = re.compile("scale|factor|unit|focal|fov|distort|intrinsic|skew", re.IGNORECASE)
"""In another program's file, the unused keys that are worth reporting."""
_FISHEYE_MODEL = re.compile("fisheye|equidistant|kannala|ftheta", re.IGNORECASE)
_METRES_BY_UNIT_NAME = {"m": 1.0, "meter": 1.0, "metre": 1.0, "cm": 0.01, "mm": 0.001}
_METRES_BY_UNIT_NAME |= {"millimeter": 0.001, "millimetre": 0.001}
_MILLIMETRES_PER_UNIT = (0.05, 10.0)
"""As metres per unit of an integer these are absurd. Larger values are units per metre."""
_MIN_FOCAL_RATIO = 0.2
"""fx over cx, for a field of view of 157 degrees."""
_MAX_NESTING = 4
_MAX_REPORTED_KEY_COUNT = 8
_MAX_BASELINE_M = 0.5
"""Two lenses of one camera are nearer than this. A larger translation is in millimetres."""
_MIN_ROTATION_DIAGONAL = 0.9
"""Two lenses of one camera look the same way; a pose in the world seldom does."""


class _Entry(NamedTuple):
    key: str
    """The whole path, as the file spells it."""
    value: Any


class _Scope(NamedTuple):
    """Where a value stands: the keys above it, and the camera that they name."""

    path: tuple[str, ...]
    role: CameraRole


_Fields = dict[str, _Entry]


def interpret_document(document: Section, name: str, is_bop_row: bool = False) -> CalibrationFile:
    """Return what `document` states. Raises `InputError` for an invalid value of a known key."""
    try:
        if "CalibrationInformation" in dict(document):
            return CalibrationFile(name, k4a_json=convert_to_json(document))
        return _Interpreter(name, is_bop_row).interpret(document)
    except RecursionError:
        raise InputError(f"{name} is nested too deeply") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def is_camera_json(name: str) -> bool:
    return PurePath(name).name.lower() == CAMERA_JSON


class _Interpreter:
    """Collects the fields of one document by scope, then builds its `CalibrationFile`."""

    def __init__(self, name: str, is_bop_row: bool) -> None:
        self._file = CalibrationFile(name)
        self._stem = PurePath(name).stem
        self._is_camera_json = is_camera_json(name)
        self._is_named_calibration = is_calibration_name(PurePath(name).name)
        self._is_bop_row = is_bop_row
        self._fields: dict[_Scope, _Fields] = defaultdict(dict)
        self._matrices: list[tuple[_Scope, str, Lens]] = []
        self._transforms: list[tuple[_Scope, str, np.ndarray]] = []
        self._scale_entries: list[_Entry] = []
        self._unused_keys: list[str] = []

    def interpret(self, document: Section) -> CalibrationFile:
        file = self._file
        self._collect(document, _Scope((), _get_role(self._stem)))
        file.intrinsics = list(self._build_intrinsics())
        file.extrinsics = list(self._build_extrinsics())
        for entry in self._scale_entries:
            scale = self._build_scale(entry)
            # In a file of other settings, a value near 1 may be any multiplier.
            if scale.may_be_millimetres and not (file.intrinsics or self._is_named_calibration):
                self._unused_keys.append(entry.key)
            else:
                file.scales.append(scale)
        for scope, fields in self._fields.items():
            self._read_settings(scope, fields)
        if self._is_camera_json and document and file.is_empty and not file.notes:
            raise InputError("it has none of the keys fx, fy, cx, cy, depth_scale and image_kind")
        if self._unused_keys:
            keys = ", ".join(repr(key[:40]) for key in self._unused_keys[:_MAX_REPORTED_KEY_COUNT])
            file.notes.append(f"ignored {keys} in {PurePath(file.name).name}: unknown or invalid")
        return file

    def _collect(self, section: Section, parent: _Scope) -> None:
        for key, value in section:
            words = _split_key(key)
            if value in (None, "") or not _OTHER_SENSOR_WORDS.isdisjoint(words):
                continue
            entry = _Entry(".".join((*parent.path, " ".join(key.split()).strip(" =:,;"))), value)
            scope = parent._replace(role=_get_role(key) or parent.role)
            numbers = parse_numbers(value)
            if words == ["roi"] and isinstance(value, Section):
                self._fields[scope]["roi"] = entry
            elif isinstance(value, Section) and numbers is None:
                if len(parent.path) < _MAX_NESTING:
                    self._collect(value, scope._replace(path=(*parent.path, key)))
            elif _is_scale_key(words, scope):
                self._scale_entries.append(entry)
            else:
                self._collect_value(scope, words, entry, numbers or [])

    def _collect_value(
        self, scope: _Scope, words: list[str], entry: _Entry, numbers: list[float]
    ) -> None:
        if words[1:] == ["d"]:  # As in NYU's fx_d.
            scope, words = scope._replace(role="depth"), words[:1]
        alias = "".join(w for w in words if w not in _STOP_WORDS and w not in _ROLE_BY_WORD)
        field = _FIELD_BY_ALIAS.get(alias)
        is_named_intrinsics = any(word.startswith("intrinsic") for word in words) or alias == "k"
        if field != "projection" and (lens := _parse_camera_matrix(numbers, is_named_intrinsics)):
            self._matrices.append((scope, entry.key, lens))
        elif len(numbers) == 16 and self._get_direction(scope, entry.key) is not None:
            self._transforms.append((scope, entry.key, np.reshape(numbers, (4, 4))))
        elif field:
            previous = self._fields[scope].setdefault(field, entry)
            if (
                field in ("fx", "fy", "cx", "cy")
                and (parse_numbers(previous.value) or []) != numbers
                and previous is not entry
            ):
                raise InputError(f"{previous.key} and {entry.key} give different values")
        elif alias == "scale" and len(numbers) == 1 and 100 <= numbers[0] <= 1e5:
            self._scale_entries.append(entry)  # Units per metre, as in Replica.
        elif (
            is_named_intrinsics
            or _RELEVANT_KEY.search(entry.key.rpartition(".")[2])
            or (self._is_camera_json and numbers and not alias.endswith("w2c"))
        ):
            self._unused_keys.append(entry.key)

    def _build_intrinsics(self) -> Iterator[Intrinsics]:
        lenses = list(self._matrices)
        for scope, fields in self._fields.items():
            focal_px = _get_numbers(fields, "fx", 1, 2) + _get_numbers(fields, "fy", 1)
            centre_px = _get_numbers(fields, "centre", 2) or [
                (_get_numbers(fields, name, 1) or [None])[0] for name in ("cx", "cy")
            ]
            fx, fy = (*focal_px, None, None)[:2]
            if lens := make_lens(fx, fy, centre_px[0], centre_px[1]):
                key = (fields.get("fx") or fields["fy"]).key
                if self._is_camera_json or self._is_in_pixels(lens, key):
                    lenses.append((scope, key, lens))
                else:
                    self._unused_keys.append(key)
            elif self._is_camera_json and centre_px[0] is not None and centre_px[1] is not None:
                self._file.centre_px = centre_px[0], centre_px[1]
        for scope, key, lens in lenses:
            origin = f"{self._file.name} ({key})" if len(lenses) > 1 else self._file.name
            if intrinsics := self._complete_intrinsics(Intrinsics(origin, lens, scope.role), scope):
                yield intrinsics

    def _is_in_pixels(self, lens: Lens, key: str) -> bool:
        """Rule out a focal length in millimetres, and a force called fx."""
        if lens.cx is None:
            return self._is_named_calibration and key.lower().endswith(("fx", "fy"))
        return lens.fx > _MIN_FOCAL_RATIO * lens.cx

    def _complete_intrinsics(self, intrinsics: Intrinsics, scope: _Scope) -> Intrinsics | None:
        """Add the size and the distortion that stand beside or above a lens."""
        fields: _Fields = {}
        # A size without a role is not assumed to be that of a second, colour camera.
        roles = ("colour",) if scope.role == "colour" else (scope.role, None)
        for other, other_fields in sorted(self._fields.items(), key=lambda item: item[0] == scope):
            is_related = other.path == scope.path[: len(other.path)] or (
                other.path[:-1] == scope.path and "dist" in other.path[-1].lower()
            )
            if is_related and other.role in roles:
                fields |= other_fields
        if "model" in fields and _FISHEYE_MODEL.search(str(fields["model"].value)):
            self._file.notes.append(
                f"ignored the intrinsics in {PurePath(self._file.name).name}: "
                "fisheye distortion models are not supported"
            )
            return None
        lens, size = replace(intrinsics.lens, distortion=_get_distortion(fields)), _get_size(fields)
        projection = "projection" in fields and parse_numbers(fields["projection"].value)
        rectified_lens = _parse_camera_matrix(projection or [], is_named_intrinsics=False)
        if roi := "roi" in fields and _parse_roi(fields["roi"].value):
            lens, size = lens.cropped(roi), (roi[2] - roi[0], roi[3] - roi[1])
            rectified_lens = rectified_lens and rectified_lens.cropped(roi)
        return intrinsics._replace(
            lens=lens,
            size=size,
            rectified_lens=rectified_lens,
            may_be_cropped=self._is_camera_json or self._is_bop_row,
        )

    def _get_direction(self, scope: _Scope, key: str) -> int | None:
        """Return 1 for depth to colour, -1 for the inverse, and None for any other transform."""
        name = re.sub(r"[\W_]", "", f"{self._stem} {key}").lower()
        if direction := _DIRECTION.search(name):
            return -1 if direction["inverse"] else 1
        return 1 if "extrinsic" in name and "pose" not in name else None

    def _build_extrinsics(self) -> Iterator[Extrinsics]:
        transforms = [
            (self._get_direction(scope, key), key, matrix)
            for scope, key, matrix in self._transforms
        ]
        roles = {item.role for item in self._file.intrinsics}
        has_both_cameras = "colour" in roles and len(roles) > 1
        for scope, fields in self._fields.items():
            if "rotation" in fields and "translation" in fields:
                key = fields["rotation"].key
                if direction := self._get_direction(scope, key) or int(has_both_cameras):
                    transforms.append((direction, key, _build_transform(fields)))
        for direction, key, matrix in transforms:
            matrix = matrix.T if matrix[3, :3].any() else matrix  # Stored by columns.
            rotation, translation = matrix[:3, :3], matrix[:3, 3]
            if np.abs(translation).max() > _MAX_BASELINE_M:
                translation = translation / 1000
            if not (
                rotation.diagonal().min() > _MIN_ROTATION_DIAGONAL
                and np.abs(rotation).max() < 1.1
                and np.abs(translation).max() <= _MAX_BASELINE_M
            ):
                self._unused_keys.append(key)
            elif direction == 1:
                yield Extrinsics(self._file.name, rotation, translation)
            else:
                yield Extrinsics(self._file.name, rotation.T, -rotation.T @ translation)

    def _build_scale(self, entry: _Entry) -> StatedScale:
        origin = f"{self._file.name} ({entry.key})"
        if unit_m := _METRES_BY_UNIT_NAME.get(str(entry.value).strip().lower().removesuffix("s")):
            return StatedScale(origin, unit_m)
        (value,) = _get_numbers({"scale": entry}, "scale", 1)
        has_size = any("width" in fields for fields in self._fields.values())
        is_foreign = not self._is_camera_json or entry.key != "depth_scale" or self._matrices
        if _MILLIMETRES_PER_UNIT[0] <= value <= _MILLIMETRES_PER_UNIT[1]:
            if is_foreign or has_size:  # BOP's camera.json has a size; ours needs none.
                return StatedScale(origin, value, may_be_millimetres=True)
        elif value > _MILLIMETRES_PER_UNIT[1] and is_foreign:
            # librealsense's advanced mode gives its depth units in micrometres.
            is_micrometres = "".join(_split_key(entry.key)).endswith("depthunits")
            value = value * 1e-6 if is_micrometres else 1 / value
        check_scale(value)
        return StatedScale(origin, value)

    def _read_settings(self, scope: _Scope, fields: _Fields) -> None:
        file = self._file
        if "format" in fields and (size := _get_size(fields)):
            file.raw_layouts[scope.role] = RawLayout(*size, str(fields["format"].value).upper())
        if self._is_camera_json and not scope.path:
            if "image_kind" in fields and "image" in fields["image_kind"].key.lower():
                file.image_kind = str(fields["image_kind"].value)
            if "depth_encoding" in fields and scope.role == "depth":
                file.depth_encoding = parse_depth_encoding(str(fields["depth_encoding"].value))


def _split_key(key: str) -> list[str]:
    # `PPx` and `Fx` are single words, unlike `depthScale`.
    return [word.lower() for word in _WORD.findall(key.replace("PP", "pp"))]


def _get_role(key: str) -> CameraRole:
    """Return the camera that `key` names. Aligned depth has the colour camera's lens."""
    words = (word.rstrip("0123456789") for word in _split_key(key))
    roles: set[CameraRole] = {_ROLE_BY_WORD[word] for word in words if word in _ROLE_BY_WORD}
    if roles and is_named_aligned(key) and "extrinsic" not in key.lower():
        return "colour" if "colour" in roles else None
    return roles.pop() if len(roles) == 1 else None


def _is_scale_key(words: list[str], scope: _Scope) -> bool:
    prefix = "depth" if scope.role == "depth" and "depth" not in words else ""
    return bool(_SCALE_KEY.fullmatch(prefix + "".join(words)))


def _get_numbers(fields: _Fields, name: str, *allowed_counts: int) -> list[float]:
    """Return the numbers of the field `name`; none if it is absent."""
    if name not in fields:
        return []
    key, value = fields[name]
    numbers = parse_numbers(value)
    if numbers is None or len(numbers) not in allowed_counts:
        expected = "a number" if 1 in allowed_counts else f"{allowed_counts[-1]} numbers"
        raise InputError(f"{key} is {repr(value)[:60]}; expected {expected}")
    return numbers


def _parse_camera_matrix(numbers: list[float], is_named_intrinsics: bool) -> Lens | None:
    """Return the lens of a 3x3, 3x4 or 4x4 camera matrix, stored by rows or by columns."""
    if len(numbers) == 4 and is_named_intrinsics and min(numbers[:2]) > 1:
        return Lens(numbers[0], numbers[1], numbers[2], numbers[3])
    if len(numbers) not in (9, 12, 16):
        return None
    stored = np.reshape(numbers, (-1, 3 if len(numbers) == 9 else 4))[:3, :3]
    for (fx, skew, cx), (zero, fy, cy), last_row in (stored.tolist(), stored.T.tolist()):
        # A focal length near 1 is a rotation, or is normalised by an unknown image size.
        if last_row == [0, 0, 1] and zero == 0 and min(fx, fy) > 2 and abs(skew) < 0.01 * fx:
            return Lens(fx, fy, cx, cy)
    return None


def _get_size(fields: _Fields) -> Size | None:
    size = [parse_numbers(fields[name].value) for name in ("width", "height") if name in fields]
    sides = parse_numbers(size or ("size" in fields and fields["size"].value)) or []
    if len(sides) != 2 or not all(1 <= side < 1e6 for side in sides):
        return None
    return int(sides[0]), int(sides[1])


def _get_distortion(fields: _Fields) -> tuple[float, ...]:
    """Return coefficients in OpenCV's order; none if all are 0."""
    if "distortion" in fields and isinstance(fields["distortion"].value, list):
        coefficients = _get_numbers(fields, "distortion", *range(15))
    else:
        names = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
        values = [parse_numbers(fields[name].value) if name in fields else None for name in names]
        coefficients = [value[0] if value and len(value) == 1 else 0.0 for value in values]
        coefficients = coefficients if any(coefficients[5:]) else coefficients[:5]
    return tuple(coefficients) if any(coefficients) else ()


def _parse_roi(section: Section) -> tuple[int, int, int, int] | None:
    """Return the region of interest of a ROS `CameraInfo` as a box; None for the whole image."""
    values = [dict(section).get(key) for key in ("x_offset", "y_offset", "width", "height")]
    numbers = parse_numbers(values) or []
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)) or min(numbers[2:]) < 1:
        return None
    left, top, width, height = map(int, numbers)
    return left, top, left + width, top + height


def _build_transform(fields: _Fields) -> np.ndarray:
    """Return the 4x4 matrix of a rotation and a translation; zeros if they have other shapes."""
    stored = fields["rotation"].value
    rotation, translation = parse_numbers(stored), parse_numbers(fields["translation"].value)
    matrix = np.zeros((4, 4))
    if rotation and translation and (len(rotation), len(translation)) == (9, 3):
        # librealsense writes `rotation` as a flat list by columns; OpenCV and ROS's `R`, by rows.
        is_flat = not isinstance(stored, Section) and len(stored) == 9
        is_column_major = is_flat and fields["rotation"].key.lower().endswith("rotation")
        matrix[:3, :3] = np.reshape(rotation, (3, 3), order="F" if is_column_major else "C")
        matrix[:3, 3] = translation
    return matrix
