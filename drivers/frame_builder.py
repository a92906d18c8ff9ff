"""Build a Frame from decoded layers and calibration files, for files on disk and in a request."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

import cv2
import numpy as np

from .calibration import resolution
from .calibration.alignment import Alignment, assess_alignment
from .calibration.calibration_file import CalibrationFile, Intrinsics, Size
from .calibration.documents import parse_document
from .calibration.k4a_calibration import select_k4a_modes
from .calibration.keys import interpret_document
from .calibration.registration import ImageCameraCalibration, register_image
from .calibration.resolution import format_size, has_same_aspect
from .codecs import depth_encodings, frame_decoder, kinect_disparity
from .codecs.depth_encodings import DepthEncoding
from .codecs.depth_units import MILLIMETRE, DepthUnits, check_stated_scale, convert_to_metres
from .codecs.image_decoder import RawLayout
from .codecs.numpy_files import NPZ_MAGIC, list_npz_roles
from .errors import InputError
from .file_roles import is_named_aligned
from .frame import MAX_PIXELS, Box, Frame, ImageKind
from .lens import Lens
from .source_types import NO_OPTIONS, SourceOptions

_MAX_SAME_LENS_DISAGREEMENT = 0.002
"""About a pixel at 640x480. Calibrations that differ by more are of two lenses."""
_MIN_DISTINCT_LENS_DISAGREEMENT = 0.05
"""Lenses that differ by this much cannot give coinciding edges unless depth was registered."""
_MISALIGNED_NOTE = (
    "the colour image is not registered to depth: their edges are misaligned, so colour features "
    "are unreliable. Give both cameras' intrinsics and their extrinsics"
)
_OTHER_LENS_NOTE = "colour is left out: it comes from another lens, and no extrinsics are stored"
_ALIGNED_NOTE = "depth is registered to colour, so the colour camera's intrinsics are used"


class Layers(NamedTuple):
    """The decoded files of one capture, each at its own resolution."""

    depth: np.ndarray
    """In stored units, (H, W)."""
    image: np.ndarray | None = None
    mask: np.ndarray | None = None
    image_kind: ImageKind | None = None
    depth_name: str = ""
    """The depth file's directory and name, which may say that it is aligned or rectified."""


class ImageGrid(NamedTuple):
    """The pixel grid of a frame's original image, on which annotations are drawn."""

    size: Size
    resample_mask: Callable[[np.ndarray], np.ndarray]
    """Moves a bool mask from this grid, at any resolution, to the depth grid."""


class _Cameras(NamedTuple):
    """The depth lens, and how the image relates to it."""

    lens: Lens | None
    notes: tuple[str, ...]
    image_camera: ImageCameraCalibration | None = None
    """Set where the image must be registered."""
    excludes_image: bool = False


