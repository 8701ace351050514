"""What follows a convolution at inference, described so that a kernel can apply it as it writes each row."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Epilogue:
    """`rows * scale + shift + residual`, then a ReLU if asked for. `scale` and `shift` are (C,)."""

    scale: Tensor
    shift: Tensor
    residual: Tensor | None = None
    relu: bool = False
