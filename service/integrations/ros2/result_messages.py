"""Convert a camera's result to ROS 2 messages."""

import colorsys
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ....drivers.ros.messages import TF_MESSAGE, Message, load_typestore
from ....models.results import Recognition
from ....models.scene.follow import Scene
from ....models.scene.geometry import Pose

DETECTION_ARRAY = "vision_msgs/msg/Detection3DArray"
MARKER_ARRAY = "visualization_msgs/msg/MarkerArray"

_CUBE, _TEXT_VIEW_FACING = 1, 9
_ADD, _DELETE_ALL = 0, 3
_MARKER_LIFETIME_S = 3
"""RViz then removes the markers of a camera that has gone down."""
_MIN_MARKER_SIZE_M = 0.002
"""RViz warns about a zero scale."""
_TEXT_HEIGHT_M = 0.03
_UNKNOWN_RGB = (0.6, 0.6, 0.6)


@dataclass(frozen=True)
class _LocatedObject:
    """A tracked object's geometry in the header's frame. Poses are (4, 4), in metres."""

    track: int
    recognition: Recognition
    box_pose: np.ndarray
    box_size_m: tuple[float, float, float]
    object_pose: np.ndarray | None


class ResultMessages:
    """Builds the messages for one `scene`, whose geometry is in the frame of `camera_pose`.

    A source that names its frame gets results in that frame, whatever `camera_pose` is. Objects
    without a position are omitted.
    """

    def __init__(self, scene: Scene, camera_pose: Pose | None, frame_prefix: str) -> None:
        frame, to_header = scene.frame, np.eye(4)
        if frame.frame_id and camera_pose:
            to_header = np.linalg.inv(camera_pose.to_matrix())
        default_frame_id = camera_pose.name if camera_pose else f"{frame_prefix}_optical_frame"
        stamp_ns = round((frame.time_s or 0) * 1e9) if frame.stamp_ns is None else frame.stamp_ns
        stamp = _create("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
        self._header = _create("std_msgs/Header", stamp, frame.frame_id or default_frame_id)
        self._frame_prefix = frame_prefix
        self._objects = [
            _locate_object(tracked.track, tracked.recognition, to_header)
            for tracked in scene.objects
            if tracked.recognition.position_m is not None
        ]

    def build_detections(self) -> Message:
        detections = [self._build_detection(located) for located in self._objects]
        return _create(DETECTION_ARRAY, self._header, detections)

    def build_transforms(self) -> Message:
        """Return a transform to `PREFIX_track_ID` for each object that has a pose."""
        transforms = []
        for located in self._objects:
            if (matrix := located.object_pose) is not None:
                translation = _create("geometry_msgs/Vector3", *matrix[:3, 3])
                transform = _create(
                    "geometry_msgs/Transform", translation, _build_quaternion(matrix)
                )
                child_frame_id = f"{self._frame_prefix}_track_{located.track}"
                transforms.append(
                    _create(
                        "geometry_msgs/TransformStamped", self._header, child_frame_id, transform
                    )
                )
        return _create(TF_MESSAGE, transforms)

    def build_markers(self) -> Message:
        """Return a box and a label for each object, which replace all previous markers."""
        markers = [self._build_marker(action=_DELETE_ALL, pose=_build_pose(np.eye(4)))]
        for located in self._objects:
            label = located.recognition.label
            rgb = _UNKNOWN_RGB if label is None else _compute_label_colour(label)
            common = {"id": located.track % 2**31, "pose": _build_pose(located.box_pose)}
            size_m = np.maximum(located.box_size_m, _MIN_MARKER_SIZE_M)
            box = {
                "scale": _create("geometry_msgs/Vector3", *size_m),
                "color": _create("std_msgs/ColorRGBA", *rgb, 0.4),
            }
            text = {
                "scale": _create("geometry_msgs/Vector3", 0.0, 0.0, _TEXT_HEIGHT_M),
                "text": label or "unknown",
            }
            markers += [
                self._build_marker(ns="boxes", type=_CUBE, **common, **box),
                self._build_marker(ns="labels", type=_TEXT_VIEW_FACING, **common, **text),
            ]
        return _create(MARKER_ARRAY, markers)

    def _build_detection(self, located: _LocatedObject) -> Message:
        recognition = located.recognition
        # Consumers read the first hypothesis, so an unknown object must not list its candidates.
        scores = {"": 0.0}
        if recognition.label is not None:
            scores = {recognition.label: recognition.confidence}
            scores |= {
                c.label: c.probability for c in recognition.candidates if c.label not in scores
            }
        matrix = located.box_pose if located.object_pose is None else located.object_pose
        pose = _create("geometry_msgs/PoseWithCovariance", _build_pose(matrix), np.zeros(36))
        hypotheses = [
            _create(
                "vision_msgs/ObjectHypothesisWithPose",
                _create("vision_msgs/ObjectHypothesis", label, score),
                pose,
            )
            for label, score in scores.items()
        ]
        size = _create("geometry_msgs/Vector3", *located.box_size_m)
        box = _create("vision_msgs/BoundingBox3D", _build_pose(located.box_pose), size)
        return _create("vision_msgs/Detection3D", self._header, hypotheses, box, str(located.track))

    def _build_marker(self, **fields: Any) -> Message:
        no_bytes = np.zeros(0, np.uint8)
        defaults = {
            "header": self._header,
            "ns": "",
            "id": 0,
            "type": _CUBE,
            "action": _ADD,
            "scale": _create("geometry_msgs/Vector3", 1.0, 1.0, 1.0),
            "color": _create("std_msgs/ColorRGBA", 1.0, 1.0, 1.0, 1.0),
            "lifetime": _create("builtin_interfaces/Duration", _MARKER_LIFETIME_S, 0),
            "frame_locked": False,
            "points": [],
            "colors": [],
            "texture_resource": "",
            "texture": _create("sensor_msgs/CompressedImage", self._header, "", no_bytes),
            "uv_coordinates": [],
            "text": "",
            "mesh_resource": "",
            "mesh_file": _create("visualization_msgs/MeshFile", "", no_bytes),
            "mesh_use_embedded_materials": False,
        }
        return _create("visualization_msgs/Marker", **defaults | fields)


def _locate_object(track: int, recognition: Recognition, to_header: np.ndarray) -> _LocatedObject:
    box_pose, box_size_m = _build_matrix(np.eye(3), recognition.position_m), (0.0, 0.0, 0.0)
    if box := recognition.oriented_box:
        box_pose, box_size_m = _build_matrix(np.transpose(box.axes), box.centre_m), box.size_m
    object_pose = None
    if pose := recognition.pose:
        object_pose = to_header @ _build_matrix(pose.rotation, pose.translation_m)
    return _LocatedObject(track, recognition, to_header @ box_pose, box_size_m, object_pose)


def _create(message_type: str, /, *values: Any, **fields: Any) -> Message:
    """Instantiate a type named `package/Name` or `package/msg/Name`."""
    package, *_, name = message_type.split("/")
    return load_typestore().types[f"{package}/msg/{name}"](*values, **fields)


def _build_matrix(rotation: Any, translation_m: Any) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation, translation_m
    return matrix


def _build_quaternion(matrix: np.ndarray) -> Message:
    return _create("geometry_msgs/Quaternion", *Rotation.from_matrix(matrix[:3, :3]).as_quat())


def _build_pose(matrix: np.ndarray) -> Message:
    position = _create("geometry_msgs/Point", *matrix[:3, 3])
    return _create("geometry_msgs/Pose", position, _build_quaternion(matrix))


def _compute_label_colour(label: str) -> tuple[float, float, float]:
    return colorsys.hsv_to_rgb(zlib.crc32(label.encode()) / 2**32, 0.8, 1.0)
