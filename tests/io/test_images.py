import numpy as np
import pytest
from PIL import Image

from voxloom import InputError
from voxloom.io.images import read_depth_image, read_image, read_label_image, write_gif, write_image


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
