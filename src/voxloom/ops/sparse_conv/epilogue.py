"""What follows a convolution at inference, described so that a kernel can apply it as it writes each row."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Finish:
    """`rows * scale + shift + residual`, then a ReLU if asked for. `scale` and `shift` are (C,)."""

    scale: Tensor
    shift: Tensor
    residual: Tensor | None = None
    relu: bool = False

    def __call__(self, rows: Tensor) -> Tensor:
        out = torch.addcmul(self.shift, rows, self.scale)
        out = out if self.residual is None else out + self.residual
        return out.relu() if self.relu else out
