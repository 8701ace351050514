"""The Atlas presets."""

from voxloom.engine.settings import Cadence, OptimizerSettings
from voxloom.reconstruct.network import NetworkSettings
from voxloom.reconstruct.task import AtlasSettings, AtlasTask

_ATLAS = AtlasSettings(
    epochs=600,
    workers=4,
    precision="mixed",
    optimizer=OptimizerSettings(lr=5e-4, schedule="step", decay_epochs=300),
    every=Cadence(validate="20 epochs", preview="20 epochs", log=50, save=500),
)
_SMALL = AtlasSettings(
    model=NetworkSettings(
        backbone="resnet18",
        stages=2,
        pyramid=32,
        features=16,
        variance=True,
        widths=(16, 32, 48, 64),
        encoder_blocks=(1, 1, 1, 2),
        decoder_blocks=(1, 1, 1),
        color=True,
    ),
    steps=2500,
    voxel_size=0.08,
    max_depth=6.0,
    crop=(48, 48, 40),
    frames=16,
    image_size=(160, 120),
    class_weight=0.2,
    optimizer=OptimizerSettings(name="adamw", lr=4e-3, weight_decay=0.01, clip=2.0, schedule="cosine", warmup=0.03),
    encoder_rate=0.5,
    validation_frames=100,
    every=Cadence(validate=500, preview=500),
)

PRESETS = {"atlas": (AtlasTask, _ATLAS), "atlas-small": (AtlasTask, _SMALL)}
