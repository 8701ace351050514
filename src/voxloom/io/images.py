"""Colour, label and depth images."""

import contextlib
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps

from voxloom.errors import InputError
from voxloom.io.files import PathLike, atomic_path, existing_file
from voxloom.io.formats.exr import exr_size, read_exr_depth
from voxloom.io.formats.npy import map_array
from voxloom.io.formats.tiff import is_beyond_pillow, is_tiff, read_tiff, tiff_size
from voxloom.io.limits import check_limit

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".pfm", ".npy", ".exr")


@contextlib.contextmanager
def open_image(path: PathLike) -> Iterator[Image.Image]:
    try:
        with existing_file(path).open("rb") as file, _open_any_size(file) as image:
            check_limit("image_pixels", image.width * image.height, path, "Reduce the image.")
            yield image
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is damaged or is not an image ({error}). Copy it again, or remove it.") from None


def _open_any_size(file: BinaryIO) -> Image.Image:
    """`Image.open` applies a limit that is lower than ours and belongs to the host. Its formats' own readers do not."""
    start = file.read(16).ljust(16)
    file.seek(0)
    for load_formats in (Image.preinit, Image.init):
        load_formats()
        for reader, accepts in tuple(Image.OPEN.values()):
            if accepts and accepts(start):
                return reader(file, "")
    raise ValueError("its first bytes are those of no known format")


def image_size(path: PathLike) -> tuple[int, int]:
    """The stored width and height, without decoding the pixels."""
    if Path(path).suffix.lower() == ".npy":
        height, width = _read_array(path).shape
        return width, height
    if Path(path).suffix.lower() == ".exr":
        return exr_size(existing_file(path))
    if _is_deep_tiff(path):
        return tiff_size(Path(path))
    with open_image(path) as image:
        return image.size


def read_image(path: PathLike, *, upright: bool = True) -> np.ndarray:
    """(H, W, 3) uint8 RGB, with white behind transparency. `upright` applies the EXIF orientation."""
    with open_image(path) as image:
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):  # Pillow would clip deep greys instead of scaling them.
            grey = np.nan_to_num(np.asarray(image, np.float32)) * (255 if image.mode == "F" else 1 / 257)
            return np.repeat(grey.round().clip(0, 255).astype(np.uint8)[..., None], 3, axis=-1)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def read_label_image(path: PathLike) -> np.ndarray:
    """(H, W) int64 values of a grey image, or indices of a palette image."""
    return _one_channel(read_label_pixels(path), path, "class numbers").astype(np.int64)


def read_label_pixels(path: PathLike) -> np.ndarray:
    """The values of a lossless image or an NPY file, with the channels that it has."""
    if Path(path).suffix.lower() == ".npy":
        return _mapped_array(path)
    with open_image(path) as image:
        if image.format == "JPEG":
            raise InputError(f"{path} is a JPEG, whose compression changes labels. Export the labels as PNG.")
        return np.array(image.getchannel(0)) if image.mode in ("LA", "PA") else _stored_values(path, image)


def read_depth_image(path: PathLike) -> np.ndarray:
    """(H, W) depths in the file's own type and unit, with zero for whatever marks a missing one."""
    if Path(path).suffix.lower() == ".npy":
        depth = np.array(_read_array(path))
    elif Path(path).suffix.lower() == ".exr":
        depth = read_exr_depth(existing_file(path))
    elif _is_deep_tiff(path):
        depth = _one_channel(read_tiff(Path(path)), path, "depth")
    else:
        with open_image(path) as image:
            depth = _one_channel(_stored_values(path, image), path, "16-bit or floating-point depth")
    if depth.dtype.itemsize == 1:
        raise InputError(f"{path} has 8 bits a pixel, so it is a picture of depth. Export 16-bit or float depth.")
    depth = depth.astype(
        np.float32 if depth.dtype.kind == "f" and depth.itemsize == 2 else depth.dtype.newbyteorder("=")
    )
    missing = ~(np.isfinite(depth) & (depth > 0)) if depth.dtype.kind == "f" else (depth == 65535) | (depth < 0)
    depth[missing] = 0
    return depth


def _is_deep_tiff(path: PathLike) -> bool:
    return is_tiff(existing_file(path)) and is_beyond_pillow(Path(path))


def _stored_values(path: PathLike, image: Any) -> np.ndarray:
    """The numbers in an unread image. Pillow keeps only the high bytes of deep colour, and stretches a PGM's range."""
    codec, *_, options = image.tile[0] if image.tile else ("", "")
    layout = options if isinstance(options, str) else str((options or [""])[0])
    if codec in ("ppm", "ppm_plain") and image.mode == "I":
        return (np.array(image) * (int(options[-1]) / 65535)).round().astype(np.int32)
    if image.mode not in ("RGB", "RGBA") or not re.search(";16[BLN]$", layout):
        return np.array(image)
    if layout == "LA;16B":
        return _unpacked(image, "RGBA").view(">u2")[..., 0]
    is_big = layout[-1] == "B" or (layout[-1] == "N" and sys.byteorder == "big")
    with open_image(path) as again:
        return np.array(image).astype(np.uint16) << 8 | _unpacked(again, layout[:-1] + ("L" if is_big else "B"))


def _unpacked(image: Any, layout: str) -> np.ndarray:
    """An image's pixels, decoded as if its bytes had another layout."""
    options = [layout if isinstance(tile[3], str) else (layout, *tile[3][1:]) for tile in image.tile]
    image.tile = [tile._replace(args=each) for tile, each in zip(image.tile, options, strict=True)]
    return np.array(image)


def _mapped_array(path: PathLike) -> np.ndarray:
    array = map_array(path)
    check_limit("image_pixels", array.size, path, "Reduce the image.")
    return array


def _read_array(path: PathLike) -> np.ndarray:
    array = _mapped_array(path)
    array = array.squeeze() if array.ndim > 2 else array
    array = _one_channel(array, path, "depth") if array.ndim == 3 and array.shape[2] in (3, 4) else array
    if array.ndim != 2 or array.dtype.kind not in "fiu":
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}. Save (height, width) numbers.")
    return array


def _one_channel(pixels: np.ndarray, path: PathLike, content: str) -> np.ndarray:
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] > 2 and not all(np.array_equal(pixels[..., 0], pixels[..., k], equal_nan=True) for k in (1, 2)):
        raise InputError(f"{path} is a colour picture. Export one channel of {content}.")
    return pixels[..., 0]


def write_image(path: PathLike, pixels: Any) -> None:
    """Write (H, W, 3) or (H, W) uint8 pixels, or (H, W) uint16 ones, in the format of the suffix."""
    kind = Image.registered_extensions().get(Path(path).suffix.lower())
    if kind not in Image.SAVE:
        raise InputError(f"{path} does not name an image format. End it with .png or .jpg.")
    options = {"quality": 95} if kind == "JPEG" else {}
    with atomic_path(path) as temporary:
        Image.fromarray(np.ascontiguousarray(pixels)).save(temporary, kind, **options)


def write_gif(path: PathLike, frames: Sequence[Any] | np.ndarray, *, seconds_per_frame: float = 0.08) -> None:
    """Write (H, W, 3) uint8 frames as an animation that loops."""
    if not len(frames):
        raise InputError(f"{path} would have no frames. Ask for at least one.")
    first, *rest = (Image.fromarray(np.ascontiguousarray(frame)) for frame in frames)
    with atomic_path(path) as temporary:
        first.save(temporary, "GIF", save_all=True, append_images=rest, duration=1000 * seconds_per_frame, loop=0)
