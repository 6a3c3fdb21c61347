"""`compare`: from a model's settings and two groups of rows to the edges that differ."""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, chdtri

from parsimon.data.layout import as_rows, in_memory
from parsimon.estimators.base import check_estimator
from parsimon.graphs.gaussian.margins import MOST_LEVELS
from parsimon.inference.comparison.categories import mixed_contrasts
from parsimon.inference.comparison.contrasts import EdgeTests, SampledUnits, correlation_contrasts, some_of
from parsimon.inference.comparison.neighbours import neighbour_contrasts
from parsimon.inference.comparison.result import Comparison
from parsimon.inference.support.partials import partials_of
from parsimon.inference.support.rate import ErrorRate, step_up
from parsimon.runtime.errors import Unsupported, counted, listing
from parsimon.runtime.threads import thread_limit
from parsimon.runtime.types import TINY, Array, Indices, Mask

# Of the level: for the tests of single edges, and for one of their sum, which sees many small differences. The rest is
# a margin, since the far tails of both are approximate.
_FOR_EDGES, _FOR_SUM = 0.5, 0.2
_FEWEST_ROWS = 20  # in a group. With fewer, the spread of the rows' influences says too little
_ON_COARSE = (
    "Some columns have few values, and Pearson's correlations of those change with the groups' thresholds. Latent "
    "correlations do not."
)


def compare(
    model: Any, X: Any, by: Any, *, level: float = 0.05, fdr: float | None = None, sample_weight: Any = None,
    groups: Any = None, time: Any = None,
) -> Comparison:  # fmt: skip
    """Which edges of a graph differ between two groups of rows.

    Means and scales may differ freely, and with latent correlations so may thresholds.

    Parameters
    ----------
    model : GraphicalLasso or MixedGraphicalModel
        Its settings say what an edge is. It need not be fitted, and is left as it is.
    X
        The rows of both groups.
    by : array or a column's name
        Each row's group. A row that has none is left out.
    level : float
        The chance allowed that `.different` holds anything false. With `fdr`, the share of it that may be false.
    sample_weight, groups, time : array, optional
        As in `fit`, whose values are the default. If people answer in both groups, `groups` says who is who.
    """
    rate = ErrorRate.read(level, fdr)
    if not hasattr(check_estimator(model, "compare"), "to_networkx"):
        raise ValueError(f"compare takes a GraphicalLasso or a MixedGraphicalModel; got {type(model).__name__}.")
    if X is None or getattr(model, "covariance", None):
        raise ValueError("compare needs the rows of both groups, and not a covariance matrix.")
    X, _, given = as_rows(
        in_memory(X, "compare"), None, {"sample_weight": sample_weight, "groups": groups, "time": time}
    )
    with thread_limit(model.n_jobs):
        problem, X, by = _problem(model, X, by, given)
        is_mixed = hasattr(problem, "indicators")
        has_gap = pd.DataFrame(X).isna().to_numpy().any(axis=1) if is_mixed else np.zeros(len(by), bool)
        labels, rows, notes = _split(problem, by, has_gap)
        problems, pairs = [problem.on(own) for own in rows], np.argwhere(np.triu(_is_allowed(problem), 1))
        if not is_mixed:
            _refuse_constants(problems, labels)
            notes += [_ON_COARSE] * (model.correlation == "pearson" and _is_coarse(problem))
        units = _units(problems)
        try:
            found = (_of_mixed if is_mixed else _of_gaussian)(problems, pairs, units)
        except Unsupported as refusal:
            sizes = listing(f"{label!r} ({counted(len(own), 'row')})" for label, own in zip(labels, rows, strict=True))
            raise ValueError(f"The groups {sizes} cannot be compared: {refusal}.") from None
        table = _table(problem.names, found, rate)
        p_value = float(min(table["p_value"].min(), found.sum_chance / _FOR_SUM))
    first, second = (int(own.noise.counts.sum()) for own in problems)
    return Comparison(
        by=getattr(by, "name", None), groups=labels, rows=(first, second), nodes=list(problem.names), differences=table,
        p_value=p_value, level=level, fdr=fdr, measure="standardized coupling" if is_mixed else "partial correlation",
        notes=[*notes, *found.notes, _assumption(problems, units)],
    )  # fmt: skip


