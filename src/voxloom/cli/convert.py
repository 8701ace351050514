"""Write a cloud or a mesh in another format, with every row in its order. What is dropped is named in a warning."""

import argparse
from pathlib import Path

from voxloom.cli.columns import add_columns_flag
from voxloom.cli.flags import add_overwrite_flag
from voxloom.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", type=Path, help="a cloud or a mesh")
    parser.add_argument("out", metavar="OUT", type=Path, help="its suffix picks the format")
    add_columns_flag(parser)
    add_overwrite_flag(parser)


def run(arguments: argparse.Namespace) -> None:
    from voxloom.geometry.mesh import Mesh
    from voxloom.io.meshes import MESH_WRITERS
    from voxloom.io.outputs import Outputs
    from voxloom.io.points import WRITERS, check_writable, read_geometry, write_geometry

    source, out = arguments.source, arguments.out
    check_writable(out, faces=True)
    with Outputs("convert", [out], [source], overwrite=arguments.overwrite, by_content=True):
        geometry = read_geometry(source, columns=arguments.columns)
        faces = len(geometry.faces) if isinstance(geometry, Mesh) and out.suffix.lower() in MESH_WRITERS else 0
        if not faces and out.suffix.lower() not in WRITERS:
            formats = ", ".join(WRITERS)
            raise InputError(f"{source} has no faces, and {out} is a format for meshes. Use one of: {formats}.")
        write_geometry(out, geometry)
    count = len(geometry.xyz)
    print(f"Wrote {out}: " + (f"{count:,} vertices, {faces:,} triangles" if faces else f"{count:,} points"))
