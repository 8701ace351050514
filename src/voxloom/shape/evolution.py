"""Moving a field's surface. Each round extracts it, finds where a flow takes it, and fits the field to that."""

import functools
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from voxloom.config import require
from voxloom.engine.cursor import Cursor
from voxloom.engine.settings import Cadence, OptimizerSettings, TrainSettings
from voxloom.engine.summary import Outcome
from voxloom.engine.task import Loss, Objective, Samples
from voxloom.geometry.connectivity import topology
from voxloom.geometry.curvature import area_vectors
from voxloom.geometry.mesh import Mesh
from voxloom.geometry.sampling import sample_surface
from voxloom.io.files import PathLike
from voxloom.io.hub import is_hub_address
from voxloom.io.images import write_gif
from voxloom.io.meshes import read_mesh, write_mesh
from voxloom.report.sections import Picture, Section, Table, Text
from voxloom.shape import flows
from voxloom.shape.editing import EditTask
from voxloom.shape.extraction import extract
from voxloom.shape.model import CubeField
from voxloom.shape.render import Axis, RenderSettings, contact_sheet, mesh_subject
from voxloom.shape.samples import SampleSettings, distance_loss, draw_points, from_pool, shuffled
from voxloom.shape.views import surface_section

_log = logging.getLogger(__name__)

Flow = Literal["curvature", "offset", "velocity", "smooth", "sharpen"]

_USUAL = {"curvature": (12, 128), "velocity": (12, 160), "offset": (4, 256), "smooth": (4, 256), "sharpen": (4, 256)}
"""Each flow's rounds and resolution."""
_READS = {
    "curvature": ("time",),
    "velocity": ("time", "velocity"),
    "offset": ("distance",),
    "smooth": ("detail", "radius"),
    "sharpen": ("detail", "radius"),
}
"""The settings that each flow reads. The first changes from frame to frame."""
_HEAD_RATE = 0.05
"""The grids must travel far in a short round, or the inside lags behind and grows bubbles. The head need not."""
_LAST_ROUND = 4
"""How many times longer the last round is, since its field is the one that is kept."""


@dataclass(frozen=True, kw_only=True)
class EvolveSettings(TrainSettings):
    """Lengths are in the mesh's units. Their defaults are shares of s, half the side of the fitted cube."""

    flow: Flow | None = None
    """By default `velocity` if one is given, `offset` if a distance is, and otherwise `curvature`."""
    time: float | None = None
    """How long the flow runs: (0.05 s)^2 for curvature, whose time is a squared length, and 1 for a velocity."""
    distance: float | None = None
    """The offset, outwards: 0.03 s."""
    velocity: str | None = None
    """`file.py:function` or `module:function`."""
    radius: float | None = None
    """The size of the detail to smooth or sharpen: 0.025 s."""
    detail: float | None = None
    """The factor on that detail: 0 to smooth, and 2 to sharpen."""
    rounds: int | None = None
    """Time steps, each of which saves a frame."""
    resolution: int | None = None
    up: Axis = "y"
    """In the animation and the report."""
    samples: SampleSettings = field(
        default=SampleSettings(points=2**12, pool=2**17, on_surface=0.3, jitter=0.002, around=0.2)
    )
    steps: int = 100
    optimizer: OptimizerSettings = field(
        default=OptimizerSettings(lr=2e-2, betas=(0.8, 0.99), eps=1e-15, schedule="cosine", warmup=0.05)
    )
    every: Cadence = field(default=Cadence(validate=0, save=0, log=20))

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("time", "radius", "rounds"):
            require(getattr(self, name) is None or 0 < getattr(self, name) < math.inf, f"{name} must be positive.")
        require(math.isfinite((self.distance or 0) + (self.detail or 0)), "distance and detail must be finite.")
        require(self.samples.pool > 3, "samples.pool must be at least 4: each round fits a pool of points.")


def _flow_of(settings: EvolveSettings) -> Flow:
    """The flow that is named or implied. Settings that it would not read are refused."""
    flow = settings.flow or (
        "velocity" if settings.velocity else "curvature" if settings.distance is None else "offset"
    )
    takes = " and ".join(f"--{name}" for name in _READS[flow])
    for name in ("time", "distance", "velocity", "radius", "detail"):
        fits = getattr(settings, name) is None or name in _READS[flow]
        require(fits, f"The {flow} flow takes {takes}, not --{name}. Choose another with --flow.")
    require(flow != "velocity" or bool(settings.velocity), "Name the velocity: --velocity file.py:function.")
    return flow


