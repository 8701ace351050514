"""The pages, scripts and styles that ship in the wheel."""

from importlib import resources

MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}
"""Stated here, because Windows may say that a script is plain text."""


def static_files(package: str) -> dict[str, str]:
    """The text of each file in a package's folder `static`, by its name."""
    files = (resources.files(package) / "static").iterdir()
    return {each.name: each.read_text("utf-8") for each in files if each.name.endswith(tuple(MEDIA_TYPES))}
