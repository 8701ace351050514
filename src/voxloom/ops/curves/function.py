"""The place of cells along a curve, on any device."""

from torch import Tensor

from voxloom.ops.curves import cpu, reference

CURVES = ("morton", "morton-transposed", "hilbert", "hilbert-transposed")
"""A transposed curve has x and y exchanged."""
DEEPEST = 21
"""The most bits of a coordinate that a code holds."""


def curve_codes(cells: Tensor, depths: Tensor, curve: str) -> Tensor:
    """(N,) int64 places along a curve.

    Args:
        cells: (N, 3) int64 cells, from 0 to below `2 ** depths`.
        depths: (N,) int64 bits on each axis of the cube that the curve fills, at most `DEEPEST`. A Hilbert curve
            takes another course at each depth.
        curve: One of `CURVES`.
    """
    hilbert, transposed = divmod(CURVES.index(curve), 2)
    kernels = cpu if cells.is_cpu else reference
    return kernels.curve_codes(cells, depths, hilbert=bool(hilbert), transposed=bool(transposed))
