"""The segmentation presets."""

from dataclasses import replace

from voxloom.datasets.segmentation.augment import AugmentSettings
from voxloom.engine.settings import Cadence, OptimizerSettings
from voxloom.segment.backbones.minkunet import NetworkSettings
from voxloom.segment.training.task import SegmentSettings, SegmentTask

_MINKUNET = SegmentSettings(
    model=NetworkSettings(dropout=0.0),
    epochs=100,
    batch_size=4,
    workers=4,
    every=Cadence(validate="5 epochs", preview="5 epochs", log=50, save=500),
)
_SMALL = SegmentSettings(
    model=NetworkSettings(stem=16, encoder=(32, 48, 64, 96), decoder=(64, 48, 32, 32), blocks=1, dropout=0.1),
    steps=3000,
    batch_size=4,
    coarsening=2.0,
    crop=12_000,
    patch_sizes=(150, 3000),
    balance=0.3,
    lovasz=1.0,
    augment=AugmentSettings(flip=True, scale=0.1, tilt_degrees=1.72, field_noise=0.2, mix=0.5, paste=0.5),
    optimizer=OptimizerSettings(name="adamw", lr=6e-3, weight_decay=0.05, clip=5.0, schedule="cosine", warmup=0.03),
    every=Cadence(validate=500, preview=500),
)

PRESETS = {
    "minkunet": (SegmentTask, _MINKUNET),
    "minkunet-small": (SegmentTask, _SMALL),
    "spvcnn": (SegmentTask, replace(_MINKUNET, model=NetworkSettings(architecture="spvcnn"))),
    "spvcnn-small": (SegmentTask, replace(_SMALL, steps=2000, model=replace(_SMALL.model, architecture="spvcnn"))),
}
