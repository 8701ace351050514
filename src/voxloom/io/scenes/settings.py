"""What a user can say about a scene that its files do not."""

import math
from dataclasses import dataclass
from typing import Literal

from voxloom.config import require

Axes = Literal["opencv", "opengl"]
Poses = Literal["camera-to-world", "world-to-camera"]
DepthAlong = Literal["z", "ray"]
Up = Literal["x", "y", "z", "+x", "+y", "+z", "-x", "-y", "-z"]


@dataclass(frozen=True, kw_only=True)
class SceneSettings:
    """Each overrides the layout, and whatever the frames suggest."""

    intrinsics: tuple[float, float, float, float] | None = None
    """fx, fy, cx and cy, in pixels."""
    depth_intrinsics: tuple[float, float, float, float] | None = None
    distortion: tuple[float, ...] | None = None
    """OpenCV's k1, k2, p1, p2, k3, k4, k5 and k6, or the first few."""
    depth_scale: float | None = None
    """Depth units in a metre."""
    axes: Axes | None = None
    poses: Poses | None = None
    pose_columns: tuple[str, ...] | None = None
    """The names of the columns of numbers in a table of poses, as in time, x, y, z, qw, qx, qy, qz."""
    euler: str | None = None
    """How three angles make a rotation: `xyz-degrees` turns about the world's x, y and z in that order, `ZYX-radians`
    about the camera's own axes, and `vector-radians` about the axis that they form."""
    depth_along: DepthAlong | None = None
    """Whether depth is measured along the camera's z, as sensors do, or along each pixel's ray."""
    up: Up | None = None
    depth: bool = True
    """Whether to read depth images."""

    def __post_init__(self) -> None:
        for given in (self.intrinsics, self.depth_intrinsics):
            valid = given is None or (all(map(math.isfinite, given)) and min(given[:2]) > 0)
            require(valid, f"Intrinsics are fx, fy, cx and cy in pixels, with positive focal lengths, not {given}.")
        axes, _, unit = (self.euler or "xyz-degrees").partition("-")
        valid = ("".join(sorted(axes)) in ("xyz", "XYZ") or axes == "vector") and unit in ("degrees", "radians")
        require(valid, f"euler is an order of axes and a unit, such as xyz-degrees or ZYX-radians, not {self.euler}.")
        terms = self.distortion or ()
        require(len(terms) <= 8 and all(map(math.isfinite, terms)), "distortion is at most eight finite numbers.")
        valid = self.depth_scale is None or 0 < self.depth_scale < math.inf
        require(valid, f"depth_scale is the depth units in a metre, such as 1000, not {self.depth_scale}.")
