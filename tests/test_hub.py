"""`hf://` addresses, against a stand-in for the hub on the loopback interface."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import voxloom
from voxloom.io import hub

STORED = Path(__file__).parent / "stored" / "segment-1"
MODEL = (STORED / "model.safetensors").read_bytes()
SERVED = {"/lab/street/resolve/main/model.safetensors", "/lab/zoo/resolve/v1/street/model.safetensors"}
SERVED |= {"/lab/zoo/resolve/refs%2Fpr%2F1/model.safetensors"}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        found = self.path in SERVED
        self.send_response(200 if found else 404)
        headers = {"ETag": hashlib.sha256(MODEL).hexdigest(), "X-Repo-Commit": "a" * 40, "Content-Length": len(MODEL)}
        missing = {"X-Error-Code": "EntryNotFound" if self.path.startswith("/lab/") else "RepoNotFound"}
        for name, value in (headers if found else missing).items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(MODEL if self.path in SERVED else b"")

    def log_message(self, *args):
        pass


def test_the_hubs_own_client_fetches_a_model_and_its_failures_are_explained(tmp_path):
    program = """
import sys
from voxloom.errors import InputError
from voxloom.io.hub import fetch_model
for address in sys.argv[1:]:
    try:
        print(fetch_model(address).stat().st_size)
    except InputError as error:
        print(error)
"""
    addresses = ["hf://lab/street", "hf://lab/zoo@v1/street", "hf://lab/zoo@refs/pr/1", "hf://models/lab/street"]
    addresses += ["hf://lab/empty", "hf://nobody/street", "hf://street"]
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        own = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        own |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "NO_PROXY": "*"}
        own |= {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "*"}
        lines = subprocess.check_output([sys.executable, "-c", program, *addresses], env=own, text=True).splitlines()
        server.shutdown()
    assert lines[:4] == [str(len(MODEL))] * 4
    for line, cause in zip(lines[4:], ("has no model.safetensors", "no such model", "hf://owner/name"), strict=True):
        assert cause in line


@pytest.fixture
def shared(monkeypatch):
    monkeypatch.setattr(hub, "_fetch", lambda name, refresh: {"lab/street": STORED / "model.safetensors"}[name])
    return "hf://lab/street"


def test_an_address_works_wherever_a_model_is_taken(cli, shared, tmp_path):
    scan = STORED / "labelled.ply"
    assert voxloom.load(shared).classes.names == voxloom.load(Path(shared)).classes.names
    assert json.loads(cli("info", shared, "--json").out) == json.loads(cli("info", STORED, "--json").out)
    assert "minkunet" in cli("info", shared).out
    for words in (
        ["segment", shared, scan, "--out", tmp_path / "labelled.ply"],
        ["evaluate", shared, "--data", "simulated:2"],
        ["train", STORED / "config.yaml", "--init", shared, "--steps", 1, "--out", tmp_path / "run"],
        ["label", "propose", scan, "--model", shared, "--budget", 0.2, "--out", tmp_path / "round"],
        ["register", scan, scan, "--model", shared, "--local"],
        ["map", scan, "--model", shared, "--out", tmp_path / "map"],
    ):
        result = cli(*words)
        assert result.code == 0, result.err
    for words in (
        ["shape", "mesh", shared, "--out", tmp_path / "a.ply"],
        ["shape", "refine", shared, "--out", tmp_path / "refined"],
        ["generate", shared, "--out", tmp_path / "people"],
    ):
        result = cli(*words)
        assert result.code == 2 and "holds a minkunet model" in result.err, result.err
