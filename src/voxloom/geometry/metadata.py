"""What a cloud or a mesh knows about itself besides its rows."""

from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from voxloom.io.predictions import Provenance


class Metadata(TypedDict, total=False):
    """Readers fill it in, and writers keep what their format can hold. Any key may be absent."""

    source: str
    """The file's name, for messages."""
    crs: str
    """The name of the coordinate system, or its code, as in `EPSG:2154`."""
    geographic: bool
    """Whether x and y are degrees of longitude and latitude."""
    unit_lengths: tuple[float, ...]
    """Metres in a unit of x, y and z, where they differ."""
    up: tuple[float, float, float]
    """The vertical direction, where the format has one other than z."""
    zero_is_missing: bool
    """Whether (0, 0, 0) means no return, where the format says so."""
    headerless: bool
    """Whether the columns were named by what they hold."""
    color_top: int
    """The file's value for full brightness: 255 or 65535."""
    unread: list[str]
    """What the reader left out, in words."""
    legend: dict[int, tuple[str, tuple[int, int, int]]]
    """The name and colour of each value of `prediction`."""
    provenance: "Provenance"
    """Where `prediction` came from."""
    las_header: Any
    pcd_rows: tuple[int, int]
    """The number of points of an organised cloud, and its height."""
    pcd_viewpoint: str
    voxel_size: float
    """That of a mesh from multi-view stereo."""
    keyframes: int
    """How many views went into such a mesh."""
