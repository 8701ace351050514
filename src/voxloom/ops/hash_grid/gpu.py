"""Fused grid look-ups in Triton, in float32. `spread` adds atomically, so its last bits vary from run to run."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_POINTS = 128


def expand(table: Tensor, points: Tensor, levels: Tensor, terms: int) -> Tensor:
    """See `reference.expand`."""
    out = table.new_empty(terms, len(points), len(levels) * table.shape[1])
    _launch(table.contiguous(), points, levels, out, spreading=False)
    return out


def spread(gradient: Tensor, points: Tensor, levels: Tensor, rows: int) -> Tensor:
    """The adjoint of `expand`: (R, F) from (terms, N, L * F)."""
    out = gradient.new_zeros(rows, gradient.shape[2] // len(levels))
    _launch(out, points, levels, gradient.contiguous(), spreading=True)
    return out


def _launch(table: Tensor, points: Tensor, levels: Tensor, values: Tensor, *, spreading: bool) -> None:
    if not len(points):
        return
    with torch.cuda.device_of(table):
        look_up[triton.cdiv(len(points), _POINTS), len(levels)](
            table,
            points.float().nan_to_num(0).clamp(0, 1).contiguous(),
            levels.contiguous().to(table.device, non_blocking=True),
            values,
            len(points),
            TERMS=len(values),
            FEATURES=table.shape[1],
            WIDTH=triton.next_power_of_2(table.shape[1]),
            POINTS=_POINTS,
            SPREADING=spreading,
            enable_fp_fusion=True,
        )


@triton.jit(do_not_specialize=["count"])
def look_up(
    table: tl.tensor,
    points: tl.tensor,
    levels: tl.tensor,
    values: tl.tensor,
    count: tl.int32,
    TERMS: tl.constexpr,
    FEATURES: tl.constexpr,
    WIDTH: tl.constexpr,
    POINTS: tl.constexpr,
    SPREADING: tl.constexpr,
) -> None:
    """Each program handles POINTS points in one grid.

    find each point's cell, and its place within it
    for each of the cell's 8 corners, and each term:
        weight = the corner's trilinear weight, differentiated along the term's axes
        values[term] += weight * table[corner]  # If SPREADING: table[corner] += weight * values[term], atomically.
    """
    point = (tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS))[:, None]
    feature = tl.arange(0, WIDTH)[None, :]
    live = (point < count) & (feature < FEATURES)
    length = tl.num_programs(1).to(tl.int64) * FEATURES
    places = values + point * length + tl.program_id(1) * FEATURES + feature
    level = levels + 6 * tl.program_id(1)
    cells, first, mask = tl.load(level), tl.load(level + 1), tl.load(level + 2)
    mx, my, mz = tl.load(level + 3), tl.load(level + 4), tl.load(level + 5)
    scale = cells.to(tl.float32)
    x = tl.load(points + 3 * point, point < count, 0.0) * scale
    y = tl.load(points + 3 * point + 1, point < count, 0.0) * scale
    z = tl.load(points + 3 * point + 2, point < count, 0.0) * scale
    i = tl.minimum(x.to(tl.int64), cells - 1)
    j = tl.minimum(y.to(tl.int64), cells - 1)
    k = tl.minimum(z.to(tl.int64), cells - 1)
    x, y, z = x - i.to(tl.float32), y - j.to(tl.float32), z - k.to(tl.float32)
    # Bit t of 178, 212 and 232 tells whether term t of `reference.DERIVATIVES` is differentiated along x, y and z.
    terms = tl.arange(0, TERMS)[:, None, None]
    total = tl.full((TERMS, POINTS, WIDTH), 0, tl.float32)
    for corner in tl.static_range(8):
        a, b, c = (i + corner // 4) * mx, (j + corner // 2 % 2) * my, (k + corner % 2) * mz
        entry = table + (first + tl.where(mask != 0, (a ^ b ^ c) & mask, a + b + c)) * FEATURES + feature
        wx, dx = x if corner // 4 else 1 - x, scale if corner // 4 else -scale
        wy, dy = y if corner // 2 % 2 else 1 - y, scale if corner // 2 % 2 else -scale
        wz, dz = z if corner % 2 else 1 - z, scale if corner % 2 else -scale
        if SPREADING:
            share = tl.full((POINTS, WIDTH), 0, tl.float32)
            for t in tl.static_range(TERMS):
                weight = (dx if 178 >> t & 1 else wx) * (dy if 212 >> t & 1 else wy) * (dz if 232 >> t & 1 else wz)
                share += weight * tl.load(places + t * length * count, live, 0.0)
            tl.atomic_add(entry, share, live, sem="relaxed")
        else:
            weights = tl.where((178 >> terms & 1) != 0, dx, wx[None]) * tl.where((212 >> terms & 1) != 0, dy, wy[None])
            weights *= tl.where((232 >> terms & 1) != 0, dz, wz[None])
            total += weights * tl.load(entry, live, 0.0)[None]
    if not SPREADING:
        tl.store(places[None] + terms * length * count, total, live[None])
