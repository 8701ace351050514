"""The strategies, and their scores. A higher score is labelled first."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from voxloom.config import require
from voxloom.errors import InputError, suggest

# Each method's published unit. The suffixes `-scans` and `-regions` choose the other.
_UNITS = {
    "redal": "regions",
    "random": "regions",
    "confidence": "regions",
    "margin": "regions",
    "entropy": "regions",
    "mc-dropout": "regions",
    "segment-entropy": "scans",
    "core-set": "scans",
    "diversity": "regions",
}
_SPELLINGS = {
    f"{method}{suffix}".replace("-", ""): (method, unit)
    for method, published in _UNITS.items()
    for suffix, unit in [
        ("", published),
        *((name, f"{each}s") for each in ("region", "scan") for name in (each, f"{each}s")),
    ]
}


@dataclass(frozen=True)
class Strategy:
    method: str
    unit: Literal["regions", "scans"]

    def __str__(self) -> str:
        return self.method if self.unit == _UNITS[self.method] else f"{self.method}-{self.unit}"

    @property
    def needs_model(self) -> bool:
        return self.method not in ("random", "diversity")


def parse_strategy(name: str) -> Strategy:
    plain = name.strip().lower().replace("-", "").replace("_", "")
    if plain not in _SPELLINGS:
        raise InputError(f"Unknown strategy '{name}'. {suggest(name, _UNITS)} Add -scans or -regions to set the unit.")
    return Strategy(*_SPELLINGS[plain])  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True)
class SelectionSettings:
    """The published values. What is None depends on whether the scans are LiDAR sweeps, and on the pool's size."""

    contrast: float = 0.1
    """The weight of colour contrast in ReDAL's score."""
    variation: float = 0.05
    """The weight of surface variation."""
    shortlist: float | None = None
    """The best share of the regions, which the diversity step looks at: all, or for sweeps 0.1 but at least 50,000."""
    clusters: int | None = None
    """150 for sweeps and otherwise 400, but at most one for every ten shortlisted regions."""
    decay: float = 0.95
    """What a score is multiplied by, for each better one in its cluster."""
    passes: int = 10
    """Those of MC dropout."""
    class_budgets: bool = True
    """Whether ReDAL gives each predicted class a budget of its own, by the root of its share. The paper does not."""

    def __post_init__(self) -> None:
        require(0 <= self.contrast < 1e6 and 0 <= self.variation < 1e6, "contrast and variation must be 0 or more.")
        require(self.shortlist is None or 0 < self.shortlist <= 1, "shortlist is a share above 0 and up to 1.")
        require(self.clusters is None or self.clusters >= 1, "clusters must be at least 1.")
        require(0 < self.decay <= 1, "decay must lie above 0 and up to 1.")
        require(self.passes >= 2, "passes must be at least 2.")


def check_dropout(strategy: Strategy, dropout: float) -> None:
    if strategy.method == "mc-dropout" and not dropout:
        raise InputError(
            "mc-dropout needs a model that trains with dropout, and this one has none, so every pass would be the "
            "same. Train with --model.dropout 0.3, or use --strategy entropy."
        )


def entropy(probabilities: Tensor) -> Tensor:
    """(N,) for (N, C) probabilities, in bits and divided by C, which sets its balance against ReDAL's other cues."""
    return -(probabilities * torch.log2(probabilities + 1e-12)).mean(dim=1)


def uncertainty(method: str, probabilities: Tensor) -> Tensor:
    """(N,) how unsure (N, C) probabilities are."""
    if method == "confidence":
        return -probabilities.amax(dim=1)
    if method == "margin":
        best = torch.nn.functional.pad(probabilities, (0, 1)).topk(2, dim=1).values
        return best[:, 1] - best[:, 0]
    return entropy(probabilities)
