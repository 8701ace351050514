"""A linear layer on rows, with what usually follows it."""

from torch import Tensor, nn


class Linear(nn.Linear):
    """`torch.nn.Linear` on (N, in_features) rows, with the same state."""

    def forward(
        self, rows: Tensor, *, norm: nn.Module | None = None, gelu: bool = False, residual: Tensor | None = None
    ) -> Tensor:
        """`residual + gelu(norm(rows @ weight.T + bias))`, or as much of it as is asked for."""
        out = super().forward(rows)
        if norm is not None:
            out = norm(out)
        if gelu:
            out = nn.functional.gelu(out)
        return out if residual is None else residual + out
