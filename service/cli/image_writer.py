"""Write drawn frames to an image file, a directory of images or a video."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from ...drivers import InputError
from .output_paths import IMAGE, SOFTWARE_TAG, VIDEO, check_output_path

_VIDEO_CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}
_JPEG_SUFFIXES = (".jpg", ".jpeg")
_IMAGE_SUFFIXES = (".png", *_JPEG_SUFFIXES)
_DEFAULT_FPS = 30
_MAX_FPS = 60


def write_image(path: Path, rgb: np.ndarray) -> None:
    """Write uint8 RGB (H, W, 3) as JPEG if `path` says so, else as PNG, with `SOFTWARE_TAG`."""
    image = Image.fromarray(rgb)
    if path.suffix.lower() in _JPEG_SUFFIXES:
        image.save(path, "JPEG", quality=95, comment=SOFTWARE_TAG)
    else:
        metadata = PngImagePlugin.PngInfo()
        metadata.add_text("Software", SOFTWARE_TAG)
        image.save(path, "PNG", pnginfo=metadata, compress_level=1)


class ImageWriter:
    """Writes frames to a video, one image file or a directory, according to the path's suffix.

    `option` and `inputs` are as for `check_output_path`, which is applied to every file.
    """

    def __init__(self, option: str, path: Path, inputs: Iterable[Path | str | None]) -> None:
        self._option, self._path, self._inputs = option, path, list(inputs)
        self._suffix = path.suffix.lower()
        self._frame_count = 0
        self._video: cv2.VideoWriter | None = None
        self._first_frame: tuple[np.ndarray, float | None] | None = None
        is_file = self._suffix in (*_VIDEO_CODECS, *_IMAGE_SUFFIXES)
        if is_file:
            kind = VIDEO if self._suffix in _VIDEO_CODECS else IMAGE
            check_output_path(option, path, kind, self._inputs)
        elif not path.is_dir() and (self._suffix or path.exists()):
            suffixes = ", ".join((*_IMAGE_SUFFIXES, *_VIDEO_CODECS))
            raise InputError(
                f"{option} {path}: expected a directory, or a name ending in {suffixes}"
            )
        (path.parent if is_file else path).mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._first_frame is not None:
            (self._video or self._open_video(*self._first_frame, None)).release()

    def write(self, rgb: np.ndarray, time_s: float | None = None) -> None:
        """Append uint8 RGB (H, W, 3). The first two `time_s` set a video's frame rate."""
        if self._suffix in _IMAGE_SUFFIXES:
            if self._frame_count:
                raise InputError(
                    f"{self._path} holds one frame: for more, give a directory or a video"
                )
            write_image(self._path, rgb)
        elif self._suffix not in _VIDEO_CODECS:
            image_path = self._path / f"{self._frame_count:06}_annotated.png"
            check_output_path(self._option, image_path, IMAGE, self._inputs)
            write_image(image_path, rgb)
        elif self._first_frame is None:
            self._first_frame = rgb, time_s
        else:
            self._video = self._video or self._open_video(*self._first_frame, time_s)
            self._video.write(_letterbox_bgr(rgb, self._first_frame[0].shape))
        self._frame_count += 1

    def _open_video(
        self, first_rgb: np.ndarray, first_s: float | None, second_s: float | None
    ) -> cv2.VideoWriter:
        interval_s = 0 if first_s is None or second_s is None else second_s - first_s
        fps = min(max(round(1 / interval_s), 1), _MAX_FPS) if interval_s > 0 else _DEFAULT_FPS
        first_bgr = _letterbox_bgr(first_rgb, first_rgb.shape)
        self._path.write_bytes(b"")  # Raises an OSError with the cause, which OpenCV does not.
        codec = cv2.VideoWriter.fourcc(*_VIDEO_CODECS[self._suffix])
        video = cv2.VideoWriter(str(self._path.resolve()), codec, fps, first_bgr.shape[1::-1])
        if not video.isOpened():
            raise InputError(f"this OpenCV cannot write {self._path}: try .avi, or a directory")
        video.write(first_bgr)
        return video


def _letterbox_bgr(rgb: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Scale `rgb` into a black BGR image of `shape`, rounded up to even sides for the codecs."""
    height, width = (side + side % 2 for side in shape[:2])
    scale = min(height / rgb.shape[0], width / rgb.shape[1])
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    return cv2.warpAffine(bgr, np.array([[scale, 0, 0], [0, scale, 0]]), (width, height))
