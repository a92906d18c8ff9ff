"""The types that every file, directory and device is opened as."""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .codecs.depth_encodings import parse_depth_encoding
from .codecs.depth_units import check_scale, check_stated_scale, convert_to_metres
from .codecs.frame_decoder import make_lens, parse_image_kind
from .errors import InputError
from .frame import SCALE_NOTE, Frame
from .lens import Lens


@dataclass(frozen=True)
class SourceOptions:
    """A user's settings for a source. Each overrides what the source states."""

    depth_scale: float | None = None
    depth_topic: str | None = None
    image_topic: str | None = None
    fx: float | None = None
    fy: float | None = None
    cx: float | None = None
    cy: float | None = None
    image_kind: str | None = None
    depth_encoding: str | None = None
    """For depth image files: `linear`, `sun-rgbd`, `kinect-disparity` or `radial`."""

    def __post_init__(self) -> None:
        check_scale(self.depth_scale)
        make_lens(self.fx, self.fy, self.cx, self.cy)
        parse_depth_encoding(self.depth_encoding)

    def apply_overrides(self, frame: Frame) -> Frame:
        """Return `frame` with these options' scale, image kind and intrinsics."""
        if self.depth_scale and frame.depth_scale not in (None, self.depth_scale):
            stored = np.rint(frame.depth_m / frame.depth_scale)
            if frame.number == 0:
                check_stated_scale(stored, self.depth_scale)
            depth_m = convert_to_metres(stored, self.depth_scale)
            assumed = tuple(note for note in frame.assumed if not note.startswith(SCALE_NOTE))
            frame = replace(frame, depth_m=depth_m, depth_scale=self.depth_scale, assumed=assumed)
        if self.image_kind:
            frame = replace(frame, image_kind=parse_image_kind(self.image_kind))
        if self.fx or self.fy or self.cx is not None:
            frame = replace(frame, lens=self.override_lens(frame.lens))
        return frame

    def override_lens(self, lens: Lens | None) -> Lens | None:
        """Return `lens` with these options' focal length and principal point."""
        if lens is None:
            return make_lens(self.fx, self.fy, self.cx, self.cy)
        focal_px = (self.fx, self.fy) if self.fx or self.fy else (lens.fx, lens.fy)
        centre_px = (lens.cx, lens.cy) if self.cx is None else (self.cx, self.cy)
        return make_lens(*focal_px, *centre_px, lens.distortion)

    def check_no_encoding(self, source_kind: str) -> None:
        """Raise if `depth_encoding` is given for a source that defines its own."""
        if parse_depth_encoding(self.depth_encoding) not in (None, "linear"):
            raise InputError(
                f"depth_encoding applies to depth image files, not to a {source_kind} source"
            )


NO_OPTIONS = SourceOptions()


@dataclass(frozen=True)
class Source:
    """Frames that can be read from the start any number of times. It holds nothing open."""

    kind: str
    read: Callable[[], Generator[Frame, None, None]]
    count: int | None = None
    """How many frames there are, where that is known without decoding them."""
    live: bool = False
    """Whether frames come at the device's own rate, without end."""
    options: SourceOptions = NO_OPTIONS
    list_files: Callable[[], list[Path]] = list
    """List every file that the source reads: depth, images, masks and calibration."""

    def frames(self) -> Generator[Frame, None, None]:
        """Yield the frames, numbered from 0. Closing the generator releases the file or device."""
        with closing(self.read()) as frames:
            for index, frame in enumerate(frames):
                numbered = frame if frame.number == index else replace(frame, number=index)
                yield self.options.apply_overrides(numbered)


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any error in reading `path` to a one-line `InputError` that names it.

    Third-party readers raise arbitrary exception types for a damaged file.
    """
    try:
        yield
    except InputError as error:
        if str(path) in str(error):
            raise
        raise type(error)(f"{path}: {error}") from error
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
        cause = re.split(r"[\n;]", str(error))[0][:200] or type(error).__name__
        raise InputError(f"{path} is truncated or damaged ({cause})") from error
