"""Intrinsics and stereo extrinsics from `sensor_msgs/CameraInfo`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ..calibration.registration import scale_lens
from ..errors import InputError
from ..lens import Lens
from .messages import Message, get_frame_id

_OPENCV_MODELS = ("", "plumb_bob", "rational_polynomial")


@dataclass(frozen=True)
class CameraInfo:
    """The calibration in a message. Two are equal if their calibrations are identical."""

    k: tuple[float, ...]
    d: tuple[float, ...]
    r: tuple[float, ...]
    p: tuple[float, ...]
    distortion_model: str
    size: tuple[int, int]
    """Width and height at which it was calibrated; 0 if unset."""
    roi: tuple[int, int, int, int]
    """Left, top, width and height; a size of 0 means the whole image."""
    frame_id: str = field(compare=False)

    @classmethod
    def from_message(cls, message: Message) -> Self:
        # ROS 1 spells the matrices in upper case.
        k, d, r, p = (
            tuple(getattr(message, name if hasattr(message, name) else name.upper()).tolist())
            for name in "kdrp"
        )
        roi = (message.roi.x_offset, message.roi.y_offset, message.roi.width, message.roi.height)
        size = (message.width, message.height)
        return cls(k, d, r, p, message.distortion_model, size, roi, get_frame_id(message))

    @property
    def has_rectified_projection(self) -> bool:
        """Whether P has other intrinsics than K, as a calibration for `image_proc` does."""
        return self.p[0] > 0 and not np.allclose(np.reshape(self.p, (3, 4))[:, :3].ravel(), self.k)

    def build_lens(self, shape: tuple[int, ...], is_rectified: bool) -> Lens | None:
        """Return the lens of an image of `shape` (H, W), with binning and cropping applied.

        Returns None for an uncalibrated camera, a fisheye model or another aspect ratio.
        """
        use_projection = is_rectified and self.p[0] > 0
        matrix = np.reshape(self.p if use_projection else self.k, (3, -1))
        distortion = () if is_rectified or not any(self.d) else self.d
        if not matrix[0, 0] > 0 or (distortion and self.distortion_model not in _OPENCV_MODELS):
            return None
        (fx, _, cx), (_, fy, cy) = matrix[:2, :3].tolist()
        try:
            lens = Lens(fx, fy, cx, cy, distortion)
        except InputError:  # It may belong to a camera that is never read.
            return None
        width, height = self.size[0] or shape[1], self.size[1] or shape[0]
        if all(self.roi[2:]):
            left, top, width, height = self.roi
            lens = lens.cropped((left, top, left + width, top + height))
        zoom = shape[1] / width
        return scale_lens(lens, zoom) if abs(height * zoom - shape[0]) <= 1 else None

    def compute_stereo_transform(self, is_rectified: bool) -> np.ndarray:
        """Return the (4, 4) transform from a stereo pair's rectified left camera to this camera.

        P's last column is (-fx * baseline_m, 0, 0), and R rotates raw axes into rectified ones.
        For a monocular camera the result is the identity.
        """
        matrix = np.eye(4)
        if self.p[0] > 0 and self.p[5] > 0:
            matrix[:2, 3] = self.p[3] / self.p[0], self.p[7] / self.p[5]
        rotation = np.reshape(self.r, (3, 3))
        if not is_rectified and np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3):
            matrix[:3] = rotation.T @ matrix[:3]
        return matrix


def find_camera_info(
    base_topic: str, frame_id: str, infos: Mapping[str, CameraInfo]
) -> CameraInfo | None:
    """Return the entry of `infos` in the topic's namespace, or else the only one of its frame."""
    namespace = base_topic.rpartition("/")[0]
    for prefix in (base_topic, namespace):
        info = infos.get(f"{prefix}/camera_info") or infos.get(f"{prefix}_camera_info")
        # /camera/depth and /camera/color may share one /camera/camera_info.
        if info and (not frame_id or info.frame_id in ("", frame_id)):
            return info
    same_frame = [info for info in infos.values() if info.frame_id == frame_id]
    if frame_id and len(same_frame) == 1:
        return same_frame[0]
    return infos.get(f"{namespace}/camera_info") if "image" in base_topic else None
