"""A cloud from the bytes of one message: a `PointCloud2`, or Livox's `CustomMsg`."""

import functools
import struct
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io.bags.recovery import Topic, zstd
from voxloom.io.columns import RGB, to_cloud, unused_name

POINT_CLOUD = "sensor_msgs/msg/PointCloud2"

_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "u1"], 1))
"""By a `PointField`'s datatype."""
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_LIVOX_POINT = {"offset_time": "u4", "x": "f4", "y": "f4", "z": "f4", "reflectivity": "u1", "tag": "u1", "line": "u1"}


def holds_clouds(topic: Topic) -> bool:
    return topic.type == POINT_CLOUD or (topic.type.startswith("livox") and topic.type.endswith("/CustomMsg"))


def stamp_of(data: bytes, topic: Topic) -> int:
    """The nanoseconds in a message's header, or 0 if it has none. Four bytes come first in both ROS 1 and ROS 2."""
    try:
        data = _unpacked(data, topic)
        seconds, nanoseconds = struct.unpack_from(f"{_byte_order(data, topic)}II", data, 4)
    except (struct.error, zstd.ZstdError):
        return 0
    return seconds * 10**9 + nanoseconds


def cloud_of(data: bytes, topic: Topic, name: str) -> PointCloud:
    """Every row of a message, with each field in its own type. `name` is what to call it."""
    try:
        read = _point_cloud if topic.type == POINT_CLOUD else _livox_cloud
        points = read(_unpacked(data, topic), topic)
    except (SerdeError, ValueError, TypeError, AssertionError, struct.error, zstd.ZstdError) as error:
        raise InputError(f"{name} is damaged: {str(error).rstrip('.')}. Check the driver that published it.") from None
    metadata: dict[str, Any] = {"source": name, "zero_is_missing": True}
    if len(points) > 1 and points.size:
        metadata["pcd_rows"] = points.size, len(points)
    columns = {each: points[each].reshape(points.size, *points[each].shape[2:]) for each in points.dtype.names or ()}
    return to_cloud(Path(name), columns, metadata)


def _unpacked(data: bytes, topic: Topic) -> bytes:
    """ROS 2 can compress each message by itself. Any other begins with a zero."""
    return zstd.decompress(data) if topic.cdr and data.startswith(_ZSTD_MAGIC) else data


def _byte_order(data: bytes, topic: Topic) -> str:
    return ">" if topic.cdr and data[1:2] == b"\0" else "<"


@functools.cache
def _deserializer(cdr: bool) -> Any:
    if cdr:
        return get_typestore(Stores.ROS2_HUMBLE).deserialize_cdr
    return get_typestore(Stores.ROS1_NOETIC).deserialize_ros1


def _point_cloud(data: bytes, topic: Topic) -> np.ndarray:
    """(height, width) records, with the padding after each point and each row skipped."""
    message = _deserializer(topic.cdr)(data, POINT_CLOUD)
    height, width, step = message.height, message.width, message.point_step
    if not height * width:
        return np.zeros((1, 0), [(axis, "f4") for axis in "xyz"])
    # Some drivers leave `row_step` at zero, or at what it was before they dropped points.
    row_step = width * step if len(message.data) == height * width * step else max(message.row_step, width * step)
    if not step or len(message.data) < (height - 1) * row_step + width * step:
        raise ValueError(
            f"{width} x {height} points of {step} bytes are promised, but {len(message.data)} bytes follow"
        )
    return np.ndarray((height, width), _record(message), message.data, strides=(row_step, step))


def _record(message: Any) -> np.dtype:
    order, layout = ">" if message.is_bigendian else "<", dict[str, tuple[Any, int]]()
    for field in message.fields:
        if field.name in ("", "_"):  # PCL's padding.
            continue
        if field.datatype not in _TYPES:
            raise ValueError(f"the field '{field.name}' has the unknown datatype {field.datatype}")
        kind = np.dtype((order + _TYPES[field.datatype], (field.count,) if field.count > 1 else ()))
        if field.offset + kind.itemsize > message.point_step:
            raise ValueError(f"the field '{field.name}' lies outside a point of {message.point_step} bytes")
        if field.name in ("rgb", "rgba") and kind.itemsize == 4:
            channels = ("alpha", *RGB) if message.is_bigendian else (*RGB[::-1], "alpha")
            wanted = RGB if field.name == "rgb" else channels
            layout |= {each: ("u1", field.offset + channels.index(each)) for each in wanted}
        else:
            layout[unused_name(field.name, layout)] = kind, field.offset
    formats, offsets = ([each[column] for each in layout.values()] for column in (0, 1))
    return np.dtype({"names": list(layout), "formats": formats, "offsets": offsets, "itemsize": message.point_step})


def _livox_cloud(data: bytes, topic: Topic) -> np.ndarray:
    """(1, N) records. rosbags would make an object of each point, which takes longer than mapping the scan."""
    order = _byte_order(data, topic)
    at = 16 + struct.unpack_from(f"{order}I", data, 12)[0]  # The end of the header's `frame_id`.
    if topic.cdr:
        at += -(at - 4) % 8
    # `timebase`, `point_num`, `lidar_id` and three spare bytes come before the number of points.
    (count,) = struct.unpack_from(f"{order}I", data, at + 16)
    record = np.dtype([(name, order + kind) for name, kind in _LIVOX_POINT.items()])
    step = 20 if topic.cdr else record.itemsize
    if len(data) < at + 20 + count * step - topic.cdr:
        raise ValueError(f"{count} points are promised, but {len(data)} bytes cannot hold them")
    return np.ndarray((1, count), record, data, at + 20 if count else 0, strides=(0, step))
