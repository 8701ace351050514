"""Seeded floor plans: a room and its furniture, as labelled boxes."""

from dataclasses import dataclass

import numpy as np

from voxloom.datasets.labelled import Classes

_PALETTE = {
    "wall": (174, 199, 232),
    "floor": (152, 223, 138),
    "ceiling": (210, 210, 200),
    "cabinet": (31, 119, 180),
    "bed": (255, 187, 120),
    "sofa": (140, 86, 75),
    "table": (255, 152, 150),
    "chair": (188, 189, 34),
}
CLASSES = Classes(tuple(_PALETTE), tuple(range(len(_PALETTE))), tuple(_PALETTE.values()))

Part = tuple[float, float, float, float, float, float]
"""A box in its piece's frame: centre x and y, bottom, width, depth and height. The piece's back is towards -y."""


@dataclass(frozen=True)
class Piece:
    name: str
    parts: list[Part]
    place: tuple[float, float] = (0.0, 0.0)
    yaw: float = 0.0

    def corners(self) -> np.ndarray:
        """(parts, 8, 3) in the room."""
        parts = np.array(self.parts)
        unit = np.indices((2, 2, 2)).reshape(3, 8).T - (0.5, 0.5, 0)
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        return (parts[:, None, :3] + unit * parts[:, None, 3:]) @ turn + (*self.place, 0)

    def footprint(self) -> np.ndarray:
        """(2, 2) lowest and highest x and y."""
        xy = self.corners()[..., :2].reshape(-1, 2)
        return np.stack([xy.min(axis=0), xy.max(axis=0)])


def furnish(rng: np.random.Generator) -> tuple[np.ndarray, list[Piece]]:
    """A room's (3,) size, and its pieces: first the shell, around the origin with the floor at zero, then furniture."""
    size = rng.uniform((3.2, 3.2, 2.3), (5.0, 5.0, 2.7))
    x, y, z = size
    shell = [Piece("floor", [(0, 0, -0.1, x, y, 0.1)]), Piece("ceiling", [(0, 0, z, x, y, 0.1)])]
    shell += [Piece("wall", [(side * (x + 0.1) / 2, 0, 0, 0.1, y, z)]) for side in (-1, 1)]
    shell += [Piece("wall", [(0, side * (y + 0.1) / 2, 0, x, 0.1, z)]) for side in (-1, 1)]
    probabilities = {"bed": [0.7], "sofa": [0.8], "table": [0.95], "cabinet": [0.95, 0.6], "chair": [0.95, 0.8, 0.4]}
    pieces: list[Piece] = []
    for name in (name for name, copies in probabilities.items() for copy in copies if rng.random() < copy):
        parts = parts_of(name, rng)
        tries = (_placed(name, parts, size, rng) for _ in range(20))
        if piece := next((piece for piece in tries if _fits(piece, pieces, size)), None):
            pieces.append(piece)
    return size, shell + pieces


def parts_of(name: str, rng: np.random.Generator) -> list[Part]:
    ranges = {
        "bed": ((1.0, 1.9, 0.4), (1.6, 2.1, 0.6)),
        "sofa": ((1.4, 0.8, 0.38), (2.1, 0.95, 0.46)),
        "cabinet": ((0.6, 0.4, 0.9), (1.4, 0.6, 2.0)),
        "table": ((0.8, 0.6, 0.7), (1.4, 0.9, 0.78)),
        "chair": ((0.44, 0.44, 0.43), (0.54, 0.54, 0.48)),
    }
    w, d, h = rng.uniform(*ranges[name])
    body: Part = (0, 0, 0, w, d, h)
    legs: list[Part] = [
        (i * (w - 0.08) / 2, j * (d - 0.08) / 2, 0, 0.06, 0.06, h - 0.07) for i in (-1, 1) for j in (-1, 1)
    ]
    top: Part = (0, 0, h - 0.07, w, d, 0.07)
    if name == "bed":
        return [body, (0, 0.04 - d / 2, h, w, 0.08, 0.45), (0, 0.33 - d / 2, h, w * 0.7, 0.4, 0.12)]
    if name == "sofa":
        arms: list[Part] = [(side * (w - 0.2) / 2, 0.12, h, 0.2, d - 0.24, 0.2) for side in (-1, 1)]
        return [body, (0, 0.12 - d / 2, h, w, 0.24, 0.42), *arms]
    if name == "chair":
        return [top, (0, 0.035 - d / 2, h, w, 0.07, 0.45), *legs]
    return [top, *legs] if name == "table" else [body]


def _placed(name: str, parts: list[Part], size: np.ndarray, rng: np.random.Generator) -> Piece:
    x, y = rng.uniform(-size[:2] / 2, size[:2] / 2)
    if name in ("table", "chair"):
        return Piece(name, parts, (x, y), rng.uniform(0, 2 * np.pi))
    wall = rng.integers(4)
    across, along = size[:2] / 2 - parts[0][4] / 2 - 0.02
    return Piece(name, parts, [(x, -along), (across, y), (x, along), (-across, y)][wall], wall * np.pi / 2)


def _fits(piece: Piece, others: list[Piece], size: np.ndarray) -> bool:
    low, high = piece.footprint()
    clear = all(((high < theirs[0]) | (low > theirs[1])).any() for theirs in map(Piece.footprint, others))
    return clear and bool((np.abs([low, high]) < size[:2] / 2).all())
