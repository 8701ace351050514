"""A hook for MkDocs: the pages of the site that come from the code, and from the files beside `docs/`."""

import argparse
import inspect
import json
import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import voxloom
from tests.public_api import PINNED, RETURNED, ROOT
from voxloom.cli.main import build_parser
from voxloom.lazy import resolve

PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"}
_LINK = re.compile(r"\[([^\]]*)\]\((?!https?:|#)([^)#]+)(#[^)]*)?\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for file in files.documentation_pages():
        file.content_string = relinked(ROOT / "docs" / file.src_uri, Path(file.src_uri).parent)
    texts = {page: relinked(ROOT / name, Path()) for name, page in PAGES.items()}
    texts["commands.md"] = "\n\n".join(["# Commands", *command_sections(build_parser())])
    texts["python.md"] = "\n\n".join(["# Python", *python_sections()])
    for name, text in texts.items():
        files.append(File.generated(config, name, content=text))
    return files


def relinked(source: Path, folder: Path) -> str:
    """A page for one of the site's folders. A link to source code, which the site lacks, becomes its text."""

    def link(match: re.Match[str]) -> str:
        target = (source.parent / match[2]).resolve().relative_to(ROOT)
        page = target.relative_to("docs").as_posix() if target.parts[0] == "docs" else PAGES.get(target.as_posix())
        return f"[{match[1]}]({'../' * len(folder.parts)}{page}{match[3] or ''})" if page else match[1]

    return _LINK.sub(link, source.read_text("utf-8"))


def command_sections(parser: argparse.ArgumentParser) -> Iterator[str]:
    parser.formatter_class = lambda prog: argparse.HelpFormatter(prog, width=84)
    yield f"## {parser.prog}\n\n```text\n{parser.format_help()}```"
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from command_sections(command)


def python_sections() -> Iterator[str]:
    """All that `public-api.txt` promises, but for the stand-in, which follows spconv's own reference."""
    pinned = [line for line in PINNED.read_text().splitlines() if not line.startswith("voxloom.compat")]
    packages: dict[str, list[str]] = {}
    for name in (match[0] for line in pinned if (match := re.match(r"voxloom\.[\w.]+", line))):
        package = name.rpartition(".")[0]
        if inspect.ismodule(_find(package)) and not inspect.ismodule(_find(name)):
            packages.setdefault(package, []).append(_entry(name, _find(name), pinned))
    packages["What functions return"] = [_entry(name, resolve(place), pinned) for name, place in RETURNED.items()]
    for package, entries in sorted(packages.items(), key=lambda item: item[0].lower()):
        yield from (f"## {package}", *entries)


def _find(name: str) -> Any:
    return reduce(getattr, name.split(".")[1:], voxloom)


def _entry(name: str, value: Any, pinned: list[str]) -> str:
    members = [
        match[1] for line in pinned if (match := re.fullmatch(rf"{re.escape(name)}\.(\w+)(\([^.]*\)|\(.*=.*\))?", line))
    ]
    options = {
        "heading": name,
        "toc_label": name.removeprefix("voxloom."),
        "members": members,
        "inherited_members": members,
    }
    return f"::: {value.__module__}.{value.__qualname__}\n    options: {json.dumps(options)}"
