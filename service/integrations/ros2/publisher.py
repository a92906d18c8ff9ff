"""Publish each camera's newest result as detections, transforms and markers."""

import logging
import re
import threading
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from ....drivers.ros.dds import Participant, Publisher
from ....drivers.ros.messages import TF_MESSAGE
from ...cameras.manager import CameraManager
from ...cameras.results import Result
from ...cameras.worker import CameraWorker
from ...settings import Ros2Settings
from .result_messages import DETECTION_ARRAY, MARKER_ARRAY, ResultMessages

log = logging.getLogger(__name__)

_CAMERA_POLL_INTERVAL_S = 0.25


@dataclass(frozen=True)
class _CameraTopics:
    ros_name: str
    detections: Publisher
    markers: Publisher


class Ros2Publisher:
    """Publishes on its own thread, so a slow subscriber costs results but never delays a camera."""

    def __init__(self, settings: Ros2Settings, cameras: CameraManager) -> None:
        self._settings, self._cameras = settings, cameras
        self._topics: dict[str, _CameraTopics] = {}
        self._latest_results: dict[str, Result] = {}
        self._wakeup = threading.Event()
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run, name="ros2", daemon=True)
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._participant = cleanup.enter_context(Participant(self._settings.domain))
            self._transforms = self._participant.create_publisher("/tf", TF_MESSAGE)
            if self._settings.pose:
                cleanup.enter_context(self._cameras.request_poses())
            cleanup.callback(self._cameras.subscribe(self._on_result))
            self._thread.start()
            self._cleanup = cleanup.pop_all()
        log.info("publishing to ROS 2 domain %d", self._participant.domain_id)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_stopping = True
        self._wakeup.set()
        self._thread.join()
        self._cleanup.close()

    def _on_result(self, result: Result) -> None:
        self._latest_results[result.camera] = result
        self._wakeup.set()

    def _run(self) -> None:
        while not self._is_stopping:
            self._wakeup.clear()
            try:
                cameras = {camera.name: camera for camera in self._cameras}
                self._update_topics(list(cameras))
                for name in list(self._latest_results):
                    result = self._latest_results.pop(name)
                    if name in cameras:
                        self._publish_result(cameras[name], result)
            except Exception:
                log.exception("publishing to ROS 2 failed")
            self._wakeup.wait(_CAMERA_POLL_INTERVAL_S)

    def _update_topics(self, camera_names: list[str]) -> None:
        """Advertise the topics of added cameras, and withdraw those of removed ones."""
        for name in self._topics.keys() - camera_names:
            topics = self._topics.pop(name)
            topics.detections.close()
            topics.markers.close()
        # Valid names first, so that they keep their spelling in a collision.
        for name in sorted(camera_names, key=lambda name: to_ros_name(name) != name):
            if name not in self._topics:
                ros_name = to_ros_name(name)
                if any(topics.ros_name == ros_name for topics in self._topics.values()):
                    ros_name += f"_{zlib.crc32(name.encode()):08x}"
                prefix = f"/{self._settings.namespace.strip('/')}/{ros_name}"
                self._topics[name] = _CameraTopics(
                    ros_name,
                    self._participant.create_publisher(f"{prefix}/detections", DETECTION_ARRAY),
                    self._participant.create_publisher(f"{prefix}/markers", MARKER_ARRAY),
                )

    def _publish_result(self, camera: CameraWorker, result: Result) -> None:
        if result.reference != camera.reference:  # A reload has just replaced the camera's pose.
            return
        if result.scene.objects and not result.scene.frame.lens:
            log.warning(
                "ROS 2 detections need the camera's intrinsics", extra={"camera": camera.name}
            )
        topics = self._topics[camera.name]
        frame_prefix = f"{self._settings.namespace.strip('/')}/{topics.ros_name}"
        messages = ResultMessages(result.scene, camera.pose, frame_prefix)
        # Transforms first, so that a subscriber can look up the frames of a detection.
        if (transforms := messages.build_transforms()).transforms:
            self._transforms.publish(transforms)
        if topics.detections.has_subscribers:
            topics.detections.publish(messages.build_detections())
        if topics.markers.has_subscribers:
            topics.markers.publish(messages.build_markers())


def to_ros_name(camera_name: str) -> str:
    """Return a valid token of a topic name: ASCII letters, digits and single underscores."""
    token = "_".join(re.findall("[A-Za-z0-9]+", camera_name))
    return token if token[:1].isalpha() else f"camera_{token}".rstrip("_")
