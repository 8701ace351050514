"""Positions and primitives in each form that glTF's specification allows."""

import base64
import json

import numpy as np
import pytest

import voxloom
from tests.io.clouds import CUBE, TRIANGLES
from voxloom import InputError

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]], "<f4")
CODES = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "u4": 5125, "f4": 5126}
SHAPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


def read(folder, arrays, primitive=(), node=(), change=None, **more):
    """Array k is accessor k, and the first holds the positions. `change` edits the document."""
    arrays = [each.reshape(len(each), -1) for each in arrays]
    document = {
        "asset": {"version": "2.0"},
        "buffers": [{"uri": f"data:;base64,{base64.b64encode(each.tobytes()).decode()}"} for each in arrays],
        "bufferViews": [{"buffer": k, "byteLength": each.nbytes} for k, each in enumerate(arrays)],
        "accessors": [
            {"bufferView": k, "componentType": CODES[a.dtype.str[1:]], "count": len(a), "type": SHAPES[a.shape[1]]}
            for k, a in enumerate(arrays)
        ],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "mode": 5, **dict(primitive)}]}],
        "nodes": [{"mesh": 0, **dict(node)}],
        **more,
    }
    if change:
        change(document)
    (folder / "a.gltf").write_text(json.dumps(document))
    return voxloom.read_mesh(folder / "a.gltf")


@pytest.mark.parametrize(
    ("mode", "faces"),
    [(0, []), (1, []), (4, [[0, 1, 2]]), (5, [[0, 1, 2], [1, 3, 2]]), (6, [[1, 2, 0], [2, 3, 0]])],
)
def test_every_mode(tmp_path, mode, faces):
    for primitive in ({}, {"indices": 1}):
        mesh = read(tmp_path, [SQUARE, np.arange(4, dtype="u1")], {"mode": mode, **primitive})
        assert (mesh.xyz.tolist(), mesh.faces.tolist()) == (SQUARE.tolist(), faces)
        assert mesh.metadata["unread"] == ["lines"] * (mode == 1)


@pytest.mark.parametrize("kind", ["i1", "u1", "<i2", "<u2"])
@pytest.mark.parametrize("normalized", [False, True])
def test_quantised_positions_between_padding(tmp_path, kind, normalized):
    def change(document):
        document["accessors"][0] |= {"type": "VEC3", "normalized": normalized}
        document["bufferViews"][0]["byteStride"] = 4 * np.dtype(kind).itemsize

    top = np.iinfo(kind).max
    mesh = read(tmp_path, [(np.c_[SQUARE, np.ones(4)] * top).astype(kind)], change=change)
    np.testing.assert_array_equal(mesh.xyz, SQUARE * (1 if normalized else top))


@pytest.mark.parametrize("has_base", [False, True])
def test_sparse_positions(tmp_path, has_base):
    def change(document):
        indices = {"bufferView": 1, "componentType": 5123}
        document["accessors"][0]["sparse"] = {"count": 1, "indices": indices, "values": {"bufferView": 2}}
        if not has_base:
            del document["accessors"][0]["bufferView"]

    mesh = read(tmp_path, [SQUARE, np.array([2], "<u2"), np.full((1, 3), 7, "<f4")], change=change)
    np.testing.assert_array_equal(mesh.xyz, np.where(np.arange(4)[:, None] == 2, 7, SQUARE * has_base))


def test_only_the_default_scene_is_placed_and_a_mirror_turns_its_faces(tmp_path):
    nodes = [{"mesh": 0}, {"children": [2], "translation": [5, 0, 0], "rotation": [0, 0, 0.5**0.5, 0.5**0.5]}]
    nodes.append({"mesh": 0, "matrix": [-2, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 3, 1]})
    primitive = {"attributes": {"POSITION": 0, "NORMAL": 1}}
    arrays = [SQUARE, np.tile(np.float32([1, 0, 0]), (4, 1))]
    mesh = read(tmp_path, arrays, primitive, nodes=nodes, scene=1, scenes=[{"nodes": [0]}, {"nodes": [1]}])
    np.testing.assert_allclose(mesh.xyz, [[5, 0, 3], [5, -2, 3], [4, 0, 3], [4, -2, 3]], atol=1e-12)
    assert mesh.faces[0].tolist() == [2, 1, 0] and mesh.fields["ny"] == pytest.approx([-1] * 4)