class _PairTests(NamedTuple):
    parts: list[EdgeTests]
    pairs: int  # that share the level
    sum_chance: float
    notes: Sequence[str] = ()


def _of_gaussian(problems: Sequence[Any], pairs: Indices, units: SampledUnits) -> _PairTests:
    try:
        parts = [correlation_contrasts(list(map(partials_of, problems)), pairs, units)]
    except Unsupported as refusal:
        if not (parts := list(neighbour_contrasts(problems, pairs, units))):
            raise
        note = (
            f"Only each pair's neighbours were held fixed, and only the likeliest {len(parts):,} of {len(pairs):,} "
            f"pairs were tested: in a group, {refusal}. A neighbour that was missed can make another edge differ."
        )
        return _PairTests(parts, len(pairs), 1.0, [note])
    return _PairTests(parts, len(pairs), _sum_test(parts))


def _of_mixed(problems: Sequence[Any], pairs: Indices, units: SampledUnits) -> _PairTests:
    if not (parts := list(mixed_contrasts(problems, pairs, units))):
        raise Unsupported("no two columns vary enough in both")
    untested = len(pairs) - (count := len(_joined(parts, "pairs")))
    note = f"Not compared: {counted(untested, 'pair')}, for a column that hardly varies in a group or has many levels."
    return _PairTests(parts, count, _sum_test(parts), [note] * bool(untested))


def _problem(model: Any, X: Any, by: Any, given: dict[str, Any]) -> tuple[Any, Any, Any]:
    """With X and `by`, once a column that names the groups has left X."""
    if np.ndim(by) == 0:
        if by not in getattr(X, "columns", ()):
            raise ValueError(f"by must have a label for each row, or name a column of X; X has no column {by!r}.")
        if isinstance(named := getattr(model, "categorical", None), list) and by in named:
            model = copy(model).set_params(categorical=[name for name in named if name != by])
        X, by = X.drop(columns=[by]), X[by]
    if np.ndim(by) != 1 or len(by) != X.shape[0]:
        raise ValueError(f"by must have one label for each of the {X.shape[0]:,} rows; it has shape {np.shape(by)}.")
    if X.shape[1] < 2:
        raise ValueError("A graph needs at least 2 columns.")
    is_its_own = getattr(model, "n_features_in_", None) == X.shape[1]
    return model.restored_problem(X, **given) if is_its_own else model.problem(X, **model.remembered(given)), X, by


def _split(problem: Any, by: Any, has_gap: Mask) -> tuple[tuple[Any, Any], list[Indices], list[str]]:
    """The two labels in their order, each one's rows, and notes on the others."""
    labels = pd.Categorical(by if isinstance(by, pd.Series | pd.Categorical) else pd.Series(list(by)))
    is_used = problem.data.weights > 0
    present = np.unique(labels.codes[is_used & (labels.codes >= 0)])
    names = [
        int(name) if isinstance(name, float) and name.is_integer() else name
        for name in labels.categories[present].tolist()
    ]
    if len(names) != 2:
        advice = " Compare two at a time: a row whose label is missing is left out." * (len(names) > 2)
        raise ValueError(
            f"compare needs two groups, but by has {len(names)}: {listing(map(repr, names)) or 'none'}.{advice}"
        )
    rows = [np.flatnonzero((labels.codes == code) & is_used & ~has_gap) for code in present]
    left_out = {"with no group": labels.codes < 0, "with a gap": (labels.codes >= 0) & has_gap}
    notes = [
        f"Left out: {counted(count, 'row')} {why}."
        for why, which in left_out.items()
        if (count := int((which & is_used).sum()))
    ]
    for name, own in zip(names, rows, strict=True):
        if (count := problem.data.weights[own].sum() if problem.data.are_counts else len(own)) < _FEWEST_ROWS:
            has = counted(int(count), "complete row" if has_gap.any() else "row")
            raise ValueError(f"Group {name!r} has {has}, but a comparison needs at least {_FEWEST_ROWS} in each.")
    return (names[0], names[1]), rows, notes


