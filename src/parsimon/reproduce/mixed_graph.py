"""Lee, Sun and Taylor, Figure 2: the mixed model by likelihood and by pseudolikelihood."""

import math
from itertools import product
from typing import Any

import networkx
import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from parsimon.estimators.mixed import MixedGraphicalModel
from parsimon.graphs.mixed.joint import Joint, sample_features
from parsimon.planning.diagnose import diagnose
from parsimon.reproduce.curves import point, side_by_side
from parsimon.reproduce.estimates import NEARLY_ONE, mean, pooled
from parsimon.reproduce.result import Claim, Estimate, Panel, Result, Run, all_of, columns
from parsimon.runtime.types import Array

RUNGS = 10
STRENGTHS = (0.2, 0.3)
_NAMES = {"exact": "likelihood", "pseudo": "pseudolikelihood"}
_PLATEAU = (0.8, 0.98)
_DIAGNOSES, _DIAGNOSIS_ROWS = 5, 20_000


class Ladder:
    """A chain of continuous variables, a chain of binary ones, and a rung between each pair."""

    def __init__(self, strength: float, rungs: int = RUNGS) -> None:
        self.rungs, graph = rungs, networkx.ladder_graph(rungs)
        self.edges = {tuple(sorted(edge)) for edge in graph.edges}
        # From the indicators of the levels to values, in which a binary variable is -1 or 1.
        self._values = block_diag(np.eye(rungs), *[[-1, 1]] * rungs)
        adjacency = networkx.to_numpy_array(graph, range(2 * rungs))
        self.couplings = self._values.T @ (strength * adjacency - np.diag(np.repeat([1, 0], rungs))) @ self._values
        balanced = self._frame(np.outer([-1.0, 1.0], np.ones(2 * rungs)))
        self._coding = MixedGraphicalModel().problem(balanced).engine.coding

    def _frame(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame({j: column if j < self.rungs else column > 0 for j, column in enumerate(values.T)})

    def sample(self, n: int, rng: np.random.Generator) -> pd.DataFrame:
        coding = self._coding
        joint = Joint.of(coding, coding.from_centred(self.couplings, self.couplings @ coding.mean))
        assert joint is not None
        features = sample_features(coding, joint, n, 0, rng)
        return self._frame((features[:, :-1] @ coding.inverse + coding.mean) @ self._values.T)

    def irrepresentability(self, rng: np.random.Generator) -> dict[str, Estimate]:
        """The penalty's weights and the pseudolikelihood's Hessian depend on the rows, so these are estimates."""
        models = [MixedGraphicalModel(likelihood=kind) for kind in _NAMES]
        samples = (self.sample(_DIAGNOSIS_ROWS, rng) for _ in range(_DIAGNOSES))
        found = [[diagnose(self.couplings, X, graph=model).irrepresentability for model in models] for X in samples]
        return dict(zip(_NAMES, map(mean, np.transpose(found)), strict=True))

    def points(self, n: int, alpha: float, trials: int, rng: np.random.Generator) -> dict[str, dict[str, float]]:
        """Both estimators see the same rows. A pseudolikelihood counts each edge twice, so its alpha is doubled."""
        alphas = {"exact": alpha, "pseudo": 2 * alpha}
        counts = {kind: np.zeros(3, dtype=int) for kind in alphas}
        for _ in range(trials):
            X = self.sample(n, rng)
            for kind, count in counts.items():
                found = set(MixedGraphicalModel(alphas[kind], likelihood=kind, verbose=False).fit(X).structure_)
                count += [found == self.edges, found <= self.edges, found >= self.edges]
        return {kind: point(n, alphas[kind], exact, trials, *rest) for kind, (exact, *rest) in counts.items()}


def _claims(strength: float, ends: pd.DataFrame, irrepresentability: float) -> list[Claim]:
    exact, pseudo = (pooled(ends[ends["estimator"] == name]) for name in _NAMES.values())
    where = f"At couplings of {strength}, "
    condition = "violates" if irrepresentability > 1 else "meets"
    return [
        Claim(
            where + "the pseudolikelihood's success grows to one.",
            f"over the last two n, it is at least {NEARLY_ONE}",
            str(pseudo),
            pseudo.within(low=NEARLY_ONE),
        ),
        Claim(
            where + f"the likelihood's success levels off near 0.9. Here it {condition} irrepresentability.",
            f"over the last two n, it is from {_PLATEAU[0]} to {_PLATEAU[1]}",
            str(exact),
            exact.within(*_PLATEAU),
        ),
    ]


def _conjecture(coupling: float, likelihood: Estimate, pseudolikelihood: Estimate) -> Claim:
    return Claim(
        "The likelihood can violate irrepresentability where the pseudolikelihood meets it (the paper's conjecture).",
        f"at couplings of {coupling}, the first's figure is above 1 and the second's is below",
        f"{likelihood} and {pseudolikelihood}",
        all_of(likelihood.within(low=1), pseudolikelihood.within(high=1)),
    )


def run(how: Run, rungs: int = RUNGS) -> Result:
    trials = how.trials(20)
    sizes = [300, *range(400, 2001, 200)] if how.full else [300, 600, 900, 1200, 1800, 2000]
    rows, claims = [], []
    figures: list[dict[str, Any]] = []
    for i, strength in enumerate(STRENGTHS):
        how.progress(f"couplings of {strength}")
        truth, rng = Ladder(strength, rungs), np.random.default_rng([how.seed, i])
        conditions = truth.irrepresentability(rng)
        unit_alpha = math.sqrt(2 * math.log(math.comb(2 * rungs, 2))) / (1 - conditions["pseudo"].value)
        points = [truth.points(n, unit_alpha / math.sqrt(n), trials, rng) for n in sizes]
        curves = pd.DataFrame(
            {"coupling": strength, "estimator": name} | both[kind] | columns("irrepresentability", conditions[kind])
            for (kind, name), both in product(_NAMES.items(), points)
        )
        rows.append(curves)
        claims += _claims(strength, curves[curves["n"] >= sizes[-2]], conditions["exact"].value)
        figures.append({"coupling": strength} | {name: conditions[kind] for kind, name in _NAMES.items()})
    data = pd.concat(rows, ignore_index=True)
    labelled = data.assign(curve=data["estimator"] + " at " + data["coupling"].astype(str))
    return Result(
        "Lee, Sun and Taylor, Figure 2: the mixed graphical model",
        {
            "from the paper": f"{rungs} continuous and {rungs} discrete variables; n from 300 to 2,000; lambda "
            "proportional to sqrt(log|G| / n), for |G| pairs",
            "graph": "a ladder: a chain of continuous variables of conditional variance 1, a chain of variables that "
            "are -1 or 1, and a rung between each pair",
            "couplings": f"{STRENGTHS[0]} and {STRENGTHS[1]}: the multiples of 0.1 on either side of where the "
            "likelihood's irrepresentability reaches 1",
            "lambda": "the universal threshold sqrt(2 log|G| / n) over 1 - irrepresentability, as in Corollary 4.5, "
            "with the pseudolikelihood's figure for both. It is doubled for the pseudolikelihood, which counts each "
            "edge twice. The weights are Lee and Hastie's",
            "trials": f"{trials} at each point, with the same rows for both estimators",
        },
        data,
        {
            "The share of trials with exactly the true edges": side_by_side(labelled, "curve"),
            f"Irrepresentability at the truth, from {_DIAGNOSES} samples of {_DIAGNOSIS_ROWS:,} rows": pd.DataFrame(
                figures
            ),
        },
        [*claims, _conjecture(**figures[-1])],
        [
            Panel(f"Couplings of {s}", "n", ("success",), "share with the true edges", "estimator", ("coupling", s))
            for s in STRENGTHS
        ],
        [
            "The paper puts the plateau down to a violation, but a plateau is no evidence of one. When lambda falls as "
            "1 / sqrt(n), so does the noise, and the chance of a false edge tends to a constant that depends on "
            "lambda's factor, which the paper omits."
        ],
    )
