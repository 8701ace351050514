"""The constants of spconv that other code reads or sets. Setting them has no effect."""

from voxloom.compat.spconv.unsupported import missing_from

SPCONV_VERSION = "2.3.8"
"""The release whose behaviour the stand-in follows."""
SPCONV_USE_DIRECT_TABLE = False
ALL_WEIGHT_IS_KRSC = True

__getattr__ = missing_from("spconv.constants")
