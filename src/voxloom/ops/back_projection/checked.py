"""The Triton kernel of back-projection, once it has passed its self-check."""

from collections.abc import Iterator
from types import ModuleType

import torch
from torch import Tensor

from voxloom.ops.back_projection import reference
from voxloom.ops.runtime import selfcheck

# Two cameras that each see part of the volume. The entries are exact in binary, so no pixel is in doubt.
_CAMERAS = [[[3, 0, 1, -2], [0, 2, 1, 1], [0, 0, 0.5, 1]], [[0, 1, 2, 0], [1, 0, 0, 3], [1, 0, 0, -1.5]]]


def _trial(gpu: ModuleType, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    random, results = torch.Generator().manual_seed(0), []
    with torch.inference_mode(False), torch.enable_grad():
        features, probe = (torch.rand(shape, generator=random, device="cpu") for shape in [(2, 3, 6, 7), (3, 4, 5, 6)])
        for call, place in [(gpu.BackProject.apply, device), (reference.back_project, torch.device("cpu"))]:
            images = features.to(place, copy=True).requires_grad_()
            total, count = call(images, torch.tensor(_CAMERAS, device=place), (4, 5, 6))
            results.append((total.detach(), count, *torch.autograd.grad(total, images, probe.to(place))))
    return zip(*results, strict=True)


gpu_kernels = selfcheck.gpu_kernels("voxloom.ops.back_projection.gpu", "back-projection", _trial)
