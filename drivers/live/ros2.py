"""Any camera with a ROS 2 driver, through Cyclone DDS. No ROS installation is needed."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Annotated
from urllib.parse import quote

from pydantic import AfterValidator, Field

from ..errors import InputError, UnavailableError
from ..frame import Frame
from ..source_types import SourceOptions
from .device import DeviceInfo
from .device_config import DeviceConfig

_DISCOVERY_DURATION_S = 2.0
_NO_IMAGE = "none"
_SHARED_OPTIONS = ("depth_scale", "fx", "fy", "cx", "cy")
"""Options that converting radial distance needs in the child process."""


def _normalise_topic(name: str) -> str:
    return name if name in ("", _NO_IMAGE) else f"/{name.strip('/')}"


_TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_/]*$"), AfterValidator(_normalise_topic)]


class Settings(DeviceConfig):
    camera: _TopicName = ""
    """The depth topic; by default the only one in the domain."""
    image: _TopicName = ""
    """The image topic, or `none`; by default the one that fits depth."""
    domain: Annotated[int, Field(ge=0, le=232)] | None = None
    reliable: bool = False
    timeout_s: Annotated[float, Field(gt=0, le=86400)] = 3.0
    """The maximum interval between two frames. Some ROS drivers publish at 1 Hz."""
    depth_scale: float | None = None
    fx: float | None = None
    fy: float | None = None
    cx: float | None = None
    cy: float | None = None

    @property
    def frame_timeout_s(self) -> float:
        return self.timeout_s

    @property
    def allows_repeated_frames(self) -> bool:
        return True  # A simulator has no sensor noise.

    def merge_options(self, address: str, options: SourceOptions) -> str:
        topic, _, query = address.partition("?")
        overrides = {name: getattr(options, name) for name in _SHARED_OPTIONS}
        overrides["image"] = options.image_topic
        pairs = [
            f"{name}={quote(str(value))}" for name, value in overrides.items() if value is not None
        ]
        address = f"{options.depth_topic or topic}?{'&'.join([query, *pairs])}"
        self.parse("ros2", address)
        return address


def connect(settings: Settings, cleanup: ExitStack) -> Iterator[Frame]:
    check_ros2_extra()
    from ..ros.camera_subscriber import CameraSubscriber
    from ..ros.dds import Participant

    topic = settings.camera or _find_only_depth_topic(settings)
    use_image = settings.image != _NO_IMAGE
    options = SourceOptions(
        depth_topic=topic,
        image_topic=settings.image if use_image else None,
        **settings.model_dump(include=set(_SHARED_OPTIONS)),
    )
    participant = cleanup.enter_context(Participant(settings.domain))
    return CameraSubscriber(participant, options, use_image, settings.reliable).read_frames()


def attached(settings: Settings) -> Iterator[DeviceInfo]:
    query = "" if settings.domain is None else f"?domain={settings.domain}"
    for topic in _discover_depth_topics(settings):
        yield DeviceInfo(topic + query, "ROS 2 depth topic")


def check_ros2_extra() -> None:
    """Raise UnavailableError unless the libraries of the `ros2` extra are installed."""
    for library in ("cyclonedds", "rosbags"):
        if not find_spec(library):
            raise UnavailableError(f"ROS 2 needs {library}: pip install 'rangesight[ros2]'")


def _discover_depth_topics(settings: Settings) -> list[str]:
    check_ros2_extra()
    from ..ros.camera_subscriber import list_depth_topics
    from ..ros.dds import Participant

    with Participant(settings.domain) as participant:
        time.sleep(_DISCOVERY_DURATION_S)
        return list_depth_topics(participant.list_publications())


def _find_only_depth_topic(settings: Settings) -> str:
    topics = _discover_depth_topics(settings)
    if len(topics) > 1:
        raise InputError(f"there are several depth topics; use ros2:TOPIC: {', '.join(topics)}")
    if not topics:
        raise UnavailableError("nothing publishes a depth topic in this ROS 2 domain")
    return topics[0]
