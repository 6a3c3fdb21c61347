"""A methods paragraph for a paper, from what the model and its certificate record."""

from importlib.metadata import version
from numbers import Integral
from typing import Any

import numpy as np

from parsimon.data.layout import as_input
from parsimon.estimators.display import is_along_line, rule_name
from parsimon.estimators.mixed import MixedGraphicalModel
from parsimon.penalties.analysis.penalty import Analysis
from parsimon.penalties.fused.penalty import Fused
from parsimon.penalties.group.penalty import Group
from parsimon.penalties.l1.penalty import L1
from parsimon.penalties.nuclear.penalty import Nuclear
from parsimon.penalties.owl.penalty import OSCAR, OWL, SLOPE
from parsimon.penalties.trend.penalty import Trend
from parsimon.reporting.fit import FitSummary
from parsimon.reporting.graph import GraphSummary
from parsimon.reporting.signal import SignalSummary
from parsimon.reporting.summary import Summary
from parsimon.runtime.errors import counted
from parsimon.tuning.criteria import GAMMAS

_LOSSES = {
    "squared": "half the mean squared error",
    "absolute": "the mean absolute error",
    "poisson": "the mean Poisson negative log-likelihood with a log link",
}
_CLAIMS = {
    "change point": "Support means that a stated range holds a change, not that the change is at the fitted place.",
    "boundary": "Support means that two regions differ, not that their boundary is exactly placed.",
    "component": "The number supported is a lower limit on the rank.",
}
_CLAIM = "Support shows association given the other columns, not cause."


def methods_paragraph(summary: Summary) -> str:
    model = summary.model
    fitted = _graph(summary) if isinstance(summary, GraphSummary) else _linear(summary)
    sentences = [*fitted, *_rows(summary), _alpha(model), *_accuracy(summary), *_support(summary)]
    return " ".join([*sentences, f"The analysis used parsimon {version('parsimon')}."])


def _linear(summary: FitSummary | SignalSummary) -> list[str]:
    model: Any = summary.model
    if hasattr(model, "classes_"):
        kind = "logistic" if len(model.classes_) == 2 else "multinomial"
        loss = f"the mean {kind} negative log-likelihood"
    else:
        loss = _LOSSES[model.loss] if isinstance(model.loss, str) else f"a custom loss ({type(model.loss).__name__})"
        loss += ", summed over the outputs," * (np.size(model.intercept_) > 1)
    penalty = _penalty(model)
    if getattr(model, "noise_bound", None) is None:
        aim = f"{loss} plus alpha times {penalty}"
    else:
        size = "root mean squared" if model.loss == "squared" else "mean absolute"
        aim = f"{penalty}, subject to a {size} residual of at most {model.noise_bound:g}"
    sentences = [f"We fitted {_data(summary)} by minimising {aim}."]
    if model.constraints is not None:
        rows = model.constraints
        is_sum = isinstance(rows, np.ndarray) and rows.size == len(model.coef_names_) and (rows == 1).all()
        sentences.append(f"The coefficients were {'constrained to sum to zero' if is_sum else 'linearly constrained'}.")
    if model._has_design:
        scaling = "were standardized for the penalty" if model.standardize else "were not standardized"
        sentences.append(f"The columns {scaling}, and coefficients are reported in the original units.")
        sentences.append("The intercept was not penalised." if model.fit_intercept else "There was no intercept.")
        if model._layout.levels:
            sentences.append("Each level of a categorical column had its own indicator, with no baseline.")
    return sentences


def _data(summary: FitSummary | SignalSummary) -> str:
    model = summary.model
    if isinstance(summary, SignalSummary):
        return f"a signal of {counted(len(summary.y), 'point')}"
    if model._is_completion:
        return f"a matrix with {summary.y.nnz:,} observed entries"
    if not model._has_design:
        return counted(len(model.coef_names_), "coefficient")
    return f"a linear model to {_size(summary)}"


def _size(summary: FitSummary | GraphSummary) -> str:
    rows = "" if summary.X is None else f"{counted(as_input(summary.X).shape[0], 'row')} and "
    return rows + counted(summary.model.n_features_in_, "column")


def _penalty(model: Any) -> str:
    penalty = model.penalty
    weighted = " with given weights" * (getattr(penalty, "weights", None) is not None)
    match penalty:
        case None if model._layout and model._layout.levels:
            return "a lasso penalty, under which the levels of a categorical column form one group"
        case L1(l1_ratio=ratio) if ratio < 1:
            return f"an elastic-net penalty (l1 ratio {ratio:g}){weighted}"
        case None | L1():
            return f"a lasso (l1) penalty{weighted}"
        case Group(l1_ratio=ratio, overlap=overlap):
            name = f"a sparse group lasso penalty (l1 ratio {ratio:g})" if ratio else "a group lasso penalty"
            overlaps = {"sum": ", summed over overlapping groups", "latent": ", in its latent form", None: ""}
            return f"{name}{weighted or ' with each group weighted by the root of its size'}{overlaps[overlap]}"
        case OSCAR(ratio=ratio):
            return f"an OSCAR penalty (ordered weighted l1, with weights falling linearly from {ratio:g} to 1)"
        case SLOPE(q=q):
            return f"a SLOPE penalty (ordered weighted l1, with Benjamini-Hochberg weights at q = {q:g})"
        case OWL():
            return "an ordered weighted l1 penalty with given weights"
        case Trend(order=0):
            return "a fused lasso penalty (the total size of the changes in level)"
        case Trend(order=order):
            return f"the l1 norm of differences of order {order + 1} (trend filtering, with pieces of degree {order})"
        case Fused(sparsity=sparsity):
            where = "successive coefficients" if is_along_line(penalty) else "neighbours in a grid or graph"
            return f"a fused lasso penalty on {where}" + f" (with an l1 term of weight {sparsity:g})" * bool(sparsity)
        case Nuclear():
            return "the nuclear norm of the coefficient matrix"
        case Analysis():
            return "a penalty on given linear combinations of the coefficients"
    return f"the penalty {type(penalty).__name__}"


