"""Which region each person is looking at, so that no other gets it. A hold is an empty file, which fits a full disk."""

import contextlib
import hashlib
import os
import platform
import secrets
import time
from pathlib import Path

import psutil

_LAPSE = 15 * 60
"""Seconds."""


class Holds:
    """Those of one session, in a folder that all sessions of its dataset share. Each has a region's key."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._host = folder, hashlib.sha256(platform.node().encode()).hexdigest()[:8]
        self._files: dict[str, Path] = {}

    def of(self, who: str) -> str | None:
        """The key that a person holds. Asking keeps it from lapsing."""
        if who not in self._files:
            return None
        key = self._files[who].name.rpartition("_")[2]
        if key in self.of_others(who):  # It lapsed, and was taken.
            self.release(who)
            return None
        self.take(who, key)
        return key

    def take(self, who: str, key: str) -> None:
        self.release(who)
        self._files[who] = self._folder / f"{self._host}_{os.getpid()}_{secrets.token_hex(4)}_{key}"
        with contextlib.suppress(OSError):  # An answer that clashes is still refused.
            self._folder.mkdir(exist_ok=True)
            self._files[who].touch()

    def release(self, who: str) -> None:
        if file := self._files.pop(who, None):
            with contextlib.suppress(OSError):
                file.unlink()

    def of_others(self, who: str) -> set[str]:
        keys = set()
        for file in self._folder.glob("*_*_*_*"):
            with contextlib.suppress(OSError, ValueError):
                host, process, _, key = file.name.split("_")
                dead = host == self._host and not psutil.pid_exists(int(process))
                if dead or time.time() - file.stat().st_mtime > _LAPSE:
                    file.unlink()
                elif file != self._files.get(who):
                    keys.add(key)
        return keys

    def close(self) -> None:
        for who in list(self._files):
            self.release(who)
