"""Show clouds and meshes in 3D: on one page that opens offline, or with --serve, down to every point."""

import argparse
from pathlib import Path

from voxloom.cli.columns import add_columns_flag
from voxloom.cli.flags import AXES, add_overwrite_flag
from voxloom.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="+", help="clouds, meshes, or folders of them")
    how = parser.add_mutually_exclusive_group(required=True)
    how.add_argument("--out", type=Path, metavar="PAGE.html", help="write a page, on which large files are thinned")
    how.add_argument("--serve", action="store_true", help="open a viewer that loads detail as you zoom")
    parser.add_argument("--up", choices=AXES, help="such as y, or --up=-y (default: z; y for GLB and OBJ)")
    parser.add_argument("--field", metavar="NAME", help="a numeric field to colour by, such as an error")
    add_server_flags(parser)
    add_columns_flag(parser)
    add_overwrite_flag(parser)


def add_server_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, metavar="N", help="the server's port (default: any free one)")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def announce(address: str) -> None:
    print(f"Open {address}\nCtrl-C stops the server.", flush=True)


def run(arguments: argparse.Namespace) -> None:
    if arguments.serve:
        _serve(arguments)
    elif arguments.port is not None or arguments.no_browser:
        raise InputError("--port and --no-browser are for a server. Give --serve in place of --out.")
    else:
        _write(arguments)


def _serve(arguments: argparse.Namespace) -> None:
    from voxloom.viewer.app import viewer_app
    from voxloom.viewer.hosting import listen, serve
    from voxloom.viewer.scene import open_scene

    with listen(arguments.port) as listener:
        scene = open_scene(_files(arguments.paths), columns=arguments.columns, up=arguments.up, field=arguments.field)
        serve(viewer_app(scene), listener, announce, open_browser=not arguments.no_browser)


def _write(arguments: argparse.Namespace) -> None:
    from voxloom.io.outputs import Outputs
    from voxloom.io.points import read_geometry
    from voxloom.progress import track
    from voxloom.report.file_view import file_sections
    from voxloom.report.page import write_page

    if arguments.out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{arguments.out} is not the name of a page. Give --out a name that ends in .html.")
    files = _files(arguments.paths)
    with Outputs("view", [arguments.out], files, overwrite=arguments.overwrite):
        geometries = (read_geometry(file, columns=arguments.columns) for file in track(files, "Reading"))
        sections = file_sections(geometries, len(files), up=arguments.up, field=arguments.field)
        write_page(arguments.out, files[0].name if len(files) == 1 else f"{len(files)} files", sections)
    print(f"Wrote {arguments.out}")


def _files(paths: list[Path]) -> list[Path]:
    from voxloom.io.files import list_files
    from voxloom.io.meshes import MESH_READERS
    from voxloom.io.points import clouds_at, list_clouds

    files: list[Path] = []
    for path in paths:
        found = [*list_clouds(path), *list_files(path, MESH_READERS)] if path.is_dir() else [path]
        if not found and (path / "velodyne").is_dir():
            found = clouds_at(path)
        if not found:
            raise InputError(f"{path} holds no clouds or meshes. Name the folder that does, or the files.")
        files += found
    return list(dict.fromkeys(files))
