"""The cue kernel.

No neighbour list is made. The points of a leaf share one packed set of candidates. For each point, vectorised counts
find a radius that holds exactly k of them, and masked sums then give the covariance. A point with fewer than k
within the gathered reach waits for a wider gathering, so the result is exact.
"""

import math

import numpy as np

from voxloom.ops.runtime.threads import kernel

_FAST = {"reassoc", "contract", "nsz"}
_LANES = 32
"""Candidates are padded to a multiple of this, so that loops have no scalar tail."""


@kernel
def describe_leaves(
    start: int,
    stop: int,
    axes: np.ndarray,
    shades: np.ndarray,
    order: np.ndarray,
    boxes: np.ndarray,
    k: int,
    cues: np.ndarray,
) -> None:
    count, leaves = axes.shape[1], len(boxes) // 2
    near = np.zeros((7, 1024), np.float32)  # x, y, z from the leaf's corner; red, green, blue; squared distance.
    stack = np.zeros(128, np.int64)
    for leaf in range(start, stop):
        first, last, box = leaf * count // leaves, (leaf + 1) * count // leaves, boxes[leaves + leaf]
        diagonal = math.sqrt(_squared_size(box))
        reach = 0.6 * diagonal * math.sqrt(k / (last - first)) + 1e-9
        reach = min(reach, 1.5 * _smallest_size(boxes, leaves + leaf) * math.sqrt(k / 50) + 1e-9)
        waiting, guess = (1 << (last - first)) - 1, reach * reach / 2
        while waiting:
            size = _gather(axes, shades, boxes, box, reach, near, stack)
            if size < 0:
                near = np.zeros((7, 4 * near.shape[1]), np.float32)
                continue
            for row in range(first, last):
                if not waiting >> (row - first) & 1:
                    continue
                x = np.float32(axes[0, row] - box[0, 0])
                y = np.float32(axes[1, row] - box[0, 1])
                z = np.float32(axes[2, row] - box[0, 2])
                inside = _measure(near, size, x, y, z, np.float32(reach * reach))
                if inside >= k:
                    guess = _threshold(near[6], size, k, reach * reach, inside, guess)
                    cues[0, order[row]] = _variation(near, size, x, y, z, np.float32(guess))
                    if len(shades):
                        cues[1, order[row]] = _contrast(near, size, shades, row, np.float32(guess))
                    waiting ^= 1 << (row - first)
            reach *= 1.6


@kernel(inline="always")
def _squared_size(box: np.ndarray) -> float:
    return (box[1, 0] - box[0, 0]) ** 2 + (box[1, 1] - box[0, 1]) ** 2 + (box[1, 2] - box[0, 2]) ** 2


@kernel(inline="always")
def _smallest_size(boxes: np.ndarray, node: int) -> float:
    """The smaller diagonal of a leaf and its sibling, since one stray point stretches a leaf."""
    return math.sqrt(min(_squared_size(boxes[node]), _squared_size(boxes[max(1, node ^ 1)])))


@kernel
def _gather(
    axes: np.ndarray,
    shades: np.ndarray,
    boxes: np.ndarray,
    box: np.ndarray,
    reach: float,
    near: np.ndarray,
    stack: np.ndarray,
) -> int:
    """Pack the points within `reach` of a box. Returns their padded number, or -1 if `near` is too small."""
    count, leaves, limit = axes.shape[1], len(boxes) // 2, (1.001 * reach) ** 2
    x0, y0, z0, x1, y1, z1 = box[0, 0], box[0, 1], box[0, 2], box[1, 0], box[1, 1], box[1, 2]
    size, depth, stack[0] = 0, 1, 1
    while depth:
        depth -= 1
        node = stack[depth]
        dx = max(x0 - boxes[node, 1, 0], boxes[node, 0, 0] - x1, 0.0)
        dy = max(y0 - boxes[node, 1, 1], boxes[node, 0, 1] - y1, 0.0)
        dz = max(z0 - boxes[node, 1, 2], boxes[node, 0, 2] - z1, 0.0)
        if dx * dx + dy * dy + dz * dz > limit:
            continue
        if node < leaves:
            stack[depth], stack[depth + 1] = 2 * node + 1, 2 * node
            depth += 2
            continue
        first, last = (node - leaves) * count // leaves, (node - leaves + 1) * count // leaves
        if size + last - first + _LANES > near.shape[1]:
            return -1
        for row in range(first, last):
            x, y, z = axes[0, row], axes[1, row], axes[2, row]
            near[0, size], near[1, size], near[2, size] = x - x0, y - y0, z - z0
            for channel in range(len(shades)):
                near[3 + channel, size] = shades[channel, row]
            dx, dy, dz = max(x0 - x, x - x1, 0.0), max(y0 - y, y - y1, 0.0), max(z0 - z, z - z1, 0.0)
            size += dx * dx + dy * dy + dz * dz <= limit
    while size % _LANES:
        near[0, size] = np.inf
        size += 1
    return size


