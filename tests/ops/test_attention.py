"""Attention within runs: both implementations against the definition, written out run by run."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.gpu.pretend import pretended_gpu
from voxloom import InputError
from voxloom.ops.attention import attention, cpu, cut_into_runs, function, reference
from voxloom.ops.runtime import selfcheck


def by_definition(qkv, order, counts, size, angles=None):
    qkv, width = qkv.double().clone(), qkv.shape[3]
    if angles is not None:
        pairs = qkv[:, :2].unflatten(3, (angles.shape[1], 2, -1))
        turned = torch.complex(*pairs.unbind(4)) * torch.exp(1j * angles.double())[:, None, None]
        qkv = torch.cat([torch.stack([turned.real, turned.imag], dim=4).flatten(3), qkv[:, 2:]], dim=1)
    out = qkv.new_zeros(qkv[:, 0].shape)
    for cloud in order.split(counts):
        for asking in cloud.split(size):
            asked = asking if len(asking) == size else cloud[-size:]
            scores = torch.einsum("qhc,khc->hqk", qkv[asking, 0], qkv[asked, 1]) / width**0.5
            out[asking] = torch.einsum("hqk,khc->qhc", scores.softmax(dim=2), qkv[asked, 2])
    return out.flatten(1).float()


def random_case(seed, counts, width, rotary):
    torch.manual_seed(seed)
    order = torch.cat([rows[torch.randperm(len(rows))] for rows in torch.arange(sum(counts)).split(counts)])
    groups = 3 if width % 6 == 0 else 1
    angles = 5 * torch.randn(len(order), groups, width // groups // 2) if rotary and width % 2 == 0 else None
    return torch.randn(len(order), 3, 2, width), order, angles


def check_attention(seed, counts, size, width, rotary, sharpness):
    qkv, order, angles = random_case(seed, counts, width, rotary)
    qkv[:, 0] *= sharpness
    runs, expected = cut_into_runs(order, counts, size), by_definition(qkv, order, counts, size, angles)
    for implementation in (cpu, reference):
        assert_close(implementation.attention(qkv, runs, angles), expected, rtol=0, atol=2e-5 * max(1, sharpness / 4))


@given(
    st.integers(0, 2**31),
    st.lists(st.sampled_from([0, 1, 5, 64, 211, 450]), min_size=1, max_size=3),
    st.sampled_from([1, 7, 64, 1024]),
    st.sampled_from([1, 5, 16, 18, 64]),
    st.booleans(),
    st.sampled_from([0, 1, 5, 300]),
)
def test_values(seed, counts, size, width, rotary, sharpness):
    check_attention(seed, counts, min(size, 1024) if sum(counts) < 100 else max(size, 7), width, rotary, sharpness)


@pytest.mark.parametrize("score", [43.0, 46.0, -43.0, 1e4, -1e4])
@pytest.mark.parametrize("value", [1e-12, 1e12])
def test_extreme_scores_on_both_sides_of_the_bound(score, value):
    """One key in the last block stands far from the rest. Scores beyond 64 ln 2 need their maximum taken off."""
    qkv, order = torch.zeros(401, 3, 1, 16), torch.arange(401)
    qkv[:, 0, 0, 0], qkv[400, 1, 0, 0], qkv[:, 2] = 4, score, value * torch.rand(401, 1, 16)
    expected = by_definition(qkv, order, [401], 1024)
    assert_close(attention(qkv, cut_into_runs(order, [401], 1024)), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize(("part", "spoiled"), [(0, [9]), (1, range(8, 16)), (2, range(8, 16))])
def test_a_nan_stays_in_its_run_and_head(part, spoiled):
    qkv = torch.randn(24, 3, 2, 16)
    qkv[9, part, 1, 3] = torch.nan
    found = attention(qkv, cut_into_runs(torch.arange(24), [24], 8)).unflatten(1, (2, 16))
    assert found.isnan().any(dim=2).nonzero().tolist() == [[row, 1] for row in spoiled]


def test_gradients_and_a_gpu():
    counts = [3, 21]
    qkv, order, angles = random_case(0, counts, 18, True)
    expected = by_definition(qkv.requires_grad_(), order, counts, 8, angles)
    found = attention(qkv, cut_into_runs(order, counts, 8), angles=angles)
    assert_close(*(torch.autograd.grad(each.square().sum(), qkv) for each in (found, expected)))
    with pretended_gpu():
        there = attention(qkv.cuda(), cut_into_runs(order.cuda(), counts, 8), angles=angles.cuda()).cpu()
    assert_close(there, expected)


def test_bits_do_not_depend_on_the_threads():
    qkv, order, angles = random_case(0, [700, 90], 18, True)
    runs, results = cut_into_runs(order, [700, 90], 128), []
    for count in (1, 2, 5):
        torch.set_num_threads(count)
        results.append(attention(qkv, runs, angles=angles))
    assert all(torch.equal(each, results[0]) for each in results)


def test_a_wrong_kernel_is_not_trusted(monkeypatch, caplog):
    assert function.fused_attention_works.__wrapped__()
    monkeypatch.setattr(selfcheck, "_warned", set())
    monkeypatch.setattr(cpu, "attention", lambda *given: 1.001 * reference.attention(*given))
    assert not function.fused_attention_works.__wrapped__()
    assert "failed its self-check" in caplog.text


def test_mistakes_are_explained():
    runs = cut_into_runs(torch.arange(4), [4], 2)
    with pytest.raises(InputError, match="Cannot cut"):
        cut_into_runs(torch.arange(4), [3], 2)
    with pytest.raises(InputError, match="each of the 2 rows once"):
        cut_into_runs(torch.tensor([0, 2]), [2], 2)
    with pytest.raises(InputError, match="qkv must have shape"):
        attention(torch.ones(5, 3, 1, 6), runs)
    with pytest.raises(InputError, match="do not fit"):
        attention(torch.ones(4, 3, 1, 6), runs, angles=torch.ones(4, 2, 2))
