"""Write a cloud, a mesh or a bag's scans in another format, with every row in order. A warning names what is lost."""

import argparse
from pathlib import Path

from voxloom.cli.columns import add_columns_flag
from voxloom.cli.flags import add_overwrite_flag
from voxloom.cli.topic import add_topic_flag
from voxloom.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", type=Path, help="a cloud, a mesh or a bag")
    parser.add_argument(
        "out", metavar="OUT", type=Path, help="its suffix picks the format; or a folder for a bag's scans"
    )
    parser.add_argument("--format", metavar="pcd|ply|laz|...", help="of the files written to a folder (default: pcd)")
    add_topic_flag(parser)
    add_columns_flag(parser)
    add_overwrite_flag(parser)


def run(arguments: argparse.Namespace) -> None:
    from voxloom.geometry.mesh import Mesh
    from voxloom.io.meshes import MESH_WRITERS
    from voxloom.io.outputs import Outputs
    from voxloom.io.points import WRITERS, check_writable, read_geometry, write_geometry
    from voxloom.io.sources import open_bag

    source, out = arguments.source, arguments.out
    if bag := open_bag([source], arguments.topic):
        from voxloom.io.bags.export import export_scans

        scans, points = export_scans(bag, arguments.topic, out, arguments.format, overwrite=arguments.overwrite)
        print(f"Wrote {out}: {scans:,} scans, {points:,} points")
        return
    if arguments.format:
        raise InputError(f"--format is for the scans of a bag. The suffix of {out} picks its format.")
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
