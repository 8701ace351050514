"""Reading the meshes of glTF 2.0, binary or not, after Khronos's specification."""

import base64
import functools
import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.mesh import Mesh, with_faces
from voxloom.io.columns import NORMALS, TEXTURE
from voxloom.io.header_metadata import apply_notes
from voxloom.io.limits import check_limit
from voxloom.io.scans import concatenate
from voxloom.io.text.numbers import CUT_SHORT, damaged

COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
POINTS, TRIANGLES, STRIP, FAN = 0, 4, 5, 6
OWN = "_"
"""glTF's prefix for the attributes of an application."""

_COMPRESSIONS = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"}
_MOST_ITEMS_IN_A_BYTE = 100
"""A sparse accessor holds more items than it has bytes."""

_MORPHED = {"POSITION", "NORMAL", "TEXCOORD_0", "COLOR_0"}
_UNREAD = {"TANGENT": "tangents", "TEXCOORD_1": "further texture coordinates", "COLOR_1": "further sets of colours"}

Entry = dict[str, Any]


def read_glb(path: Path) -> Mesh:
    """Every placed copy of every mesh, in its default shape and where the scene puts it, as one mesh."""
    try:
        with np.errstate(all="ignore"):
            return _Asset(path).mesh()
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise InputError(f"{path} is not well-formed glTF ({cause}). Export it again.") from None


