import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from voxloom.ops.curves import CURVES, DEEPEST, curve_codes, reference


@pytest.mark.parametrize(("depth", "codes"), [(3, [238, 350, 176, 400]), (4, [238, 350, 390, 304])])
def test_a_cell_has_the_codes_that_pointcept_gives_it(depth, codes):
    assert [int(curve_codes(torch.tensor([[3, 5, 6]]), torch.tensor([depth]), curve)) for curve in CURVES] == codes


@given(seed=st.integers(0, 2**31), count=st.integers(0, 50), curve=st.sampled_from(CURVES))
def test_the_kernel_equals_the_reference_at_every_depth(seed, count, curve):
    generator = torch.Generator().manual_seed(seed)
    depths = torch.randint(DEEPEST + 1, (count,), generator=generator)
    cells = torch.randint(2**DEEPEST, (count, 3), generator=generator) >> (DEEPEST - depths[:, None])
    plain = reference.curve_codes(cells, depths, hilbert="hilbert" in curve, transposed="transposed" in curve)
    assert torch.equal(curve_codes(cells, depths, curve), plain)


@pytest.mark.parametrize("curve", CURVES[2:])
@pytest.mark.parametrize("depth", [1, 3, 5])
def test_a_hilbert_curve_visits_each_cell_once_and_steps_only_to_a_neighbour(curve, depth):
    cells = torch.cartesian_prod(*[torch.arange(2**depth)] * 3)
    codes, order = curve_codes(cells, torch.full((len(cells),), depth), curve).sort()
    assert torch.equal(codes, torch.arange(len(cells)))
    assert (cells[order].diff(dim=0).abs().sum(dim=1) == 1).all()
