"""Neural distance fields: fitting, accurate derivatives, meshes, pictures and flows."""

from voxloom.lazy import exports

__getattr__, __all__ = exports(
    __name__, {"Derivatives": "derivatives", "Field": "model", "Stencil": "stencils", "evolve": "evolution"}
)
