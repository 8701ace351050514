"""The server's guards, and the command that starts it."""

import signal
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest

import voxloom
from tests.viewer.browsing import command, request, served
from voxloom.viewer.app import viewer_app
from voxloom.viewer.guard import MOST_REQUEST_BYTES
from voxloom.viewer.hosting import listen
from voxloom.viewer.scene import open_scene


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    path = tmp_path_factory.mktemp("scans") / "a.ply"
    voxloom.write_points(path, np.eye(3))
    path.with_name("notes.js").write_text("private")
    return path


@pytest.fixture(scope="module")
def server(scan):
    with served(viewer_app(open_scene([scan]))) as running:
        yield running


def test_the_page_may_load_only_its_own_files_and_cannot_be_framed(server, scan):
    page = request(server.address)
    assert page.status == 200 and page.getheader("Set-Cookie") is None
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(
        page.getheader("Content-Security-Policy").split("; ")
    )
    assert str(scan.parent).encode() not in request(server.address, "api/scene", {}).content
    assert request(server.address.rstrip("/")).getheader("Location") == urlsplit(server.address).path


@pytest.mark.parametrize("path", ["/", "/api/scene", "/viewer/static/main.js", "/wrong/api/scene", "/%C3%A9/", "//"])
def test_nothing_is_served_without_the_token(server, path):
    assert request(server.address, path).status == request(server.address, path, {}).status == 403


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.invalid"}, 403),
        ({"Host": "127.0.0.1.other.invalid"}, 403),
        ({"Origin": "http://other.invalid"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Content-Length": str(MOST_REQUEST_BYTES + 1)}, 413),
        ({"Transfer-Encoding": "chunked"}, 411),
    ],
)
def test_host_origin_and_size_are_checked(server, headers, status):
    assert request(server.address, "api/scene", {} if status == 200 else b"", headers).status == status


def test_the_address_that_a_browser_is_started_with_works_once(server):
    assert request(server.single_use_address).getheader("Location") == urlsplit(server.address).path
    assert request(server.single_use_address).status == 403


def test_no_path_leads_to_a_file(server, scan):
    other = scan.with_name("notes.js")
    for path in ("a.ply", "viewer/app.py", "viewer/static/../app.py", f"viewer/static/{'..%2F' * 12}{other}"):
        assert request(server.address, path).status == 404


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b'{"nodes": [{"layer": 0, "number": 0, "attributes": ["\xff"]}]}', 400),
        (b'{"other": ' + b"[" * 100_000, 400),
        ({"nodes": [{"layer": "a.ply", "number": 0, "attributes": []}]}, 400),
        ({"nodes": [{"layer": 0, "number": 0, "attributes": []}] * 129}, 400),
        ({"nodes": [{"layer": 1, "number": 0, "attributes": []}]}, 409),
        ({"nodes": [{"layer": 0, "number": -1, "attributes": []}]}, 409),
    ],
    ids=range(7),
)
def test_a_bad_request_is_refused(server, body, status):
    assert request(server.address, "api/nodes", body).status == status


def test_the_command_serves_on_loopback_until_it_is_interrupted(scan, capfd):
    with command("view", scan.parent, "--serve") as (process, address):
        assert b'"a.ply"' in request(address, "api/scene", {}).content
        sockets = psutil.Process(process.pid).net_connections()
        assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    assert capfd.readouterr().err == ""


def test_a_busy_port_and_bad_files_end_the_command(cli, scan, tmp_path):
    with listen(None) as taken:
        result = cli("view", scan, "--serve", "--port", taken.getsockname()[1])
    assert result.code == 2 and "another program is using it" in result.err
    (tmp_path / "cut.ply").write_bytes(scan.read_bytes()[:-5])
    for words, message in [
        ((scan, "--serve", "--port", 70_000), "not a port"),
        ((tmp_path, "--serve"), "cut.ply"),
        ((tmp_path / "absent.laz", "--serve"), "does not exist"),
        ((scan,), "--out --serve"),
        ((scan, "--out", tmp_path / "a.html", "--port", 1), "for a server"),
    ]:
        result = cli("view", *words)
        assert result.code == 2 and message in result.err
