"""Receive one camera's frames from a ROS 2 domain."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..errors import InputError, UnavailableError
from ..frame import Frame
from ..source_types import SourceOptions
from .camera_info import CameraInfo
from .dds import Participant, Publication, Subscription
from .frame_converter import FrameConverter
from .messages import (
    CAMERA_INFO,
    COMPRESSED_IMAGE,
    IMAGE,
    POINT_CLOUD,
    TF_MESSAGE,
    Message,
    get_stamp_ns,
)
from .synchroniser import Synchroniser
from .topics import is_named_depth, may_show_appearance, strip_transport
from .transforms import TransformTree

_DEPTH_TYPES = (IMAGE, COMPRESSED_IMAGE, POINT_CLOUD)
_DISCOVERY_TIMEOUT_S = 3.0
_POLL_INTERVAL_S = 0.02
_MIN_SETTLE_S, _MAX_SETTLE_S = 0.3, 1.5
"""How long after the first depth message the other topics get to deliver their first one."""
_MAX_CLOCK_OFFSET_S = 0.5
"""A stamp further than this from the host's clock is from a bag, a simulator or another clock."""


class CameraSubscriber:
    """Subscribes to `options.depth_topic`, and to the calibration and images that belong to it.

    Discovery continues while frames are read, so a late publisher or a new calibration applies.
    """

    def __init__(
        self, participant: Participant, options: SourceOptions, use_image: bool, is_reliable: bool
    ) -> None:
        self._participant, self._use_image, self._is_reliable = participant, use_image, is_reliable
        self._depth_topic = self._wait_for_depth_topic(options.depth_topic or "")
        self._options = replace(options, depth_topic=self._depth_topic)
        self._subscriptions: dict[str, Subscription] = {}
        self._samples: dict[str, Message] = {}
        self._transforms = TransformTree()
        self._synchroniser = Synchroniser()
        self._converter: FrameConverter | None = None
        self._selected_image_topic: str | None = None
        self._received_topics: set[str] = set()
        self._first_depth_s = math.inf

    def read_frames(self) -> Iterator[Frame]:
        while True:
            self._update_subscriptions()
            self._participant.wait_for_messages(_POLL_INTERVAL_S)
            for topic, subscription in self._subscriptions.items():
                for message in subscription.take_messages():
                    self._handle_message(topic, message)
            if not (converter := self._get_converter()):
                continue
            if pair := self._synchroniser.pop_pair(time.monotonic(), bool(converter.image_topic)):
                now_s, stamp_s = time.time(), get_stamp_ns(pair[0]) / 10**9
                time_s = stamp_s if 0 <= now_s - stamp_s < _MAX_CLOCK_OFFSET_S else now_s
                yield converter.convert_messages(*pair, time_s)

    def _wait_for_depth_topic(self, name: str) -> str:
        """Return `name`, or its compressed transport if only that is published."""
        deadline_s = time.monotonic() + _DISCOVERY_TIMEOUT_S
        while True:
            publications = self._participant.list_publications()
            is_late = time.monotonic() > deadline_s
            if topic := _find_transport(publications, name):
                if (message_type := publications[topic].message_type) in _DEPTH_TYPES:
                    return topic
                raise InputError(f"{topic} has the type {message_type}; expected an image")
            if is_late:
                names = ", ".join(list_depth_topics(publications)) or "none"
                raise UnavailableError(
                    f"nothing publishes {name} in ROS 2 domain {self._participant.domain_id}; "
                    f"the depth topics are: {names}"
                )
            time.sleep(_POLL_INTERVAL_S)

    def _update_subscriptions(self) -> None:
        publications = self._participant.list_publications()
        namespace = strip_transport(self._depth_topic).rsplit("/", 2)[0] + "/"
        # Candidates are sampled once; only the selected image stays subscribed.
        images = [
            topic
            for topic in self._list_image_candidates(publications, namespace)
            if topic not in self._samples or topic == self._selected_image_topic
        ]
        image_topic = strip_transport(self._options.image_topic or namespace)
        namespaces = (namespace, image_topic.rpartition("/")[0] + "/")
        expected = {self._depth_topic, *images} | {
            topic
            for topic, publication in publications.items()
            if (publication.message_type == CAMERA_INFO and topic.startswith(namespaces))
            or (publication.message_type == TF_MESSAGE and topic.endswith("/tf_static"))
        }
        for topic in expected - self._subscriptions.keys():
            self._subscriptions[topic] = self._participant.create_subscription(
                topic, publications[topic], self._is_reliable
            )
        if self._converter:
            for topic in self._subscriptions.keys() - expected:
                self._subscriptions.pop(topic).close()

    def _list_image_candidates(
        self, publications: Mapping[str, Publication], namespace: str
    ) -> list[str]:
        images = {
            topic: publication
            for topic, publication in publications.items()
            if publication.message_type in (IMAGE, COMPRESSED_IMAGE) and self._use_image
        }
        if requested := self._options.image_topic:
            return list(filter(None, [_find_transport(images, requested)]))
        base_names = {
            strip_transport(topic)
            for topic in images
            if topic.startswith(namespace) and may_show_appearance(topic)
            if not is_named_depth(topic)
        } - {strip_transport(self._depth_topic)}
        # Compressed depth indicates a slow link, on which raw images would be lost.
        is_compressed = publications[self._depth_topic].message_type == COMPRESSED_IMAGE
        suffixes = ("/compressed", "") if is_compressed else ("", "/compressed")
        transports = (_find_transport(images, name, suffixes) for name in base_names)
        return list(filter(None, transports))

    def _handle_message(self, topic: str, message: Message) -> None:
        now_s, previous = time.monotonic(), self._samples.get(topic)
        self._received_topics.add(topic)
        if message.__msgtype__ == TF_MESSAGE:
            self._transforms.add_message(message)
            self._converter = None
            return
        self._samples[topic] = message
        if previous is None or (
            message.__msgtype__ == CAMERA_INFO
            and CameraInfo.from_message(message) != CameraInfo.from_message(previous)
        ):
            self._converter = None
        if topic == self._depth_topic:
            self._first_depth_s = min(self._first_depth_s, now_s)
            self._synchroniser.add_depth(message, now_s)
        elif topic == self._selected_image_topic:
            self._synchroniser.add_image(message, now_s)

    def _get_converter(self) -> FrameConverter | None:
        """Return the converter for the current calibration; None while discovery settles."""
        if self._converter is None:
            is_complete = self._received_topics >= self._subscriptions.keys()
            settle_s = _MIN_SETTLE_S if is_complete else _MAX_SETTLE_S
            if time.monotonic() - self._first_depth_s < settle_s:
                return None
            self._converter = FrameConverter(
                self._samples, self._transforms, self._options, trusts_units=True
            )
            image_topic = self._converter.image_topic
            if image_topic != self._selected_image_topic:
                self._selected_image_topic, self._synchroniser = image_topic, Synchroniser()
                self._synchroniser.add_depth(self._samples[self._depth_topic], time.monotonic())
                if image_topic:
                    self._synchroniser.add_image(self._samples[image_topic], time.monotonic())
        return self._converter


def list_depth_topics(publications: Mapping[str, Publication]) -> list[str]:
    """Return the image topics that are named as depth, in one transport each."""
    base_names = {
        strip_transport(topic)
        for topic, publication in publications.items()
        if publication.message_type in (IMAGE, COMPRESSED_IMAGE) and is_named_depth(topic)
    }
    return sorted(filter(None, (_find_transport(publications, name) for name in base_names)))


def _find_transport(
    publications: Mapping[str, Publication],
    name: str,
    suffixes: tuple[str, ...] = ("", "/compressedDepth", "/compressed"),
) -> str | None:
    return next((name + suffix for suffix in suffixes if name + suffix in publications), None)
