"""No module uses another's private members. Tests may."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def defined(tree):
    """The private names that a module gives to its functions, classes, variables and attributes."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            names.add(node.attr)
    return set(filter(is_private, names))


def trespasses(sources):
    """Where some modules import or reach a private name that only others of them define."""
    trees = {path: ast.parse(text) for path, text in sources.items()}
    own = {path: defined(tree) for path, tree in trees.items()}
    ours = set().union(*own.values())
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{path}:{node.lineno} {each.name}" for each in node.names if each.name in ours)
            elif isinstance(node, ast.Attribute) and node.attr in ours and node.attr not in own[path]:
                yield f"{path}:{node.lineno} {node.attr}"


def test_the_check_finds_imports_and_attributes():
    owner = "_LIMIT = 1\nclass A:\n    def _run(self):\n        self._rows = _LIMIT + self._run()"
    user = "from a import _LIMIT, A\nA()._run()\nA()._rows = A()._asdict()"
    assert sorted(trespasses({"a": owner, "b": user})) == ["b:1 _LIMIT", "b:2 _run", "b:3 _rows"]


def test_no_module_uses_anothers_private_members():
    paths = [path for folder in ("src", "benchmarks", "examples") for path in (ROOT / folder).rglob("*.py")]
    assert sorted(trespasses({path.relative_to(ROOT): path.read_text() for path in paths})) == []
