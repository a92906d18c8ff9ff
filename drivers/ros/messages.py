"""Standard ROS message definitions, and access to a message's header."""

from functools import cache
from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
TF_MESSAGE = "tf2_msgs/msg/TFMessage"

Message = Any
"""An instance of a class that `rosbags` generates from a message definition."""

_ROS1_DEFINITIONS = {TF_MESSAGE: "geometry_msgs/TransformStamped[] transforms"}
# vision_msgs 4, as in Humble and later.
_ROS2_DEFINITIONS = {
    "vision_msgs/msg/ObjectHypothesis": "string class_id\nfloat64 score",
    "vision_msgs/msg/ObjectHypothesisWithPose": (
        "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose"
    ),
    "vision_msgs/msg/BoundingBox3D": "geometry_msgs/Pose center\ngeometry_msgs/Vector3 size",
    "vision_msgs/msg/Detection3D": (
        "std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox3D bbox\nstring id"
    ),
    "vision_msgs/msg/Detection3DArray": "std_msgs/Header header\nDetection3D[] detections",
}


@cache
def load_typestore(is_ros1: bool = False) -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    for name, definition in (_ROS1_DEFINITIONS if is_ros1 else _ROS2_DEFINITIONS).items():
        if name not in store.types:
            store.register(get_types_from_msg(definition, name))
    return store


def get_frame_id(message: Message) -> str:
    """Return the header's frame, without the leading slash that tf2 ignores."""
    return message.header.frame_id.lstrip("/")


def get_stamp_ns(message: Message) -> int:
    """Return the header's stamp; 0 if the publisher left it unset."""
    return max(message.header.stamp.sec * 10**9 + message.header.stamp.nanosec, 0)
