"""The convolution kernel in each format and with each epilogue, against the reference on the same rounded numbers."""

import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.nn.test_convolution import fills, random_voxels, seeds
from voxloom import nn
from voxloom.ops.concatenate import concatenate
from voxloom.ops.kernel_map import identity_map
from voxloom.ops.sparse_conv import BFLOAT16, FLOAT32, INT8, Epilogue, cpu, is_narrow, narrow, reference

FORMATS = [FLOAT32, BFLOAT16, INT8]
formats, widths = st.sampled_from(FORMATS), st.sampled_from([1, 2, 3, 8, 17, 24, 33, 70])


def held_in(format, features):
    return narrow.as_tensor(narrow.stored_as(features, format))


def assert_rounded(found, exact, format, slack):
    """Within half a step of the format, and some slack for float32's own rounding."""
    span = exact.amax(dim=1, keepdim=True) - exact.amin(dim=1, keepdim=True)
    half_step = {FLOAT32: 0, BFLOAT16: exact.abs() * 2**-8, INT8: span / 510}[format]
    assert found.shape == exact.shape
    assert ((found - exact).abs() <= half_step + slack).all()


def check_convolution(seed, fill, inputs, outputs, format, out_format, residual_format, steps):
    x = random_voxels(seed, fill, inputs)
    layer = (nn.StridedConv3d if seed % 3 == 0 else nn.SubmanifoldConv3d)(inputs, outputs)
    kernel_map, weight = layer.route(x)[1], layer.weight.detach()
    features, residual = x.features.detach(), torch.randn(kernel_map.target.count, outputs)
    norm = torch.nn.LayerNorm(outputs, eps=0.1).requires_grad_(False)
    norm.weight.normal_(), norm.bias.normal_()
    given = {"scale": torch.randn(outputs), "shift": torch.randn(outputs), "layer_norm": norm, "gelu": True}
    terms = {name: value for name, value in (given | {"relu": True}).items() if name in steps}
    epilogues = [
        Epilogue(**terms, residual=held_in(residual_format, residual) if "residual" in steps else None) for _ in "ab"
    ]
    found = cpu.convolve_in(format, features, weight, kernel_map, epilogues[0], out_format)
    assert is_narrow(found) == (out_format != FLOAT32)
    rounded = held_in(format, features).double(), reference.rounded_weights(weight, format).double()
    exact = reference.finish(reference.convolve(*rounded, kernel_map), epilogues[1])
    assert_rounded(found, exact, out_format, 5e-5)


STEPS = ["scale", "shift", "layer_norm", "gelu", "residual", "relu"]


@pytest.mark.parametrize("format", FORMATS)
@given(seeds, fills, widths, widths, formats, formats, st.sets(st.sampled_from(STEPS)))
def test_the_kernel_equals_the_reference(format, seed, fill, inputs, outputs, out_format, residual_format, steps):
    check_convolution(seed, fill, inputs, outputs, format, out_format, residual_format, steps)


@given(seeds, widths, formats, st.sampled_from([1e-25, 1e-3, 1, 1e30]), st.sampled_from([0, -3, 100]))
def test_rows_are_rounded_as_the_reference_rounds_them(seed, width, format, scale, offset):
    features = (torch.randn(50, width, generator=torch.Generator().manual_seed(seed)) + offset) * scale
    features[0], features[1], features[2] = 0, features[1, 0], features[2].relu()
    found, expected = held_in(format, features), reference.rounded_rows(features, format)
    assert_rounded(found, features.double(), format, 1e-6 * features.abs().max())
    assert ((found - expected).abs() > 1e-6 * features.abs().max()).float().mean() < 0.01  # Ties may go either way.
    assert not found[0].any()


def check_extremes(inputs):
    """Every code is the largest or the smallest, with equal signs, where `vpmaddubsw` would saturate."""
    features = torch.tensor([[1.0], [-1.0], [0.0]]).repeat(1, inputs)
    features[:, 0] = torch.tensor([0.0, 1.0, 0.0])
    weight = torch.tensor([1.0, -1.0, 0.0]).repeat(1, inputs, 1)
    found = cpu.convolve_in(INT8, features, weight, identity_map(features), Epilogue())
    assert_close(found, features @ weight[0], rtol=1e-6, atol=1e-6 * inputs)


@pytest.mark.parametrize("inputs", [2, 5, 64, 2**16])
def test_integer_sums_neither_saturate_nor_overflow(inputs):
    check_extremes(inputs)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("column", [0, 18])
def test_what_is_not_finite_is_neither_hidden_nor_spread(format, value, column):
    features, weight = torch.randn(9, 19), torch.randn(1, 19, 11)
    features[4, column] = value
    found = cpu.convolve_in(format, features, weight, identity_map(features), Epilogue(relu=True), format)
    assert found.isfinite().all(dim=1).tolist() == [row != 4 for row in range(9)]
    features[4, column], weight[0, column, 3] = 0, value
    found = cpu.convolve_in(format, features, weight, identity_map(features), Epilogue())
    assert (~found.isfinite()).any(dim=0).tolist() == [output == 3 for output in range(11)]


@pytest.mark.parametrize("format", [BFLOAT16, INT8])
def test_bits_depend_neither_on_the_threads_nor_on_other_rows(format):
    features, weight, epilogue = torch.randn(3000, 40), torch.randn(1, 40, 24), Epilogue(relu=True)

    def convolved(rows):
        return cpu.convolve_in(format, rows, weight, identity_map(rows), epilogue, format).clone()

    torch.set_num_threads(1)
    expected = convolved(features)
    for count in (2, 5):
        torch.set_num_threads(count)
        assert torch.equal(convolved(features), expected)
    assert torch.equal(convolved(torch.cat([1e6 * features[:1], features[:77]]))[1:], expected[:77])


@given(widths, widths, st.sampled_from([BFLOAT16, INT8]), formats)
def test_concatenation_stays_narrow(left_width, right_width, format, right_format):
    left, right = torch.randn(70, left_width), torch.randn(70, right_width)
    joined = concatenate(held_in(format, left), held_in(right_format, right))
    assert is_narrow(joined)
    assert_rounded(joined, torch.cat([held_in(format, left), held_in(right_format, right)], dim=1), format, 2e-6)


def test_narrow_rows_act_as_a_tensor_of_float32():
    features = torch.randn(6, 5)
    rows, expected = held_in(INT8, features), held_in(INT8, features).clone()
    assert (rows.shape, len(rows), rows.dtype, rows.is_cpu) == ((6, 5), 6, torch.float32, True)
    assert is_narrow(torch.nn.Dropout().eval()(rows))
    reads = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: torch.from_numpy(x.numpy())]
    reads += [lambda x: torch.stack(tensors=[x])[0], lambda x: torch.zeros(6, 5).add_(x), lambda x: x[:, :]]
    for read in reads:
        assert torch.equal(read(held_in(INT8, features)), expected)
    rows[2].zero_()  # A change through a view reaches the next layer.
    expected[2] = 0
    assert torch.equal(torch.from_numpy(narrow.stored(rows).words), expected)
