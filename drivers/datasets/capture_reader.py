"""Read the files of one capture on disk, with their calibration, as a Frame."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..calibration.calibration_file import CalibrationFile, Intrinsics
from ..calibration.discovery import CalibrationFinder
from ..codecs import frame_decoder
from ..codecs.depth_units import MILLIMETRE, TUM_UNIT
from ..codecs.image_decoder import RawLayout, read_file
from ..errors import InputError
from ..frame import Frame
from ..frame_builder import (
    FrameBuilder,
    ImageGrid,
    Layers,
    get_image_kind,
    get_raw_layout,
    has_embedded_image,
    read_embedded_calibration,
)
from ..lens import Lens
from ..source_types import SourceOptions, translate_read_errors
from .file_pairing import Capture

_WASHINGTON_DEPTH_SUFFIX = "_depthcrop.png"
_WASHINGTON_FOCAL_PX = 570.3
_WASHINGTON_CENTRE_PX = (320, 240)
_DISPARITY_NAME = re.compile(r"(?<![a-z])disp(arity|arities)?(?![a-z])", re.IGNORECASE)


class CaptureReader:
    """Reads the captures whose depth files lie in one directory, and so share a camera.

    `default_calibration` applies where no file or option gives a lens.
    """

    def __init__(
        self,
        directory: Path,
        options: SourceOptions,
        default_calibration: CalibrationFile | None = None,
    ) -> None:
        self._options = options
        self._default_calibration = default_calibration
        self._finder = CalibrationFinder(directory)
        directory = directory.absolute()
        is_tum = directory.name == "depth" and directory.with_suffix(".txt").is_file()
        self._builder = FrameBuilder(options, TUM_UNIT if is_tum else MILLIMETRE)
        self._layout_calibration = _detect_sun_layout(directory)
        self._directory_name = directory.name

    def list_files(self, capture: Capture) -> list[Path]:
        """List every file that reading `capture` opens."""
        paths = [Path(path) for path in (capture.depth, capture.image, capture.mask) if path]
        corner_path = _get_washington_corner_path(capture.depth)
        return [*paths, *self._finder.list_files(paths[0]), *filter(None, [corner_path])]

    def read(self, capture: Capture, **fields: Any) -> Frame:
        """Return the frame of `capture`, with any further `fields`."""
        return self.read_with_image_grid(capture, **fields)[0]

    def read_with_image_grid(self, capture: Capture, **fields: Any) -> tuple[Frame, ImageGrid]:
        """Return the frame, and the grid of its original image."""
        path = Path(capture.depth)
        files = [*self._finder.read_files(path), *self._layout_calibration]
        with translate_read_errors(path):
            data = read_file(path)
            raw_layout = _get_layout(path, files, "depth")
            depth = frame_decoder.decode_depth(data, capture.depth, raw_layout=raw_layout)
            self._reject_stereo_disparity(path)
            files += read_embedded_calibration(data, capture.depth)
            if not any(file.intrinsics for file in files):
                files += self._get_default_calibration(capture.depth)
            image_path = capture.image or (capture.depth if has_embedded_image(data) else None)
        layers = Layers(depth, depth_name=f"{self._directory_name}/{path.name}")
        if image_path:
            kind = get_image_kind(self._options, files)
            image = _decode_file(
                frame_decoder.decode_image,
                image_path,
                kind=kind or capture.image_kind,
                raw_layout=_get_layout(Path(image_path), files, "colour"),
            )
            # A name such as _ir is only a hint, which the pixels override.
            hint = capture.image_kind if image.ndim == 2 and image.dtype.kind != "f" else None
            layers = layers._replace(image=image, image_kind=kind or hint)
        if capture.mask:
            layers = layers._replace(mask=_decode_file(frame_decoder.decode_mask, capture.mask))
        with translate_read_errors(path):
            return self._builder.build_frame(layers, files, **fields)

    def _reject_stereo_disparity(self, path: Path) -> None:
        name = f"{self._directory_name}/{path.name}"
        is_float_map = path.suffix.lower() == ".pfm" and "depth" not in path.name.lower()
        if is_float_map and _DISPARITY_NAME.search(name) and not self._options.depth_encoding:
            raise InputError(
                "it is named as stereo disparity, not depth: convert it to metres, or give "
                "--depth-encoding linear if it is depth"
            )

    def _get_default_calibration(self, depth_path: str) -> list[CalibrationFile]:
        if corner_path := _get_washington_corner_path(depth_path):
            lens = _read_washington_lens(corner_path)
            return [CalibrationFile("", [Intrinsics(str(corner_path), lens, may_be_cropped=True)])]
        is_used = self._default_calibration and not self._options.fx
        return [self._default_calibration] if self._default_calibration and is_used else []


def _decode_file(decode: Callable[..., np.ndarray], path: str, **keywords: Any) -> np.ndarray:
    with translate_read_errors(Path(path)):
        return decode(read_file(Path(path)), path, **keywords)


def _get_layout(path: Path, files: list[CalibrationFile], role: str) -> RawLayout | None:
    """Return the layout of a `.raw` file; None for a file that has a header."""
    if path.suffix.lower() != ".raw":
        return None
    if layout := get_raw_layout(files, role):
        return layout
    raise InputError(
        f"{path} has no header: it needs the RealSense Viewer's {path.stem}_metadata.csv beside "
        "it, with the rows Format, Resolution x and Resolution y"
    )


def _detect_sun_layout(depth_directory: Path) -> list[CalibrationFile]:
    """SUN RGB-D and SUN3D keep `image/`, `extrinsics/` and `intrinsics.txt` beside depth."""
    names = ("image", "extrinsics", "intrinsics.txt")
    if depth_directory.name not in ("depth", "depth_bfx") or not all(
        (depth_directory.parent / name).exists() for name in names
    ):
        return []
    note = "the layout is SUN RGB-D's, so depth is millimetres rotated by 3 bits"
    return [CalibrationFile("", depth_encoding="sun-rgbd", notes=[note])]


def _get_washington_corner_path(depth_path: str) -> Path | None:
    if not depth_path.lower().endswith(_WASHINGTON_DEPTH_SUFFIX):
        return None
    return Path(depth_path[: -len(_WASHINGTON_DEPTH_SUFFIX)] + "_loc.txt")


def _read_washington_lens(corner_path: Path) -> Lens:
    """Return the data set's lens. `_loc.txt` has the crop's 1-based corner in the whole frame."""
    if not corner_path.exists():
        return Lens(_WASHINGTON_FOCAL_PX, _WASHINGTON_FOCAL_PX)
    text = corner_path.read_text("utf-8-sig", "replace").strip()
    if not (match := re.fullmatch(r"(\d{1,4})[\s,;]+(\d{1,4})", text)):
        raise InputError(f"{corner_path.name} must hold the crop's corner as x,y")
    cx, cy = _WASHINGTON_CENTRE_PX
    return Lens(_WASHINGTON_FOCAL_PX, _WASHINGTON_FOCAL_PX, cx - int(match[1]), cy - int(match[2]))