@kernel(fastmath={"contract"})
def _measure(near: np.ndarray, size: int, x: float, y: float, z: float, limit: float) -> int:
    """Store the squared distances to a point, and count those within a limit."""
    xs, ys, zs, squared = near[0], near[1], near[2], near[6]
    for at in range(size):
        dx, dy, dz = xs[at] - x, ys[at] - y, zs[at] - z
        squared[at] = dx * dx + dy * dy + dz * dz
    return _count(squared, size, limit)


@kernel
def _count(squared: np.ndarray, size: int, limit: float) -> int:
    inside = np.int32(0)
    for at in range(size):
        inside = np.int32(inside + np.int32(squared[at] <= limit))
    return int(inside)


@kernel
def _threshold(squared: np.ndarray, size: int, k: int, high: float, at_high: int, guess: float) -> float:
    """A squared radius that holds k candidates, or as few more as ties allow.

    On a surface the count grows with the squared radius, so interpolation needs few tries. Bisection bounds them.
    """
    low, at_low = 0.0, 0
    for attempt in range(64):
        if at_high == k or high - low <= 1e-7 * high:
            break
        if attempt or not low < guess < high:
            guess = low + (high - low) * ((k - at_low) / (at_high - at_low) if attempt < 8 else 0.5)
        inside = _count(squared, size, np.float32(guess))
        if inside >= k:
            high, at_high = guess, inside
        else:
            low, at_low = guess, inside
    return high


@kernel(fastmath=_FAST)
def _variation(near: np.ndarray, size: int, x: float, y: float, z: float, limit: float) -> float:
    xs, ys, zs, squared = near[0], near[1], near[2], near[6]
    zero = n = sx = sy = sz = xx = yy = zz = xy = xz = yz = np.float32(0)
    for at in range(size):
        inside, dx, dy, dz = squared[at] <= limit, xs[at] - x, ys[at] - y, zs[at] - z
        dx, dy, dz = dx if inside else zero, dy if inside else zero, dz if inside else zero
        n += np.float32(inside)
        sx, sy, sz = sx + dx, sy + dy, sz + dz
        xx, yy, zz, xy, xz, yz = xx + dx * dx, yy + dy * dy, zz + dz * dz, xy + dx * dy, xz + dx * dz, yz + dy * dz
    mx, my, mz = np.float64(sx) / n, np.float64(sy) / n, np.float64(sz) / n
    return _smallest_share(xx - sx * mx, yy - sy * my, zz - sz * mz, xy - sx * my, xz - sx * mz, yz - sy * mz)


@kernel
def _smallest_share(xx: float, yy: float, zz: float, xy: float, xz: float, yz: float) -> float:
    """A symmetric matrix's smallest eigenvalue over its trace, by the trigonometric solution of the cubic."""
    third = (xx + yy + zz) / 3
    if not third > 0:
        return 0.0
    a, b, c = xx - third, yy - third, zz - third
    spread = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    if spread < 1e-9 * third:
        return 1 / 3
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = math.acos(min(1.0, max(-1.0, determinant / (2 * spread**3)))) / 3
    return max(0.0, third + 2 * spread * math.cos(angle + 2 * math.pi / 3)) / (3 * third)


@kernel(fastmath=_FAST)
def _contrast(near: np.ndarray, size: int, shades: np.ndarray, row: int, limit: float) -> float:
    reds, greens, blues, squared = near[3], near[4], near[5], near[6]
    red, green, blue = shades[0, row], shades[1, row], shades[2, row]
    zero = n = total = np.float32(0)
    for at in range(size):
        inside, difference = squared[at] <= limit, abs(reds[at] - red) + abs(greens[at] - green) + abs(blues[at] - blue)
        n += np.float32(inside)
        total += difference if inside else zero
    return float(total / (3 * n))