class _Asset:
    """A file's JSON document, and its buffers, which are mapped when they are first needed."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, path.stat().st_size
        with path.open("rb") as file:
            start = file.read(20)
            if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
                text, self.binary_at = start + file.read(), self.size
            elif len(start) == 20 and start[:4] == b"glTF":
                version, size, text_size = struct.unpack_from("<III", start, 4)
                if version != 2:
                    raise InputError(f"{path} is glTF {version}, and voxloom reads version 2. Export it as glTF 2.0.")
                if max(size, text_size) > self.size:
                    raise InputError(f"{path} promises {max(size, text_size)} bytes, but has {self.size}. {CUT_SHORT}")
                text, self.binary_at = file.read(text_size), 28 + text_size
            else:
                fix = "Check that its suffix names its real format."
                raise damaged(path, "byte 0", "a GLB file starts with 'glTF'", fix)
        self.document: Entry = json.loads(text.rstrip(b"\0"))
        if packed := _COMPRESSIONS & set(self.document.get("extensionsRequired", ())):
            raise InputError(f"{path} is compressed with {packed.pop()}. Export it without mesh compression.")
        self.buffer = functools.cache(self._open_buffer)

    def mesh(self) -> Mesh:
        document, world = self.document, self._world_from_nodes()
        nodes = document.get("nodes", [])
        placed = [(nodes[index], pose) for index, pose in world.items() if "mesh" in nodes[index]]
        if not nodes:
            placed = [({"mesh": index}, np.eye(4)) for index in range(len(document.get("meshes", ())))]
        self._check_size(placed)
        parts = [part for node, pose in placed for part in self._parts(node, pose, world)]
        starts = np.cumsum([0, *(len(vertices) for vertices, _ in parts)])
        shifted = [faces + start for (_, faces), start in zip(parts, starts, strict=False)]
        cloud = concatenate([vertices for vertices, _ in parts] or [PointCloud(np.empty((0, 3)))], plain_color=1)
        cloud.metadata.update({"unread": self._unread({node["mesh"] for node, _ in placed}), "up": (0.0, 1.0, 0.0)})
        extras = document.get("asset", {}).get("extras")
        notes = extras.get("voxloom", ()) if isinstance(extras, dict) else ()
        return with_faces(apply_notes(cloud, notes), np.concatenate([np.empty((0, 3), np.int64), *shifted]))

    def _unread(self, placed: set[int]) -> list[str]:
        """Words for what is left out when only some meshes are placed."""
        meshes = self.document.get("meshes", ())
        primitives = [each for index in placed for each in meshes[index]["primitives"]]
        unread = [key for key in ("materials", "textures", "animations", "cameras") if self.document.get(key)]
        unread += [words for name, words in _UNREAD.items() if any(name in each["attributes"] for each in primitives)]
        if any(POINTS < each.get("mode", TRIANGLES) < TRIANGLES for each in primitives):
            unread.append("lines")
        if any(each.get("targets") for each in primitives):
            unread.append("the other shapes of morph targets")
        if len(placed) < len(meshes):
            unread.append("the meshes outside the default scene")
        return unread

    def _world_from_nodes(self) -> dict[int, np.ndarray]:
        """The (4, 4) transform of each node of the default scene, parents first."""
        nodes, scenes = self.document.get("nodes", []), self.document.get("scenes")
        if scenes:
            roots = scenes[self.document.get("scene", 0)].get("nodes", [])
        else:
            roots = sorted(set(range(len(nodes))) - {child for node in nodes for child in node.get("children", ())})
        world: dict[int, np.ndarray] = {}
        waiting = [(index, np.eye(4)) for index in reversed(roots)]
        while waiting:
            index, parent = waiting.pop()
            if index in world:
                raise ValueError(f"node {index} has two parents")
            node = nodes[index]
            local = _transform(node.get("translation"), node.get("rotation"), node.get("scale"))
            world[index] = parent @ (np.array(node["matrix"], float).reshape(4, 4).T if "matrix" in node else local)
            waiting += [(child, world[index]) for child in reversed(node.get("children", ()))]
        return world

    def _check_size(self, placed: list[tuple[Entry, np.ndarray]]) -> None:
        accessors, vertices, faces = self.document.get("accessors", []), 0, 0
        for node, _ in placed:
            copies = max((accessors[index]["count"] for index in _instancing(node).values()), default=1)
            for attributes, primitives in self._groups(node):
                count = accessors[attributes["POSITION"]]["count"]
                vertices += copies * count
                for each in primitives:
                    corners = accessors[each["indices"]]["count"] if "indices" in each else count
                    faces += copies * (corners // 3 if each.get("mode", TRIANGLES) == TRIANGLES else corners - 2)
        check_limit("points", max(vertices, faces), self.path)

    def _groups(self, node: Entry) -> list[tuple[Entry, list[Entry]]]:
        """The primitives of a node's mesh, by the vertices that they share. Those without positions are skipped."""
        groups: dict[str, list[Entry]] = {}
        for each in self.document["meshes"][node["mesh"]]["primitives"]:
            if "POSITION" in each["attributes"]:
                groups.setdefault(json.dumps([each["attributes"], each.get("targets")], sort_keys=True), []).append(
                    each
                )
        return [(primitives[0]["attributes"], primitives) for primitives in groups.values()]

    def _parts(self, node: Entry, pose: np.ndarray, world: dict[int, np.ndarray]) -> Iterator[tuple[PointCloud, Any]]:
        weights = node.get("weights", self.document["meshes"][node["mesh"]].get("weights", ()))
        for attributes, primitives in self._groups(node):
            arrays = {name: self.array(index) for name, index in attributes.items()}
            for weight, target in zip(weights, primitives[0].get("targets", ()), strict=False):
                for name in target.keys() & arrays.keys() & _MORPHED if weight else ():
                    arrays[name] = arrays[name] + weight * self.array(target[name], len(arrays[name]))
            faces = np.concatenate([self._triangles(each, len(arrays["POSITION"])) for each in primitives])
            for matrix in [self._skinning(node, arrays, world)] if "skin" in node else self._instances(node, pose):
                mirrors = matrix.ndim == 2 and np.linalg.det(matrix[:3, :3]) < 0
                yield _vertices(arrays, matrix), faces[:, ::-1] if mirrors else faces

    def _instances(self, node: Entry, pose: np.ndarray) -> list[np.ndarray]:
        arrays = {name: self.array(index) for name, index in _instancing(node).items()}
        count = max(map(len, arrays.values()), default=1)
        columns = (arrays.get(name, [None] * count) for name in ("TRANSLATION", "ROTATION", "SCALE"))
        return [pose @ _transform(*each) for each in zip(*columns, strict=True)]

    def _skinning(self, node: Entry, arrays: dict[str, np.ndarray], world: dict[int, np.ndarray]) -> np.ndarray:
        """(V, 4, 4): a skinned mesh follows its joints, and not its own node."""
        skin = self.document["skins"][node["skin"]]
        joints = np.array([world.get(index, np.eye(4)) for index in skin["joints"]])
        if "inverseBindMatrices" in skin:
            joints = joints @ self.array(skin["inverseBindMatrices"]).reshape(-1, 4, 4).swapaxes(1, 2)[: len(joints)]
        sets = [(arrays[name.replace("JOINTS", "WEIGHTS")], arrays[name]) for name in arrays if name[:7] == "JOINTS_"]
        blended = sum(np.einsum("vk,vkij->vij", weights, joints[indices]) for weights, indices in sets)
        return np.asarray(blended) if sets else np.eye(4)

    def _triangles(self, primitive: Entry, vertices: int) -> np.ndarray:
        corners = self.array(primitive["indices"]).ravel() if "indices" in primitive else np.arange(vertices)
        corners, mode = corners.astype(np.int64), primitive.get("mode", TRIANGLES)
        if len(corners) and not 0 <= corners.min() <= corners.max() < vertices:
            raise ValueError("a face refers to a vertex that does not exist")
        at = np.arange(max(len(corners) - 2, 0))
        if mode == STRIP:
            triangles = corners[np.stack([at, at + 1 + at % 2, at + 2 - at % 2], axis=1)]
            return triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]  # Repeats only join strips.
        if mode == FAN:
            return corners[np.stack([at + 1, at + 2, 0 * at], axis=1)]
        return corners[: len(corners) // 3 * 3 if mode == TRIANGLES else 0].reshape(-1, 3)

    def array(self, index: int, expected: int = 0) -> np.ndarray:
        """(N, width) the values of an accessor. So many as `expected` need no bytes in the file to be believed."""
        accessor = self.document["accessors"][index]
        kind, count = np.dtype(COMPONENT_TYPES[accessor["componentType"]]), accessor["count"]
        shape = count, WIDTHS[accessor["type"]]
        if "bufferView" in accessor:
            values = self._view(accessor, kind, shape)
        elif count <= max(_MOST_ITEMS_IN_A_BYTE * self.size, expected):
            values = np.zeros(shape, kind)
        else:
            raise damaged(self.path, f"accessor {index}", f"{count} items cannot fit in {self.size} bytes")
        if sparse := accessor.get("sparse"):
            places = np.dtype(COMPONENT_TYPES[sparse["indices"]["componentType"]])
            rows = self._view(sparse["indices"], places, (sparse["count"], 1))[:, 0]
            values[rows] = self._view(sparse["values"], kind, (sparse["count"], shape[1]))
        if accessor.get("normalized") and kind.kind != "f":
            return np.maximum(values / np.iinfo(kind).max, -1)
        return values

    def _view(self, entry: Entry, kind: np.dtype, shape: tuple[int, int]) -> np.ndarray:
        view = self.document["bufferViews"][entry["bufferView"]]
        data = self.buffer(view["buffer"])[view.get("byteOffset", 0) :][: view["byteLength"]]
        strides = view.get("byteStride") or kind.itemsize * shape[1], kind.itemsize
        if min(strides) < 1 or entry.get("byteOffset", 0) + (shape[0] - 1) * strides[0] + shape[1] * strides[1] > len(
            data
        ):
            raise ValueError(f"{shape[0]} items do not fit in buffer view {entry['bufferView']}")
        return np.ndarray(shape, kind, data, entry.get("byteOffset", 0), strides).copy()

    def _open_buffer(self, index: int) -> np.ndarray:
        address = self.document["buffers"][index].get("uri")
        if address is None:
            return np.memmap(self.path, np.uint8, "r")[self.binary_at :]
        if address.startswith("data:"):
            return np.frombuffer(base64.b64decode(address.partition(",")[2]), np.uint8)
        file = self.path.parent / unquote(address)
        if Path(unquote(address)).is_absolute() or ".." in Path(unquote(address)).parts or not file.is_file():
            raise InputError(f"{self.path} keeps its data in '{address[:80]}', which is not beside it. Put it there.")
        return np.memmap(file, np.uint8, "r")


def _instancing(node: Entry) -> Entry:
    return node.get("extensions", {}).get("EXT_mesh_gpu_instancing", {}).get("attributes", {})


def _transform(translation: Any, xyzw: Any, scale: Any) -> np.ndarray:
    matrix = np.diag([*((1.0, 1.0, 1.0) if scale is None else scale), 1.0])
    if xyzw is not None:
        from scipy.spatial.transform import Rotation

        matrix[:3, :3] = Rotation.from_quat(np.array(xyzw, float)).as_matrix() @ matrix[:3, :3]
    matrix[:3, 3] = 0 if translation is None else translation
    return matrix


def _vertices(arrays: dict[str, np.ndarray], matrix: np.ndarray) -> PointCloud:
    """Attributes under a (4, 4) transform, or one for each vertex."""
    linear = matrix[..., :3, :3]
    xyz = np.einsum("...ij,...j->...i", linear, arrays["POSITION"].astype(np.float64)) + matrix[..., :3, 3]
    fields = {name[1:]: each[:, 0] if each.shape[1] == 1 else each for name, each in arrays.items() if name[0] == OWN}
    if "NORMAL" in arrays:
        normals = arrays["NORMAL"]
        if (linear != np.eye(3)).any():
            normals = np.einsum("...ji,...j->...i", np.linalg.pinv(np.nan_to_num(linear)), normals)
            normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
        fields |= dict(zip(NORMALS, normals.astype(np.float32).T.copy(), strict=True))
    if "TEXCOORD_0" in arrays:
        across, down = arrays["TEXCOORD_0"].astype(np.float64).T.copy()
        fields |= dict(zip(TEXTURE, (across, 1 - down), strict=True))
    colors = arrays.get("COLOR_0")
    if colors is not None and colors.dtype.kind != "f":  # Some writers forget to mark them as normalised.
        colors = colors / np.iinfo(colors.dtype).max
    if colors is not None and colors.shape[1] == 4 and (colors[:, 3] < 1).any():
        fields["alpha"] = (colors[:, 3].clip(0, 1) * 255).round().astype(np.uint8)
    if any(len(each) != len(xyz) for each in arrays.values()) or (colors is not None and colors.shape[1] < 3):
        raise ValueError("the attributes of a primitive differ in length, or have the wrong width")
    return PointCloud(xyz, None if colors is None else np.nan_to_num(colors[:, :3]).clip(0, 1), fields)
