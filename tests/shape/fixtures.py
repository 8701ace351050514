"""Settings and shapes that the tests of fields share."""

import torch
from torch.nn.functional import normalize

CENTRE = torch.tensor([386341.853, 5819822.652, 34.5], dtype=torch.float64)
RADIUS = 20.0
TINY = [
    *("--preset", "sdf-small", "--model.levels", "5", "--model.coarsest", "8", "--model.finest", "128"),
    *("--model.table-bits", "14", "--model.width", "32", "--samples.points", "4096", "--samples.pool", "262144"),
]


def directions(count, dimensions=3):
    return normalize(torch.randn(count, dimensions, dtype=torch.float64), dim=1)
