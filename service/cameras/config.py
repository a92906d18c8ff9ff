"""A camera's settings, with the files that they name loaded."""

from dataclasses import dataclass
from typing import Self

from ...drivers import InputError
from ...models.scene.geometry import Pose
from .frame_buffer import LatestFrameBuffer, open_frame_buffer
from .settings import CameraSettings


@dataclass(frozen=True)
class CameraConfig:
    """A camera's settings with the files that they name validated. It holds nothing open."""

    settings: CameraSettings
    pose: Pose | None
    frame_buffer: LatestFrameBuffer
    is_detachable: bool

    @classmethod
    def load(cls, name: str, settings: CameraSettings, is_detachable: bool = False) -> Self:
        """Raise an InputError that names the key if the pose or the source is invalid."""
        key = "pose"
        try:
            pose = settings.pose and Pose.load(settings.pose)
            key = "source"
            buffer = open_frame_buffer(settings.source, settings.source_options, settings.speed)
        except InputError as error:
            raise type(error)(f"cameras.{name}.{key}: {error}") from None
        return cls(settings, pose, buffer, is_detachable)

    @property
    def reference(self) -> str:
        """The name of the axes that positions are in."""
        return self.pose.name if self.pose else "camera"

    def has_same_source(self, other: Self) -> bool:
        first, second = self.settings, other.settings
        return (first.source, first.source_options) == (second.source, second.source_options)

    def has_same_pose(self, other: Self) -> bool:
        return (self.pose and self.pose.fields()) == (other.pose and other.pose.fields())
