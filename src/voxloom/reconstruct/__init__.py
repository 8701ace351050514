"""From posed images to a mesh: by fusing depth, by stereo, or with Atlas."""

from voxloom.lazy import exports

__getattr__, __all__ = exports(__name__, {"fuse": "fusion.volume", "stereo_mesh": "mvs.stereo"})
