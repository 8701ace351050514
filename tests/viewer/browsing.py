"""Real Chromium, and servers on loopback for it to visit."""

import contextlib
import http.client
import io
import json
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from voxloom.viewer.hosting import listen, running

PATIENCE = 300_000
"""Milliseconds after which a page counts as hung. It is no measure of speed."""
BLIND = """
Object.assign(WebGL2RenderingContext.prototype, { drawArrays() {}, getSyncParameter() { return this.SIGNALED } });
"""
"""A script for tests that look at no picture. The page then behaves as with a fast GPU, and costs little."""
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@contextlib.contextmanager
def chromium():
    api = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as driver:
        # Only WebGL is then emulated, and not also the drawing of the page around it.
        flags = ["--enable-unsafe-swiftshader", "--disable-gpu-compositing", "--disable-accelerated-2d-canvas"]
        yield driver.chromium.launch(executable_path=program, args=[*flags, *_QUIET])


@contextlib.contextmanager
def served(app):
    with listen(None) as listener, running(app, listener) as server:
        yield server


class Tab:
    """A page that may raise no error, and ask for nothing but its own server."""

    def __init__(self, browser, address, size=(760, 440), script="", motion="reduce"):
        context = browser.new_context(viewport={"width": size[0], "height": size[1]}, reduced_motion=motion)
        self.page, self.faults = context.new_page(), []
        self.root = self.page
        self.page.set_default_timeout(PATIENCE)
        context.add_init_script(script)
        own = ("data:", "/".join(address.split("/")[:3]) + "/")
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("request", lambda request: request.url.startswith(own) or self.faults.append(request.url))
        self.page.on("console", self._note)
        self.page.goto(address)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.page.context.close()
        assert self.faults == []

    def _note(self, message):
        is_fault = message.type == "error" or "WebGL:" in message.text or "GL_INVALID" in message.text
        if is_fault and "Failed to load resource" not in message.text:  # The page itself tells of those.
            self.faults.append(message.text)

    def settle(self):
        self.root.wait_for_selector(".stage[aria-busy=false]:not(:has([aria-busy=true]))")

    def press(self, *keys):
        self.settle()
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def drag(self, *pixels, button="left"):
        self.page.mouse.move(*pixels[0])
        self.page.mouse.down(button=button)
        for pixel in pixels[1:]:
            self.page.mouse.move(*pixel)
        self.page.mouse.up(button=button)
        self.settle()

    def click(self, name):
        self.root.get_by_role("button", name=name).first.dispatch_event("click")
        self.settle()

    def text(self, selector):
        return self.root.locator(selector).first.text_content()

    def picture(self):
        """(H, W, 3) the 3D view, without what lies over it."""
        self.settle()
        bare = ".stage > :not(.picture) { visibility: hidden }"
        self.root.evaluate(
            "(css) => { const sheet = new CSSStyleSheet(); sheet.replaceSync(css); "
            "document.adoptedStyleSheets = [sheet] }",
            bare,
        )
        shot = self.page.screenshot(clip=self.root.locator(".stage").bounding_box(), caret="initial")
        self.root.evaluate("() => { document.adoptedStyleSheets = [] }")
        return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), float)


def where(picture, color):
    """(N, 2) x and y of the pixels that have a colour, in any shade."""
    color = np.asarray(color, float)
    shade = picture @ color / (color @ color)
    near = np.abs(picture - shade[..., None] * color).max(axis=2) < 4
    return np.argwhere(near & (shade > 0.3) & (shade < 1.1))[:, ::-1]


def request(address, path="", body=None, headers=None):
    """The response of the server at `address`, with its `content`. A `path` that starts with / lacks the token."""
    parts = urlsplit(address)
    with contextlib.closing(http.client.HTTPConnection(parts.hostname, parts.port, timeout=PATIENCE / 1000)) as link:
        content = json.dumps(body) if isinstance(body, dict) else body
        target = path if path.startswith("/") else parts.path + path
        link.request("GET" if body is None else "POST", target, content, headers or {})
        response = link.getresponse()
        response.content = response.read()
    return response


@contextlib.contextmanager
def command(*words):
    """`voxloom WORDS --no-browser` in a process of its own, and the address that it prints."""
    line = [sys.executable, "-m", "voxloom", *map(str, words), "--no-browser"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[1]
        finally:
            process.kill()
