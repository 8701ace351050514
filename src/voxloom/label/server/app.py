"""Serving the editor for a session."""

import contextlib
from collections.abc import Iterator, Sequence

from starlette.applications import Starlette

from voxloom.label.server.editor import Editor
from voxloom.label.server.scans import Scans
from voxloom.label.session.session import Session
from voxloom.viewer.app import application


@contextlib.contextmanager
def editor_app(
    session: Session,
    *,
    up: str | None = None,
    metres_per_unit: float | Sequence[float] | None = None,
    overwrite: bool = False,
) -> Iterator[Starlette]:
    """The application, for `viewer.hosting.serve`.

    Args:
        session: It stays open after the block.
        up: The scans' vertical axis, where they do not say.
        metres_per_unit: Their unit, or one across and one up, where they do not say.
        overwrite: Whether the labelled scans may replace files that are not this session's own.
    """
    scans = Scans(session.scans, [session.name(scan) for scan in session.scans], up, metres_per_unit)
    with scans.indexing_ahead():
        calls = Editor(session, scans, overwrite=overwrite).calls()
        yield application(calls, ["voxloom.viewer", "voxloom.label.server"])
