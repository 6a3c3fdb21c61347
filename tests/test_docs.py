"""The manual's examples run, its links lead somewhere, and its tables are in step with the code.

A block whose first line starts with "# Not run" is left out. It should say why.
"""

import dataclasses
import inspect
import pkgutil
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.main

import parsimon as pm
from parsimon.cli import app, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def write_example_files():
    """Stand-ins for the files that the manual supposes its reader to have."""
    rng = np.random.default_rng(0)
    genes = pd.DataFrame(rng.normal(size=(60, 20))).add_prefix("gene")
    genes.assign(**{"yield": 3 * genes["gene0"] + rng.normal(size=60)}).to_csv("genes.csv", index=False)
    flow = np.repeat([10, 5], 25) + rng.normal(size=50)
    pd.DataFrame({"year": 1900 + np.arange(50), "flow": flow}).to_csv("flow.csv", index=False)
    survey = pd.DataFrame(rng.normal(size=(100, 3)).cumsum(axis=1), columns=["age", "tenure", "wage"])
    survey["health"] = rng.choice(["fair", "good"], 100)
    survey.to_csv("survey.csv", index=False)
    survey.to_excel("wages.xlsx", index=False)
    survey.drop(columns="wage").to_csv("applicants.csv", index=False)


def try_command(line):
    """Check the command and its options, and run it unless it is long or needs a file that is not there."""
    name, *arguments = shlex.split(line, comments=True)[1:]
    group = typer.main.get_command(app)
    if not name.startswith("-"):
        assert name in group.commands, line
        options = {option for each in group.commands[name].params for option in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r"--[\w-]+", " ".join(arguments))) <= {*options, "--help"}, line
    arguments = arguments[: next((i for i, word in enumerate(arguments) if word in ("|", ">")), None)]
    inputs = arguments[: next((i for i, word in enumerate(arguments) if word.startswith("-")), None)]
    if name != "reproduce" and all(Path(file).exists() for file in inputs):
        with pytest.raises(SystemExit) as ending:
            main([name, *arguments])
        assert not ending.value.code, line


@each_page
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    write_example_files()
    text, names = read(page), {"__name__": "example"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if code.startswith("# Not run"):
            continue
        if language == "python":  # padded, so that an error gives the line of the page
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + code, str(page), "exec"), names)
        elif language == "sh":
            for line in re.findall(r"^parsimon .+", code.replace("\\\n", " "), re.MULTILINE):
                try_command(line)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", read(page)))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if ":" not in link]


@each_page
def test_the_links_lead_somewhere(page):
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in links(PAGES[0])}
    assert {f"docs/{page.name}" for page in PAGES[1:]} - linked == set()


def test_the_architecture_has_every_package():
    packages = {module.name for module in pkgutil.iter_modules(pm.__path__) if module.ispkg}
    assert packages - set(re.findall(r"`(\w+)`", read(ROOT / "docs/architecture.md"))) == set()


def test_each_result_of_the_papers_names_real_functions_and_tests():
    tests = set(re.findall(r"^def (test_\w+)", "".join(map(read, ROOT.glob("tests/**/test_*.py"))), re.MULTILINE))
    table = read(ROOT / "docs/theory.md").partition("## Each result")[2]
    rows = re.findall(r"^\| \w+ \w\.\d \|.*\| (.+) \| (.+) \|$", table, re.MULTILINE)
    assert len(rows) == 22 + 13  # the numbered results of the two papers
    for function, named in rows:
        assert function == "none" or callable(pkgutil.resolve_name(f"parsimon.{function.strip('`')}"))
        assert named == "proof only" or {name.strip("`") for name in named.split(", ")} <= tests


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"]))


def fields(cls):
    return [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else cls._fields


def is_result(cls):
    return dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")


def reference():
    """Each entry's text, by the name in its heading."""
    parts = re.split(r"^### (\w+)\n", read(ROOT / "docs/reference.md"), flags=re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in zip(parts[1::2], parts[2::2], strict=True)}


def test_the_reference_has_every_public_name_and_result():
    public = {name: getattr(pm, name) for name in pm.__all__}
    returned = [item.__annotations__["return"] for item in public.values() if inspect.isfunction(item)]
    public |= {cls.__name__: cls for cls in returned if is_result(cls)}
    entries = reference()
    assert entries.keys() == public.keys()
    for name, item in public.items():
        wanted = fields(item) if is_result(item) else [name + signature(item)]
        assert [each for each in wanted if f"`{each}`" not in entries[name]] == [], name


def test_the_reference_has_the_estimators_methods_and_attributes(base):
    X, y = pd.DataFrame(base[0][:, :4], columns=list("abcd")), base[1] > 0
    entries = reference()
    common = " ".join(read(ROOT / "docs/reference.md").partition("###")[0].split())
    linear = [pm.SparseRegressor(alpha=0.1), pm.SparseClassifier(alpha=0.1)]
    for model in (*linear, pm.GraphicalLasso(0.1), pm.MixedGraphicalModel(0.1), pm.SupportedModel(linear[1])):
        text = entries[type(model).__name__]
        attributes = [name for name in vars(model.fit(X, y)) if name.endswith("_")]
        assert [name for name in attributes if f"`{name}`" not in common + text] == []
        for method, arguments in re.findall(r"`\.(\w+)(\(.*?\))`", text):
            assert signature(getattr(model, method)) == arguments, method
