import ast
import re
from collections import Counter, defaultdict
from pathlib import Path

import parsimon

LAYERS = [
    "runtime",
    "numerics",
    "data",
    "losses",
    "quadratic",
    "penalties",
    "series",
    "engine",
    "problems",
    "graphs",
    "tuning",
    "estimators",
    "planning",
    "inference",
    "storage",
    "reporting",
    "reproduce",
    "tables",
    "cli",
]


def test_imports_go_down_only():
    root = Path(parsimon.__file__).parent
    for file in root.glob("*/**/*.py"):
        layer = LAYERS.index(file.relative_to(root).parts[0])
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if (name := prefix + alias.name).startswith("parsimon."):
                    assert LAYERS.index(name.split(".")[1]) <= layer, f"{file.name} imports {name}"


SOURCE = {
    file.relative_to(Path(parsimon.__file__).parent): list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
    for file in Path(parsimon.__file__).parent.glob("*/**/*.py")
}
CLASSES = [node.name for nodes in SOURCE.values() for node in nodes if isinstance(node, ast.ClassDef)]


def test_a_class_name_has_one_meaning():
    assert [name for name, count in Counter(CLASSES).items() if count > 1] == []


def test_objects_are_asked_and_their_types_seldom_tested():
    tests = Counter(
        file.parts[0]
        for file, nodes in SOURCE.items()
        for node in nodes
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("isinstance", "issubclass")
        if any(getattr(part, "id", "") in CLASSES for part in ast.walk(node.args[1]))
    )
    assert tests.total() <= 55 and not tests.keys() & {"tuning", "inference", "reporting", "storage"}
    assert tests["cli"] <= 1  # what a loaded file holds


def test_no_package_reads_anothers_private_names():
    owners = defaultdict(set)
    for file, nodes in SOURCE.items():
        for node in nodes:
            if isinstance(node, ast.FunctionDef) or isinstance(getattr(node, "ctx", None), ast.Store):
                owners[getattr(node, "name", None) or getattr(node, "attr", None) or getattr(node, "id", None)].add(
                    file.parts[0]
                )
    for file, nodes in SOURCE.items():
        for node in nodes:
            names = (
                [alias.name for alias in node.names]
                if isinstance(node, ast.ImportFrom)
                else [getattr(node, "attr", "")]
            )
            for name in filter(re.compile("_(?!_|fields|replace)").match, names):
                assert file.parts[0] in owners.get(name, file.parts), f"{file} reads {name}"


def test_no_cached_property_holds_a_lock():
    """In Python 3.11 that of functools does, so a fold that waits for a shared pass would stall all the others."""
    for file, nodes in SOURCE.items():
        imports = (node for node in nodes if isinstance(node, ast.ImportFrom) and node.module == "functools")
        assert "cached_property" not in {alias.name for node in imports for alias in node.names}, file
