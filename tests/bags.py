"""Write ROS recordings and Azure Kinect files, for tests and benchmarks."""

import json
import struct
from fractions import Fraction

import av
import numpy as np
from files import encode_image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

CONTAINERS = ("ros1", "db3", "mcap")
_TF_MESSAGE = "tf2_msgs/msg/TFMessage"


class BagWriter:
    """Collects messages; `save` writes them in order of time and returns the path to read."""

    def __init__(self, container):
        self.container, self.ros1 = container, container == "ros1"
        self.store = get_typestore(Stores.ROS1_NOETIC if self.ros1 else Stores.LATEST)
        if _TF_MESSAGE not in self.store.types:
            self.store.register(
                get_types_from_msg("geometry_msgs/TransformStamped[] transforms", _TF_MESSAGE)
            )
        self.messages = []

    def build_message(self, message_type, *values, **fields):
        return self.store.types[message_type.replace("/", "/msg/")](*values, **fields)

    def build_header(self, frame_id, time_s):
        stamp = self.build_message("builtin_interfaces/Time", int(time_s), round(time_s % 1 * 1e9))
        return self.build_message("std_msgs/Header", *[0] * self.ros1, stamp, frame_id)

    def add_image(self, topic, pixels, encoding, frame_id="depth", time_s=1.0, padding=0):
        rows = np.pad(pixels.view(np.uint8).reshape(len(pixels), -1), ((0, 0), (0, padding)))
        layout = (*pixels.shape[:2], encoding, pixels.dtype.byteorder == ">", rows.shape[1])
        message = self.build_message(
            "sensor_msgs/Image", self.build_header(frame_id, time_s), *layout, rows.ravel()
        )
        self.messages.append((time_s, topic, message))

    def add_compressed_image(self, topic, data, description, frame_id="depth", time_s=1.0):
        header, data = self.build_header(frame_id, time_s), np.frombuffer(data, np.uint8)
        message = self.build_message("sensor_msgs/CompressedImage", header, description, data)
        self.messages.append((time_s, topic, message))

    def add_camera_info(self, topic, lens, shape, frame_id="depth", baseline_m=0):
        k = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]], float)
        d, p = np.array(lens.distortion, float), np.c_[k, [-lens.fx * baseline_m, 0, 0]]
        model = ("plumb_bob", d, k.ravel(), np.eye(3).ravel(), p.ravel())
        roi = self.build_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        header = self.build_header(frame_id, 1)
        message = self.build_message(
            "sensor_msgs/CameraInfo", header, *shape[:2], *model, 0, 0, roi
        )
        self.messages.append((1.0, topic, message))

    def add_cloud(self, topic, points, frame_id="depth", time_s=1.0, padding=0):
        """Add a structured array (H, W) as a PointCloud2, with `padding` bytes after each row."""
        datatypes = {"u2": 4, "u4": 6, "f4": 7, "f8": 8}
        fields = [
            self.build_message("sensor_msgs/PointField", name, offset, datatypes[dtype.str[1:]], 1)
            for name, (dtype, offset) in points.dtype.fields.items()
        ]
        rows = np.pad(points.view(np.uint8), ((0, 0), (0, padding)))
        layout = (points.dtype[0].byteorder == ">", points.itemsize, rows.shape[1])
        header = self.build_header(frame_id, time_s)
        message = self.build_message(
            "sensor_msgs/PointCloud2", header, *points.shape, fields, *layout, rows.ravel(), False
        )
        self.messages.append((time_s, topic, message))

    def add_static_transform(self, parent, child, translation, quaternion=(0, 0, 0, 1)):
        vector = self.build_message("geometry_msgs/Vector3", *translation)
        rotation = self.build_message("geometry_msgs/Quaternion", *quaternion)
        pose = self.build_message("geometry_msgs/Transform", vector, rotation)
        link = self.build_message(
            "geometry_msgs/TransformStamped", self.build_header(parent, 1), child, pose
        )
        self.messages.append((1.0, "/tf_static", self.build_message("tf2_msgs/TFMessage", [link])))

    def save(self, directory):
        path = directory / ("test.bag" if self.ros1 else self.container)
        if self.ros1:
            writer, serialise = rosbag1.Writer(path), self.store.serialize_ros1
        else:
            plugin = rosbag2.StoragePlugin["MCAP" if self.container == "mcap" else "SQLITE3"]
            writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
            serialise = self.store.serialize_cdr
        connections = {}
        with writer:
            for time_s, topic, message in sorted(self.messages, key=lambda entry: entry[0]):
                message_type = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(
                        topic, message_type, typestore=self.store
                    )
                writer.write(
                    connections[topic], round(time_s * 1e9), serialise(message, message_type)
                )
        return path


def encode_rvl(pixels):
    """Encode as the paper does, a nibble at a time."""
    nibbles, values, index, previous = [], pixels.ravel().tolist(), 0, 0

    def write_number(number):
        while number > 7:
            nibbles.append(number & 7 | 8)
            number >>= 3
        nibbles.append(number)

    while index < len(values):
        for zeros in (True, False):
            start = index
            while index < len(values) and (values[index] == 0) == zeros:
                index += 1
            write_number(index - start)
        for value in values[start:index]:
            step, previous = value - previous, value
            write_number(2 * step if step >= 0 else -2 * step - 1)
    digits = "".join(f"{nibble:x}" for nibble in nibbles) + "0" * (-len(nibbles) % 8)
    words = np.frombuffer(bytes.fromhex(digits), ">u4").astype("<u4")
    return struct.pack("<II", *pixels.shape[::-1]) + words.tobytes()


def build_k4a_json():
    """Two lenses at one position, with equal focal lengths over their whole sensors' width."""
    cameras = [
        {
            "Location": f"CALIBRATION_CameraLocation{location}",
            "Intrinsics": {"ModelParameters": [0.5, 0.5, 0.5, fy, *[0] * 10]},
            "Rt": {"Rotation": np.eye(3).ravel().tolist(), "Translation": [0, 0, 0]},
        }
        for location, fy in (("D0", 0.5), ("PV0", 2 / 3))
    ]
    return json.dumps({"CalibrationInformation": {"Cameras": cameras}}).encode()


def write_mkv(path, captures, calibration):
    """Write captures, each a dict of pixels (or a ready JPEG) by track title, at 30 a second."""
    with av.open(str(path), "w", options={"allow_raw_vfw": "1"}) as container:
        tracks = {}
        for title, pixels in captures[0].items():
            track = container.add_stream("mjpeg" if title == "COLOR" else "rawvideo", rate=30)
            track.cctx.height, track.cctx.width = pixels.shape[:2]
            track.cctx.pix_fmt = "yuvj420p" if title == "COLOR" else "gray16be"
            track.metadata["title"] = title
            tracks[title] = track
        if calibration:
            container.add_attachment("calibration.json", "application/octet-stream", calibration)
        for number, capture in enumerate(captures):
            for title, pixels in capture.items():
                if not isinstance(data := pixels, bytes):
                    data = (
                        encode_image(pixels, ".jpg")
                        if title == "COLOR"
                        else pixels.astype(">u2").tobytes()
                    )
                packet = av.Packet(data)
                packet.stream, packet.time_base = tracks[title], Fraction(1, 30)
                packet.pts = packet.dts = number
                packet.is_keyframe = True
                container.mux(packet)
    return path
