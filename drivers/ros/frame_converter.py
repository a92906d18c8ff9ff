"""Convert a depth message and its image message to a Frame."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..calibration.registration import register_image
from ..codecs.depth_units import MILLIMETRE, DepthUnits
from ..codecs.point_cloud import AXES_NOTE, convert_cloud_to_frame
from ..errors import InputError
from ..frame import Frame
from ..source_types import SourceOptions
from ..time_sync import NO_IMAGE_IN_TIME
from . import radial
from .clouds import decode_cloud_message
from .images import decode_image_message
from .messages import Message, get_frame_id, get_stamp_ns
from .topic_selection import ImageSelection, select_depth_topic, select_image_topic
from .topics import describe_topics
from .transforms import TransformTree


class FrameConverter:
    """Selects the topics to read from `samples`, one message by topic, and converts them.

    With `trusts_units`, depth is in the units of REP 118 without a plausibility check, which
    would stop a live camera that starts on a distant scene.
    """

    def __init__(
        self,
        samples: Mapping[str, Message],
        transforms: TransformTree,
        options: SourceOptions,
        trusts_units: bool = False,
    ) -> None:
        topics = describe_topics(samples)
        self._options = options
        self._depth = depth = select_depth_topic(topics, options.depth_topic)
        self._lens = depth.lens
        has_own_image = depth.is_cloud and decode_cloud_message(samples[depth.name])[1] is not None
        self._image = ImageSelection()
        if options.image_topic or not has_own_image:
            self._image = select_image_topic(topics, depth, transforms, options.image_topic)
        self.depth_topic = depth.name
        self.image_topic = self._image.topic and self._image.topic.name

        notes, depth_scale = list(self._image.notes), options.depth_scale
        if depth_scale is None and radial.is_swissranger_topic(depth.base_name):
            depth_scale = radial.SWISSRANGER_DEPTH_SCALE
            notes.append(radial.SWISSRANGER_SCALE_NOTE)
        elif depth_scale is None and trusts_units:
            depth_scale = 1.0 if depth.dtype.kind == "f" else MILLIMETRE
        if not (depth.is_cloud or depth.is_radial):
            if not options.depth_topic and "depth" not in depth.name.lower():
                notes.append(f"{depth.name} is taken as depth (see --depth-topic)")
            if not self._lens and not options.fx:
                notes.append(f"{depth.name} has no usable CameraInfo, so there are no intrinsics")
        self._notes, self._units = tuple(notes), DepthUnits(depth_scale)

    def convert_messages(self, depth: Message, image: Message | None, time_s: float) -> Frame:
        """Return the frame, with `image` on the depth pixel grid, and `depth`'s header."""
        notes = (*self._notes, NO_IMAGE_IN_TIME) if self.image_topic and not image else self._notes
        convert = self._convert_cloud if self._depth.is_cloud else self._convert_depth_image
        frame = replace(convert(depth, notes), time_s=time_s, stamp_ns=get_stamp_ns(depth))
        return self._add_image(frame, image) if image and self.image_topic else frame

    def _convert_depth_image(self, message: Message, notes: tuple[str, ...]) -> Frame:
        stored = decode_image_message(message)
        if stored.shape != self._depth.shape or stored.itemsize == 1:
            time_s = get_stamp_ns(message) / 10**9
            raise InputError(f"{self.depth_topic} changes its size or encoding at {time_s:.3f} s")
        frame = self._units.frame(stored, notes, lens=self._lens, frame_id=get_frame_id(message))
        if not self._depth.is_radial:
            return frame
        frame = replace(frame, lens=self._options.override_lens(frame.lens))
        return radial.convert_radial_frame(frame, self._depth.base_name)

    def _convert_cloud(self, message: Message, notes: tuple[str, ...]) -> Frame:
        points, image = decode_cloud_message(message)
        info, lens, size = self._depth.info, None, None
        if points.ndim == 2 and info and all(info.size) and info.frame_id == self._depth.frame_id:
            lens = info.build_lens(info.size[::-1], is_rectified=True)
            size = lens and info.size
        frame = convert_cloud_to_frame(
            points,
            image,
            lens=lens,
            size=size,
            depth_scale=self._options.depth_scale,
            assumed=notes,
        )
        # After a change of axes, the header's frame is not the frame's optical one.
        is_rotated = any(note.startswith(AXES_NOTE) for note in frame.assumed)
        return frame if is_rotated else replace(frame, frame_id=get_frame_id(message))

    def _add_image(self, frame: Frame, message: Message) -> Frame:
        try:
            pixels = decode_image_message(message)
        except InputError:  # USB cameras occasionally send a truncated JPEG.
            return replace(frame, assumed=(*frame.assumed, "a damaged image is left out"))
        if self._image.topic and pixels.shape[:2] != self._image.topic.shape[:2]:
            return replace(frame, assumed=(*frame.assumed, "an image of another size is left out"))
        if pixels.dtype.kind == "f":
            pixels = np.nan_to_num(pixels, posinf=0, neginf=0)
        if calibration := self._image.calibration:
            if frame.frame_id != self._depth.frame_id or not frame.lens:
                note = "the image is left out: it cannot be registered to this cloud"
                return replace(frame, assumed=(*frame.assumed, note))
            return register_image(frame, pixels, calibration)
        return replace(frame, image=pixels, image_kind=None)
