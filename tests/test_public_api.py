"""What the manual shows is kept for good. docs/public-api.txt lists that, and no more."""

import subprocess
import sys

import voxloom
from tests.public_api import PINNED, describe, is_shown


def test_the_public_names_signatures_and_flags_are_the_pinned_ones():
    pinned, found = set(PINNED.read_text().splitlines()), set(describe())
    assert not pinned - found, "Keep these, and in the manual. A signature may only gain arguments with defaults."
    assert not found - pinned, "The manual now shows these. Pin them for good with `python -m tests.public_api`."


def test_only_what_the_manual_writes_as_code_is_promised():
    assert all(map(is_shown, ["read_points", "--exit-after", "label_field", "SubMConv2d"]))
    assert not any(map(is_shown, ["--exit", "read_point", "earlier_data", "shadow_copy_of", "scissors"]))
    assert hasattr(voxloom.engine.Task, "inherited") and "Task.inherited" not in PINNED.read_text()


def test_help_and_import_load_nothing_heavy():
    program = """
import contextlib, sys
from voxloom.cli.main import main
with contextlib.suppress(SystemExit):
    main(["--help"])
sys.exit(" ".join({"torch", "numpy", "numba", "lightning_fabric", "scipy"} & set(sys.modules)) or None)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0 and "map" in result.stdout, result.stderr
