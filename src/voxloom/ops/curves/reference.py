"""Morton and Hilbert codes in plain PyTorch, a bit at a time. The Hilbert transform is Skilling's (2004)."""

import torch
from torch import Tensor


def curve_codes(cells: Tensor, depths: Tensor, *, hilbert: bool, transposed: bool) -> Tensor:
    """See `function.curve_codes`."""
    x, y, z = cells.unbind(dim=1)
    axes = [y, x, z] if transposed else [x, y, z]
    deepest = int(depths.max()) if len(depths) else 0
    codes = torch.zeros_like(depths)
    for bit in reversed(range(deepest)):
        below = (depths > bit) * ((1 << bit) - 1)
        for index in range(3):
            digit = (axes[index] >> bit) & 1
            codes = 2 * codes + digit
            if hilbert:
                exchanged = (axes[0] ^ axes[index]) & below * (1 - digit)
                axes[index] = axes[index] ^ exchanged
                axes[0] = axes[0] ^ exchanged ^ (below * digit)
    if hilbert:  # From a Gray code: each bit takes the parity of those above it.
        for shift in (1, 2, 4, 8, 16, 32):
            codes = codes ^ (codes >> shift)
    return codes
