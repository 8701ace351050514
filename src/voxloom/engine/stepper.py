"""One training step: every objective's losses, gradients and update, agreed on by all ranks."""

import functools
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from voxloom.engine.cursor import Cursor
from voxloom.engine.optimizers import build_optimizer
from voxloom.engine.ranks import Ranks
from voxloom.engine.settings import OptimizerSettings
from voxloom.engine.task import Loss, Objective, Task

_log = logging.getLogger(__name__)

_FIRST_LOSS_SCALE = 2.0**14
_STEPS_TO_DOUBLE_THE_SCALE = 2000

_Sums = dict[str, tuple[float, float, float]]
"""The total, count and weight of each term of a loss."""


def mixed_type(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that a device computes in natively. Emulated, bfloat16 is 10 to 40 times slower than float32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else None
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


class _LossModule(nn.Module):
    """An objective as one forward pass, so that DDP sees exactly which parameters the loss used."""

    def __init__(self, objective: Objective, ranks: Ranks, half: torch.dtype | None) -> None:
        super().__init__()
        self.module, self.loss, self.ranks = objective.module, objective.loss, ranks
        # Autocast alone, with no cast of the inputs: in bfloat16, 70.3 m would become 70.5 m.
        self.autocast = functools.partial(torch.autocast, ranks.device.type, half, enabled=half is not None)
        # Gives a rank with nothing to learn from a graph, so that it still joins the exchange of gradients.
        self.anchor = nn.Parameter(torch.zeros((), device=ranks.device))
        self.pending: tuple[Any, Cursor] | None = None
        self.sums: _Sums = {}
        """Each term's total, count and weight over all ranks, in the latest pass."""

    def forward(self, _: Tensor) -> Tensor:
        terms: dict[str, Loss] = {}

        def measure() -> _Sums:
            assert self.pending is not None
            with self.autocast():
                result = self.loss(*self.pending)
            terms.update(result if isinstance(result, Mapping) else {"loss": result})
            counted = {name: term for name, term in terms.items() if term.count > 0}
            return {name: (term.total.item(), float(term.count), float(term.weight)) for name, term in counted.items()}

        self.sums = {}
        for measured in self.ranks.together(measure):
            _add_sums(self.sums, measured)
        self.pending = None
        total = self.anchor * 0
        for name, term in terms.items():
            # DDP averages over ranks, and the count has done that already. A term without a count stays in the graph,
            # with a factor of zero, because synchronised BatchNorm waits for every rank in its backward pass.
            if term.weight:
                factor = term.weight * self.ranks.size / self.sums[name][1] if term.count > 0 else 0.0
                total = total + term.total.float() * factor
        return total


def _add_sums(sums: _Sums, more: _Sums) -> None:
    for name, (total, count, weight) in more.items():
        before = sums.get(name, (0.0, 0.0, 0.0))
        sums[name] = (before[0] + total, before[1] + count, weight)


class _Learner:
    """One objective with its optimiser and its own DDP wrapper. A GAN's two networks cannot share a wrapper."""

    def __init__(self, objective: Objective, ranks: Ranks, half: torch.dtype | None) -> None:
        self.objective, self.ranks = objective, ranks
        self.optimizer = build_optimizer(objective)
        self.parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        self.loss = _LossModule(objective, ranks, half)
        self.wrapped = ranks.wrap(self.loss)
        self.scaled = half == torch.float16
        self.scale = _FIRST_LOSS_SCALE if self.scaled else 1.0

    def backward(self, batches: Sequence[Any], cursor: Cursor) -> tuple[_Sums, float]:
        """Fill the gradients. Returns the sums of the terms, and the factor that the gradients are too large by."""
        self.loss.zero_grad()
        sums: _Sums = {}
        unit = shares = 0.0
        for index, batch in enumerate(batches):
            exchange_later = self.ranks.size > 1 and index + 1 < len(batches)
            with self.wrapped.no_sync() if exchange_later else nullcontext():
                self.loss.pending = batch, cursor  # Not as arguments, which DDP would copy and take apart.
                total = self.wrapped(self.loss.anchor.detach())
                # Passes count by their size, so that accumulating equals one larger batch.
                count = sum(count for _, count, weight in self.loss.sums.values() if weight)
                unit = unit or count
                share = count / unit if count else 0.0
                (total * (share * self.scale)).backward()
            shares += share
            _add_sums(sums, self.loss.sums)
        return sums, shares * self.scale

    def gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    def apply(self, factor: float, rate: float) -> None:
        """Step, with the gradients multiplied by `factor`."""
        if factor != 1 and (gradients := self.gradients()):
            torch._foreach_mul_(gradients, factor)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        self.optimizer.step()


class Stepper:
    """Everything that learns in a task."""

    def __init__(self, task: Task, ranks: Ranks) -> None:
        self.ranks = ranks
        half = mixed_type(ranks.device) if task.settings.precision == "mixed" else None
        if task.settings.precision == "mixed" and half is None:
            _log.info("This hardware has no native 16-bit arithmetic, so training is in full precision.")
        objectives = task.objectives()
        self.modules = nn.ModuleDict({"model": task.model} | {f"of {o.name}": o.module for o in objectives})
        self.modules.to(ranks.device)
        if ranks.size > 1 and ranks.device.type == "cuda":
            nn.SyncBatchNorm.convert_sync_batchnorm(self.modules)
        self.learners = [_Learner(objective, ranks, half) for objective in objectives]
        self._owners = [module for module in self.modules.modules() if list(module.buffers(recurse=False))]

    def step(
        self, batches: Sequence[Any], cursor: Cursor, rate_of: Callable[[OptimizerSettings], float]
    ) -> dict[str, float] | None:
        """Update each objective, and return figures to log.

        None means that one was not finite: it and those after it were skipped, and those before it keep their update.
        """
        figures: dict[str, float] = {}
        for learner in self.learners:
            result = self._update(learner, batches, cursor, rate_of(learner.objective.optimizer))
            if result is None:
                return None
            prefix = f"{learner.objective.name}/" if len(self.learners) > 1 else ""
            figures |= {prefix + name: value for name, value in result.items()}
        return figures

    def _update(
        self, learner: _Learner, batches: Sequence[Any], cursor: Cursor, rate: float
    ) -> dict[str, float] | None:
        before = [buffer.clone() for buffer in self._live_buffers()]
        with self._only(learner):
            sums, excess = learner.backward(batches, cursor)
        self.ranks.copy_from_first(self._live_buffers())
        # Sums, gradients and buffers are now the same on every rank, so all decide alike.
        norm = float(torch.nn.utils.get_total_norm(learner.gradients())) / (excess or 1.0)
        means = {name: total / count for name, (total, count, _) in sums.items()}
        loss = sum(means[name] * weight for name, (_, _, weight) in sums.items() if weight)
        if not (math.isfinite(loss) and math.isfinite(norm) and self._buffers_stayed_finite(before)):
            for buffer, value in zip(self._live_buffers(), before, strict=True):
                buffer.copy_(value)
            if learner.scaled and math.isfinite(loss) and learner.scale > 1:
                learner.scale /= 2  # float16 overflowed, which is how the scale finds its level.
                return {}
            return None
        if not excess:
            return {}
        clip = learner.objective.optimizer.clip
        learner.apply((clip / norm if 0 < clip < norm else 1.0) / excess, rate)
        if learner.scaled and (cursor.step + 1) % _STEPS_TO_DOUBLE_THE_SCALE == 0:
            learner.scale *= 2
        return {**means, "loss": loss, "lr": rate, "gradient_norm": norm}

    def _live_buffers(self) -> list[Tensor]:
        return [buffer for module in self._owners for buffer in module.buffers(recurse=False)]

    def _buffers_stayed_finite(self, before: list[Tensor]) -> bool:
        def count_bad(buffers: list[Tensor]) -> int:
            flat = [buffer.flatten() for buffer in buffers if buffer.is_floating_point()]
            return int((~torch.cat(flat).isfinite()).sum()) if flat else 0

        lost = count_bad(self._live_buffers())
        return not lost or lost <= count_bad(before)

    @contextmanager
    def _only(self, learner: _Learner) -> Iterator[None]:
        """A block in which the parameters of the other objectives are frozen."""
        others = {each for other in self.learners if other is not learner for each in other.parameters}
        others.difference_update(learner.parameters)
        for parameter in others:
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            for parameter in others:
                parameter.requires_grad_(True)

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": dict(self.modules.state_dict()),
            "optimizers": {each.objective.name: each.optimizer.state_dict()["state"] for each in self.learners},
            "loss_scales": {each.objective.name: each.scale for each in self.learners if each.scaled},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore weights and moments. Rates and other arguments always come from the settings."""
        self.modules.load_state_dict(state["weights"])
        for learner in self.learners:
            name = learner.objective.name
            learner.optimizer.load_state_dict({**learner.optimizer.state_dict(), "state": state["optimizers"][name]})
            if learner.scaled:
                learner.scale = state["loss_scales"].get(name, learner.scale)
