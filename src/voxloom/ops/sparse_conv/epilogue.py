"""What follows a convolution at inference, described so that a kernel can apply it as it writes each row."""

from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True)
class Epilogue:
    """`relu(gelu(layer_norm(rows * scale + shift)) + residual)`, or as much of it as is given, with (C,) terms."""

    scale: Tensor | None = None
    shift: Tensor | None = None
    residual: Tensor | None = None
    relu: bool = False
    layer_norm: nn.LayerNorm | None = None
    gelu: bool = False
    hidden: bool = False
    """Whether the channels are of like size and meant for another layer, so that they may stay in a narrow type."""
