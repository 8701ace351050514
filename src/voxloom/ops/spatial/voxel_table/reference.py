"""The voxel table in plain Python."""

import numpy as np


def rows(batches: list[np.ndarray], size: float) -> tuple[list[np.ndarray], np.ndarray]:
    """The row of each point of some (N, 3) batches, and the (M, 3) voxels in the order that they appear."""
    table: dict[tuple[int, ...], int] = {}
    cells = [map(tuple, np.floor(xyz / size).astype(int).tolist()) for xyz in batches]
    found = [np.array([table.setdefault(cell, len(table)) for cell in batch], np.int64) for batch in cells]
    return found, np.array(list(table), np.int64).reshape(-1, 3)


def add_rows(sums: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """See `cpu.add_rows`."""
    np.add.at(sums, rows[rows >= 0], values[rows >= 0])
