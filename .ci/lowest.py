"""Install parsimon with each requirement at its lower bound, into this Python's environment, and use it there."""

import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def lowest_requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["dask"]
    return [f"{name}=={bound}" for name, bound in (requirement.split(">=") for requirement in requirements)]


def python(*arguments: str, folder: str | None = None) -> str:
    return subprocess.run([sys.executable, *arguments], cwd=folder, check=True, stdout=subprocess.PIPE).stdout.decode()


TABLES = """
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
frame = pd.DataFrame(rng.normal(size=(200, 4)), columns=list("abcd")).assign(town=["Łódź", "Köln"] * 100)
frame["y"] = 3 * frame.a + 2 * (frame.town == "Köln") + rng.normal(size=200)
frame.to_csv("table.csv", index=False)
frame.to_parquet("table.parquet")
days = pd.date_range("2021-01-01", periods=365)
flow = 5 * (days.month > 6) + rng.normal(size=365)
pd.DataFrame({"day": days, "flow": flow})[::-1].to_csv("flow.csv", index=False)
"""
FUSED_GRAPH = """
import networkx, numpy as np, parsimon as pm
rng = np.random.default_rng(0)
X = rng.normal(size=(200, 8))
y = X @ np.repeat([0, 2], 4) + rng.normal(size=200)
print(pm.certify(pm.SparseRegressor(pm.Fused(networkx.cycle_graph(8)), 0.3).fit(X, y), X, y))
"""
DASK = """
import dask.dataframe as dd, parsimon as pm
frame = dd.read_parquet("table.parquet")
print(pm.SparseRegressor(alpha=0.3).fit(frame.drop(columns="y"), frame["y"]).structure_)
"""
COMMANDS = {  # and what each must print
    "--help": "Select the columns",
    "fit --help": "A table (CSV",
    "fit table.csv --target y --report fit.html --output fit.csv --save model": "The data support a and town.",
    "predict model table.parquet": "row,prediction",
    "graph table.csv --report graph.html --output graph.graphml": "a - y",
    "smooth flow.csv --report smooth.html": "2021-07-01",
}


def main() -> None:
    python("-m", "pip", "install", "--quiet", "--only-binary=:all:", f"{ROOT}[dask]", *lowest_requirements())
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    runs = [
        (["-c", TABLES], ""),
        (["-c", example], "The data support log_triglycerides"),
        (["-c", FUSED_GRAPH], "There is signal."),
        (["-c", DASK], "['a', 'town']"),
        *((["-m", "parsimon", *command.split()], wanted) for command, wanted in COMMANDS.items()),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for arguments, wanted in runs:
            if wanted not in (printed := python(*arguments, folder=folder)):
                sys.exit(f"{' '.join(arguments)}\ndid not print {wanted!r}, but:\n{printed}")
    print("parsimon works at its lowest versions.")


if __name__ == "__main__":
    main()