class EvolveTask(EditTask):
    defaults = EvolveSettings()
    files = ("frames/[0-9][0-9][0-9][0-9].ply", "animation.gif")
    settings: EvolveSettings

    def __init__(self, settings: EvolveSettings, velocity: flows.UserVelocity | None = None) -> None:
        self.flow = _flow_of(settings)
        rounds, resolution = _USUAL[self.flow]
        self.rounds = settings.rounds or rounds
        self.resolution = resolution if settings.resolution is None else settings.resolution
        super().__init__(settings, self.resolution)
        scale = self.placement.scale
        usual = {"curvature": (0.05 * scale) ** 2, "velocity": 1.0, "offset": 0.03 * scale, "smooth": 0, "sharpen": 2}
        given = getattr(settings, _READS[self.flow][0])
        self.start, self.end = float("detail" in _READS[self.flow]), float(usual[self.flow] if given is None else given)
        """The time, the distance or the factor on the detail, in the first frame and in the last."""
        if settings.velocity:
            self._velocity = flows.in_cube(velocity or flows.find_velocity(settings.velocity), self.placement)
            self._velocity(torch.from_numpy(self.original_surface.xyz), 0.0)

    def objectives(self) -> list[Objective]:
        return [Objective("evolve", self.model, self.loss, self.settings.optimizer, {"layers": _HEAD_RATE})]

    def loss(self, batch: Tensor, cursor: Cursor) -> Loss:
        return distance_loss(self.model, batch, "relative")

    def advance(self, cursor: Cursor) -> bool:
        if not cursor.round:
            self._save_frame(cursor, 0, self.original.trimmed(self.original_surface))
        target = None if self.state.get("vanished") else self._target(cursor)
        pool = None if target is None else self._pool(target, cursor)
        if pool is None or not (pool[:, 3] < 0).any():
            self._vanish(cursor.round + 1)
            return False
        self.state["pool"] = pool
        return True

    def _pool(self, target: flows.Target, cursor: Cursor) -> Tensor:
        """(N, 4) points, and the values that the field should take there."""
        rng, samples = cursor.rng(0), self.settings.samples
        count = samples.pool * self._effort(cursor)
        points, _ = draw_points(lambda n: sample_surface(target.guide, n, rng).xyz, count, samples, rng)
        # Few points of the whole cube fall inside the shape, where an unwatched field grows bubbles.
        low, high = torch.from_numpy(target.guide.xyz).clamp(-1, 1).float().aminmax(dim=0)
        points = torch.cat([points, low + (high - low) * torch.from_numpy(rng.random((count // 3, 3), np.float32))])
        return shuffled(torch.column_stack([points, target.distance(points.double()).float()]), rng)

    def _effort(self, cursor: Cursor) -> int:
        return _LAST_ROUND if cursor.round + 1 == self.rounds else 1

    def _amount(self, frame: int) -> float:
        return self.start + (self.end - self.start) * frame / self.rounds

    def _caption(self, frame: int) -> str:
        return f"frame {frame} ({_READS[self.flow][0]} {self._amount(frame):.4g})"

    def _target(self, cursor: Cursor) -> flows.Target | None:
        # Only flows in time build on the latest surface. The others start afresh, and so gather no error.
        current = CubeField(self.model) if "time" in _READS[self.flow] else self.original
        surface = self.original_surface
        if current is not self.original:  # A grid that shifts between rounds leaves no pattern of its own.
            surface = extract(current, min(1024, max(8, self.resolution + int(cursor.rng(1).integers(-3, 3)))))
        target = self._moved(surface, cursor.round) if len(surface.faces) else None
        if target is None:
            return None
        # Flat triangles cut inside a convex surface, which would shrink it a little more in every round.
        sag = float(current(sample_surface(surface, 2**14, cursor.rng(2)).xyz.float()).median())
        if self.model.support is not None and current.network.support is not None:
            self.model.support.follow(current.network.support, target.start, target.guide.xyz)
        return target._replace(distance=lambda points: target.distance(points) + sag)

    def _moved(self, surface: Mesh, frame: int) -> flows.Target | None:
        before, after, scale = self._amount(frame), self._amount(frame + 1), self.placement.scale
        if self.flow == "curvature":
            return flows.curvature_flow(surface, (after - before) / scale**2)
        if self.flow == "velocity":
            return flows.carried(surface, self._velocity, before, after - before)
        if self.flow == "offset":
            return flows.offset(surface, after / scale)
        return flows.moved_to(surface, surface.xyz + (after - 1) * self._detail)

    @functools.cached_property
    def _detail(self) -> np.ndarray:
        radius = self.settings.radius / self.placement.scale if self.settings.radius else 0.025
        return flows.fine_detail(self.original_surface, radius)

    def batches(self, cursor: Cursor) -> Samples:
        return from_pool(self.state["pool"], self.settings.samples.points)

    def round_steps(self, cursor: Cursor) -> int:
        return self.settings.steps * self._effort(cursor)

    def evaluate(self, cursor: Cursor) -> Mapping[str, float]:
        if cursor.round_step < self.round_steps(cursor):
            return {}
        current = CubeField(self.model)
        surface = current.trimmed(extract(current, self.resolution))
        if len(surface.faces):
            return self._save_frame(cursor, cursor.round + 1, surface)
        self._vanish(cursor.round + 1)
        return {}

    def _save_frame(self, cursor: Cursor, frame: int, surface: Mesh) -> dict[str, float]:
        if np.abs(surface.xyz).max() > 1 - 1 / self.resolution and not self.state.get("clipped"):
            self.state["clipped"] = True
            _log.warning("From frame %d on, the shape reaches the side of its fitted cube and is cut off there.", frame)
        cursor.on_first(lambda: write_mesh(_frame_path(cursor, frame), self.placement.mesh_from_cube(surface)))
        corners = torch.from_numpy(surface.xyz[surface.faces[:, 0]]) * self.placement.scale
        vectors, shape = area_vectors(surface) * self.placement.scale**2, topology(surface)
        figures = {
            _READS[self.flow][0]: self._amount(frame),
            "volume": math.nan if self.original.is_open else float((corners * vectors).sum()) / 3,
            "area": float(vectors.norm(dim=1).sum()),
            "pieces": shape.pieces,
            "genus": math.nan if shape.genus is None else shape.genus,
        }
        self.state.setdefault("frames", {})[frame] = figures
        return figures

    def _vanish(self, frame: int) -> None:
        message = f"The shape vanished before {self._caption(frame)}, so the flow stopped. Its frames are kept."
        if "vanished" not in self.state:
            self.state["vanished"] = message
            _log.warning("%s", message)

    def report(self, cursor: Cursor) -> list[Section]:
        assert cursor.folder is not None
        frames = self.state["frames"]
        animation = self._animation({self._caption(frame): _frame_path(cursor, frame) for frame in frames})
        write_gif(cursor.folder / "animation.gif", animation, seconds_per_frame=max(0.08, 2 / len(frames)))
        table = Table("Frames", ("frame", *frames[0]), [(frame, *row.values()) for frame, row in frames.items()])
        if ending := self.state.get("vanished"):
            return [Picture(f"The {self.flow} flow", animation), Text("Stopped", ending), table]
        last = surface_section("Last frame", CubeField(self.model), self.placement, up=self.settings.up)
        return [Picture(f"The {self.flow} flow", animation), last, table]

    def _animation(self, paths: Mapping[str, Path]) -> np.ndarray:
        meshes = [self.placement.mesh_to_cube(read_mesh(path)) for path in paths.values()]
        framed = np.concatenate([mesh.xyz for mesh in meshes])
        settings = RenderSettings(size=min(320, 2 * self.resolution), shadings=("diffuse",), up=self.settings.up)
        return np.stack([contact_sheet([subject], framed, settings) for subject in map(mesh_subject, meshes, paths)])


def _frame_path(cursor: Cursor, frame: int) -> Path:
    assert cursor.folder is not None
    return cursor.folder / "frames" / f"{frame:04d}.ply"


def evolve(model: PathLike, out: PathLike, *, velocity: flows.UserVelocity | None = None, **settings: Any) -> Outcome:
    """Run a flow in the folder `out`, or continue it there. `settings` are the flags of `voxloom shape evolve`.

    Args:
        model: A fitted field's run folder or model file.
        out: It gets `frames/NNNN.ply`, `animation.gif` and the last field, as `model.safetensors`.
        velocity: From (N, 3) float64 points, in the mesh's own units and position, and a time to (N, 3) velocities, or
            to (N,) outward speeds. A run knows it only by its name, so give a changed function a new `out`.
    """
    from voxloom.engine.recipe import Recipe
    from voxloom.engine.run import train_recipe

    named = {} if velocity is None else {"velocity": getattr(velocity, "__name__", "a function")}
    changes = {"init": model if is_hub_address(model) else Path(model).resolve(), **named, **settings}
    task = functools.partial(EvolveTask, velocity=velocity)
    defaults = EvolveTask.defaults
    recipe = Recipe(task, defaults, defaults, {"task": "shape-evolve"}, given=frozenset({"velocity"}))
    return train_recipe(recipe.changed(changes), out)
