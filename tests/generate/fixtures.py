"""Tiny datasets and settings for the tests of generation."""

import numpy as np
from PIL import Image

from voxloom.datasets.simulated import mannequins

_QUICK = ["--model.resolution", 32, "--batch-size", 2, "--validation-samples", 4, "--critic.widths", "4,8"]
TINY_LAYOUT = ["train", "sgan-layout-small", *_QUICK, "--model.field.width", 16, "--losses.area-from", 1]
TINY_TEXTURE = ["train", "sgan-texture-small", *_QUICK, "--backbone-weights", "none"]


def write_people(root, count=10, *, photos="images", labels="labels", first=0, height=32, names=True):
    """A folder of mannequins, with grey PNG maps."""
    for name in (photos, labels):
        (root / name).mkdir(parents=True, exist_ok=True)
    for seed in range(first, first + count):
        snapshot = mannequins.snapshot(seed, height)
        Image.fromarray(snapshot.photo).save(root / photos / f"{seed}.png")
        Image.fromarray(snapshot.labels.astype(np.uint8)).save(root / labels / f"{seed}.png")
    if names:
        (root / "classes.txt").write_text("\n".join(mannequins.CLASSES))
    return root


def pixels(path):
    with Image.open(path) as image:
        return np.array(image)
