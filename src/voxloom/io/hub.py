"""Models that are named, not pointed at: the built-in ones, and `hf://owner/name[@revision][/path]` on the hub."""

import functools
import posixpath
import re
from pathlib import Path
from typing import Any

from voxloom.errors import InputError
from voxloom.io.files import PathLike

MODEL_NAME = "model.safetensors"
BUILT_IN = {name: Path(__file__).parents[1] / "weights" / f"{name}.safetensors" for name in ("aerial", "indoor")}
"""The models that ship inside the package."""
CHECKPOINT_SUFFIXES = (".pth", ".ckpt")
IMPORT_FIRST = "Make one of it first, with `voxloom import CHECKPOINT --as NAME --out MODEL.safetensors`."
# pathlib makes one slash of the two, and on Windows turns it round.
_PREFIX = re.compile(r"hf:[/\\]+")


def is_hub_address(name: PathLike) -> bool:
    return _PREFIX.match(str(name)) is not None


def holds_model(path: Path) -> bool:
    """Whether a path could be a model: it is a file, or a run folder that has one."""
    return path.is_file() or (path / MODEL_NAME).exists()


def is_built_in(name: PathLike) -> bool:
    """Whether a name means a model of the package. A file or a run of that name wins; a folder of scans does not."""
    return str(name) in BUILT_IN and not holds_model(Path(name))


def fetch_model(address: PathLike, *, refresh: bool = True) -> Path:
    """The local copy of a model. Without `refresh`, or without a network, a cached one is taken as it is."""
    return _fetch(_without_prefix(address), refresh)


def fetch_file(address: PathLike) -> Path:
    """The local copy of any one file, at `hf://owner/name[@revision]/path`."""
    return _download(_without_prefix(address), refresh=True, is_model=False)


def _without_prefix(address: PathLike) -> str:
    return _PREFIX.sub("", str(address), count=1).replace("\\", "/").rstrip("/")


@functools.cache  # One command must not see two versions of a model.
def _fetch(name: str, refresh: bool) -> Path:
    if name.lower().endswith(CHECKPOINT_SUFFIXES):
        raise InputError(f"hf://{name} is a checkpoint, not a model file. {IMPORT_FIRST}")
    return _download(name, refresh=refresh, is_model=True)


def _download(name: str, *, refresh: bool, is_model: bool) -> Path:
    from huggingface_hub import hf_hub_download, parse_hf_uri, try_to_load_from_cache

    path = MODEL_NAME
    try:
        address = parse_hf_uri(f"hf://{name}")
        path = address.path_in_repo
        if is_model and not path.endswith(".safetensors"):
            path = posixpath.join(path, MODEL_NAME)
        if not path:
            raise ValueError("it names no file, as hf://owner/name/model_best.pth does")
        if ".." in path.split("/"):
            raise ValueError("its path leaves the repository")
        place: dict[str, Any] = {"repo_type": address.type, "revision": address.revision}
        cached = None if refresh else try_to_load_from_cache(address.id, path, **place)
        return Path(cached if isinstance(cached, str) else hf_hub_download(address.id, path, **place))
    except Exception as error:  # The hub's failures come from several HTTP libraries, and share no base class.
        raise InputError(f"hf://{name} cannot be fetched: {_explained(error, path, is_model)}") from None


def _explained(error: Exception, path: str, is_model: bool) -> str:
    from huggingface_hub import errors

    remedy = "Upload that file from the run's folder." if is_model else "Check the path on the repository's page."
    causes = {
        errors.HfUriError: "that is no address of a model. Write hf://owner/name, or hf://owner/name@revision.",
        errors.HFValidationError: "that is no valid name. Write hf://owner/name.",
        errors.GatedRepoError: "it is gated. Accept its terms on the hub, and set HF_TOKEN.",
        errors.RepositoryNotFoundError: "there is no such model. Check the name, and set HF_TOKEN if it is private.",
        errors.RevisionNotFoundError: "it has no such revision. Check what follows the @.",
        errors.LocalEntryNotFoundError: "the hub does not answer or refuses, and it is not cached. Name a local copy.",
        errors.EntryNotFoundError: f"it has no {path}. {remedy}",
    }
    other = f"{' '.join(str(error).split())[:200] or type(error).__name__}. Try again, or name a local copy."
    return next((cause for kind, cause in causes.items() if isinstance(error, kind)), other)
