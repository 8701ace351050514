"""Running a server on the loopback interface."""

import contextlib
import errno
import socket
import threading
import time
import webbrowser
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import uvicorn
from starlette.types import ASGIApp

from voxloom.errors import InputError, VoxloomError
from voxloom.viewer.guard import Guard


@dataclass(frozen=True)
class Running:
    address: str
    """With the token."""
    single_use_address: str
    thread: threading.Thread


def listen(port: int | None) -> socket.socket:
    """A socket on a port, or on any free one. Take it before slow work, so that a busy port is known at once."""
    if not 0 <= (port or 0) <= 65535:
        raise InputError(f"{port} is not a port. Give --port a number up to 65535, or leave it out for any free one.")
    try:
        listener = socket.create_server(("127.0.0.1", port or 0))
    except OSError as error:
        cause = "another program is using it" if error.errno == errno.EADDRINUSE else error.strerror
        raise InputError(
            f"Port {port} cannot be opened: {cause}. Choose another --port, or leave it out for any free one."
        ) from None
    # Connections inherit this. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.contextmanager
def running(app: ASGIApp, listener: socket.socket) -> Iterator[Running]:
    """Serve from another thread for the length of a block. Requests that have begun are finished."""
    guard = Guard(app)
    config = uvicorn.Config(
        guard,
        log_config=None,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    root = f"http://127.0.0.1:{listener.getsockname()[1]}"
    thread.start()
    try:
        yield Running(f"{root}/{guard.token}/", f"{root}/{guard.ticket}", thread)
    finally:
        server.should_exit = True
        thread.join()


def serve(app: ASGIApp, listener: socket.socket, announce: Callable[[str], object], *, open_browser: bool) -> None:
    """Serve until the process is interrupted. `announce` is given the address."""
    with running(app, listener) as server:
        announce(server.address)
        if open_browser:
            threading.Thread(target=webbrowser.open, args=(server.single_use_address,), daemon=True).start()
        # Not a join: one that a signal interrupts marks the thread as ended, and its requests would then be cut off.
        while server.thread.is_alive():
            time.sleep(0.5)
    raise VoxloomError("The server stopped by itself. Start the command again.")
