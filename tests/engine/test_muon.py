import copy

import pytest
import torch

from voxloom.engine.muon import Muon, orthogonalized

OPTIONS = {"lr": 0.05, "betas": (0.9, 0.99), "eps": 1e-8, "weight_decay": 0.1}


@pytest.mark.parametrize("shape", [(200, 12), (12, 200), (9, 1)])
def test_singular_values_come_near_one_and_vectors_stay(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = orthogonalized(left * torch.logspace(-3, -5, min(shape)) @ right)
    inner = left.T @ result @ right.T
    torch.testing.assert_close(inner, inner.diag().diag(), atol=0.01, rtol=0)
    assert ((inner.diag() > 0.6) & (inner.diag() < 1.25)).all()


def test_a_gradient_of_low_rank_or_of_zero_stays_bounded():
    assert torch.linalg.matrix_norm(orthogonalized(torch.randn(3000, 1) * torch.randn(96)), 2) < 1.25
    assert not orthogonalized(torch.zeros(5, 3)).any()


def test_vectors_move_as_under_adamw():
    ours = torch.nn.Parameter(torch.randn(5))
    theirs = copy.deepcopy(ours)
    for parameter, optimizer in ((ours, Muon([ours], **OPTIONS)), (theirs, torch.optim.AdamW([theirs], **OPTIONS))):
        for _ in range(5):
            parameter.grad = parameter.detach() ** 3
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("shape", [(6, 4), (27, 3, 4), (4, 3, 3, 3, 2)])
def test_it_minimises_and_continues_exactly_from_its_state(shape):
    target, weight = torch.randn(shape), torch.nn.Parameter(torch.zeros(shape))

    def descend(parameter, optimizer, steps):
        for _ in range(steps):
            parameter.grad = parameter.detach() - target
            optimizer.step()

    optimizer = Muon([weight], **OPTIONS | {"lr": 0.3, "weight_decay": 0})
    descend(weight, optimizer, 5)
    twin = copy.deepcopy(weight)
    resumed = Muon([twin], **OPTIONS)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    descend(weight, optimizer, 55)
    descend(twin, resumed, 55)
    assert torch.equal(weight, twin) and (weight - target).norm() < 0.2 * target.norm()
