"""Space-filling curves: the four orders in which Point Transformer V3 reads cells."""

from voxloom.ops.curves.function import CURVES, DEEPEST, curve_codes

__all__ = ["CURVES", "DEEPEST", "curve_codes"]
