"""Describe image and point cloud topics, from their names and one message of each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError
from ..lens import Lens
from .camera_info import CameraInfo, find_camera_info
from .images import decode_image_message
from .messages import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, POINT_CLOUD, Message, get_frame_id

_UINT8 = np.dtype(np.uint8)
_NOT_DEPTH = re.compile(r"(?<![a-z])(ir|infra|amp|intensity|conf|gr[ae]y|mono(?!c)|noise|mask)")
_NOT_APPEARANCE = re.compile(r"(?<![a-z])(conf|noise|mask|distance|radial)")
_RADIAL = re.compile(r"(?<![a-z])(distance|radial)")


@dataclass(frozen=True)
class Topic:
    name: str
    frame_id: str
    shape: tuple[int, ...] = ()
    """(H, W), or (H, W, 3) for colour."""
    dtype: np.dtype = _UINT8
    is_cloud: bool = False
    info: CameraInfo | None = None
    problem: str | None = None
    """Why its messages cannot be decoded."""

    @property
    def base_name(self) -> str:
        return strip_transport(self.name)

    @property
    def has_wide_values(self) -> bool:
        """Whether a pixel is one 16-bit or float value."""
        return self.dtype.itemsize > 1

    @property
    def is_rectified(self) -> bool:
        return "rect" in self.base_name.rpartition("/")[2]

    @property
    def is_radial(self) -> bool:
        """Whether values are distances along each ray, as time-of-flight drivers publish them."""
        suffix = get_name_suffix(self.name)
        return not self.is_cloud and "depth" not in suffix and bool(_RADIAL.search(suffix))

    @property
    def may_be_depth(self) -> bool:
        is_excluded = _NOT_DEPTH.search(get_name_suffix(self.name))
        return self.has_wide_values and (self.name.endswith("compressedDepth") or not is_excluded)

    @property
    def lens(self) -> Lens | None:
        return self.info and self.info.build_lens(self.shape, self.is_rectified)


def describe_topics(samples: Mapping[str, Message]) -> list[Topic]:
    """Return the image and cloud topics of `samples`, a message by topic; raw images first."""

    def select_messages(message_type: str) -> list[tuple[str, Message]]:
        return [(n, samples[n]) for n in sorted(samples) if samples[n].__msgtype__ == message_type]

    infos = {name: CameraInfo.from_message(info) for name, info in select_messages(CAMERA_INFO)}
    return [
        _describe_topic(name, message, infos)
        for message_type in (IMAGE, COMPRESSED_IMAGE, POINT_CLOUD)
        for name, message in select_messages(message_type)
    ]


def strip_transport(topic_name: str) -> str:
    """Return the base topic of an `image_transport` topic."""
    return topic_name.removesuffix("/compressedDepth").removesuffix("/compressed")


def get_name_suffix(topic_name: str) -> str:
    """Return the lower-case end of a name that describes the content, not the robot."""
    namespace, name = f"/{strip_transport(topic_name).lower()}".split("/")[-2:]
    return name if name.startswith("depth") else f"{namespace}/{name}"  # As in /iris/depth.


def is_named_depth(topic_name: str) -> bool:
    """Return whether a name, such as `aligned_depth_to_color/image_raw`, denotes depth."""
    # Neither `rgb_to_depth/image_raw` nor `depth/confidence` does.
    suffix = get_name_suffix(topic_name).replace("to_depth", "")
    suffix = re.sub(r"depth_to_\w+", "depth", suffix)
    return bool(re.search("depth|distance", suffix)) and not _NOT_DEPTH.search(suffix)


def may_show_appearance(topic_name: str) -> bool:
    """Return False for a confidence map or a preview of distance."""
    return not _NOT_APPEARANCE.search(get_name_suffix(topic_name))


def _describe_topic(name: str, message: Message, infos: Mapping[str, CameraInfo]) -> Topic:
    frame_id = get_frame_id(message)
    topic = Topic(name, frame_id, info=find_camera_info(strip_transport(name), frame_id, infos))
    if message.__msgtype__ == POINT_CLOUD:
        return replace(topic, shape=(message.height, message.width), is_cloud=True)
    try:
        pixels = decode_image_message(message)
    except InputError as error:
        return replace(topic, problem=str(error))
    return replace(topic, shape=pixels.shape, dtype=pixels.dtype)
