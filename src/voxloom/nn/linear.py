"""A linear layer on rows, with what usually follows it."""

import platform

from torch import Tensor, nn

from voxloom.geometry.tracing import untraced
from voxloom.nn.fused import folded, is_plain, normalize
from voxloom.ops.kernel_map import identity_map
from voxloom.ops.sparse_conv import Epilogue, can_fuse_epilogue, fused_conv, is_narrowed

_FEWEST_PRODUCTS = 2**26
"""In float32, a smaller job does not repay the kernel's start."""
_HAS_MATRIX_UNIT = platform.system() == "Darwin"
"""There torch multiplies float32 on hardware that the kernels cannot reach."""


class Linear(nn.Linear):
    """`torch.nn.Linear` on (N, in_features) rows, with the same state.

    At inference on the CPU, a large or narrow product runs as a convolution of one offset, with its epilogue.
    """

    @untraced
    def forward(
        self, rows: Tensor, *, norm: nn.Module | None = None, gelu: bool = False, residual: Tensor | None = None
    ) -> Tensor:
        """`residual + gelu(norm(rows @ weight.T + bias))`, or as much of it as is asked for."""
        if (epilogue := self._epilogue(rows, norm, gelu, residual)) is not None:
            return fused_conv(rows, self.weight.detach().T[None], identity_map(rows), epilogue)
        out = super().forward(rows)
        if norm is not None:
            out = normalize(out, norm, relu=False)
        if gelu:
            out = nn.functional.gelu(out)
        return out if residual is None else residual + out

    def _epilogue(self, rows: Tensor, norm: nn.Module | None, gelu: bool, residual: Tensor | None) -> Epilogue | None:
        """None where torch should do the work."""
        if rows.ndim != 2:
            return None
        is_large = len(rows) * self.weight.numel() >= _FEWEST_PRODUCTS and not _HAS_MATRIX_UNIT
        if not (is_large or is_narrowed(rows, self.in_features)):
            return None
        if residual is not None and residual.shape != (len(rows), self.out_features):
            return None
        norm_tensors = [] if norm is None else [*norm.parameters()]
        if not can_fuse_epilogue(rows, self.weight, self.bias, residual, *norm_tensors):
            return None
        if norm is None:
            return Epilogue(shift=self.bias, gelu=gelu, residual=residual, hidden=gelu and residual is None)
        if isinstance(norm, nn.LayerNorm) and is_plain(norm, nn.LayerNorm):
            fits = norm.normalized_shape == (self.out_features,)
            return Epilogue(shift=self.bias, layer_norm=norm, gelu=gelu, residual=residual) if fits else None
        terms = folded(norm, self.bias, self.out_features)
        return None if terms is None else Epilogue(*terms, gelu=gelu, residual=residual)
