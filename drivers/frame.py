"""The one value that every camera, file and request turns into."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from .errors import InputError, TooLargeError
from .lens import Lens

Box = tuple[int, int, int, int]
"""Left, top, right, bottom in 0-based depth pixels; right and bottom are exclusive."""

ImageKind = Literal["colour", "grey", "amplitude"]

MAX_PIXELS = 4096 * 3072
SCALE_NOTE = "depth is in"
"""How the entry of `Frame.assumed` for a default depth scale starts."""
_MAX_DEPTH_M = 1e4


@dataclass(frozen=True, eq=False)
class Frame:
    """One capture on the depth pixel grid, unmirrored, in metres and the optical axes.

    The axes are x right, y down, z forward. Nothing may write to a frame's arrays.
    """

    depth_m: np.ndarray
    """Z, float32 (H, W); 0 where there is no reading. NaN, inf and negatives become 0."""
    image: np.ndarray | None = None
    """Colour: uint8 RGB (H, W, 3). Grey: uint8 or uint16 (H, W). Amplitude: those, or float32.

    Negative amplitude becomes 0.
    """
    image_kind: ImageKind | None = None
    """By default it follows the image: colour for RGB, grey for 8 bits, else amplitude."""
    lens: Lens | None = None
    mask: np.ndarray | None = None
    """The object that the user means, bool (H, W)."""
    box: Box | None = None
    """Where the user says the object is."""
    coverage: np.ndarray | None = None
    """Where the image has data, bool (H, W); None means everywhere."""
    unreliable: np.ndarray | None = None
    """Depth readings that the camera flagged as saturated or of low confidence, bool (H, W)."""
    depth_scale: float | None = None
    """Metres per unit where the source held integers, so that they can be stored as such."""
    time_s: float | None = None
    """Capture time: Unix seconds from a camera, the stored clock from a recording."""
    number: int = 0
    """Index in its source, from 0."""
    name: str = ""
    """For messages and reports, such as a file's path within its source."""
    assumed: tuple[str, ...] = ()
    """What was defaulted or left out in making this frame, each as a short sentence."""
    frame_id: str = ""
    """The coordinate frame that the source names for the optical axes, as in a ROS header."""
    stamp_ns: int | None = None
    """The source's exact timestamp, as in a ROS header. Its clock may differ from `time_s`'s."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth_m", _validate_depth(self.depth_m))
        object.__setattr__(self, "image_kind", _resolve_image_kind(self.image, self.image_kind))
        if self.image is not None and self.image.dtype.kind == "f" and self.image.min() < 0:
            # Subtracting an offset leaves weak returns below 0, where shot noise is undefined.
            object.__setattr__(self, "image", np.maximum(self.image, 0))
        for name in ("image", "mask", "coverage", "unreliable"):
            layer = getattr(self, name)
            if layer is not None and layer.shape[:2] != self.shape:
                raise InputError(
                    f"the {name} is {_format_size(layer)} but depth is "
                    f"{_format_size(self.depth_m)}: register it to the depth pixels"
                )
            if layer is not None and name != "image":
                if layer.ndim != 2:
                    raise InputError(f"the {name} must have one value a pixel")
                object.__setattr__(self, name, layer.astype(bool, copy=False))
        rays = self.lens and self.lens.measured_rays
        if rays is not None and rays.shape != (*self.shape, 2):
            raise InputError(
                f"the rays have shape {rays.shape} but depth is {_format_size(self.depth_m)}"
            )
        if self.box is not None:
            left, top, right, bottom = self.box
            if not (0 <= left < right <= self.shape[1] and 0 <= top < bottom <= self.shape[0]):
                raise InputError(
                    f"box {list(self.box)} must be left,top,right,bottom "
                    f"inside the {_format_size(self.depth_m)} depth image"
                )

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        return self.depth_m.shape[0], self.depth_m.shape[1]

    @property
    def is_scale_assumed(self) -> bool:
        """Whether neither the source nor the user stated the unit of depth."""
        return any(note.startswith(SCALE_NOTE) for note in self.assumed)

    def cropped(self, box: Box) -> "Frame":
        """Return the part inside `box`, with its lens moved to match and no box of its own."""
        left, top, right, bottom = box

        def crop_layer(layer: np.ndarray | None) -> np.ndarray | None:
            return None if layer is None else layer[top:bottom, left:right]

        return replace(
            self,
            depth_m=crop_layer(self.depth_m),
            image=crop_layer(self.image),
            mask=crop_layer(self.mask),
            coverage=crop_layer(self.coverage),
            unreliable=crop_layer(self.unreliable),
            lens=self.lens and self.lens.cropped(box),
            box=None,
        )


def _format_size(layer: np.ndarray) -> str:
    return "x".join(map(str, layer.shape[:2][::-1]))


def _validate_depth(depth: np.ndarray) -> np.ndarray:
    if depth.ndim != 2 or not depth.size:
        raise InputError(f"depth must be one value a pixel, not an array of shape {depth.shape}")
    if depth.size > MAX_PIXELS:
        raise TooLargeError(f"depth is {_format_size(depth)}; the limit is {MAX_PIXELS:,} pixels")
    if depth.dtype.kind != "f":
        raise InputError(f"depth_m must be floats in metres, not {depth.dtype}: apply its scale")
    if not (depth.min() >= 0 and depth.max() < _MAX_DEPTH_M):
        depth = np.where((depth > 0) & (depth < _MAX_DEPTH_M), depth, 0)
    return np.ascontiguousarray(depth, np.float32)


def _resolve_image_kind(image: np.ndarray | None, kind: ImageKind | None) -> ImageKind | None:
    if kind is not None and kind not in get_args(ImageKind):
        raise InputError(f"image_kind must be colour, grey or amplitude, not {kind!r}")
    if image is None:
        return None
    if image.ndim == 3 and image.shape[2] == 3 and image.dtype == np.uint8:
        allowed_kinds: tuple[ImageKind, ...] = ("colour",)
    elif image.ndim == 2 and image.dtype == np.uint8:
        allowed_kinds = ("grey", "amplitude")
    elif image.ndim == 2 and image.dtype == np.uint16:
        allowed_kinds = ("amplitude", "grey")
    elif image.ndim == 2 and image.dtype == np.float32 and np.isfinite(image).all():
        allowed_kinds = ("amplitude",)
    else:
        raise InputError(
            "the image must be uint8 RGB, or one uint8, uint16 or finite float32 value a pixel, "
            f"not {image.dtype} of shape {image.shape}"
        )
    if kind is not None and kind not in allowed_kinds:
        raise InputError(f"image_kind is {kind}, but the image is {' or '.join(allowed_kinds)}")
    return kind or allowed_kinds[0]
