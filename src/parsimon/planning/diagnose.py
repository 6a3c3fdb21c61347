"""`diagnose`: whether a design lets a penalty find a supposed truth, and from how much data."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from parsimon.data.data import Data
from parsimon.data.layout import as_input, read_design
from parsimon.engine.composite import Composite
from parsimon.engine.gram_objective import GramHessian
from parsimon.estimators.graph_base import GraphModel
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.losses import LOSSES
from parsimon.losses.base import Loss
from parsimon.losses.cox import Cox
from parsimon.penalties.nuclear.penalty import Nuclear
from parsimon.planning.diagnosis import Diagnosis
from parsimon.planning.examine import examine
from parsimon.planning.family import QUICK, THOROUGH, Budget
from parsimon.planning.graph import diagnose_supposed_graph
from parsimon.planning.hessian import hessian_of
from parsimon.planning.losses import with_loss
from parsimon.planning.supposed import finite_array, in_solver_units, read_truth, semidefinite
from parsimon.planning.window import Conditions, everywhere
from parsimon.problems.inputs import Settings, as_loss, make_problem
from parsimon.quadratic.products import HessianOperator
from parsimon.runtime.errors import check_choice, check_number
from parsimon.runtime.types import Array, Indices

__all__ = ["Diagnosis", "diagnose", "diagnose_face"]

_ROWS_FOR_MEANS = 20  # with fewer, chance alone takes a mean past its standard deviation


def diagnose(
    coef: Any,
    X: Any = None,
    *,
    penalty: Any = None,
    hessian: Any = None,
    constraints: Any = None,
    graph: GraphModel | None = None,
    loss: Any = "squared",
    fit_intercept: bool = False,
    intercept: Any = 0.0,
    standardize: bool = False,
    sample_weight: Any = None,
    offset: Any = None,
    noise: float | None = None,
    n_samples: float | None = None,
    level: float = 0.05,
    score_norm: float | None = None,
    lipschitz: float | None = None,
) -> Diagnosis:
    """Say whether the penalty would find this structure, were it the truth. See docs/planning.md.

    Parameters
    ----------
    coef : array, mapping or fitted estimator
        The supposed truth, shaped like `coef_`, or a mapping from column names, where the rest are 0. A fitted
        estimator stands for its coefficients and its settings.
    X : matrix, optional
        The design. With neither X nor `hessian`, it is the identity, as for a signal.
    hessian : matrix, optional
        In place of X: the loss's Hessian at the truth, which for least squares is `X.T @ X / n`.
    penalty, constraints, loss, fit_intercept, standardize, sample_weight, offset
        As in `path`. The columns are centred only if `fit_intercept` is true.
    graph : GraphicalLasso or MixedGraphicalModel, optional
        The graph estimator that would be fitted. `coef` is then the true precision matrix, or the mixed model's
        couplings, with rows of data as X.
    intercept : float or array
        The true intercept, on which the Hessian of a logistic, multinomial or Poisson loss depends. For a mixed
        graph, the fields.
    noise : float, optional
        For least squares, the noise's standard deviation. Without it there is no window of alpha.
    n_samples : float, optional
        The sample size to plan for. The default is what the rows of X are worth, with their weights.
    level : float
        The probability with which the guarantees may fail.
    score_norm, lipschitz : float, optional
        Your own bounds on the dual norm of the gradient at the truth, and on the Hessian's Lipschitz constant. With
        `lipschitz`, the strong convexity at the truth is taken to hold around it.
    """
    conditions = Conditions(
        balls=None if lipschitz is None else everywhere(check_number("lipschitz", lipschitz)),
        sigma=None if noise is None else check_number("noise", noise),
        samples=math.nan if n_samples is None else check_number("n_samples", n_samples, strict=True),
        level=check_number("level", level, 0, 1, strict=True),
        score_norm=None if score_norm is None else check_number("score_norm", score_norm),
    )
    if isinstance(coef, GraphModel) or graph is not None:
        if any(option is not None for option in (penalty, hessian, constraints, noise)):
            raise ValueError("A graph has its own penalty, Hessian and noise, and takes no constraints.")
        return diagnose_supposed_graph(coef, X, graph, intercept, sample_weight, conditions)
    are_counts, row_values = False, {"sample_weight": sample_weight, "offset": offset}
    if isinstance(coef, SparseLinearModel):
        check_is_fitted(model := coef)
        if penalty is not None or constraints is not None or hessian is not None:
            raise ValueError("A fitted estimator brings its own penalty and constraints, and needs X, not hessian.")
        if (X is None) == model.result_.has_design or (X is None and hasattr(model.structure_, "rank")):
            raise ValueError("Give X just if the model was fitted with one. Matrix completion has no design to judge.")
        if model.bounds is not None or model.result_.adjusted:
            raise ValueError("diagnose takes no model with bounds or adjust. Under adjust, see certify's diagnosis.")
        coef, intercept, penalty, constraints = model.coef_, model.intercept_, model.penalty, model.constraints
        loss, row_values["offset"] = model.result_.loss, model.remembered({"offset": offset}).get("offset")
        fit_intercept, standardize, are_counts = model.fit_intercept, model.standardize, model.frequency_weights
    if getattr(loss, "name", loss) == Cox.name:
        raise ValueError("Under Cox's model the Hessian depends on the times. See certify(model, X, y).diagnosis.")
    if not hasattr(loss, "sample"):
        check_choice("loss", getattr(loss, "name", loss), LOSSES)
    loss = as_loss(loss)
    if noise is not None and not loss.is_quadratic:
        raise ValueError(f"noise is for least squares; under the {loss.name} loss, diagnose has no use for it.")
    if hessian is not None:
        if X is not None or fit_intercept or standardize or sample_weight is not None or not loss.is_quadratic:
            raise ValueError("hessian replaces X, loss, fit_intercept, standardize and sample_weight: give it alone.")
        if noise is not None and n_samples is None:
            raise ValueError("With hessian, noise needs n_samples.")
        gram = semidefinite("hessian", hessian)
        X = hessian if hasattr(hessian, "columns") else gram  # it has the right columns, and the right null space
        if isinstance(penalty, Nuclear) and np.size(coef) == len(gram):
            coef, gram, penalty = _as_multivariate(coef, gram, penalty)
            X = gram
    layout = None if X is None else read_design(X := as_input(X))[1]
    truth = read_truth(coef, layout.names if layout else None, penalty)
    y = _any_target(loss, len(truth) if X is None else X.shape[0], truth.shape[1], sample_weight)
    settings = Settings(penalty, loss, fit_intercept, standardize, constraints, are_counts)
    supposed = make_problem(X, y, settings, row_values, is_general=True)
    problem, levels = supposed.engine, finite_array("intercept", np.atleast_1d(intercept))
    if levels.shape not in ((1,), truth.shape[1:]) or (levels.any() and not fit_intercept):
        raise ValueError("intercept must be one number, or one for each output, and needs fit_intercept=True.")
    flat = in_solver_units(supposed, truth, np.broadcast_to(levels, truth.shape[1]))
    if hessian is None and n_samples is None:
        conditions = replace(conditions, samples=supposed.observations)
    given = None if hessian is None else GramHessian.of(gram, truth.shape[1])
    found = _diagnose(problem, flat, supposed.names, THOROUGH, with_loss(conditions, problem, flat), given)
    if X is not None and hessian is None and not fit_intercept and _is_off_centre(supposed.data):
        found.notes.append("The columns were not centred. If the model has an intercept, pass fit_intercept=True.")
    return found


def _is_off_centre(data: Data) -> bool:
    if len(data.rows) < max(data.size, _ROWS_FOR_MEANS):
        return False
    centre, _, spread = data.matrix.summarise(data.weights, True)
    return bool((np.abs(centre) > spread).any())


def diagnose_face(problem: Composite, coef: Array, names: Sequence[Any] | None = None) -> Diagnosis:
    """For the face of `coef`, which is flat and in the solver's units. A costly figure is left unavailable.

    At a fitted structure a pass is circular: the fit has absorbed the very variables that would break the condition.
    """
    is_quadratic = problem.loss.is_quadratic
    conditions = Conditions(everywhere(0.0) if is_quadratic else None, is_quadratic=is_quadratic)
    columns = range(int(problem.features[-1]) + 1 - problem.units.intercept)
    return _diagnose(problem, coef, columns if names is None else names, QUICK, conditions)


def _diagnose(
    problem: Composite, coef: Array, names: Sequence[Any], budget: Budget, conditions: Conditions,
    hessian: HessianOperator | None = None,
) -> Diagnosis:  # fmt: skip
    def name(coords: Indices) -> list[Any]:
        return [names[j] if j < len(names) else "the intercept" for j in problem.features[coords].tolist()]

    classes = problem.loss.outputs * problem.loss.is_shift_invariant
    found = examine(problem.term, coef, hessian or hessian_of(problem, coef), name, budget, conditions, classes)
    if problem.loss.is_quadratic or not problem.loss.is_residual:
        return found
    found.notes.append(
        f"The {problem.loss.name} loss has no Hessian apart from the noise. That of least squares stands in: in the "
        "limit the two differ by a factor, if the noise has one density in every row."
    )
    kinds = {key: kind if kind == "unavailable" else "estimate" for key, kind in found.kinds.items()}
    return replace(found, kinds=kinds)


def _any_target(loss: Loss, rows: int, outputs: int, sample_weight: Any) -> Array:
    """The Hessian does not depend on y, but a problem needs one that suits its loss."""
    if loss.stand_in() is not None and not loss.is_residual:
        raise ValueError(f"diagnose has no y to estimate from, so give the {loss.name} loss with its parameter.")
    if not loss.for_classes:
        return np.ones(rows if outputs == 1 else (rows, outputs))
    if loss.is_shift_invariant == (outputs == 1):
        raise ValueError("coef needs one row for the logistic loss, and a row for each class for the multinomial.")
    is_kept = np.ones(rows, dtype=bool) if np.shape(sample_weight) != (rows,) else np.asarray(sample_weight) != 0
    return is_kept.cumsum() % max(outputs, 2)


def _as_multivariate(coef: Any, gram: Array, penalty: Nuclear) -> tuple[Array, Array, Nuclear]:
    """A Hessian over all entries that treats each column alike, or each row, is that of multivariate regression."""
    values = finite_array("coef", coef)
    shape = values.shape if penalty.shape is None else tuple(np.atleast_1d(penalty.shape))
    if len(shape) == 2 and math.prod(shape) == values.size and min(shape) > 1:
        (rows, columns), matrix = shape, values.reshape(shape)
        if not (sp.kron(small := gram[::columns, ::columns], sp.eye_array(columns)) - gram).any():
            return matrix.T, small, Nuclear()
        if not (sp.kron(sp.eye_array(rows), small := gram[:columns, :columns]) - gram).any():
            return matrix, small, Nuclear()
    return values.ravel(), gram, Nuclear(shape) if len(shape) == 2 else penalty
