"""Lee, Sun and Taylor, Figure 1: the grouped graphical lasso's success curves align when n is rescaled."""

import math

import numpy as np
import pandas as pd

from parsimon.estimators.graphical import GraphicalLasso
from parsimon.planning.diagnose import diagnose
from parsimon.reproduce.curves import side_by_side, success_curve
from parsimon.reproduce.estimates import NEARLY_ONE, alignment, pooled
from parsimon.reproduce.result import Claim, Panel, Result, Run, all_of
from parsimon.runtime.errors import listing
from parsimon.runtime.types import Array

NODES = (64, 100, 144, 225)
NODE_SIZE = 2
STRENGTH = 0.3


def chain(nodes: int, strength: float = STRENGTH) -> tuple[Array, GraphicalLasso]:
    """The true precision matrix, and the estimator that groups its variables."""
    between = np.eye(nodes) - strength * (np.eye(nodes, k=1) + np.eye(nodes, k=-1))
    return np.kron(between, np.eye(NODE_SIZE)), GraphicalLasso(nodes=np.repeat(np.arange(nodes), NODE_SIZE))


def run(how: Run, graphs: tuple[int, ...] = NODES) -> Result:
    trials, sizes = how.trials(15), list(range(100, 1001, 50 if how.full else 100))
    log_groups = np.log([math.comb(nodes, 2) for nodes in graphs])
    scales, curves = NODE_SIZE**2 * log_groups, []
    for nodes, log_count, scale in zip(graphs, log_groups, scales, strict=True):
        how.progress(f"{nodes} nodes")
        # The library weights each block by the root of its size, which supplies the paper's factor max|g|.
        curve = success_curve(*chain(nodes), math.sqrt(2 * log_count), sizes, trials, [how.seed, nodes])
        curve.insert(0, "graph", f"{nodes} nodes")
        curve.insert(2, "rescaled n", curve["n"] / scale)
        curves.append(curve)
    data, aligned = pd.concat(curves, ignore_index=True), alignment(curves, scales, how.seed)
    first, last = (pooled(data[data["n"] == n]) for n in (sizes[0], sizes[-1]))
    precision, model = chain(min(graphs))
    halves = {"half point": aligned.half_points, "rescaled": aligned.rescaled_half_points}
    return Result(
        "Lee, Sun and Taylor, Figure 1: the grouped graphical lasso",
        {
            "from the paper": f"{listing(graphs)} nodes; n from 100 to 1,000; lambda proportional to "
            "sqrt(max|g| log|G| / n), for |G| groups of up to max|g| entries",
            "graph": f"a chain, with {NODE_SIZE} variables in a node, so max|g| = {NODE_SIZE**2}; every pair of nodes "
            "is a group",
            "edges": f"-{STRENGTH} times the identity, on a unit diagonal: the largest multiple of 0.1 at which "
            f"irrepresentability is below 1 (it is {diagnose(precision, graph=model).irrepresentability:.2f})",
            "lambda": "the universal threshold, sqrt(2 max|g| log|G| / n), on standardized variables",
            "trials": f"{trials} at each point",
        },
        data,
        {
            "The share of trials with exactly the true edges": side_by_side(data, "graph"),
            "The half point, the n at which half succeed, and the same over max|g| log|G|": pd.DataFrame(
                {"nodes": graphs} | halves
            ),
        },
        [
            Claim(
                "Success is rare at small n, and grows to one.",
                f"over all the graphs, it is at most {1 - NEARLY_ONE:.1f} at the first n and at least {NEARLY_ONE} at "
                "the last",
                f"{first} and {last}",
                all_of(first.within(high=1 - NEARLY_ONE), last.within(low=NEARLY_ONE)),
            ),
            aligned.claim("The curves align when n is divided by max|g| log|G|."),
        ],
        [
            Panel("Against the sample size", "n", ("success",), "share with the true edges", "graph"),
            Panel("Against n / (max|g| log|G|)", "rescaled n", ("success",), "share with the true edges", "graph"),
        ],
        [
            "Lambda grows with log|G| by design, and an edge is missed until lambda falls below its size. So the "
            "alignment shows that this lambda suffices, and not that no smaller one would."
        ],
    )
