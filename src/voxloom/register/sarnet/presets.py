"""The SARNet presets."""

from voxloom.engine.settings import Cadence, OptimizerSettings
from voxloom.register.sarnet.network import NetworkSettings
from voxloom.register.sarnet.protocol import ProtocolSettings
from voxloom.register.sarnet.task import SARNetSettings, SARNetTask

_PUBLISHED = SARNetSettings(
    epochs=60,
    batch_size=3,
    workers=4,
    optimizer=OptimizerSettings(lr=1e-4, schedule="step", decay=0.5, decay_epochs=10),
    every=Cadence(validate="1 epoch", log=200, save=500),
)
_SMALL = SARNetSettings(
    model=NetworkSettings(
        stages=(16, 32, 64),
        blocks=(32,),
        width=64,
        neighbours=8,
        keypoints=256,
        iterations=3,
        repeats=5,
        level=True,
        reach=8.0,
        dropout=0.0,
        momentum=0.1,
    ),
    protocol=ProtocolSettings(points=2048, noise=0.001),
    modes=("clean", "jitter"),
    augment=True,
    labels="mixed",
    matching=1.0,
    validation_pairs=20,
    steps=2000,
    batch_size=2,
    optimizer=OptimizerSettings(lr=3e-3, clip=10.0, schedule="cosine", warmup=0.02),
    every=Cadence(validate=250, log=20, save=200),
)

PRESETS = {"sarnet": (SARNetTask, _PUBLISHED), "sarnet-small": (SARNetTask, _SMALL)}
