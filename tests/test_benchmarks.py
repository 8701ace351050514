"""Every benchmark runs at a tiny size, without the real data. Each checks its own answers; no time is looked at."""

import os
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest

FOLDER = Path(__file__).parents[1] / "benchmarks"
SCRIPTS = [path for path in sorted(FOLDER.glob("*.py")) if '__name__ == "__main__"' in path.read_text()]
NOT_ON_EVERY_PLATFORM = ("open3d", "spconv")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_it_runs_and_its_answers_are_right(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", [str(script), "--tiny"])
    with mock.patch.dict(os.environ, VOXLOOM_DATA=str(tmp_path / "absent")):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except ModuleNotFoundError as error:
            if error.name not in NOT_ON_EVERY_PLATFORM:
                raise
            pytest.skip(f"{error.name} is not installed")
    assert len(capsys.readouterr().out.splitlines()) > 1, "it reported nothing"
