"""What a part-wise texture code says, and how it is read from a photograph. Nothing here is learned by gradient.

Each part has a colour and a contrast. The rest of the code is detail: the lowest cosine waves over the figure, of what
those colours leave unexplained. All are standardised on the training set, so that normal noise is a plausible code.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from voxloom.config import require

_PER_PART = 4
_OPPONENTS = ((1 / 3, 1 / 3, 1 / 3), (0.5, 0.0, -0.5), (-0.25, 0.5, -0.25))
"""From RGB to brightness, and to two axes of hue."""
_DARKNESS = 0.15
"""Hue is stored over the brightness plus this, since dark colours have little room for it."""
_LEAST_CONTRAST = 0.01
_HEIGHT_OVER_WIDTH = 3.0
_HUE_COARSENESS = 2.5
"""How many times longer the shortest waves of hue are than those of brightness."""
_HEIGHTS = 16
_BORROWED_PIXELS = 0.3
_KNOTS, _FURTHEST_SCORE = 25, 3.0
_LEAST_SLOPE = 0.005
_SHRINKAGE = 0.1
_DRAWN_BRIGHTNESS, _DRAWN_HUE = 0.45, 0.35
"""The share of real detail that a random code has. Real waves add up to folds and seams; as much noise is blotchy."""
_WHITE, _LEAST_BACKGROUND = 0.99, 0.05
_TRUST = 3
"""The power of its probability with which a pixel counts towards a part's colour."""


@dataclass(frozen=True)
class Chart:
    """Coordinates from 0 to 1 that cover a figure evenly: the share of it above a row, and of a row left of a pixel."""

    down: Tensor
    """(B, H + 1), at the edges of the rows."""
    across: Tensor
    """(B, H, W + 1), at the edges of the pixels."""

    @staticmethod
    def of(planes: Tensor) -> "Chart":
        figure = (1 - planes[:, 0]).clamp(min=1e-6)
        rows, pixels = (functional.pad(mass.cumsum(dim=-1), (1, 0)) for mass in (figure.sum(dim=2), figure))
        return Chart(rows / rows[..., -1:], pixels / pixels[..., -1:])

    def centres(self) -> Tensor:
        """(B, 2, H, W) both coordinates of each pixel."""
        down, across = _middles(self.down), _middles(self.across)
        return torch.stack([down[:, :, None].expand_as(across), across], dim=1)

    def analyse(self, pictures: Tensor, rows: int, columns: int) -> Tensor:
        """The (B, C, rows, columns) cosine transform of (B, C, H, W) pictures."""
        areas = self.down.diff()[:, None, :, None] * self.across.diff()[:, None]
        by_row = torch.einsum("bkhw,bhwc->bkhc", pictures * areas, _waves(self.across, columns))
        return torch.einsum("bkhc,bhr->bkrc", by_row, _waves(self.down, rows))

    def synthesise(self, spectra: Tensor) -> Tensor:
        """The (B, C, H, W) pictures of (B, C, rows, columns) cosine transforms."""
        by_row = torch.einsum("bkrc,bhr->bkhc", spectra, _waves(self.down, spectra.shape[2]))
        return torch.einsum("bkhc,bhwc->bkhw", by_row, _waves(self.across, spectra.shape[3]))


def _middles(edges: Tensor) -> Tensor:
    return (edges[..., 1:] + edges[..., :-1]) / 2


def _waves(edges: Tensor, count: int) -> Tensor:
    """(..., N, count) orthonormal cosines, averaged between (..., N + 1) edges so that narrow rows do not alias."""
    rates = torch.arange(count, device=edges.device)
    means = (math.pi * rates * _middles(edges)[..., None]).cos() * (rates * edges.diff()[..., None] / 2).sinc()
    return means * torch.where(rates > 0, math.sqrt(2), 1.0)


@dataclass(frozen=True)
class Appearance:
    """A code, spelled out for the P parts that are painted."""

    colors: Tensor
    """(B, P, 3) RGB."""
    contrast: Tensor
    """(B, P) deviations of the brightness within each part."""
    detail: Tensor
    """(B, D) amplitudes of the waves, in contrasts."""


