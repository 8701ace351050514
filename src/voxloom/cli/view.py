"""Show clouds and meshes in 3D, on one page that opens offline in any browser."""

import argparse
from pathlib import Path

from voxloom.cli.columns import add_columns_flag
from voxloom.cli.flags import AXES, add_overwrite_flag
from voxloom.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="+", help="clouds, meshes, or folders of them")
    parser.add_argument("--out", type=Path, required=True, metavar="PAGE.html", help="the page to write")
    parser.add_argument("--up", choices=AXES, help="such as y, or --up=-y (default: z; y for GLB and OBJ)")
    parser.add_argument("--field", metavar="NAME", help="a numeric field to colour by, such as an error")
    add_columns_flag(parser)
    add_overwrite_flag(parser)


def run(arguments: argparse.Namespace) -> None:
    from voxloom.io.files import list_files
    from voxloom.io.meshes import MESH_READERS
    from voxloom.io.outputs import Outputs
    from voxloom.io.points import list_clouds, read_geometry
    from voxloom.progress import track
    from voxloom.report.file_view import file_sections
    from voxloom.report.page import write_page

    if arguments.out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{arguments.out} is not the name of a page. Give --out a name that ends in .html.")
    files: list[Path] = []
    for path in arguments.paths:
        found = [*list_clouds(path), *list_files(path, MESH_READERS)] if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no clouds or meshes. Name the folder that does, or the files.")
        files += found
    files = list(dict.fromkeys(files))
    with Outputs("view", [arguments.out], files, overwrite=arguments.overwrite):
        geometries = (read_geometry(file, columns=arguments.columns) for file in track(files, "Reading"))
        sections = file_sections(geometries, len(files), up=arguments.up, field=arguments.field)
        write_page(arguments.out, files[0].name if len(files) == 1 else f"{len(files)} files", sections)
    print(f"Wrote {arguments.out}")
