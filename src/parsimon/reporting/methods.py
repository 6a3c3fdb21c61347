"""A methods paragraph for a paper, from what the model and its certificate record."""

from importlib.metadata import version
from numbers import Integral
from typing import Any

import numpy as np

from parsimon.data.layout import as_input
from parsimon.estimators.display import noise_bound, presentation_of, rule_name
from parsimon.reporting.common import Summary
from parsimon.runtime.errors import counted, listing
from parsimon.tuning.criteria import GAMMAS

_ROUNDING = 1e-12  # a gap below this is no more than rounding
_CLAIMS = {  # by the certificate's noun
    "change point": "Support means that a stated range holds a change, not that the change is at the fitted place.",
    "boundary": "Support means that two regions differ, not that their boundary is exactly placed.",
    "component": "The number supported is a lower limit on the rank.",
}
_CLAIM = "Support shows association given the other columns, not cause."


def methods_paragraph(summary: Summary) -> str:
    sentences = [*summary.fitting(), *_rows(summary), _alpha(summary.model), _exactness(summary)]
    sentences += [*summary.evaluating(), *_support(summary)]
    return " ".join([*sentences, f"The analysis used parsimon {version('parsimon')}."])


def data_size(summary: Summary) -> str:
    rows = as_input(summary.X).shape[0]
    return f"{counted(rows, 'row')} and {counted(summary.model.n_features_in_, 'column')}"


def linear_sentences(model: Any, data: str, level: str = "") -> list[str]:
    """`level` is a sentence on what stands in the intercept's place, if anything does."""
    result, constraints = model.result_, model.constraints
    sentences = [f"We fitted {data} by minimising {_objective(model)}."]
    if constraints is not None:
        is_one_row = isinstance(constraints, np.ndarray) and constraints.size == len(result.others.features)
        how = "constrained to sum to zero" if is_one_row and (constraints == 1).all() else "linearly constrained"
        sentences.append(f"The coefficients were {how}.")
    if model.bounds is not None:
        sentences.append("The coefficients were kept within given bounds.")
    if result.adjusted:
        names = listing(result.others.labels(result.adjusted), len(result.adjusted))
        sentences.append(f"We adjusted for {names}, without a penalty or a test.")
    if model.max_features is not None:
        sentences.append(f"The fit could select at most {model.max_features:,} items.")
    if "offset" in result.row_values:
        sentences.append("The linear predictor included a given offset for each row.")
    if result.has_design:
        scaling = "were standardized for the penalty" if model.standardize else "were not standardized"
        sentences.append(f"The columns {scaling}, and coefficients are reported in the original units.")
        intercept = "The intercept was not penalised." if model.fit_intercept else "There was no intercept."
        sentences.append(level or intercept)
        if result.layout.levels:
            sentences.append("In the penalised fit, each level of a categorical column had its own indicator.")
    return sentences


def _objective(model: Any) -> str:
    result, penalty = model.result_, presentation_of(model).description()
    if (bound := noise_bound(model)) is not None:
        size = "root mean squared" if result.loss.is_quadratic else "mean absolute"
        return f"{penalty}, subject to a {size} residual of at most {bound:g}"
    loss = result.loss.description
    if result.outputs > 1 and result.classes is None:
        loss += ", summed over the outputs,"
    return f"{loss} plus alpha times {penalty}"


def _rows(summary: Summary) -> list[str]:
    sentences = []
    if summary.dropped:
        sentences.append(f"Before that, we dropped {counted(summary.dropped, 'row')} with missing values.")
    if summary.filled:
        sentences.append(
            f"The fit filled {counted(summary.filled, 'missing cell')} with the means of their columns, which each "
            "fold took from its own training rows."
        )
    if (weights := summary.result.row_values.get("sample_weight")) is None:
        return sentences
    if absent := int(np.count_nonzero(weights == 0)):
        sentence, noun = summary.weightless
        sentences.append(sentence.format(counted(absent, noun)))
    if not np.isin(weights, (0, 1)).all():
        sentences.append(f"Rows had {'frequency' if summary.model.frequency_weights else 'relative'} weights.")
    return sentences


def _alpha(model: Any) -> str:
    result = model.result_
    if noise_bound(model) is not None:
        return f"The bound corresponds to a penalty strength alpha of {result.alpha:.4g}."
    if (rule := rule_name(model)) is None:
        if result.alpha != model.alpha and model.max_features is not None:
            return f"Alpha was raised from {model.alpha:.6g} to {result.alpha:.6g}, to meet that limit."
        return f"Alpha was fixed at {result.alpha:.6g}."
    seed = f"seed {model.random_state}" if isinstance(model.random_state, Integral) else "no fixed seed"
    allowing = "" if result.dependence == "independent" else f", allowing for {result.dependence} rows"
    if model.rule == "suited":
        return f"Alpha ({result.alpha:.4g}) was set to keep out the noise around {rule}."
    if model.rule == "evident":
        return f"Alpha ({result.alpha:.4g}) was chosen by {rule}{allowing}."
    if model.alpha == "theory":
        return (
            f"Alpha ({result.alpha:.4g}) was set from the estimated noise level (the rule 'theory', {seed}){allowing}."
        )
    if model.alpha == "bic":
        how = f"scored on unpenalised refits{allowing}"
    elif model.rule in GAMMAS:
        how = f"gamma = {GAMMAS[model.rule]:g}, scored on unpenalised refits{allowing}"
    elif not isinstance(model.cv, Integral | None):
        how = "on given splits"
    elif result.kind == "signal":
        how = "interleaved folds"
    elif result.dependence == "serial":
        how = "folds that are blocks of time"
    else:
        how = f"random folds{' of whole clusters' * (result.dependence == 'clustered')}, {seed}"
    return f"Alpha ({result.alpha:.4g}) was chosen from {counted(len(result.alphas), 'value')} by {rule} ({how})."


def _exactness(summary: Summary) -> str:
    certificate = summary.certificate
    size = f"below {_ROUNDING:g}" if certificate.gap < _ROUNDING else f"{certificate.gap:.1e}"
    if certificate.kinds["gap"] == "residual":
        gap = f"The fit's scale-free optimality residual was {size}"
    elif noise_bound(summary.model) is None:
        gap = f"The duality gap was {size} {summary.gap_scale}"
    else:
        gap = f"The duality gap was {size} of the penalty's value"
    return f"{gap}, and the solution was {'' if certificate.unique else 'not '}shown to be unique."


def _support(summary: Summary) -> list[str]:
    certificate = summary.certificate
    count, noun = len(certificate.supported) + len(certificate.suspects), summary.noun
    if not count:
        return [f"The fit selected no {noun}, which does not show that there is no effect."]
    if certificate.untested:
        return [f"The selected structure could not be tested: {certificate.untested}."]
    further = []
    if certificate.twins:
        sets = counted(len(certificate.twins), "set")
        further.append(f"The data also pointed to {sets} of similar {noun}s, without showing which member matters.")
    if certificate.effect_rows:
        further.append(f"Sizes are {certificate.effects_caption[0].lower()}{certificate.effects_caption[1:]}")
    return [
        f"Of {counted(count, 'selected ' + noun)}, {len(certificate.supported) or 'none'} passed tests on the same "
        f"data that aim to hold {summary.aim}.",
        certificate.assumption,
        "That rate assumes a correct form of model; it is proved only in special cases, "
        "and otherwise rests on simulations.",
        *further,
        _CLAIMS.get(certificate.noun, _CLAIM),
        "Lack of support does not show that an effect is absent.",
    ]
