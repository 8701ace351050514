"""Registering the stand-in under spconv's own module names."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec

from voxloom.compat import flash_attention, scatter
from voxloom.compat.spconv import constants, core, modules, utils
from voxloom.compat.spconv.unsupported import missing_from
from voxloom.errors import InputError
from voxloom.geometry.tensors import as_tensor

_SUBMODULES = ("constants", "conv", "core", "functional", "modules", "ops", "pool", "tables", "utils")
_EXTENSIONS = ("pointops", "torch_cluster")


def install() -> None:
    """Make `import spconv.pytorch` give the stand-in in this process. Call it before anything imports spconv.

    Where they are absent, `torch_scatter` and `flash_attn` get stand-ins too, and Pointcept's own CUDA extensions
    can be imported but not used: its package imports them all, though PTv3 and SpUNet call none.
    """
    stand_in = importlib.import_module("voxloom.compat.spconv")
    if sys.modules.get("spconv.pytorch") is stand_in:
        return
    if sys.modules.get("spconv") is not None:
        raise InputError("The real spconv is already imported. Call install() before anything imports it.")
    members = {"pytorch": stand_in, "constants": constants, "core": core, "utils": utils}
    numbers = [int(part) for part in constants.SPCONV_VERSION.split(".")]
    _register(
        "spconv",
        __version__=constants.SPCONV_VERSION,
        SPCONV_VERSION_NUMBERS=numbers,
        ConvAlgo=core.ConvAlgo,
        **members,
    )
    sys.modules.update({f"spconv.{name}": module for name, module in members.items()})
    sys.modules.update({f"spconv.pytorch.{name}": getattr(stand_in, name) for name in _SUBMODULES})
    _register("spconv.pytorch.identity", Identity=modules.Identity)
    if importlib.util.find_spec("cumm") is None:  # OpenPCDet wraps its points with this part of spconv's dependency.
        _register("cumm")
        _register("cumm.tensorview", from_numpy=as_tensor)
    for name, source in {"torch_scatter": scatter, "flash_attn": flash_attention}.items():
        if importlib.util.find_spec(name) is None:
            _register(name, **{member: getattr(source, member) for member in source.__all__})
    for name in _EXTENSIONS:
        if importlib.util.find_spec(name) is None:
            _register(name)


def _register(name: str, **members: object) -> None:
    module = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(members, __getattr__=missing_from(name))
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
