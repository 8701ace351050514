"""Depth in those TIFF images that Pillow cannot read, or misreads: such as float64 and big-endian numbers."""

import contextlib
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.io.limits import check_limit

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _SIGNATURES


def tiff_size(path: Path) -> tuple[int, int]:
    """The width and height, from the header."""
    with _first_page(path) as page:
        return page.imagewidth, page.imagelength


def is_beyond_pillow(path: Path) -> bool:
    with _first_page(path) as page:
        if page.dtype is None:
            return False
        if page.dtype.kind in "bu" and page.dtype.itemsize <= 2:
            return False
        is_plain = page.samplesperpixel == 1 and page.parent.byteorder == "<"
        return not is_plain or page.dtype.name not in ("int8", "int16", "int32", "uint32", "float32")


def read_tiff(path: Path) -> np.ndarray:
    """(H, W, channels) values of the first image, in their own type."""
    import tifffile

    with _first_page(path) as page:
        check_limit("image_pixels", page.imagewidth * page.imagelength, path, "Reduce the image.")
        if page.compression not in tifffile.TIFF.DECOMPRESSORS or page.predictor not in tifffile.TIFF.UNPREDICTORS:
            raise InputError(f"{path} has a compression that needs one more package. Run: pip install imagecodecs")
        planes = page.asarray(squeeze=False)[:, 0]
        return np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)


@contextlib.contextmanager
def _first_page(path: Path) -> Iterator[Any]:
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            yield file.pages.first
    except InputError:
        raise
    except (OSError, ValueError, TypeError, LookupError, RuntimeError, struct.error, zlib.error) as error:
        raise InputError(f"{path} is damaged or is not a TIFF image ({error}). Copy it again, or remove it.") from None