def _graph(summary: GraphSummary) -> list[str]:
    model: Any = summary.model
    data = _size(summary)
    if getattr(model, "covariance", None):
        rows = f" from {model.n_samples:g} rows" if model.n_samples else ""
        data = f"the covariance matrix of {counted(model.n_features_in_, 'column')}{rows}"
    if isinstance(model, MixedGraphicalModel):
        likelihood = "pseudolikelihood" if model.likelihood == "pseudo" else "likelihood"
        return [
            f"We fitted a pairwise mixed graphical model to {data} ({len(model.levels_):,} categorical) by "
            f"minimising the negative log-{likelihood} plus alpha times a group lasso penalty on each pair's "
            "standardized interactions.",
            "An edge's weight is the norm of those interactions, after shrinkage.",
        ]
    penalty = "a lasso penalty on the off-diagonal entries" if model.nodes is None else "a group penalty on the blocks"
    return [
        f"We fitted a Gaussian graphical model to {data} by the graphical lasso, with {penalty} of the precision "
        f"matrix{', under given weights' * (model.weights is not None)}.",
        f"The columns were {'' if model.standardize else 'not '}standardized.",
        f"Edge weights are {'norms of blocks of ' * (model.nodes is not None)}partial correlations, after shrinkage.",
    ]


def _rows(summary: Summary) -> list[str]:
    sentences, weights = [], summary.model._sample_weight
    if summary.dropped:
        sentences.append(f"Before that, we dropped {counted(summary.dropped, 'row')} with missing values.")
    if weights is None:
        return sentences
    if absent := int(np.count_nonzero(weights == 0)):
        if isinstance(summary, SignalSummary):
            sentences.append(f"The fit filled in {counted(absent, 'point')} that had no value or no weight.")
        else:
            sentences.append(f"The fit ignored {counted(absent, 'row')} of weight 0.")
    if not np.isin(weights, (0, 1)).all():
        sentences.append(f"Rows had {'frequency' if summary.model.frequency_weights else 'relative'} weights.")
    return sentences


def _alpha(model: Any) -> str:
    if getattr(model, "noise_bound", None) is not None:
        return f"The bound corresponds to a penalty strength alpha of {model.alpha_:.4g}."
    if (rule := rule_name(model)) is None:
        return f"Alpha was fixed at {model.alpha_:.6g}."
    seed = f"seed {model.random_state}" if isinstance(model.random_state, Integral) else "no fixed seed"
    if model.alpha == "theory":
        return f"Alpha ({model.alpha_:.4g}) was set from the estimated noise level (the rule 'theory', {seed})."
    if model.alpha in GAMMAS:
        how = f"gamma = {GAMMAS[model.alpha]:g}, " * (model.alpha == "ebic") + "scored on unpenalised refits"
    elif not isinstance(model.cv, Integral | None):
        how = "on given splits"
    elif getattr(model, "_has_design", True) or model._is_completion:
        how = f"random folds, {seed}"
    else:
        how = "interleaved folds"
    return f"Alpha ({model.alpha_:.4g}) was chosen from {counted(len(model.alphas_), 'value')} by {rule} ({how})."


def _accuracy(summary: Summary) -> list[str]:
    certificate = summary.certificate
    size = "below 1e-12" if certificate.gap < 1e-12 else f"{certificate.gap:.1e}"  # any less is rounding
    if certificate.kinds["gap"] == "residual":
        gap = f"The fit's scale-free optimality residual was {size}"
    elif isinstance(summary, GraphSummary):
        gap = f"The duality gap was {size} for each variable"
    else:
        scale = "empty model's loss" if getattr(summary.model, "noise_bound", None) is None else "penalty's value"
        gap = f"The duality gap was {size} of the {scale}"
    return [f"{gap}, and the solution was {'' if certificate.unique else 'not '}shown to be unique."]


def _support(summary: Summary) -> list[str]:
    certificate = summary.certificate
    count, noun = len(certificate.supported) + len(certificate.suspects), item_noun(summary)
    if not count:
        return [f"The fit selected no {noun}, which does not show that there is no effect."]
    if certificate.untested:
        return [f"The selected structure could not be tested: {certificate.untested}."]
    return [
        f"Of {counted(count, 'selected ' + noun)}, {len(certificate.supported) or 'none'} passed tests on the same "
        f"data that aim to hold the chance of any false one to {certificate.level:g}.",
        "That level assumes independent observations and a correct form of model; it is proved only in special cases, "
        "and otherwise rests on simulations.",
        _CLAIMS.get(certificate.noun, _CLAIM),
        "Lack of support does not show that an effect is absent.",
    ]


def item_noun(summary: Summary) -> str:
    """What the certificate's items are called on a page."""
    if isinstance(summary, SignalSummary) and summary.order:
        return "knot"
    return summary.certificate.noun.replace("boundary", "boundary edge")
