"""A rigid motion moves all that has a direction."""

import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from voxloom import PointCloud
from voxloom.geometry.poses import pose_of
from voxloom.io.motion import moved

TURN = Rotation.from_rotvec([0.3, -1.1, 0.7]).as_matrix()
POSE = pose_of(TURN, [5e5, -6, 7])
VECTORS = np.random.default_rng(0).normal(size=(9, 3))


def move_fields(names, values, pose=POSE):
    cloud = moved(PointCloud(VECTORS, fields=dict(zip(names, values.T, strict=True))), pose, pose[:3, :3])
    return np.column_stack([cloud.fields[name] for name in names])


@pytest.mark.parametrize(
    "form", ["n{}", "normal_{}", "Normal{}", "scalar_N{}", "normal {}", "{}_normal", "{}_t", "v{}"]
)
def test_directions_turn_under_any_usual_name(form):
    assert_allclose(move_fields([form.format(axis) for axis in "xyz"], VECTORS), VECTORS @ TURN.T)


@pytest.mark.parametrize(
    "names",
    ["I J K", "Normal_I Normal_J Normal_K", "Normal_1 Normal_2 Normal_3", "raw_normal_x raw_normal_y raw_normal_z"],
)
def test_normals_turn_under_other_letters(names):
    normals = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
    assert_allclose(move_fields(names.split(), normals), normals @ TURN.T)


def test_a_fourth_part_stays_and_so_do_the_indices_of_a_grid():
    tangents = move_fields([f"tangent_{axis}" for axis in "xyzw"], np.c_[VECTORS, -np.ones(9)])
    assert_allclose(tangents, np.c_[VECTORS @ TURN.T, -np.ones(9)])
    indices = np.arange(27).reshape(9, 3)
    assert_allclose(move_fields("ijk", indices), indices)


def test_vectors_positions_and_other_fields():
    cloud = moved(PointCloud(VECTORS, fields={"normals": VECTORS, "covariance": VECTORS}), POSE, TURN)
    assert_allclose([cloud.fields["normals"], cloud.fields["covariance"]], [VECTORS @ TURN.T, VECTORS])
    assert_allclose(move_fields(["vp_x", "vp_y", "vp_z"], VECTORS.astype("f4")), cloud.xyz, rtol=0, atol=1e-6)
    assert_allclose(move_fields(["normal_0", "normal_1", "normal_2"], VECTORS), VECTORS @ TURN.T)
    for names in (["sigma_x", "sigma_y", "sigma_z"], ["scale_0", "scale_1", "scale_2"], ["tx", "ty", "tz"]):
        assert_allclose(move_fields(names, VECTORS), VECTORS)
    packed = (VECTORS * 30).round().astype("i1")
    assert_allclose(move_fields(["nx", "ny", "nz"], packed), packed @ TURN.T, atol=0.5)


@given(st.integers(0, 1000), st.sampled_from([["qw", "qx", "qy", "qz"], [f"rot_{k}" for k in range(4)]]))
def test_orientations_and_viewpoints_follow_the_points(seed, names):
    own = Rotation.random(9, np.random.default_rng(seed))
    wxyz = np.roll(own.as_quat(), 1, axis=1)
    turned = move_fields(names, 2 * wxyz)
    assert_allclose(Rotation.from_quat(np.roll(turned, -1, axis=1)).as_matrix(), TURN @ own.as_matrix(), atol=1e-12)
    assert_allclose(np.linalg.norm(turned, axis=1), 2)
    cloud = moved(PointCloud(VECTORS, metadata={"viewpoint": (*VECTORS[0], *wxyz[0])}), POSE, TURN)
    assert_allclose(cloud.metadata["viewpoint"][:3], cloud.xyz[0])
    assert abs(cloud.metadata["viewpoint"][3:] @ turned[0]) == pytest.approx(2)


def test_a_splat_looks_the_same_from_a_direction_that_turns_with_it():
    def basis(direction):
        x, y, z = direction / np.linalg.norm(direction)
        orders = [(degree, order) for degree in (1, 2, 3) for order in range(-degree, degree + 1)]
        values = [scipy.special.sph_harm_y(n, abs(m), np.arccos(z), np.arctan2(y, x)) for n, m in orders]
        return np.array(
            [(v.imag if m < 0 else v.real) * 2 ** (bool(m) / 2) for v, (_, m) in zip(values, orders, strict=True)]
        )

    old = np.random.default_rng(1).normal(size=(9, 49))
    new = move_fields([*(f"f_rest_{k}" for k in range(45)), *(f"rot_{k}" for k in range(4))], old)
    colors = [
        each[:, :45].reshape(9, 3, 15) @ basis(ray) for each, ray in ((old, VECTORS[0]), (new, TURN @ VECTORS[0]))
    ]
    assert_allclose(*colors, atol=1e-9)
