"""Bags as rosbags writes them, with points laid out as the sensors' drivers do."""

import contextlib
import struct

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

START = 1_700_000_000 * 10**9
PERIOD = 10**8
CLOUD = "sensor_msgs/msg/PointCloud2"
LIVOX = "livox_ros_driver2/msg/CustomMsg"
KINDS = ("ros1", "ros1-lz4", "ros1-bz2", "mcap", "mcap-zstd", "db3", "db3-message", "db3-file")

_DATATYPES = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}
_OWN_TYPES = {
    "livox_ros_driver2/msg/CustomPoint": "uint32 offset_time\nfloat32 x\nfloat32 y\nfloat32 z\nuint8 reflectivity\n"
    "uint8 tag\nuint8 line",
    LIVOX: "std_msgs/Header header\nuint64 timebase\nuint32 point_num\nuint8 lidar_id\nuint8[3] rsvd\n"
    "CustomPoint[] points",
    "ouster_ros/msg/PacketMsg": "uint8[] buf",
}


def layout(size, order="<", **fields):
    """A point's type, from each field's type and offset."""
    formats, offsets = zip(*fields.values(), strict=True)
    formats = [order + each for each in formats]
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})


XYZ = {"x": ("f4", 0), "y": ("f4", 4), "z": ("f4", 8)}
DRIVERS = {
    "ouster": (layout(48, **XYZ, intensity=("f4", 16), t=("u4", 20), ring=("u2", 26)), lambda at, stamp: 1e9 * at),
    "velodyne": (layout(22, **XYZ, intensity=("f4", 12), time=("f4", 18)), lambda at, stamp: at),
    "hesai": (layout(48, **XYZ, intensity=("f4", 16), timestamp=("f8", 24)), lambda at, stamp: stamp / 1e9 + at),
    "livox": (layout(26, **XYZ, intensity=("f4", 12), timestamp=("f8", 18)), lambda at, stamp: stamp + 1e9 * at),
}
"""For each: a point's type, and what its last time field holds, given the seconds since the stamp."""


def driver_points(driver, xyz, seconds, stamp):
    kind, stored = DRIVERS[driver]
    points = np.zeros(len(xyz), kind)
    points["x"], points["y"], points["z"] = np.transpose(xyz)
    points["intensity"] = 100
    points[next(name for name in kind.names if name.startswith("t"))] = stored(seconds, stamp)
    return points


class Recorder:
    """Writes one bag, in a `with` block. Its `path` is the file or the folder."""

    def __init__(self, folder, kind, name="run"):
        self.ros1 = kind.startswith("ros1")
        self.path = folder / (f"{name}.bag" if self.ros1 else name)
        self.store = get_typestore(Stores.ROS1_NOETIC if self.ros1 else Stores.ROS2_HUMBLE)
        for type_name, text in _OWN_TYPES.items():
            self.store.register(get_types_from_msg(text, type_name))
        storage, _, compression = kind.partition("-")
        if self.ros1:
            self._writer = rosbag1.Writer(self.path)
            if compression:
                self._writer.set_compression(rosbag1.Writer.CompressionFormat[compression.upper()])
        else:
            plugin = rosbag2.StoragePlugin["MCAP" if storage == "mcap" else "SQLITE3"]
            self._writer = rosbag2.Writer(self.path, version=9, storage_plugin=plugin)
            if compression:
                mode = rosbag2.CompressionMode["STORAGE" if compression == "zstd" else compression.upper()]
                self._writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
        self._connections = {}

    def __enter__(self):
        self._writer.open()
        return self

    def __exit__(self, *_):
        self._writer.close()

    @property
    def file(self):
        return self.path if self.ros1 else next(each for each in self.path.iterdir() if each.suffix != ".yaml")

    def cloud(self, points, stamp, *, topic="/points", recorded=None, row_padding=0, missing_bytes=0):
        """(N,) or (height, width) records."""
        points, types = np.atleast_2d(points), self.store.types
        rows = np.frombuffer(points.data if points.size else b"", np.uint8).reshape(
            len(points), -1 if points.size else 0
        )
        data = np.pad(rows, ((0, 0), (0, row_padding)), constant_values=255).ravel()
        fields = [
            types["sensor_msgs/msg/PointField"](name, offset, _DATATYPES[kind.base.str[1:]], int(np.prod(kind.shape)))
            for name, (kind, offset) in points.dtype.fields.items()
        ]
        big, steps = points.dtype[0].byteorder == ">", (points.itemsize, rows.shape[1] + row_padding)
        data = data[: len(data) - missing_bytes]
        message = types[CLOUD](self._header(stamp), *points.shape, fields, big, *steps, data, False)
        self._write(topic, CLOUD, message, stamp + 10**6 if recorded is None else recorded)

    def livox(self, rows, stamp):
        points = [self.store.types["livox_ros_driver2/msg/CustomPoint"](*row) for row in rows]
        message = self.store.types[LIVOX](self._header(stamp), stamp, len(rows), 0, np.zeros(3, np.uint8), points)
        self._write("/livox/lidar", LIVOX, message, stamp)

    def packet(self, stamp):
        kind = "ouster_ros/msg/PacketMsg"
        self._write("/lidar_packets", kind, self.store.types[kind](np.zeros(64, np.uint8)), stamp)

    def text(self, stamp):
        self._write("/chatter", "std_msgs/msg/String", self.store.types["std_msgs/msg/String"]("hello"), stamp)

    def _header(self, stamp):
        time = self.store.types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
        return self.store.types["std_msgs/msg/Header"](*([0] if self.ros1 else []), time, "lidar")

    def _write(self, topic, kind, message, time):
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(topic, kind, typestore=self.store)
        serialize = self.store.serialize_ros1 if self.ros1 else self.store.serialize_cdr
        self._writer.write(self._connections[topic], time, serialize(message, kind))


def unclosed(content, end):
    """The start of a ROS 1 bag as its recorder has it on the disk: without an index, or its last chunk's length."""
    content, at = bytearray(content[:end]), 13
    content[(index := content.index(b"index_pos=") + 10) : index + 8] = bytes(8)
    with contextlib.suppress(struct.error):
        while True:
            at += 4 + struct.unpack_from("<I", content, at)[0]
            if (after := at + 4 + struct.unpack_from("<I", content, at)[0]) > end:
                content[at : at + 4] = bytes(4)
                break
            at = after
    return bytes(content)
