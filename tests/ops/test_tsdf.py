from dataclasses import replace

import numpy as np
import pytest
import torch

from voxloom import Camera, Frame
from voxloom.geometry.camera import look_at, pinhole
from voxloom.geometry.grid import Grid
from voxloom.ops.tsdf import cpu, reference
from voxloom.ops.tsdf.search import BlockTable, touched_boxes
from voxloom.ops.tsdf.storage import Voxels
from voxloom.reconstruct.fusion.volume import view_of

COORDS = np.indices((8, 8, 8)).reshape(3, -1).T.copy() - 4


def random_view(seed, focal=20.0):
    rng = np.random.default_rng(seed)
    eye = rng.normal(size=3)
    camera = Camera(pinhole(focal, focal, 11, 9), look_at(eye / np.linalg.norm(eye), rng.normal(size=3) / 9), 23, 18)
    depth = rng.uniform(0.5, 1.6, (18, 23) if seed % 2 else (9, 12))
    images = rng.integers(0, 256, (18, 23, 3)), depth * (rng.random(depth.shape) > 0.2), rng.integers(-1, 3, (18, 23))
    return view_of(Frame(camera, *images), Grid((0, 0, 0), 0.04, (1, 1, 1)), 3, 1.5)


@pytest.mark.parametrize(("threads", "free_weight"), [(1, 1.0), (2, 0.25)])
def test_the_kernel_equals_the_reference(threads, free_weight):
    torch.set_num_threads(threads)
    results = [Voxels(), Voxels()]
    for voxels, implementation in zip(results, (cpu, reference), strict=True):
        voxels.reserve(len(COORDS), color=True, labels=True)
        for seed in range(4):
            view = replace(random_view(seed), free_weight=free_weight)
            implementation.integrate(voxels, COORDS, np.arange(3, len(COORDS)), view)
    for name in ("distance", "weight", "color", "votes"):
        ours, theirs = (getattr(voxels, name) for voxels in results)
        # Rounding may move a voxel that is on the edge of a pixel or of the band.
        assert np.count_nonzero(np.abs(ours - theirs) > 1e-4) < 1e-3 * np.count_nonzero(theirs)


@pytest.mark.parametrize(("seed", "focal"), [(0, 20), (1, 20), (3, 170), (5, 500)])
def test_no_block_near_the_surface_is_missed(seed, focal):
    view, table = random_view(seed, focal), BlockTable()
    touched = table.touch(touched_boxes(view), 10**6)
    needed = COORDS[(reference.distances(COORDS, view).abs() < 0.999).any(dim=1)]
    assert len(needed) and {*map(tuple, needed)} <= {*map(tuple, table.coords[touched])}
    assert len(touched) <= 2 * len(needed) + 12


def test_the_table_grows_without_renumbering_and_stops_at_its_limit():
    table = BlockTable()
    first = table.touch(np.array([[-1, -1, -1, 0, 0, 0]], np.int32), 10**6)
    assert len(table.touch(np.array([[-9, -9, -9, 9, 9, 9]], np.int32), 10**6)) == table.count == 19**3
    assert table.touch(np.array([[-1, -1, -1, 0, 0, 0]], np.int32), 10**6).tolist() == first.tolist()
    assert table.touch(np.array([[0, 0, 0, 9999, 9999, 9999]], np.int32), 10**4) is None
