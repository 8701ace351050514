"""Muon (Jordan et al., 2024) for matrices and kernels, with AdamW for all other parameters.

torch's own takes only matrices, and computes in bfloat16, which most CPUs emulate.
"""

from typing import Any

import torch
from torch import Tensor

_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAMW_RMS = 0.2
"""The usual size of AdamW's updates. With it, one learning rate serves both (Liu et al., 2025)."""


def orthogonalized(matrix: Tensor) -> Tensor:
    """A matrix with the same singular vectors, and singular values near 1.

    The Newton-Schulz iteration runs on the Gram matrix, since a convolution's is far smaller than its kernel.
    """
    if matrix.shape[0] < matrix.shape[1]:
        return orthogonalized(matrix.T).T
    a, b, c = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    gram = matrix.T @ matrix
    product = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    for _ in range(_ITERATIONS):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        product, gram = product @ factor, factor @ gram @ factor
    return matrix @ product


def _as_matrix(weight: Tensor) -> Tensor:
    """A sparse kernel is (offsets, in, out), and any other has its outputs first."""
    return weight.flatten(0, 1) if weight.ndim == 3 else weight.flatten(1)


class Muon(torch.optim.Optimizer):
    """Steps each matrix along its orthogonalised Nesterov momentum, whose decay is the first of `betas`."""

    def __init__(self, groups: Any, *, lr: float, betas: tuple[float, float], eps: float, weight_decay: float) -> None:
        super().__init__(groups, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    update = self._update(parameter.grad, self.state[parameter], group)
                    parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])

    @staticmethod
    def _update(gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
        first, second = group["betas"]
        if not state:
            state["exp_avg"] = torch.zeros_like(gradient)
            if gradient.ndim < 2:
                state.update(exp_avg_sq=torch.zeros_like(gradient), step=0)
        momentum = state["exp_avg"].lerp_(gradient, 1 - first)
        if gradient.ndim >= 2:
            direction = orthogonalized(_as_matrix(gradient.lerp(momentum, first)))
            return direction.reshape(gradient.shape).mul_(_ADAMW_RMS * max(direction.shape) ** 0.5)
        state["step"] += 1
        variance = state["exp_avg_sq"].lerp_(gradient.square(), 1 - second) / (1 - second ** state["step"])
        return momentum / (1 - first ** state["step"]) / (variance.sqrt() + group["eps"])
