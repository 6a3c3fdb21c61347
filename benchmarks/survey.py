"""Each penalty and loss through each interface, at default settings. Linux only.

python benchmarks/survey.py [PREFIX ...]

A case is named penalty-loss-shape. It prints a row of a Markdown table: milliseconds for each interface, and the most
megabytes that any of them added. `rows` and `columns` have ten times those of `usual`.
The command runs in this process, so its start-up is left out.
"""

import contextlib
import io
import multiprocessing
import signal as alarms
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from harness import run_cases
from scipy.signal import lfilter
from sklearn.exceptions import NotFittedError

import parsimon as pm
from parsimon.cli import main

LIMIT_SECONDS = 120
SHAPES = {"small": (100, 20), "usual": (500, 120), "rows": (5000, 120), "columns": (500, 1200)}
LARGE = {"tall": (100_000, 100), "wide": (200, 20_000)}
CLASSES = 200
INTERFACES = ["path", "fit", "cv", "certify", "stability", "command"]
LOSSES = ["squared", "logistic", "poisson", "multinomial", "absolute"]
PENALTIES = {  # each with its options for the command, if it has any
    "l1": (lambda p: pm.L1(), ["l1"]),
    "net": (lambda p: pm.L1(l1_ratio=0.5), ["elastic-net"]),
    "group": (lambda p: pm.Group(np.arange(p) // 4), ["group", "--groups", "{folder}/groups.csv"]),
    "latent": (lambda p: pm.Group([range(j, j + 4) for j in range(0, p - 2, 2)], overlap="latent"), None),
    "sum": (lambda p: pm.Group([range(j, j + 4) for j in range(0, p - 2, 2)], overlap="sum"), None),
    "slope": (lambda p: pm.SLOPE(), ["slope"]),
    "oscar": (lambda p: pm.OSCAR(), ["oscar"]),
    "fused": (lambda p: pm.Fused(sparsity=0.5), ["fused", "--sparsity", "0.5"]),
    "trend": (lambda p: pm.Trend(), None),
    "analysis": (lambda p: pm.Analysis(sp.eye_array(p) - sp.eye_array(p, k=1) / 2 - sp.eye_array(p, k=3) / 2), None),
    "nuclear": (lambda p: pm.Nuclear((4, p // 4)), None),
}
SIGNALS = {"steps": 0, "kinks": 1}
GRAPHS = {"small": (100, 10), "usual": (500, 32), "rows": (5000, 32), "columns": (500, 320)}


def simulated(rng, n, p, loss):
    """Columns that share a few factors, and a truth in two runs of neighbours."""
    X = rng.standard_normal((n, p)) + 0.4 * rng.standard_normal((n, 3)) @ rng.standard_normal((3, p))
    eta = X[:, :4].sum(axis=1) / 2 - X[:, 8:12].sum(axis=1) / 3
    return X, {
        "squared": lambda: eta + rng.standard_normal(n),
        "absolute": lambda: eta + rng.standard_t(3, n),
        "logistic": lambda: 1 * (eta + rng.logistic(size=n) > 0),
        "multinomial": lambda: np.digitize(eta + rng.logistic(size=n), [-1, 1]),
        "classes": lambda: (X[:, :6] @ rng.standard_normal((6, CLASSES)) / 2 + rng.gumbel(size=(n, CLASSES))).argmax(1),
        "poisson": lambda: rng.poisson(np.exp(eta / 3)),
    }[loss]()


def regression(rng, name, loss, shape, folder):
    (X, y), (make, options) = simulated(rng, *shape, loss), PENALTIES[name]
    loss = "multinomial" if loss == "classes" else loss
    penalty = pm.Nuclear() if (name, loss) == ("nuclear", "multinomial") else make(X.shape[1])
    is_classes = loss in ("logistic", "multinomial")
    model = pm.SparseClassifier(penalty) if is_classes else pm.SparseRegressor(penalty, loss=loss)
    alpha = pm.alpha_max(X, y, penalty=penalty, loss=loss) / 5
    yield "path", lambda: pm.path(X, y, penalty=penalty, loss=loss)
    yield "cv", lambda: model.fit(X, y)
    if name != "nuclear":
        yield "stability", lambda: pm.stability(model, X, y)
    yield "fit", lambda: model.set_params(alpha=alpha).fit(X, y)
    yield "certify", lambda: pm.certify(model, X, y)
    if options:
        table = pd.DataFrame(X).add_prefix("x")
        pd.DataFrame({"column": table.columns, "group": np.arange(shape[1]) // 4}).to_csv(
            f"{folder}/groups.csv", index=False
        )
        table.assign(y=y).to_csv(f"{folder}/data.csv", index=False, float_format="%.6g")
        given = [option.format(folder=folder) for option in options]
        yield (
            "command",
            lambda: command("fit", f"{folder}/data.csv", "--target", "y", "--loss", loss, "--penalty", *given),
        )


def signal(rng, name, loss, shape, folder):
    """Ten levels, or ten slopes, in noise."""
    (n, _), order = shape, SIGNALS[name]
    truth = np.repeat(rng.standard_normal(10), n // 10)
    truth = truth.cumsum() * 10 / n if order else truth
    y = rng.poisson(np.exp(truth / 2)) if loss == "poisson" else truth + rng.standard_normal(n)
    model = pm.SparseRegressor(penalty := pm.Trend(order), loss=loss)
    alpha = pm.alpha_max(None, y, penalty=penalty, loss=loss) / 50
    yield "path", lambda: pm.path(None, y, penalty=penalty, loss=loss)
    yield "cv", lambda: model.fit(None, y)
    yield "stability", lambda: pm.stability(model, None, y)
    yield "fit", lambda: model.set_params(alpha=alpha).fit(None, y)
    yield "certify", lambda: pm.certify(model, None, y)
    pd.DataFrame({"y": y}).to_csv(f"{folder}/data.csv", index=False)
    yield "command", lambda: command("smooth", f"{folder}/data.csv", "--order", str(order), "--loss", loss)


def graph(rng, name, loss, shape, folder):
    """A chain. In the mixed model, every fourth variable is cut into three levels."""
    X = pd.DataFrame(lfilter([1], [1, -0.5], rng.standard_normal(shape))).add_prefix("x")
    if name == "mixed":
        X[X.columns[::4]] = np.array(list("abc"))[np.digitize(X.iloc[:, ::4], [-0.5, 0.5])]
    model = pm.MixedGraphicalModel() if name == "mixed" else pm.GraphicalLasso()
    yield "path", lambda: model.path(X)
    yield "cv", lambda: model.set_params(alpha="cv").fit(X)
    yield "stability", lambda: pm.stability(model, X)
    yield "fit", lambda: model.set_params(alpha=0.3).fit(X)
    yield "certify", lambda: pm.certify(model, X)
    X.to_csv(f"{folder}/data.csv", index=False, float_format="%.6g")
    yield "command", lambda: command("graph", f"{folder}/data.csv")


def command(*arguments):
    quiet = io.StringIO()
    with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
        try:
            main(list(arguments))
        except SystemExit as ending:
            if ending.code:
                raise RuntimeError(quiet.getvalue()) from None


def megabytes(field):
    return (
        next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if field in line)
        / 1024
    )


class OverTime(BaseException):
    pass


def give_up(*_):
    raise OverTime


def measure(label, rng, interfaces, name, loss, shape):
    cells, most = {}, 0
    alarms.signal(alarms.SIGALRM, give_up)
    with tempfile.TemporaryDirectory() as folder:
        for interface, call in interfaces(rng, name, loss, shape, folder):
            Path("/proc/self/clear_refs").write_text("5")
            before, start = megabytes("VmRSS"), time.perf_counter()
            alarms.alarm(LIMIT_SECONDS)
            try:
                with warnings.catch_warnings(record=True) as caught:
                    call()
                is_short = any("stopped short" in str(warning.message) for warning in caught)
                milliseconds = float(f"{1e3 * (time.perf_counter() - start):.2g}")
                cells[interface] = f"{milliseconds:,g}" + " (stopped short)" * is_short
            except (OverTime, NotFittedError):  # if no fit ended in time, there is none to certify
                cells[interface] = f"over {LIMIT_SECONDS} s"
            alarms.alarm(0)
            most = max(most, megabytes("VmHWM") - before)
    if label:
        print(f"| {label} | {' | '.join(cells.get(name, '') for name in INTERFACES)} | {most:.0f} |", flush=True)


WARM = set()


def survey(label, rng, interfaces, name, loss, shape):
    """In a process of its own, which inherits kernels that are already loaded."""
    if (name, loss) not in WARM:
        WARM.add((name, loss))
        measure(None, np.random.default_rng(0), interfaces, name, loss.replace("classes", "multinomial"), (60, 12))
    case = label, rng, interfaces, name, loss, shape
    process = multiprocessing.get_context("fork").Process(target=measure, args=case)
    process.start()
    process.join()


POINTS = {"small": (100, 1), "usual": (2000, 1), "rows": (20_000, 1)}
FAMILIES = [
    (regression, PENALTIES, LOSSES, {"usual": SHAPES["usual"]}),
    (regression, PENALTIES, ["squared"], SHAPES),
    (regression, ["l1"], ["classes"], {"usual": (2000, 20)}),
    (regression, ["l1"], ["squared", "logistic"], LARGE),
    (signal, SIGNALS, ["squared", "poisson", "absolute"], POINTS),
    (graph, ["gaussian", "mixed"], ["graph"], GRAPHS),
]
CASES = {
    f"{name}-{loss}-{size}": (survey, interfaces, name, loss, shapes[size], {})
    for interfaces, names, losses, shapes in FAMILIES
    for name, loss, size in product(names, losses, shapes)
}

if __name__ == "__main__":
    print(f"| case | {' | '.join(INTERFACES)} | MB |\n{'|---' * (len(INTERFACES) + 2)}|", flush=True)
    run_cases(CASES, __doc__)
