"""The SARNet presets."""

from voxloom.engine.settings import Best, Cadence, OptimizerSettings
from voxloom.register.sarnet.protocol import ProtocolSettings
from voxloom.register.sarnet.settings import NetworkSettings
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
        stages=(16, 32),
        blocks=(64,),
        width=64,
        neighbours=6,
        keypoints=384,
        iterations=1,
        invariant=True,
        sampling="class",
        class_power=0.0,
        within_classes=False,
        no_match=True,
        consensus=1.2,
        dropout=0.0,
        momentum=0.1,
    ),
    protocol=ProtocolSettings(points=8192, voxel_size=0.4, noise=0.001, far=True),
    modes=("poses", "sectors"),
    simulated=0.3,
    augment=True,
    labels="predicted",
    matching=1.0,
    validation_pairs=20,
    steps=3000,
    batch_size=2,
    optimizer=OptimizerSettings(lr=3e-3, clip=10.0, schedule="cosine", warmup=0.02),
    every=Cadence(validate=1000, log=20, save=200),
    best=Best(),
)

PRESETS = {"sarnet": (SARNetTask, _PUBLISHED), "sarnet-small": (SARNetTask, _SMALL)}