def _is_allowed(problem: Any) -> Any:
    return np.ones((len(problem.names),) * 2, bool) if problem.edge_weights is None else problem.edge_weights < np.inf


def _refuse_constants(problems: Sequence[Any], labels: Sequence[Any]) -> None:
    for problem, label in zip(problems, labels, strict=True):
        if constant := [problem.variables[column] for column in np.flatnonzero(~(problem.spreads() > 0))]:
            names = listing(map(repr, constant))
            raise ValueError(f"In group {label!r}, nothing varies in {names}, so it has no edges there. Leave it out.")


def _is_coarse(problem: Any) -> bool:
    return bool((pd.DataFrame(problem.values[problem.used]).nunique() <= MOST_LEVELS).any())


def _units(problems: Sequence[Any]) -> SampledUnits:
    both = problems[0].data.take(np.concatenate([problem.used for problem in problems]))
    if both.groups is not None:
        labels = pd.factorize(both.groups)[0]
    elif "time" in both.row_values:
        labels = both.schedule.stretches
    else:
        labels = np.arange(both.size)
    return SampledUnits(np.split(labels, [len(problems[0].used)]), int(labels.max()) + 1)


def _assumption(problems: Sequence[Any], units: SampledUnits) -> str:
    kinds = sorted({problem.evident_noise.whitening.kind for problem in problems} - {"independent"})
    allowed = [f"{kind} dependence" for kind in kinds] + ["what the two groups' rows share"] * units.are_shared
    return f"The tests allow for {listing(allowed)}." if allowed else "The tests take the rows to be independent."


def _adjusted(chances: Array, count: int, rate: ErrorRate) -> Array:
    """By Bonferroni's rule among so many pairs, or by Benjamini and Hochberg's."""
    shares = step_up(chances) if rate.is_fdr else chances
    return (shares * count / _FOR_EDGES).clip(max=1)


def _joined(parts: Sequence[EdgeTests], field: str, axis: int = 0) -> Any:
    return np.concatenate([getattr(part, field) for part in parts], axis=axis)


def _table(nodes: Sequence[Any], found: _PairTests, rate: ErrorRate) -> pd.DataFrame:
    parts, names = found.parts, pd.Index(nodes, tupleize_cols=False)
    pairs, chances = _joined(parts, "pairs"), _joined(parts, "chances")
    adjusted = _adjusted(chances, found.pairs, rate)
    is_different = adjusted <= rate.level
    tail = _FOR_EDGES * rate.interval_tail(found.pairs, int(is_different.sum()))
    table = pd.DataFrame({"source": names[pairs[:, 0]], "target": names[pairs[:, 1]]})
    table[["first", "second", "difference"]] = _joined(parts, "sizes", 1).T
    table[["lower", "upper"]] = np.hstack([part.ends(tail) for part in parts]).T
    table["p_value"], table["different"] = adjusted, is_different
    table["linked"] = is_different | (_adjusted(2 * _joined(parts, "own_chances"), found.pairs, rate) <= rate.level)
    table["signed"] = _joined(parts, "dimensions") == 1
    return table.iloc[np.argsort(chances, kind="stable")].reset_index(drop=True)


def _sum_test(parts: Sequence[EdgeTests]) -> float:
    """Of the sum of the edges' chi-squares, by Satterthwaite's approximation for correlated ones.

    Noise in the sample's correlations adds to the variance, so the test is cautious where the rows are few.
    """
    dimensions, sample = _joined(parts, "dimensions"), _joined(parts, "influences")
    sample = sample[some_of(len(sample))]
    sample /= np.linalg.norm(sample, axis=1, keepdims=True) + TINY
    count, mean = len(sample), dimensions.sum()
    overlap = (np.square(sample @ sample.T).sum() - count) / max(count * (count - 1), 1)
    scale = 1 + (mean - 1) * max(overlap, 0)
    return float(chdtrc(mean / scale, chdtri(dimensions, _joined(parts, "chances").clip(TINY)).sum() / scale))
