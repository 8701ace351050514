"""Who may talk to the server: a page from this server, in a browser on this machine, that was given the token."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_REQUEST_BYTES = 1_000_000
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")
"""Any port will do, since an SSH tunnel may change it."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """Passes on the requests whose path starts with `/TOKEN/`. Cookies would also go to other ports' servers."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self.token = secrets.token_urlsafe(24)
        self.ticket: str | None = secrets.token_urlsafe(24)
        """It leads to the token once. A browser is started with it, since other users can read command lines."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._own_response(scope) or self._app
        await app({**scope, "root_path": f"/{self.token}"}, receive, send_with_headers)

    def _own_response(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return PlainTextResponse("This server answers only to the names 127.0.0.1 and localhost.", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("This server answers only to its own page.", 403)
        first, slash, _ = scope["path"].removeprefix("/").partition("/")
        if self.ticket and _same(first, self.ticket):
            self.ticket = None
            return RedirectResponse(f"/{self.token}/")
        if not _same(first, self.token):
            return PlainTextResponse("Open the whole address that the command printed. It changes at each start.", 403)
        if not slash:
            return RedirectResponse(f"/{self.token}/")
        if "transfer-encoding" in headers:
            return PlainTextResponse("A request must state its length.", 411)
        if int(headers.get("content-length", 0)) > MOST_REQUEST_BYTES:
            return PlainTextResponse(f"A request may have at most {MOST_REQUEST_BYTES:,} bytes.", 413)
        return None


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
