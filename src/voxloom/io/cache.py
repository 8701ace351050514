"""Where results that can be worked out again are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """The folder that VOXLOOM_CACHE names, or `voxloom` in the user's cache."""
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("VOXLOOM_CACHE") or Path(base) / "voxloom")
