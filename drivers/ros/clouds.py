"""The points of a `sensor_msgs/PointCloud2` message."""

import numpy as np

from ..codecs.image_size import check_size
from ..codecs.point_cloud import unpack_rgb
from ..errors import InputError
from .messages import Message

_DTYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"), 1))
"""By the `datatype` constant of `sensor_msgs/PointField`."""


def decode_cloud_message(message: Message) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the points in metres and, if the cloud has them, their colours or intensities.

    Points are float32 (H, W, 3) for an organised cloud and (N, 3) otherwise. Colours are uint8 RGB
    of the same shape; intensities are float32, one per point.
    """
    height, width = message.height, message.width
    if min(height, width) > 1:
        check_size(width, height, "a point cloud")
    row_bytes = width * message.point_step
    # Some drivers leave `row_step` unset.
    row_step = max(message.row_step, row_bytes) if height > 1 else row_bytes
    if len(message.data) < height * row_step:
        raise InputError(
            f"a {width}x{height} point cloud with point_step {message.point_step} "
            f"has {len(message.data)} bytes; expected {height * row_step}"
        )
    fields = {field.name: field for field in message.fields}
    if not fields.keys() >= {"x", "y", "z"}:
        raise InputError(f"a point cloud has the fields {list(fields)}; expected x, y and z")

    def read_field(name: str, value_type: str | None = None) -> np.ndarray:
        field = fields[name]
        value_type = value_type or _DTYPES.get(field.datatype)
        if not value_type or field.offset + int(value_type[1]) > message.point_step:
            raise InputError(f"the point cloud's field {name} has an invalid datatype or offset")
        if not height * width:
            return np.zeros(0, value_type)
        dtype = (">" if message.is_bigendian else "<") + value_type
        strides = (row_step, message.point_step)
        values = np.ndarray((height, width), dtype, message.data, field.offset, strides)
        return values if min(height, width) > 1 else values.ravel()

    with np.errstate(over="ignore", invalid="ignore"):
        points = np.stack([read_field(axis) for axis in "xyz"], axis=-1).astype(np.float32)
        if name := next((name for name in ("rgb", "rgba") if name in fields), None):
            return points, unpack_rgb(read_field(name, "u4").astype(np.uint32))
        if name := next((name for name in ("intensity", "amplitude") if name in fields), None):
            intensity = read_field(name).astype(np.float32)
            return points, np.nan_to_num(intensity, posinf=0, neginf=0)
    return points, None