class FrameBuilder:
    """Builds the frames of one camera. Its unit and its alignment are each assessed once."""

    def __init__(
        self, options: SourceOptions = NO_OPTIONS, integer_default: float = MILLIMETRE
    ) -> None:
        self._options = options
        self._integer_default = integer_default
        self._units_by_scale: dict[float | None, DepthUnits] = {}
        self._checked_scales: set[tuple[float | None, bool]] = set()
        self._alignment = Alignment.UNKNOWN

    def build_frame(
        self,
        layers: Layers,
        files: Sequence[CalibrationFile] = (),
        assumed: tuple[str, ...] = (),
        **fields: Any,
    ) -> tuple[Frame, ImageGrid]:
        """Return the frame on the depth grid, and the grid of its original image."""
        size = _get_size(layers.depth)
        encoding = self._select_encoding(layers.depth, files)
        cameras = self._resolve_cameras(layers, files)
        if encoding == "kinect-disparity":
            cameras = _add_kinect_defaults(cameras, layers)
        notes = (*assumed, *cameras.notes, *(note for file in files for note in file.notes))
        fields |= {"lens": cameras.lens, "assumed": tuple(dict.fromkeys(notes))}
        image_size = size if layers.image is None else _get_size(layers.image)
        mask = layers.mask
        if mask is not None and not (cameras.image_camera and _get_size(mask) != size):
            fields["mask"], mask = _resample(mask, size, "mask"), None
        if image_size == size and not (cameras.image_camera or cameras.excludes_image):
            fields |= {"image": layers.image, "image_kind": layers.image_kind}
        frame = self._convert_depth(layers.depth, encoding, files, fields)
        image_grid = _build_image_grid(frame, cameras, image_size)
        if mask is not None:
            frame = replace(frame, mask=image_grid.resample_mask(mask))
        return self._attach_image(frame, layers, cameras), image_grid

    def _select_encoding(
        self, stored: np.ndarray, files: Sequence[CalibrationFile]
    ) -> DepthEncoding:
        names = (self._options.depth_encoding, *(file.depth_encoding for file in files))
        if encoding := depth_encodings.parse_depth_encoding(next(filter(None, names), None)):
            return encoding
        has_scale = self._options.depth_scale or any(file.scales for file in files)
        is_disparity = not has_scale and kinect_disparity.is_disparity(stored)
        return "kinect-disparity" if is_disparity else "linear"

    def _convert_depth(
        self,
        stored: np.ndarray,
        encoding: DepthEncoding,
        files: Sequence[CalibrationFile],
        fields: dict[str, Any],
    ) -> Frame:
        if encoding == "kinect-disparity":
            stored = depth_encodings.convert_to_uint16(stored, encoding)
            disparity = kinect_disparity.restore_byte_order(stored)
            return Frame(kinect_disparity.convert_to_metres(disparity), **fields)
        scale = self._options.depth_scale or resolution.resolve_scale(files, stored)
        if encoding == "sun-rgbd":
            stored = depth_encodings.convert_to_uint16(stored, encoding)
            stored, scale = depth_encodings.decode_sun_rgbd(stored), scale or MILLIMETRE
        if scale not in self._units_by_scale:
            self._units_by_scale[scale] = DepthUnits(scale, self._integer_default)
        frame = self._units_by_scale[scale].frame(stored, **fields)
        key = scale, stored.dtype.kind == "f"
        if scale and key not in self._checked_scales and check_stated_scale(stored, scale):
            self._checked_scales.add(key)
        if encoding == "radial":
            depth_m = depth_encodings.convert_radial_to_z(frame.depth_m, frame.lens)
            return replace(frame, depth_m=depth_m, depth_scale=None)
        return frame

    def _resolve_cameras(self, layers: Layers, files: Sequence[CalibrationFile]) -> _Cameras:
        size = _get_size(layers.depth)
        image_size = None if layers.image is None else _get_size(layers.image)
        files = [select_k4a_modes(file, size, image_size) for file in files]
        stated = [intrinsics for file in files for intrinsics in file.intrinsics]
        if "rect" in PurePath(layers.depth_name).name.lower():
            stated = [item._replace(lens=item.rectified_lens or item.lens) for item in stated]
        of_colour = [item for item in stated if item.role == "colour"]
        of_depth = [item for item in stated if item.role != "colour"]
        is_overridden = bool(self._options.fx or self._options.fy)

        def fit_to_depth(candidates: list[Intrinsics], *notes: str) -> _Cameras:
            lens, own_notes = resolution.resolve_lens(candidates, size, image_size, is_overridden)
            centre_px = next((file.centre_px for file in files if file.centre_px), None)
            if lens is None and centre_px and is_overridden:
                lens = Lens(1, 1, *centre_px)
            is_replaced = is_overridden and self._options.cx is not None
            notes = () if is_replaced else (*(notes if lens else ()), *own_notes)
            return _Cameras(self._options.override_lens(lens), notes)

        if of_colour and (not of_depth or is_named_aligned(layers.depth_name)):
            return fit_to_depth([item for item in stated if item.role != "depth"], _ALIGNED_NOTE)
        cameras = fit_to_depth(of_depth)
        has_colour = layers.image is not None and layers.image.ndim == 3
        if not (of_colour and image_size and has_colour and cameras.lens):
            return cameras
        colour_lens, colour_notes = resolution.resolve_lens(of_colour, image_size, None, True)
        if colour_lens is None:
            return cameras._replace(notes=cameras.notes + colour_notes)
        disagreement = resolution.compute_disagreement(
            cameras.lens, resolution.resize_lens(colour_lens, image_size, size)
        )
        # Recording scripts often save both calibrations although they register depth.
        if (
            has_same_aspect(size, image_size)
            and disagreement > _MIN_DISTINCT_LENS_DISAGREEMENT
            and self._assess_alignment(
                Frame(convert_to_metres(layers.depth, MILLIMETRE)), layers.image, is_exhaustive=True
            )
            is Alignment.ALIGNED
        ):
            return fit_to_depth(of_colour, _ALIGNED_NOTE)
        extrinsics = resolution.resolve_extrinsics(files)
        if extrinsics and colour_lens.has_centre and cameras.lens.has_centre:
            return cameras._replace(
                image_camera=ImageCameraCalibration(colour_lens, *extrinsics[1:])
            )
        if disagreement <= _MAX_SAME_LENS_DISAGREEMENT:
            return cameras
        return cameras._replace(notes=(*cameras.notes, _OTHER_LENS_NOTE), excludes_image=True)

    def _assess_alignment(
        self, frame: Frame, image: np.ndarray | None, is_exhaustive: bool = False
    ) -> Alignment:
        if self._alignment is Alignment.UNKNOWN and image is not None and image.ndim == 3:
            self._alignment = assess_alignment(frame.depth_m, image, is_exhaustive)
        return self._alignment

    def _attach_image(self, frame: Frame, layers: Layers, cameras: _Cameras) -> Frame:
        """Register or resample an image that `frame` does not hold yet, and check its alignment."""
        image, size = layers.image, _get_size(frame.depth_m)
        if image is None or cameras.excludes_image:
            return frame
        if cameras.image_camera:
            return register_image(frame, image, cameras.image_camera)
        if frame.image is None:
            note = (
                f"the image is resampled from {format_size(_get_size(image))} to depth's "
                f"{format_size(size)}, taking both to show the same view"
            )
            image, notes = _resample(image, size, "image"), (*frame.assumed, note)
            frame = replace(frame, image=image, image_kind=layers.image_kind, assumed=notes)
        if self._assess_alignment(frame, image) is Alignment.MISALIGNED:
            return replace(frame, assumed=(*frame.assumed, _MISALIGNED_NOTE))
        return frame


