"""Writing the labelled scans on a thread, while the page asks how far that is."""

import os
import threading
from typing import Any

from voxloom.errors import InputError, VoxloomError
from voxloom.label.session.session import Session


class Writer:
    def __init__(self, session: Session, overwrite: bool) -> None:
        self._session, self._overwrite = session, overwrite
        self._running = threading.Lock()
        self.status: dict[str, Any] | None = None

    def start(self) -> None:
        if not self._running.acquire(blocking=False):
            raise InputError("The scans are being written already. Wait for that to finish.")
        self._advance(0, len(self._session.scans))
        threading.Thread(target=self._write, daemon=True).start()

    def _advance(self, done: int, total: int) -> None:
        self.status = {"state": "running", "done": done, "total": total}

    def _write(self) -> None:
        try:
            version = self._session.version
            paths = self._session.write(overwrite=self._overwrite, progress=self._advance)
            folder = os.path.commonpath([path.absolute().parent for path in paths]) if paths else ""
            self.status = {"state": "finished", "total": len(paths), "folder": folder, "version": version}
        except Exception as error:
            self.status = {"state": "failed", "message": str(error) if isinstance(error, VoxloomError) else repr(error)}
        finally:
            self._running.release()
