import ast
from pathlib import Path

import parsimon

LAYERS = [
    "runtime",
    "numerics",
    "data",
    "losses",
    "quadratic",
    "penalties",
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
