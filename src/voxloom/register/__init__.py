"""Finding the pose between two scans, with no training or with SARNet."""

from voxloom.lazy import exports

__getattr__, __all__ = exports(__name__, {"align": "classical.alignment", "Alignment": "classical.alignment"})
