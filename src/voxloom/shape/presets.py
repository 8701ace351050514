"""The distance-field presets."""

from voxloom.engine.settings import Cadence, OptimizerSettings
from voxloom.shape.fit import FitSettings, FitTask
from voxloom.shape.networks import NetworkSettings
from voxloom.shape.samples import SampleSettings

_PUBLISHED = FitSettings(
    steps=2500,
    workers=4,
    optimizer=OptimizerSettings(lr=1e-3, betas=(0.9, 0.99), eps=1e-15, schedule="step", decay=0.2, decay_steps=500),
    every=Cadence(validate=500, preview=500, save=500),
)
_SMALL = FitSettings(
    model=NetworkSettings(levels=10, finest=1024, table_bits=16),
    samples=SampleSettings(points=2**13, pool=2**21, on_surface=0.4, jitter=0.002, near=0.35, around=0.15),
    loss="auto",
    steps=1500,
    optimizer=OptimizerSettings(lr=5e-3, betas=(0.9, 0.99), eps=1e-15, schedule="cosine", warmup=0.02),
    every=Cadence(validate=500, preview=500, save=500, log=20),
)

PRESETS = {"sdf": (FitTask, _PUBLISHED), "sdf-small": (FitTask, _SMALL)}
