import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from voxloom import InputError
from voxloom.io.images import image_size, read_depth_image, read_image, read_label_image, write_gif, write_image


def test_palette_labels_are_indices(tmp_path):
    image = Image.fromarray(np.array([[0, 1, 2, 255]], np.uint8))
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    image.save(tmp_path / "labels.png")
    assert read_label_image(tmp_path / "labels.png").tolist() == [[0, 1, 2, 255]]


def test_every_kind_of_picture_becomes_rgb(tmp_path):
    write_image(tmp_path / "deep.png", np.full((2, 3), 257 * 100, np.uint16))
    write_image(tmp_path / "clear.png", np.zeros((2, 3, 4), np.uint8))
    assert (read_image(tmp_path / "deep.png") == 100).all()
    assert (read_image(tmp_path / "clear.png") == 255).all()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (3, 2)).save(tmp_path / "turned.jpg", exif=exif)
    assert read_image(tmp_path / "turned.jpg").shape == (3, 2, 3)
    assert read_image(tmp_path / "turned.jpg", upright=False).shape == (2, 3, 3)


def test_missing_depth_is_zero(tmp_path):
    write_image(tmp_path / "depth.png", np.array([[1000, 65535, 0]], np.uint16))
    np.save(tmp_path / "depth.npy", np.array([[0.5, np.nan, np.inf]], np.float32))
    assert read_depth_image(tmp_path / "depth.png").tolist() == [[1000, 0, 0]]
    assert read_depth_image(tmp_path / "depth.npy").tolist() == [[0.5, 0, 0]]


def test_unusable_images_are_named(tmp_path, monkeypatch):
    write_image(tmp_path / "noise.png", np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8))
    write_image(tmp_path / "grey.png", np.ones((4, 4), np.uint8))
    (tmp_path / "cut.png").write_bytes((tmp_path / "noise.png").read_bytes()[:900])
    cases = (read_image, "cut", "damaged"), (read_label_image, "noise", "colour"), (read_depth_image, "grey", "8 bits")
    for read, name, cause in cases:
        with pytest.raises(InputError, match=f"{name}.png.*{cause}"):
            read(tmp_path / f"{name}.png")
    monkeypatch.setenv("VOXLOOM_MAX_IMAGE_PIXELS", "1000")
    with pytest.raises(InputError, match="VOXLOOM_MAX_IMAGE_PIXELS"):
        read_image(tmp_path / "noise.png")


def test_an_animation_keeps_its_frames(tmp_path):
    write_gif(tmp_path / "a.gif", [np.full((4, 4, 3), 80 * step, np.uint8) for step in range(3)])
    with Image.open(tmp_path / "a.gif") as image:
        assert image.n_frames == 3


DEPTH = np.array([[0, 255, 256], [1234, 40001, 9999]], np.uint16)


@pytest.mark.parametrize(("kind", "channels"), [(2, 3), (4, 2), (6, 4)])
def test_depth_in_a_png_of_several_deep_channels(tmp_path, kind, channels):
    rows = b"".join(b"\0" + np.repeat(row, channels).astype(">u2").tobytes() for row in DEPTH)
    chunks = [b"IHDR" + struct.pack(">IIBB3x", 3, 2, 16, kind), b"IDAT" + zlib.compress(rows), b"IEND"]
    body = b"".join(struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    assert read_depth_image(tmp_path / "a.png").tolist() == DEPTH.tolist()


@pytest.mark.parametrize(
    "options", [{}, {"byteorder": ">"}, {"compression": "zlib"}, {"compression": "zlib", "byteorder": ">"}]
)
def test_depth_in_a_tiff(tmp_path, options):
    floats = [DEPTH.astype("f4"), DEPTH.astype("f8"), np.dstack([DEPTH] * 3).astype("f4")]
    for pixels in (DEPTH, np.dstack([DEPTH] * 3), DEPTH.astype("i4"), DEPTH.astype("u4"), DEPTH.astype("i8"), *floats):
        tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb" if pixels.ndim > 2 else None, **options)
        assert read_depth_image(tmp_path / "a.tif").tolist() == DEPTH.tolist(), pixels.dtype
        assert image_size(tmp_path / "a.tif") == (3, 2)


@pytest.mark.parametrize("kind", ["f2", "f8"])
def test_a_float_tiff_has_gaps_and_limits_and_can_be_cut(tmp_path, monkeypatch, kind):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[0.1, np.nan], [np.inf, -1]], kind))
    assert read_depth_image(tmp_path / "a.tif").tolist() == [[np.array(0.1, kind).item(), 0], [0, 0]]
    whole = (tmp_path / "a.tif").read_bytes()
    for end in (6, 30, -3):
        (tmp_path / "cut.tif").write_bytes(whole[:end])
        with pytest.raises(InputError, match=r"cut\.tif is damaged"):
            read_depth_image(tmp_path / "cut.tif")
    monkeypatch.setenv("VOXLOOM_MAX_IMAGE_PIXELS", "3")
    with pytest.raises(InputError, match="VOXLOOM_MAX_IMAGE_PIXELS"):
        read_depth_image(tmp_path / "a.tif")


@pytest.mark.parametrize("top", [50000, 65535])
def test_a_pgm_is_not_stretched_to_its_range(tmp_path, top):
    (tmp_path / "a.pgm").write_bytes(b"P5\n# depth\n3 2\n%d\n" % top + DEPTH.astype(">u2").tobytes())
    assert read_depth_image(tmp_path / "a.pgm").tolist() == DEPTH.tolist()


def test_depth_in_an_exr(tmp_path):
    exr = pytest.importorskip("OpenEXR")
    depth, other = np.float32([[0.5, 1e10, 2]]), np.float32([[7, 8, 9]])
    for channels in ({"R": depth}, {"R": other, "G": other, "ViewLayer.Depth.Z": depth}, dict.fromkeys("RGB", depth)):
        exr.File({}, dict(channels)).write(str(tmp_path / "a.exr"))
        assert (read_depth_image(tmp_path / "a.exr").tolist(), image_size(tmp_path / "a.exr")) == (
            [[0.5, 0, 2]],
            (3, 1),
        )
    exr.File({}, {"R": depth, "G": other}).write(str(tmp_path / "a.exr"))
    with pytest.raises(InputError, match="any could be depth"):
        read_depth_image(tmp_path / "a.exr")
    (tmp_path / "a.exr").write_bytes((tmp_path / "a.exr").read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        read_depth_image(tmp_path / "a.exr")