class AppearanceCoder(nn.Module):
    """Between photographs, appearances and codes. If `masked`, the background is white and has no code.

    The parts' numbers follow a Gaussian copula: each has the training set's own distribution, in which most clothes are
    black or white, and they keep their correlations.
    """

    heights: Tensor
    quantiles: Tensor
    mixing: Tensor
    detail_mean: Tensor
    detail_deviation: Tensor
    waves: Tensor
    opponents: Tensor
    from_opponents: Tensor

    def __init__(self, classes: int, code_size: int, *, masked: bool) -> None:
        super().__init__()
        self.first, parts = int(masked), classes - masked
        count = _PER_PART * parts
        require(code_size > count, f"{parts} parts need a model.code_size above {count}. Raise it, or merge classes.")
        waves = _lowest_waves(code_size - count)
        self.rows, self.columns = int(waves[1].max()) + 1, int(waves[2].max()) + 1
        self.register_buffer("heights", torch.ones(parts, _HEIGHTS))
        self.register_buffer("quantiles", _knots().repeat(count, 1) / _FURTHEST_SCORE)
        self.register_buffer("mixing", torch.eye(count))
        self.register_buffer("detail_mean", torch.zeros(code_size - count))
        self.register_buffer("detail_deviation", torch.ones(code_size - count))
        self.register_buffer("waves", (waves[0] * self.rows + waves[1]) * self.columns + waves[2], persistent=False)
        self.register_buffer("opponents", torch.tensor(_OPPONENTS), persistent=False)
        self.register_buffer("from_opponents", self.opponents.inverse(), persistent=False)

    def fit(self, batches: Callable[[], Iterable[tuple[Tensor, Tensor]]]) -> None:
        """Standardise on the batches of planes and photographs that each call of `batches` gives."""
        device = self.mixing.device
        self.heights.zero_()
        for planes, _ in batches():
            planes = planes.to(device)
            bands = functional.one_hot(_bands(Chart.of(planes)), _HEIGHTS).float()
            self.heights += torch.einsum("bphw,bhn->pn", planes[:, self.first :], bands)
        self.heights.copy_((self.heights + 1e-6) / (self.heights + 1e-6).amax(dim=1, keepdim=True))

        columns = []
        for planes, photos in batches():
            seen = self.read(photos.to(device), planes.to(device))
            columns.append((self._numbers(seen), seen.detail, planes[:, self.first :].sum(dim=(2, 3)).to(device) >= 2))
        numbers, detail, worn = (torch.cat(column) for column in zip(*columns, strict=True))
        knots = _knots().to(device)
        for index, values in enumerate(numbers.T):
            wearers = worn[:, index // _PER_PART]
            values = values[wearers] if wearers.any() else values
            self.quantiles[index] = values.quantile(torch.special.ndtr(knots)) + _LEAST_SLOPE * knots
        scores = self._scores(numbers).clamp(-_FURTHEST_SCORE, _FURTHEST_SCORE)
        scores = functional.normalize(scores - scores.mean(dim=0), dim=0)
        correlations = ((1 - _SHRINKAGE) * scores.T @ scores).fill_diagonal_(1)
        self.mixing.copy_(torch.linalg.cholesky(correlations))
        self.detail_mean.copy_(detail.mean(dim=0))
        drawn = torch.where(self.waves < self.rows * self.columns, _DRAWN_BRIGHTNESS, _DRAWN_HUE)
        self.detail_deviation.copy_(drawn * detail.std(dim=0, correction=0).clamp(min=2e-3))

    def read(self, photos: Tensor, planes: Tensor) -> Appearance:
        """Of (B, 3, H, W) photographs. A part that is not worn takes after what is worn at its usual height."""
        parts, figure = planes[:, self.first :], 1 - planes[:, :1]
        target = photos - planes[:, :1] if self.first else photos
        usual = self.heights[:, _bands(Chart.of(planes))].transpose(0, 1)[..., None] * figure**4
        usual = _BORROWED_PIXELS * usual / usual.sum(dim=(2, 3), keepdim=True).clamp(min=1e-9)

        # Least squares, since pixels along borders are mixtures of parts.
        overlaps = torch.einsum("bphw,bqhw->bpq", parts, parts)
        overlaps = overlaps + _BORROWED_PIXELS * torch.eye(parts.shape[1], device=parts.device)
        sums = torch.einsum("bphw,bchw->bpc", parts, target) + torch.einsum("bphw,bchw->bpc", usual, photos)
        colors = torch.linalg.solve(overlaps, sums).clamp(0, 1)

        rest = target - torch.einsum("bphw,bpc->bchw", parts, colors)
        return self._with_detail(colors, rest, planes, parts + usual)

    def guess(self, photos: Tensor, chances: Tensor) -> Appearance:
        """As `read`, from (B, K, H, W) probabilities. Doubt is no mixture of parts, so nothing is unmixed."""
        blank = (photos.amin(dim=1, keepdim=True) > _WHITE) & (chances[:, :1] > _LEAST_BACKGROUND)
        empty = torch.where(blank, 1.0, torch.sigmoid(2 * chances[:, :1].logit(1e-6)))
        parts = functional.normalize(chances[:, 1:] + 1e-9, p=1, dim=1)
        planes = torch.cat([empty, (1 - empty) * parts], dim=1)
        # Pixels on the outline hold some background.
        inner = (1 - empty) * functional.avg_pool2d(functional.pad(1 - empty, (1, 1, 1, 1)), 3, 1) ** 2
        weights = torch.cat([empty, inner * parts**_TRUST], dim=1)[:, self.first :] + 1e-20
        colors = torch.einsum("bphw,bchw->bpc", weights, photos) / weights.sum(dim=(2, 3))[..., None]
        return self._with_detail(colors, (photos - self.fill(colors, planes)) * inner, planes, weights)

    def _with_detail(self, colors: Tensor, rest: Tensor, planes: Tensor, weights: Tensor) -> Appearance:
        """Given the (B, 3, H, W) `rest` that the colours leave, and each part's (B, P, H, W) weights on the pixels."""
        rest = torch.einsum("dc,bchw->bdhw", self.opponents, rest)
        variance = (weights * rest[:, :1].square()).sum(dim=(2, 3)) / weights.sum(dim=(2, 3)).clamp(min=1e-9)
        contrast = (variance + _LEAST_CONTRAST**2).sqrt()
        spectra = Chart.of(planes).analyse(rest / self.fill(contrast[..., None], planes), self.rows, self.columns)
        return Appearance(colors, contrast, spectra.flatten(1)[:, self.waves])

    def encode(self, appearance: Appearance) -> Tensor:
        """(B, code_size) codes."""
        scores = self._scores(self._numbers(appearance))
        independent = torch.linalg.solve_triangular(self.mixing, scores.T, upper=False).T
        return torch.cat([independent, (appearance.detail - self.detail_mean) / self.detail_deviation], dim=1)

    def decode(self, codes: Tensor) -> Appearance:
        """The inverse of `encode`."""
        count = len(self.mixing)
        knots = _knots().to(codes.device).expand(count, -1)
        numbers = _interpolate(codes[:, :count] @ self.mixing.T, knots, self.quantiles).unflatten(1, (-1, _PER_PART))
        brightness, hue, contrast = numbers.split([1, 2, 1], dim=2)
        opposed = torch.cat([brightness, hue * (brightness + _DARKNESS)], dim=2)
        detail = self.detail_mean + codes[:, count:] * self.detail_deviation
        return Appearance((opposed @ self.from_opponents.T).clamp(0, 1), contrast[..., 0].clamp(max=0).exp(), detail)

    def fill(self, values: Tensor, planes: Tensor) -> Tensor:
        """(B, C, H, W) pictures in which each part has its own of (B, P, C) values."""
        parts = planes[:, self.first :] + 1e-6
        return torch.einsum("bphw,bpc->bchw", parts / parts.sum(dim=1, keepdim=True), values)

    def pattern(self, appearance: Appearance, chart: Chart) -> Tensor:
        """(B, 3, H, W) the detail in RGB, before it is scaled by the parts' contrasts."""
        spectra = appearance.detail.new_zeros(len(appearance.detail), 3 * self.rows * self.columns)
        spectra = spectra.index_copy(1, self.waves, appearance.detail).unflatten(1, (3, self.rows, self.columns))
        return torch.einsum("cd,bdhw->bchw", self.from_opponents, chart.synthesise(spectra))

    def _numbers(self, appearance: Appearance) -> Tensor:
        brightness, hue = (appearance.colors @ self.opponents.T).split([1, 2], dim=2)
        numbers = [brightness, hue / (brightness + _DARKNESS), appearance.contrast.log()[..., None]]
        return torch.cat(numbers, dim=2).flatten(1)

    def _scores(self, numbers: Tensor) -> Tensor:
        return _interpolate(numbers, self.quantiles, _knots().to(numbers.device).expand_as(self.quantiles))


def _knots() -> Tensor:
    return torch.linspace(-_FURTHEST_SCORE, _FURTHEST_SCORE, _KNOTS)


def _bands(chart: Chart) -> Tensor:
    """(B, H) the band of the figure's height in which each row lies."""
    return (_middles(chart.down) * _HEIGHTS).long().clamp(max=_HEIGHTS - 1)


def _lowest_waves(count: int) -> Tensor:
    """(3, count): the channel of each wave, and its half periods down and across."""
    side = torch.arange(math.ceil(2 * math.sqrt(_HEIGHT_OVER_WIDTH * count)))
    channel, down, across = waves = torch.cartesian_prod(torch.arange(3), side, side).T
    # Whole numbers, so that every machine breaks ties alike.
    rates = (down**2 + _HEIGHT_OVER_WIDTH**2 * across**2) * torch.where(channel > 0, 4 * _HUE_COARSENESS**2, 4)
    return waves[:, rates.long().argsort(stable=True)[:count]]


def _interpolate(values: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """Each column of (B, N) values through its own rising line of (N, knots) corners, which goes on past its ends."""
    values = values.T.contiguous()
    right = torch.searchsorted(xs.contiguous(), values.detach()).clamp(1, xs.shape[1] - 1)
    x0, x1, y0, y1 = (corners.gather(1, at) for corners in (xs, ys) for at in (right - 1, right))
    return torch.lerp(y0, y1, (values - x0) / (x1 - x0)).T
