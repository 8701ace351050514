import numpy as np
import pytest

from voxloom.ops.height_field import Raster, cpu, reference


@pytest.fixture(params=range(8))
def scatter(request):
    """Points with repeated heights, far from the origin, and a raster over them."""
    rng = np.random.default_rng(request.param)
    xy = rng.uniform(0, rng.uniform(0.1, 40, 2), (rng.integers(1, 400), 2)) + rng.uniform(-1e6, 1e6, 2)
    raster = Raster.over(reference.bounds(xy), rng.choice([0.5, 1.0, 9.0]))
    return rng, xy, rng.integers(-3, 3, len(xy)).astype(float), raster


def test_bounds_cells_and_lowest_points_match_the_reference(scatter):
    _, xy, z, raster = scatter
    grid, count = (raster.origin, raster.cell, raster.shape[1]), raster.shape[0] * raster.shape[1]
    cells = reference.cells(xy, *grid)
    np.testing.assert_array_equal(cpu.bounds(xy), reference.bounds(xy))
    np.testing.assert_array_equal(cpu.cells(xy, *grid), cells)
    np.testing.assert_array_equal(cpu.lowest(cells, z, count), reference.lowest(cells, z, count))


def test_samples_match_the_reference_inside_and_outside_an_image(scatter):
    rng, xy, _, raster = scatter
    places = xy + rng.normal(0, 20, xy.shape)
    for image in (rng.normal(size=raster.shape), rng.normal(size=(1, 1))):
        arguments = image, places, raster.origin, raster.cell
        np.testing.assert_allclose(cpu.sample(*arguments), reference.sample(*arguments), atol=1e-9)


def test_heights_above_surfaces_match_the_reference(scatter):
    rng, xy, z, raster = scatter
    arguments = rng.normal(size=(*raster.shape, 3)), rng.normal(size=(*raster.shape, 2)), xy, z
    found = cpu.heights_above(*arguments, raster.origin, raster.cell)
    np.testing.assert_allclose(found, reference.heights_above(*arguments, raster.origin, raster.cell), atol=1e-6)
