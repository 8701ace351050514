"""The cue kernel.

No neighbour list is made. The points of a leaf share one packed set of candidates. For each point, vectorised counts
find a radius that holds exactly k of them, and masked sums then give the covariance. A point with fewer than k
within the gathered reach waits for a wider gathering, so the result is exact.
"""

import math

import numpy as np

from voxloom.ops.runtime import kernel
from voxloom.ops.spatial.surface.cpu import extreme_eigenvalues

LEAF_SIZE = 32
"""Points that share one gathering. Each has a bit in a mask."""
_FAST = {"reassoc", "contract", "nsz"}
_LANES = 32
"""Candidates are padded to a multiple of this, so that loops have no scalar tail."""


@kernel
def describe_leaves(
    start: int,
    stop: int,
    points: np.ndarray,
    spans: np.ndarray,
    boxes: np.ndarray,
    colors: np.ndarray,
    wanted: np.ndarray,
    k: int,
    cues: np.ndarray,
) -> None:
    """Fill the (2, N) cues of the `wanted` points in some leaves of a `Tree`. `colors` is (3, N), or (0, N)."""
    leaves = len(boxes) // 2
    near = np.zeros((7, 1024), np.float32)  # x, y, z from the leaf's corner; red, green, blue; squared distance.
    stack = np.zeros(128, np.int64)
    for leaf in range(leaves + start, leaves + stop):
        first, last = spans[leaf, 0], spans[leaf, 1]
        reach = _first_reach(boxes, leaf, k, last - first)
        guess, waiting = reach * reach / 2, 0
        for row in range(first, last):
            waiting |= wanted[row] << (row - first)
        while waiting:
            size = _gather(points, spans, boxes, colors, leaf, reach, near, stack)
            if size < 0:
                near = np.zeros((7, 4 * near.shape[1]), np.float32)
                continue
            for row in range(first, last):
                if not waiting >> (row - first) & 1:
                    continue
                x = np.float32(points[row, 0] - boxes[leaf, 0])
                y = np.float32(points[row, 1] - boxes[leaf, 1])
                z = np.float32(points[row, 2] - boxes[leaf, 2])
                inside = _measure(near, size, x, y, z, np.float32(reach * reach))
                if inside >= k:
                    guess = _threshold(near[6], size, k, reach * reach, inside, guess)
                    cues[0, row] = _variation(near, size, x, y, z, np.float32(guess))
                    if len(colors):
                        cues[1, row] = _contrast(near, size, colors, row, np.float32(guess))
                    waiting ^= 1 << (row - first)
            reach *= 1.6


@kernel(inline="always")
def _first_reach(boxes: np.ndarray, leaf: int, k: int, count: int) -> float:
    """A radius that should hold k points of a surface. The sibling counts, since a stray point stretches a leaf."""
    own, sibling = _diagonal(boxes[leaf]), _diagonal(boxes[max(1, leaf ^ 1)])
    return min(0.6 * own * math.sqrt(k / count), 1.5 * min(own, sibling) * math.sqrt(k / 50)) + 1e-9


@kernel(inline="always")
def _diagonal(box: np.ndarray) -> float:
    return math.sqrt((box[3] - box[0]) ** 2 + (box[4] - box[1]) ** 2 + (box[5] - box[2]) ** 2)


@kernel
def _gather(
    points: np.ndarray,
    spans: np.ndarray,
    boxes: np.ndarray,
    colors: np.ndarray,
    leaf: int,
    reach: float,
    near: np.ndarray,
    stack: np.ndarray,
) -> int:
    """Pack the points within `reach` of a leaf's box. Returns their padded number, or -1 if `near` is too small."""
    leaves, limit = len(boxes) // 2, (1.001 * reach) ** 2
    x0, y0, z0, x1, y1, z1 = boxes[leaf, :6]
    size, depth, stack[0] = 0, 1, 1
    while depth:
        depth -= 1
        node = stack[depth]
        dx = max(x0 - boxes[node, 3], boxes[node, 0] - x1, 0.0)
        dy = max(y0 - boxes[node, 4], boxes[node, 1] - y1, 0.0)
        dz = max(z0 - boxes[node, 5], boxes[node, 2] - z1, 0.0)
        if dx * dx + dy * dy + dz * dz > limit:
            continue
        if node < leaves:
            stack[depth], stack[depth + 1] = 2 * node + 1, 2 * node
            depth += 2
            continue
        first, last = spans[node, 0], spans[node, 1]
        if size + last - first + _LANES > near.shape[1]:
            return -1
        for row in range(np.uint64(first), np.uint64(last)):
            x, y, z = points[row, 0], points[row, 1], points[row, 2]
            near[0, size], near[1, size], near[2, size] = x - x0, y - y0, z - z0
            for channel in range(len(colors)):
                near[3 + channel, size] = colors[channel, row]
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
    """A symmetric matrix's smallest eigenvalue over its trace."""
    trace = xx + yy + zz
    return max(0.0, extreme_eigenvalues(xx, yy, zz, xy, xz, yz)[0]) / trace if trace > 0 else 0.0


@kernel(fastmath=_FAST)
def _contrast(near: np.ndarray, size: int, colors: np.ndarray, row: int, limit: float) -> float:
    reds, greens, blues, squared = near[3], near[4], near[5], near[6]
    red, green, blue = colors[0, row], colors[1, row], colors[2, row]
    zero = n = total = np.float32(0)
    for at in range(size):
        inside, difference = squared[at] <= limit, abs(reds[at] - red) + abs(greens[at] - green) + abs(blues[at] - blue)
        n += np.float32(inside)
        total += difference if inside else zero
    return float(total / (3 * n))