def decode_frame(
    depth: bytes,
    image: bytes | None = None,
    mask: bytes | None = None,
    *,
    options: SourceOptions = NO_OPTIONS,
    calibration: Sequence[CalibrationFile] = (),
    box: Box | None = None,
    max_pixels: int = MAX_PIXELS,
) -> Frame:
    """Return the Frame that the files hold, which has some valid depth. Safe on untrusted bytes."""
    kind = get_image_kind(options, calibration)
    raw_layout = get_raw_layout(calibration, "depth")
    is_raw = raw_layout and len(depth) == 2 * raw_layout.width * raw_layout.height
    stored = frame_decoder.decode_depth(depth, "depth", max_pixels, raw_layout if is_raw else None)
    image = depth if image is None and has_embedded_image(depth) else image
    calibration = [*calibration, *read_embedded_calibration(depth, "depth.npz")]
    layers = Layers(
        stored,
        None if image is None else frame_decoder.decode_image(image, "the image", kind, max_pixels),
        None if mask is None else frame_decoder.decode_mask(mask, "the mask", max_pixels),
        kind,
    )
    frame, _ = FrameBuilder(options).build_frame(layers, calibration, box=box)
    if not frame.depth_m.max():
        raise InputError("the frame has no valid depth: every pixel is 0, negative or not finite")
    return frame


def get_image_kind(options: SourceOptions, files: Sequence[CalibrationFile]) -> ImageKind | None:
    names = (options.image_kind, *(file.image_kind for file in files))
    return frame_decoder.parse_image_kind(next(filter(None, names), None))


def get_raw_layout(files: Sequence[CalibrationFile], role: str) -> RawLayout | None:
    """Return the layout that a metadata file states for a headerless file of `role`."""
    layouts = (layout for file in files for layout in file.raw_layouts.items())
    return next((layout for own_role, layout in layouts if own_role in (role, None)), None)


def has_embedded_image(depth: bytes) -> bool:
    """Return whether a depth file that decoded is an `.npz` that also holds colour."""
    return depth.startswith(NPZ_MAGIC) and {"depth", "colour"} <= list_npz_roles(depth)


def read_embedded_calibration(depth: bytes, name: str) -> list[CalibrationFile]:
    """Return the calibration in a depth file called `name`: an `.npz` may hold a camera matrix."""
    if not depth.startswith(NPZ_MAGIC):
        return []
    return [interpret_document(parse_document(depth, "arrays.npz"), name)]


def _add_kinect_defaults(cameras: _Cameras, layers: Layers) -> _Cameras:
    """Raw disparity is never registered, so colour needs extrinsics."""
    generic_note, colour_note = kinect_disparity.ASSUMED
    notes = (*cameras.notes, f"depth is raw Kinect disparity: {generic_note}")
    is_generic = cameras.lens is None and layers.depth.shape == kinect_disparity.SHAPE
    has_colour = layers.image is not None and layers.image.ndim == 3
    if has_colour and not (cameras.image_camera or cameras.excludes_image):
        cameras, notes = cameras._replace(excludes_image=True), (*notes, colour_note)
    return cameras._replace(lens=kinect_disparity.LENS if is_generic else cameras.lens, notes=notes)


def _build_image_grid(frame: Frame, cameras: _Cameras, image_size: Size) -> ImageGrid:
    def resample_mask(mask: np.ndarray) -> np.ndarray:
        if cameras.excludes_image:
            raise InputError(
                "the annotations are on a colour image from another lens: give the extrinsics"
            )
        if cameras.image_camera is None:
            return _resample(mask, _get_size(frame.depth_m), "mask")
        values = _resample(mask, image_size, "mask") * np.uint8(255)
        return np.asarray(register_image(frame, values, cameras.image_camera).image) > 127

    return ImageGrid(image_size, resample_mask)


def _get_size(layer: np.ndarray) -> Size:
    return layer.shape[1], layer.shape[0]


def _resample(layer: np.ndarray, size: Size, name: str) -> np.ndarray:
    """Return an image or a bool mask at `size`, which must have its aspect ratio."""
    own_size = _get_size(layer)
    if own_size == size:
        return layer
    if not has_same_aspect(own_size, size):
        raise InputError(
            f"the {name} is {format_size(own_size)} but depth is {format_size(size)}, another "
            "aspect ratio: register it to the depth pixels, or give both cameras' intrinsics and "
            "their extrinsics"
        )
    interpolation = cv2.INTER_AREA if own_size > size else cv2.INTER_LINEAR
    if layer.dtype == bool:
        return cv2.resize(layer * np.uint8(255), size, interpolation=interpolation) > 127
    return cv2.resize(layer, size, interpolation=interpolation)
