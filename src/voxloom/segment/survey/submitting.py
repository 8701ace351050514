"""A benchmark's submission: where its labels go, and the archive that its server takes."""

import zipfile
from pathlib import Path, PurePosixPath

from voxloom.datasets.segmentation.submissions import Submission
from voxloom.errors import InputError
from voxloom.io.files import atomic_path, write_atomically, write_failure
from voxloom.io.outputs import Outputs


def plan_submission(submission: Submission, out: Path) -> list[tuple[Path, Path]]:
    """Each scan with its output, whose folder is made."""
    if out.is_file() or out.suffix.lower() == ".zip":
        raise InputError(f"{out} is not a folder. Give one as --out: it gets the labels, and submission.zip.")
    pairs = [(scan, out / name) for scan, name in submission.names.items()]
    for folder in {output.parent for _, output in pairs} | {(out / name).parent for name in submission.texts}:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise write_failure(folder, error) from None
    return pairs


def archive_path(out: Path) -> Path:
    return out / "submission.zip"


def archive_outputs(submission: Submission, out: Path, *, overwrite: bool) -> Outputs:
    """The block in which `write_archive` runs."""
    return Outputs(f"segment --split {submission.split}", [archive_path(out)], overwrite=overwrite)


def write_archive(submission: Submission, out: Path) -> None:
    """Of labels that are all written. A text that exists stays, since its user may have had to change it."""
    for name, text in submission.texts.items():
        if not (out / name).exists():
            write_atomically(out / name, text)
    names = [*submission.texts, *submission.names.values()]
    folders = {str(folder) for name in names for folder in PurePosixPath(name).parents[:-1]}
    with atomic_path(archive_path(out)) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in [*sorted(folders), *names]:  # SemanticKITTI's server looks for the folders' own entries.
            archive.write(out / name, name)
