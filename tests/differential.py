"""Random fits on awkward designs, checked against CVXPY. `python tests/differential.py 0 2000` runs those seeds."""

import sys
import time
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import oracle
import scipy.sparse as sp
from scipy.special import logsumexp, xlogy
from sklearn.exceptions import ConvergenceWarning

import parsimon as pm

LOSSES = ["squared", "squared", "absolute", "logistic", "poisson", "multinomial"]
PENALTIES = ["l1", "weighted", "net", "owl", "group", "sparse group", "sum", "fused", "graph", "trend", "D", "nuclear"]
FLAWS = ["copies", "constant", "offset", "scales"]
CONSTRAINTS = [None, None, "sum", "affine", "several"]
STORAGES = {"rows": np.ascontiguousarray, "columns": np.asfortranarray, "sparse": sp.csr_array}
EPS = np.finfo(float).eps


@dataclass
class Differences:
    D: np.ndarray

    def __call__(self, coef):
        return cp.sum(cp.abs(self.D @ coef))


def draw_penalty(rng, kind, p, outputs):
    """Ours, and the same as a CVXPY expression of a (p, outputs) matrix."""
    groups = [part.tolist() for part in np.array_split(rng.permutation(p), max(2, p // 3))]
    if kind == "l1":
        return pm.L1(), oracle.l1()
    if kind == "weighted":
        weights = rng.uniform(0.2, 3, p)
        return pm.L1(weights), oracle.l1(weights)
    if kind == "net":
        return pm.L1(l1_ratio=0.5), oracle.l1(ratio=0.5)
    if kind == "owl":
        weights = np.sort(rng.uniform(0.5, 2, p * outputs))[::-1]
        return pm.OWL(weights), oracle.owl(weights)
    if kind in ("group", "sparse group"):
        ratio = 0.3 * (kind != "group")
        return pm.Group(groups, l1_ratio=ratio), oracle.group(groups, ratio=ratio)
    if kind == "sum":
        groups[0] = [*groups[0], groups[1][0]]
        return pm.Group(groups, overlap="sum"), oracle.group(groups)
    if kind == "nuclear":
        if outputs > 1:
            return pm.Nuclear(), cp.normNuc
        return pm.Nuclear((2, p // 2)), lambda coef: cp.normNuc(cp.reshape(coef, (2, p // 2), order="C"))
    identity = np.eye(p)
    if kind == "fused":
        sparsity = rng.choice([0.0, 0.5])
        penalty, D = pm.Fused(sparsity=sparsity), np.vstack([np.diff(identity, axis=0), sparsity * identity])
    elif kind == "graph":
        edges = np.array([(j, rng.integers(j)) for j in range(1, p)] + [(0, p - 1)])
        penalty, D = pm.Fused(edges), identity[edges[:, 0]] - identity[edges[:, 1]]
    elif kind == "trend":
        penalty, D = pm.Trend(1), np.diff(identity, 2, axis=0)
    else:
        D = rng.normal(size=(p + rng.integers(-1, 4), p)).round(1)
        penalty = pm.Analysis(D)
    return penalty, Differences(D)


def spoil(rng, X, flaws):
    p = X.shape[1]
    if "scales" in flaws:
        X *= 10 ** rng.uniform(-6, 6, p)
    if "offset" in flaws:
        for j in rng.choice(p, rng.integers(1, 3), replace=False):
            X[:, j] = 1e9 + X[:, j] / X[:, j].std() * 10 ** rng.uniform(0, 7)  # such as a timestamp
    if "copies" in flaws:
        source, copy = rng.choice(p, 2, replace=False)
        X[:, copy] = X[:, source]
    if "constant" in flaws:
        X[:, rng.integers(p)] = rng.choice([0.0, 1.0, 2026.0])
    return X


def draw_constraints(rng, kind, p):
    if kind == "sum":
        return np.ones((1, p)), np.zeros(1)
    if kind == "affine":
        return np.ones((1, p)), np.ones(1)
    return rng.normal(size=(2, p)).round(1), rng.normal(size=2) * rng.integers(2)


@dataclass
class Case:
    seed: int

    def __post_init__(self):
        rng = np.random.default_rng([self.seed, 2027])
        self.loss, self.kind = rng.choice(LOSSES).item(), rng.choice(PENALTIES).item()
        n, p = rng.choice([20, 40, 100]), rng.choice([4, 8, 12, 30])
        X, self.y = oracle.simulate(rng, self.loss, n, p, density=rng.choice([1.0, 1.0, 0.6]))
        self.flaws = [flaw for flaw in FLAWS if rng.random() < 0.35]
        self.X, self.storage = spoil(rng, X, self.flaws), rng.choice(list(STORAGES)).item()
        self.weights = rng.uniform(0.2, 3, n) if rng.random() < 0.3 else None
        self.intercept, self.standardize = bool(rng.random() < 0.8), bool(rng.random() < 0.25)
        self.outputs = 3 if self.loss == "multinomial" else 1
        if self.loss in ("squared", "absolute") and self.seed % 5 == 0:
            self.y, self.outputs = np.column_stack([self.y, self.y[::-1] + self.y]), 2
        self.penalty, self.expression = draw_penalty(rng, self.kind, p, self.outputs)
        self.bound = CONSTRAINTS[rng.integers(len(CONSTRAINTS))]
        self.constraints = None if self.bound is None else draw_constraints(rng, self.bound, p)
        self.alpha = 10 ** rng.uniform(-2.5, 0)
        if rng.random() < 0.3 and not self.standardize:  # where only the large columns enter
            self.alpha *= np.quantile(self.X.std(axis=0), 0.8) or 1.0

    def __str__(self):
        options = ["weights"] * (self.weights is not None) + ["standardize"] * self.standardize
        options += ["no intercept"] * (not self.intercept) + [f"C={self.bound}"] * (self.bound is not None)
        return ", ".join(map(str, [self.seed, self.loss, self.kind, self.X.shape, self.storage, *self.flaws, *options]))

    def fit(self):
        return pm.path(
            STORAGES[self.storage](self.X),
            self.y,
            penalty=self.penalty,
            loss=self.loss,
            alphas=[self.alpha],
            constraints=self.constraints,
            fit_intercept=self.intercept,
            standardize=self.standardize,
            sample_weight=self.weights,
        )


class Reference:
    """The documented objective. CVXPY gets it in centred columns of one size, where it is at its most accurate."""

    def __init__(self, case):
        self.case, X = case, case.X
        weights = np.ones(len(X)) if case.weights is None else case.weights
        self.weights = weights / weights.sum()
        self.is_constant = np.ptp(X, axis=0) == 0
        mean = X[0] + self.weights @ (X - X[0])
        sd = np.sqrt(self.weights @ (X - mean) ** 2)
        self.factors = sd if case.standardize else np.ones(len(sd))
        self.shift = mean * case.intercept
        self.targets = np.eye(3)[case.y] if case.loss == "multinomial" else case.y.reshape(len(X), -1) * 1.0

    def loss(self, eta):
        y = self.targets
        rows = {
            "squared": lambda: (y - eta) ** 2 / 2,
            "absolute": lambda: abs(y - eta),
            "logistic": lambda: np.logaddexp(0, eta * (1 - 2 * y)),
            "poisson": lambda: np.exp(np.minimum(eta, 300)) - y * eta - y + xlogy(y, y),
            "multinomial": lambda: y * (logsumexp(eta, axis=1, keepdims=True) - eta),
        }
        return self.weights @ rows[self.case.loss]().sum(axis=1)

    def objective(self, coef, intercept):
        """Its value, and how much of that the rounding of the coefficients may explain."""
        X = self.case.X
        eta = X.astype(np.longdouble) @ coef + intercept
        eta = (eta - eta[:, :1] * (self.case.loss == "multinomial")).astype(float)
        penalty = self.case.alpha * self.case.expression(cp.Constant(self.factors[:, None] * coef)).value
        blur = 4 * EPS * (abs(X) @ abs(coef) + abs(intercept))
        rounding = (
            abs(self.loss(eta + blur) - self.loss(eta)) + (blur if self.case.loss == "absolute" else blur**2).max()
        )
        return self.loss(eta) + penalty, rounding

    def solve(self):
        """A feasible point near the best, or None if CVXPY finds none."""
        case = self.case
        centred = case.X - self.shift
        sizes = np.sqrt(self.weights @ centred**2)
        sizes = np.maximum(sizes, case.alpha * self.factors) + (sizes + self.factors == 0)
        problem = oracle.Oracle(
            centred / sizes, case.y, case.loss, cp.sum, weights=self.weights, intercept=case.intercept
        )
        penalty = case.expression(cp.multiply((self.factors / sizes)[:, None], problem.coef))
        rows, right = self.constraints()
        rows = rows / sizes
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        rows, right = rows / lengths, right[:, None] / lengths
        program = cp.Problem(
            cp.Minimize(problem.loss + case.alpha * penalty), [rows @ problem.coef == right][: len(rows)]
        )
        for tol in (1e-10, 1e-8, 1e-6):
            with suppress(cp.SolverError), warnings.catch_warnings(action="ignore"):
                program.solve("CLARABEL", tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol)
                break
        if (values := problem.coef.value) is None:
            return None
        for _ in range(2):
            values = values - np.linalg.lstsq(rows, rows @ values - right)[0]
        coef = values / sizes[:, None]
        coef[self.is_constant & case.standardize] = 0.0
        if self.violation(coef) > 1e-13:
            return None
        return coef, problem.intercept.value[0] - self.shift @ coef if case.intercept else np.zeros(case.outputs)

    def constraints(self):
        """The user's, and the manual's rule that a constant column gets 0 under `standardize`."""
        p = len(self.factors)
        rows, right = self.case.constraints or (np.empty((0, p)), np.empty(0))
        pinned = np.eye(p)[self.is_constant & self.case.standardize]
        return np.vstack([rows, pinned]), np.append(right, np.zeros(len(pinned)))

    def violation(self, coef):
        rows, right = self.constraints()
        sizes = abs(rows).max(axis=1, keepdims=True) * abs(coef).sum() + 1e-300
        return (abs(rows @ coef - right[:, None]) / sizes).max(initial=0)

    def scale(self):
        """No empty model has a larger loss."""
        return self.loss(np.zeros(self.targets.shape))


def is_pinned(case):
    """Whether each direction changes the predictions, the penalty or a constraint. Exact, modulo a prime."""
    n, p = case.X.shape
    rows = np.vstack([case.expression.D, Reference(case).constraints()[0]])
    matrix = np.block([[case.X, np.ones((n, 1))], [rows, np.zeros((len(rows), 1))]])[:, : p + case.intercept]
    prime = 2**61 - 1
    left = [[a * pow(b, -1, prime) % prime for a, b in map(float.as_integer_ratio, row)] for row in matrix.tolist()]
    for j in range(matrix.shape[1]):
        if (pivot := next((row for row in left if row[j]), None)) is None:
            return False
        left = [[(a * pivot[j] - b * row[j]) % prime for a, b in zip(row, pivot, strict=True)] for row in left]
    return True


def check(case):
    """What went wrong, if anything, and the seconds that the fit took."""
    start = time.process_time()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", ConvergenceWarning)
            path = case.fit()
    except ValueError as error:
        is_ill_posed = "(separation)" in str(error) or ("pins down" in str(error) and not is_pinned(case))
        return "refused" if is_ill_posed else f"error: {error}", time.process_time() - start
    seconds, reference = time.process_time() - start, Reference(case)
    coef, gap = path.coefs[0].reshape(-1, case.outputs), path.gaps[0]
    if not gap <= 1e-8:
        return f"short: a gap of {gap:.1e}", seconds
    if (violation := reference.violation(coef)) > 1e-12:
        return f"infeasible: by {violation:.1e}", seconds
    if (best := reference.solve()) is None:
        return "unchecked", seconds
    (ours, our_rounding), (theirs, their_rounding) = (
        reference.objective(coef, path.intercepts[0]),
        reference.objective(*best),
    )
    scale = max(reference.scale(), theirs)
    if ours - theirs > (gap + 1e-9) * scale + our_rounding + their_rounding:
        return f"exceeds: {(ours - theirs) / scale:.1e} above CVXPY, with a gap of {gap:.1e}", seconds
    return "agrees", seconds


if __name__ == "__main__":
    outcomes, slowest = Counter(), 0.0
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        outcome, seconds = check(case := Case(seed))
        outcomes[outcome.partition(":")[0]] += 1
        slowest = max(slowest, seconds)
        if ":" in outcome or seconds > 2:
            print(f"{case}: {outcome}, {seconds:.1f} s", flush=True)
    print(dict(outcomes), f"slowest {slowest:.1f} s")
