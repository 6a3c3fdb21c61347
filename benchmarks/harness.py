"""Timing at equal accuracy, and the peers that can be found on this machine."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

import numpy as np
import scipy.sparse as sp

ACCURACY = 1e-6
TOLERANCES = [10.0**-k for k in range(3, 11)]
SLOWEST_SECONDS = 3  # a contender that takes longer and is not yet accurate is shown as "over" its time
PEER_SECONDS = 60  # for a peer's process, which is left out of its race if it needs more
ENVIRONMENTS = Path(os.environ.get("PEERS", Path.home() / ".cache" / "parsimon-peers"))  # where peers.sh puts them
LEADS: dict[str, float] = {}  # of each race so far, over its fastest peer


def timed(run: Callable):
    """The best of a few warm runs, and the last result."""
    seconds = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        while len(seconds) < 2 or (len(seconds) < 10 and sum(seconds) < 1):
            start = time.perf_counter()
            result = run()
            seconds.append(time.perf_counter() - start)
    return min(seconds), result


def in_python(solve: Callable) -> Callable:
    """A contender from a function of the tolerance."""
    return lambda tol: timed(lambda: solve(tol))


def loosest(contender: Callable, error: Callable, slowest: float) -> tuple[float, bool]:
    for tol in TOLERANCES:
        seconds, result = contender(tol)
        if (is_accurate := error(result) <= ACCURACY) or seconds > slowest:
            break
    return seconds, is_accurate


def run_peer(program: str, script: str, *arguments) -> None:
    command = [program, Path(__file__).with_name(script), *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=PEER_SECONDS)


def race(label: str, contenders: dict[str, Callable | None], error: Callable, slowest: float = SLOWEST_SECONDS) -> None:
    """Print each contender's time at the loosest tolerance where `error(result)` is small enough.

    A contender maps a tolerance to (seconds, result); None stands for a peer that is not installed.
    """
    times, cells = {}, []
    for name, contender in contenders.items():
        if contender is None:
            continue
        try:
            times[name], is_accurate = loosest(contender, error, slowest)
        except subprocess.TimeoutExpired:
            cells.append(f"{name} gave no answer")
        else:
            cells.append(f"{name} {'' if is_accurate else 'over '}{times[name] * 1e3:,.1f} ms")
    ours = times.pop("parsimon")
    if times:
        LEADS[label] = min(times.values()) / ours
    lead = f" => {LEADS[label]:.1f}x" if times else ""
    print(f"{label}: {', '.join(cells)}{lead}", flush=True)


def interpreter(program: str, probe: list[str]) -> str | None:
    """The first that passes the probe, among those that peers.sh made and then our own."""
    own = sys.executable if program == "python" else shutil.which(program)
    for path in [*sorted(ENVIRONMENTS.glob(f"*/bin/{program}")), own]:
        if path and not subprocess.run([path, *probe], capture_output=True).returncode:
            return str(path)
    return None


@cache
def rscript_with(package: str) -> str | None:
    return interpreter("Rscript", ["-e", f"library({package})"])


@cache
def python_with(package: str) -> str | None:
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({package!r}))"
    return interpreter("python", ["-c", probe])


def glmnet(X, y, alphas, family: str, folds=None) -> Callable | None:
    """glmnet's path, or with `folds` its cross-validation. With no alphas it runs at its own defaults."""
    if not (rscript := rscript_with("glmnet")):
        return None
    arrays = {"shape": X.shape, "y": y, "alphas": alphas, "folds": [] if folds is None else folds + 1, "X": X}
    if sp.issparse(X):
        entries = X.tocoo()
        arrays |= {"X": entries.data, "rows": entries.row + 1, "columns": entries.col + 1}

    def contender(tol):
        with tempfile.TemporaryDirectory() as folder:
            for name, values in arrays.items():
                np.asarray(values, float).ravel("F").tofile(Path(folder, name))
            run_peer(rscript, "glmnet.R", folder, family, tol)
            answer = np.fromfile(Path(folder, "answer"))
        if not len(alphas):
            return answer[0], None
        table = answer[1:].reshape(-1, len(alphas), X.shape[1] + 1).transpose(1, 2, 0)
        table = table[..., 0] if table.shape[2] == 1 else table
        return answer[0], (table[:, 1:], table[:, 0])

    return contender


def peer(name: str, X, y, alphas, folds=None, **settings) -> Callable | None:
    """A path by peers.py, and with `folds` one for each training set too."""
    if not (python := python_with(name)):
        return None

    def contender(tol):
        with tempfile.TemporaryDirectory() as folder:
            if sp.issparse(X):
                sp.save_npz(Path(folder, "X.npz"), sp.csc_matrix(X), compressed=False)
            arrays = {"y": y, "alphas": alphas, "folds": [] if folds is None else folds}
            np.savez(Path(folder, "arrays.npz"), **arrays, **({} if sp.issparse(X) else {"X": X}))
            Path(folder, "settings.json").write_text(json.dumps(settings))
            run_peer(python, "peers.py", name, folder, tol)
            answer = np.load(Path(folder, "answer.npz"))
            return float(answer["seconds"]), (answer["coefs"], answer["intercepts"])

    return contender


def run_cases(cases: dict[str, tuple], description: str) -> None:
    """Each case is a function of (label, rng, ...), its further arguments, and its keyword arguments."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefixes", nargs="*", default=[""], help=", ".join(cases))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for label, (function, *positional, options) in cases.items():
        if any(fnmatch(label, f"{prefix}*") for prefix in arguments.prefixes):
            function(label, np.random.default_rng(arguments.seed), *positional, **options)
    if len(LEADS) > 1:
        leads, worst = np.array(list(LEADS.values())), min(LEADS, key=LEADS.get)
        print(
            f"{len(leads)} races: geometric mean {np.exp(np.log(leads).mean()):.1f}x, median {np.median(leads):.1f}x, "
            f"worst {LEADS[worst]:.1f}x ({worst})"
        )
