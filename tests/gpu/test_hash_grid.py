"""The Triton kernels of grid look-ups against the reference."""

import pytest
import torch
from torch.testing import assert_close

from tests.gpu.conftest import kernels_of
from voxloom.ops.hash_grid import checked, reference
from voxloom.ops.hash_grid.levels import plane_levels, volume_levels

gpu = pytest.importorskip("voxloom.ops.hash_grid.gpu")
KERNELS = kernels_of(gpu)


@pytest.mark.parametrize(("terms", "features", "count"), [(1, 2, 150), (4, 3, 150), (8, 1, 150), (1, 2, 0)])
@pytest.mark.parametrize("grids", [volume_levels([3, 40, 2048], 8), plane_levels(5)], ids=["volumes", "planes"])
def test_values_and_adjoint(device, grids, terms, features, count):
    levels, rows = grids
    table, points = torch.randn(rows, features, requires_grad=True), torch.rand(count, 3) * 1.2 - 0.1
    points[:1, 0] = torch.nan
    values = reference.expand(table, points, levels, terms)
    # Each derivative is larger by the resolution, so compare them in units of their own size.
    units = values.detach().abs().sum(dim=1, keepdim=True) / max(count, 1) + 1
    found = gpu.expand(table.detach().to(device), points.to(device), levels, terms).cpu()
    assert_close(found / units, values / units, rtol=1e-3, atol=1e-3)
    probe = torch.randn_like(values) / units
    found = gpu.spread(probe.to(device), points.to(device), levels, rows).cpu()
    assert_close(found, torch.autograd.grad(values, table, probe)[0], rtol=1e-3, atol=1e-3)


def test_the_self_check_tries_the_kernel_that_is_about_to_run(device, monkeypatch):
    right = gpu.spread

    def wrong_for_one_term(gradient, *arguments):
        return (1.01 if len(gradient) == 1 else 1) * right(gradient, *arguments)

    monkeypatch.setattr(gpu, "spread", wrong_for_one_term)
    with torch.inference_mode():
        assert checked.gpu_kernels.__wrapped__(device, 4, 3) is gpu
    assert checked.gpu_kernels.__wrapped__(device, 1, 2) is None


@pytest.mark.parametrize(("architecture", "terms"), [(80, 1), (90, 4)])
def test_kernels_compile(compile_for, architecture, terms):
    compiled, (levels, rows), points = compile_for(architecture), volume_levels([4], 8), torch.rand(5, 3)
    gpu.spread(gpu.expand(torch.ones(rows, 2), points, levels, terms), points, levels, rows)
    assert [bool(kernel.asm["cubin"]) for kernel in compiled] == [True, True]
