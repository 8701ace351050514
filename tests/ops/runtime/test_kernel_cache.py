"""The disk cache must notice an edit to anything that a kernel inlines or reads."""

import ast
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import voxloom
from voxloom.ops.runtime.kernel_cache import included_source

PACKAGE = Path(voxloom.__file__).parent
WITH_KERNELS = [path for path in sorted((PACKAGE / "ops").rglob("*.py")) if "\n@kernel" in path.read_text("utf-8")]


def imported_files(path):
    """The files of voxloom that a module's top-level imports name, as Python itself finds them."""
    package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
    for node in ast.parse(path.read_text("utf-8")).body:
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [base, *(f"{base}.{alias.name}" for alias in node.names)]
        for name in names:
            stem = PACKAGE.parent.joinpath(*name.split("."))
            yield from (file for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file())


@pytest.mark.parametrize("path", WITH_KERNELS, ids=lambda path: path.relative_to(PACKAGE / "ops").as_posix())
def test_the_digest_covers_every_import_within_ops(path):
    covered = included_source(path)
    assert path in covered
    for module in covered:
        assert {file for file in imported_files(module) if PACKAGE / "ops" in file.parents} <= set(covered)


@pytest.mark.parametrize("path", WITH_KERNELS, ids=lambda path: path.relative_to(PACKAGE / "ops").as_posix())
def test_no_kernel_reads_a_name_from_outside_ops(path):
    body = ast.parse(path.read_text("utf-8")).body
    imports = [node for node in body if isinstance(node, ast.ImportFrom) and node.module.startswith("voxloom")]
    foreign = {alias.asname or alias.name for node in imports if ".ops" not in node.module for alias in node.names}
    compiled = [node for node in body if isinstance(node, ast.FunctionDef) and node.decorator_list]
    assert compiled
    assert not foreign & {name.id for node in compiled for name in ast.walk(node) if isinstance(name, ast.Name)}


def test_an_edit_behind_another_ops_init_recompiles_a_kernel(tmp_path):
    ops = shutil.copytree(PACKAGE, tmp_path / "voxloom", ignore=shutil.ignore_patterns("__pycache__")) / "ops"
    (ops / "inner").mkdir()
    (ops / "inner/__init__.py").write_text("from voxloom.ops.inner.constants import ANSWER\n")
    (ops / "outer.py").write_text(
        "from voxloom.ops.inner import ANSWER\nfrom voxloom.ops.runtime import kernel\n"
        "@kernel\ndef answer():\n    return ANSWER\n"
    )
    program = "from voxloom.ops.outer import answer; print(answer(), len(answer.stats.cache_hits))"
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for value, expected in [(1, "1 0"), (1, "1 1"), (2, "2 0")]:
        (ops / "inner/constants.py").write_text(f"ANSWER = {value}\n")
        printed = subprocess.check_output([sys.executable, "-B", "-c", program], env=environment, text=True)
        assert printed.strip() == expected
