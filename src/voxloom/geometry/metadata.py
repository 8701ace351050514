"""What a cloud or a mesh knows about itself besides its rows."""

from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    import numpy as np

    from voxloom.io.formats.las_header import LasHeader
    from voxloom.io.formats.ply import PlyElements
    from voxloom.io.predictions import Provenance

ROW_BOUND = ("pcd_rows", "ply_elements", "faces")
"""The keys that hold only for the file's own rows, in its order."""


class ScanHeader(TypedDict):
    """One of the scans of an E57 or a PTX file."""

    viewpoint: tuple[float, ...]
    """The scanner's pose, as in `Metadata`."""
    about: dict[str, str | float]
    """Its name, sensor, time and the like, under the format's own names."""


class Metadata(TypedDict, total=False):
    """Readers fill it in, and writers keep what their format can hold. Any key may be absent."""

    source: str
    """The file's name, for messages."""
    crs: str
    """The name of the coordinate system, or its code, as in `EPSG:2154`."""
    crs_wkt: str
    """Its definition, where an E57 file gives one."""
    geographic: bool
    """Whether x and y are degrees of longitude and latitude."""
    unit_lengths: tuple[float, ...]
    """Metres in a unit of x, y and z, where they differ."""
    stated_units: tuple[float, ...]
    """Metres in a unit across and up, as a user gave them. They go into a note, and leave a file's records alone."""
    up: tuple[float, float, float]
    """The vertical direction, where the format has one other than z."""
    zero_is_missing: bool
    """Whether (0, 0, 0) means no return, where the format says so."""
    headerless: bool
    """Whether the columns were named by what they hold."""
    color_top: int
    """The file's value for full brightness: 255 or 65535."""
    color_type: str
    """The type of a PLY file's colours, if they are not bytes."""
    comments: list[str]
    """The lines of free text in a header."""
    doubts: list[str]
    """Sentences on what the reader had to assume."""
    unread: list[str]
    """What the reader left out, in words."""
    legend: dict[int, tuple[str, tuple[int, int, int]]]
    """The name and colour of each value of `prediction`."""
    provenance: "Provenance"
    """Where `prediction` came from."""
    las_header: "LasHeader"
    ply_elements: "PlyElements"
    faces: "np.ndarray"
    """(F, 3) the triangles of the mesh whose vertices these are. They give the normals that some models read."""
    pcd_rows: tuple[int, int]
    """The number of points of an organised cloud, and its height."""
    viewpoint: tuple[float, ...]
    """The sensor's pose in the cloud's frame: x, y and z, and a quaternion with its scalar first."""
    scans: list[ScanHeader]
    """In the order of the field `scan`."""
    voxel_size: float
    """That of a mesh from multi-view stereo."""
    keyframes: int
    """How many views went into such a mesh."""
