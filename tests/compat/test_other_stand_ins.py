"""The stand-ins for torch_scatter and FlashAttention, against loops."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from voxloom import InputError
from voxloom.compat import scatter
from voxloom.compat.flash_attention import flash_attn_varlen_qkvpacked_func

PLAIN = {"sum": torch.sum, "mean": torch.mean, "min": torch.amin, "max": torch.amax}


@pytest.mark.parametrize("reduce", PLAIN)
def test_reductions_match_a_loop_in_values_and_gradients(reduce):
    rows, offsets = torch.randn(12, 3, requires_grad=True), torch.tensor([1, 4, 4, 5, 11])
    groups = [rows[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]
    expected = torch.stack([PLAIN[reduce](group, 0) if len(group) else torch.zeros(3) for group in groups])
    index, shuffled = torch.repeat_interleave(offsets.diff()), torch.randperm(10)
    for found in (
        scatter.segment_csr(rows, offsets, reduce=reduce),
        scatter.segment_coo(rows[1:11], index, reduce=reduce),
        scatter.scatter(rows[1:11][shuffled], index[shuffled], dim=0, reduce=reduce),
        scatter.scatter(rows[1:11].T, index, reduce=reduce).T,
    ):
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(each.square().sum(), rows, retain_graph=True) for each in (found, expected)))


def test_extremes_name_their_rows_and_softmax_sums_to_one():
    values, index = torch.tensor([-3.0, -1, 500, -2, 501]), torch.tensor([0, 0, 2, 0, 2])
    assert [each.tolist() for each in scatter.scatter_max(values, index, dim_size=4)] == [[-1, 0, 501, 0], [1, 5, 4, 5]]
    assert_close(scatter.scatter_softmax(values, index)[[2, 4]], torch.tensor([0.0, 1]).softmax(0))
    with pytest.raises(InputError, match="no `out`"):
        scatter.scatter_add(values, index, out=torch.zeros(3))


def test_attention_stays_within_each_run():
    qkv, offsets = torch.randn(23, 3, 2, 4), torch.tensor([0, 8, 16, 19, 23], dtype=torch.int32)
    expected = []
    for start, stop in itertools.pairwise(offsets.tolist()):
        queries, keys, values = qkv[start:stop].permute(1, 2, 0, 3)
        expected.append(((0.3 * queries @ keys.mT).softmax(-1) @ values).transpose(0, 1))
    assert_close(flash_attn_varlen_qkvpacked_func(qkv, offsets, 8, softmax_scale=0.3), torch.cat(expected))
    assert flash_attn_varlen_qkvpacked_func(qkv.bfloat16(), offsets, 8).dtype == torch.bfloat16