def test_morph_targets_instances_and_skins(tmp_path):
    arrays = [SQUARE, np.ones((4, 3), "<f4")]
    np.testing.assert_array_equal(
        read(tmp_path, arrays, {"targets": [{"POSITION": 1}]}, {"weights": [0.5]}).xyz, SQUARE + 0.5
    )
    copies = {"extensions": {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 1}}}}
    np.testing.assert_array_equal(read(tmp_path, [SQUARE, SQUARE[:2]], node=copies).xyz, [*SQUARE, *SQUARE + SQUARE[1]])
    arrays = [
        SQUARE,
        np.zeros((4, 4), "u1"),
        np.eye(4, dtype="<f4")[[0] * 4],
        2 * np.eye(4, dtype="<f4").reshape(1, 16),
    ]
    arrays[3][0, 15] = 1
    primitive = {"attributes": {"POSITION": 0, "JOINTS_0": 1, "WEIGHTS_0": 2}}
    nodes = [{"mesh": 0, "skin": 0, "translation": [9, 9, 9]}, {"translation": [0, 0, 4]}]
    mesh = read(tmp_path, arrays, primitive, nodes=nodes, skins=[{"joints": [1], "inverseBindMatrices": 3}])
    np.testing.assert_array_equal(mesh.xyz, 2 * SQUARE + (0, 0, 4))


def test_morphed_tangents_and_what_else_is_left_out(tmp_path):
    primitive = {"attributes": {"POSITION": 0, "TANGENT": 1}, "targets": [{"POSITION": 0, "TANGENT": 0}]}
    mesh = read(
        tmp_path, [SQUARE, np.ones((4, 4), "<f4")], primitive, {"weights": [1]}, lambda d: d["meshes"].append({})
    )
    np.testing.assert_array_equal(mesh.xyz, 2 * SQUARE)
    assert all(word in " ".join(mesh.metadata["unread"]) for word in ("tangents", "morph", "default scene"))


def test_a_sparse_morph_target_of_a_large_mesh_in_another_file(tmp_path):
    def change(document):
        document["buffers"][0] = {"uri": "large.bin"}
        document["accessors"].append({"componentType": 5126, "count": len(xyz), "type": "VEC3"})

    xyz = np.tile(SQUARE, (25_000, 1))
    xyz.tofile(tmp_path / "large.bin")
    mesh = read(tmp_path, [xyz], {"mode": 0, "targets": [{"POSITION": 1}]}, {"weights": [1]}, change)
    np.testing.assert_array_equal(mesh.xyz, xyz)


def test_what_breaks_the_rules_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="two parents"):
        read(tmp_path, [SQUARE], node={"children": [0]}, scenes=[{"nodes": [0]}])
    with pytest.raises(InputError, match="not beside it"):
        read(tmp_path, [SQUARE], buffers=[{"uri": "../a.bin"}])
    monkeypatch.setenv("VOXLOOM_MAX_POINTS", "7")
    with pytest.raises(InputError, match="has 8 points"):
        read(tmp_path, [SQUARE], nodes=[{"mesh": 0}] * 2, buffers=[{"uri": "absent.bin"}])


@pytest.mark.parametrize("suffix", [".glb", ".obj", ".ply", ".off"])
def test_normals_and_texture_coordinates_go_out(tmp_path, suffix, caplog):
    fields = dict(zip(("nx", "ny", "nz"), np.eye(3, dtype="f4")[np.arange(8) % 3].T, strict=True))
    fields |= {} if suffix == ".off" else {"s": CUBE[:, 0] / 4, "t": CUBE[:, 1] / 8}
    voxloom.write_mesh(tmp_path / f"a{suffix}", voxloom.Mesh(CUBE, TRIANGLES, CUBE, fields))
    back = voxloom.read_mesh(tmp_path / f"a{suffix}")
    assert {name: each.tolist() for name, each in back.fields.items()} == {
        n: each.tolist() for n, each in fields.items()
    }
    assert not caplog.text
