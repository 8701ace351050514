"""spconv's containers and small wrappers."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from voxloom.compat.spconv.base import SparseModule
from voxloom.compat.spconv.conv import SparseConvolution
from voxloom.compat.spconv.core import SparseConvTensor
from voxloom.compat.spconv.unsupported import missing_from
from voxloom.errors import InputError
from voxloom.nn.fused import is_plain, normalize

__getattr__ = missing_from("spconv.pytorch.modules")


def is_spconv_module(module: nn.Module) -> bool:
    """Whether a module takes a whole sparse tensor, not only its features."""
    return isinstance(module, SparseModule | SparseBatchNorm | SparseReLU)


def is_sparse_conv(module: nn.Module) -> bool:
    return isinstance(module, SparseConvolution)


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    """Does nothing: spconv uses these names only for its timers, which the stand-in refuses."""


class SparseSequential(SparseModule):
    """Modules in turn, given in order, by keyword or in one `OrderedDict`.

    A convolution, `BatchNorm1d` and `ReLU` in a row run fused, unless one has a hook or its own `forward`.
    """

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        named = args[0].items() if len(args) == 1 and isinstance(args[0], OrderedDict) else enumerate(args)
        for name, module in named:
            self.add_module(str(name), module)
        for name, module in kwargs.items():
            if name in self._modules:
                raise InputError(f"SparseSequential already has a module named {name!r}.")
            self.add_module(name, module)

    def __getitem__(self, index: int) -> nn.Module:
        return list(self)[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __len__(self) -> int:
        return len(self._modules)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        if name is None and str(len(self)) in self._modules:
            raise InputError(f"SparseSequential already has a module named '{len(self)}'. Pass a name.")
        self.add_module(str(len(self)) if name is None else name, module)

    def forward(self, input: Any) -> Any:
        waiting = list(self)
        while waiting:
            module = waiting.pop(0)
            if not isinstance(input, SparseConvTensor):
                input = module(input)
            elif is_plain(module, SparseConvolution) and not module.activation and _next_is(waiting, nn.BatchNorm1d):
                norm = waiting.pop(0)
                input = module.convolve(input, norm, relu=_take_relu(waiting))
            elif is_spconv_module(module):
                input = module(input)
            elif len(input.indices) and is_plain(module, nn.BatchNorm1d):
                input = input.replace_feature(normalize(input.features, module, relu=_take_relu(waiting)))
            elif len(input.indices):
                input = input.replace_feature(module(input.features))
        return input


def _next_is(waiting: list[nn.Module], kind: type[nn.Module]) -> bool:
    # Batch norms of every dimension share one `forward`, so the class counts as well.
    return bool(waiting) and isinstance(waiting[0], kind) and is_plain(waiting[0], kind)


def _take_relu(waiting: list[nn.Module]) -> bool:
    """Remove the next module if it is a ReLU that can be fused, and say whether it was."""
    return _next_is(waiting, nn.ReLU) and waiting.pop(0) is not None


class _OnFeatures(nn.Module):
    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    """`BatchNorm1d` for sparse tensors and plain ones."""


class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    """`SyncBatchNorm` for sparse tensors and plain ones."""


class SparseReLU(_OnFeatures, nn.ReLU):
    """`ReLU` for sparse tensors and plain ones."""


class SparseIdentity(nn.Identity):
    """Returns its input."""


class Identity(nn.Identity):
    """Returns its input."""


class ToDense(SparseModule):
    """A sparse tensor as a (B, C, ...) grid."""

    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    """Drops `grid`, which the stand-in never uses."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x
