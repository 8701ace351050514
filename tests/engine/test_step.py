"""The arithmetic of a step."""

import math

import pytest
import torch
from torch import nn

from tests.engine.toy import Toy
from tests.processes import assert_same_weights
from voxloom.engine import Loss, Objective, OptimizerSettings, Samples, stepper
from voxloom.engine.checkpoints import read_checkpoint
from voxloom.engine.model_file import read_model
from voxloom.engine.optimizers import learning_rate
from voxloom.ops.runtime.simd import cpu_features

PLAIN = {"model": {"norm": False, "dropout": 0}}


class Line(Toy):
    """Every step sees the same two points."""

    seen = None

    def __init__(self, settings):
        super().__init__(settings)
        self.model = nn.Linear(1, 1)
        nn.init.ones_(self.model.weight), nn.init.ones_(self.model.bias)

    def objectives(self):
        return [Objective("fit", self.model, self.loss, self.settings.optimizer, rates={"bias": 0.1})]

    def batches(self, cursor):
        return Samples(1, lambda index, rng: torch.tensor([70.3]))

    def loss(self, batch, cursor):
        out = self.model(batch)
        Line.seen = batch[0].item(), out.dtype
        return Loss(out.float().square().sum(), len(out))

    def evaluate(self, cursor):
        return {"weight": self.model.weight.item()}


@pytest.mark.parametrize(
    ("name", "kind", "arguments"),
    [
        ("adam", torch.optim.Adam, {"betas": (0.5, 0.8), "weight_decay": 0.1}),
        ("adamw", torch.optim.AdamW, {"eps": 1e-3, "weight_decay": 0.1}),
        ("rmsprop", torch.optim.RMSprop, {"alpha": 0.9, "momentum": 0.5}),
    ],
)
def test_steps_equal_a_bare_loop_with_clipping_and_averaging(fit, name, kind, arguments):
    optimizer = {"name": name, "lr": 0.05, "schedule": "constant", "clip": 8000, **arguments}
    outcome = fit(task=Line, changes={"optimizer": optimizer, "average": 0.3, "steps": 6})
    weight, bias = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)
    bare, average = kind([{"params": weight, "lr": 0.05}, {"params": bias, "lr": 0.005}], **arguments), 1.0
    for step in range(1, 7):
        bare.zero_grad()
        (70.3 * weight + bias).square().backward()
        nn.utils.clip_grad_norm_([weight, bias], 8000)
        bare.step()
        average += (1 - min(0.3, (1 + step) / (10 + step))) * (weight.item() - average)
    saved = read_checkpoint(outcome.folder / "checkpoint.pt")["learning"]["weights"]
    assert (saved["model.weight"].item(), saved["model.bias"].item()) == pytest.approx(
        (weight.item(), bias.item()), 1e-4
    )
    assert outcome.metrics["weight"] == read_model(outcome.folder)[1]["weight"].item() == pytest.approx(average, 1e-4)


def test_accumulating_equals_a_larger_batch(fit):
    changes = {**PLAIN, "unlabelled": [0, 4]}
    one = fit("one", {**changes, "batch_size": 4})
    assert_same_weights(one.folder, fit("four", {**changes, "batch_size": 1, "accumulate": 4}).folder, tolerance=1e-6)


def test_a_batch_without_labels_contributes_nothing(fit, caplog):
    changes = {**PLAIN, "samples": 2, "unlabelled": [0, 1], "optimizer.weight_decay": 0.5}
    short, long = (read_model(fit(str(steps), {**changes, "steps": steps}).folder)[1] for steps in (1, 30))
    torch.testing.assert_close(short, long, rtol=0, atol=0)
    assert "Skipped" not in caplog.text


@pytest.mark.parametrize("half", [None, torch.bfloat16, torch.float16])
def test_mixed_precision_leaves_inputs_alone_and_needs_the_hardware(fit, monkeypatch, half):
    monkeypatch.setattr(stepper, "mixed_type", lambda device: half)
    outcome = fit(task=Line, changes={"precision": "mixed", "steps": 30})
    assert Line.seen == (pytest.approx(70.3), half or torch.float32)
    assert outcome.metrics["weight"] < 0.99  # In float16, the loss scale had to come down first.


@pytest.mark.parametrize(("major", "half"), [(6, None), (7, torch.float16), (8, torch.bfloat16)])
def test_the_16_bit_type_follows_the_hardware(monkeypatch, major, half):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 0))
    assert stepper.mixed_type(torch.device("cuda")) == half
    assert (stepper.mixed_type(torch.device("cpu")) is not None) == ("avx512bf16" in cpu_features())


def test_a_rank_without_labels_still_runs_backward_through_the_model(fit):
    passes = []

    class Watched(Toy):
        def objectives(self):
            self.model.head.weight.register_hook(passes.append)
            return super().objectives()

    fit(task=Watched, changes={"samples": 1, "unlabelled": [0], "steps": 2})
    assert len(passes) == 2
    assert not any(gradient.any() for gradient in passes)


def test_every_epoch_visits_each_sample_once_in_another_order(fit):
    seen = []

    class Watched(Line):
        def batches(self, cursor):
            return Samples(7, lambda index, rng: seen.append((index, rng.random())) or torch.ones(1))

    fit(task=Watched, changes={"epochs": 2})
    first, second = [index for index, _ in seen[:7]], [index for index, _ in seen[7:]]
    assert sorted(first) == sorted(second) == list(range(7))
    assert first != second
    assert len({noise for _, noise in seen}) == 14


def test_advance_can_end_a_run(fit):
    class Brief(Toy):
        def advance(self, cursor):
            super().advance(cursor)
            return cursor.round < 2

        def round_steps(self, cursor):
            return cursor.round + 2

    assert [fit(task=Brief, changes={"rounds": 9}).step for _ in range(2)] == [5, 5]


def test_schedules():
    def rates(**settings):
        return [learning_rate(OptimizerSettings(lr=1, **settings), step, 4, 2.0) for step in range(4)]

    assert rates() == [1, 1, 1, 1]
    assert rates(warmup=0.5) == [0.5, 1, 1, 1]
    assert rates(schedule="step", decay=0.5, decay_steps=3) == [1, 1, 1, 0.5]
    assert rates(schedule="step", decay=0.5, decay_epochs=1) == [1, 1, 0.5, 0.5]
    assert rates(schedule="cosine", final=0) == pytest.approx([(1 + math.cos(math.pi * i / 4)) / 2 for i in range(4)])
