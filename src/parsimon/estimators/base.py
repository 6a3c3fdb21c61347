"""What every estimator shares: from data to a problem, to an alpha, to a result, and from a result back to a point."""

import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from parsimon.data.data import PAIRED
from parsimon.data.layout import as_rows, header_of
from parsimon.engine.composite import Point
from parsimon.engine.path_loop import warn_if_short
from parsimon.engine.solution import Limits, Stretch
from parsimon.estimators.display import ShowsStructure
from parsimon.runtime.progress import Progress
from parsimon.runtime.threads import thread_limit
from parsimon.tuning.rules import check_alpha, choose_alpha
from parsimon.tuning.selection import Selection
from parsimon.tuning.sizes import check_most, solve_within


class Estimator(ShowsStructure, BaseEstimator):
    # The public attributes that mirror fields of the result. A field that is None has none, if it is optional.
    mirrored: ClassVar[dict[str, str]] = {
        "alpha_": "alpha", "gap_": "gap", "n_iter_": "steps", "structure_": "structure", "alphas_": "alphas",
        "scores_": "scores", "score_errors_": "score_errors",
    }  # fmt: skip
    optional: ClassVar[tuple[str, ...]] = ()

    alpha: float | str
    max_features: int | None = None
    frequency_weights: bool
    alphas: Any
    cv: Any
    tol: float
    max_iter: int
    n_jobs: int | None
    random_state: Any
    verbose: bool | None
    alpha_: float
    gap_: float
    structure_: Any
    alphas_: Any
    scores_: Any
    score_errors_: Any

    def problem(self, X: Any, y: Any = None, **row_values: Any) -> Any:
        """These data under this estimator's settings. The estimator is left as it is."""
        raise NotImplementedError

    def _found(self, problem: Any, point: Point, **common: Any) -> Any:
        """The result, given the fields that all have."""
        raise NotImplementedError

    def solve(self, problem: Any, limits: Limits, progress: Progress) -> tuple[Selection, Stretch]:
        """Choose alpha by these settings, and solve there. The estimator is left as it is."""
        selection = choose_alpha(problem, self, progress)
        progress.expect(1)
        (final,) = selection.problem.path(selection.alphas[[selection.chosen]], limits, selection.start, progress)
        if self.max_features is not None:
            final = solve_within(selection.problem, final, self.max_features, limits)
        return selection, final

    def _fit(self, X: Any, y: Any, **row_values: Any) -> Self:
        limits = Limits(self.tol, self.max_iter)
        check_alpha(self.alpha)
        check_most(self.max_features)
        X, y, row_values = as_rows(X, y, row_values)
        with thread_limit(self.n_jobs), Progress("Fitting", self.verbose) as progress:
            problem = self.problem(X, y, **row_values)
            problem.warn_of_oddities()
            with problem.blas():
                selection, final = self.solve(problem, limits, progress)
        warn_if_short(final.alphas, final.gaps, limits)
        # Nothing is stored until here, so a fit that fails leaves the last one whole.
        result = self._result_of(selection, final)
        self._note_columns(X)
        return self.adopt(result)

    def _note_columns(self, X: Any) -> None:
        if isinstance(X, np.ndarray):  # as `validate_data` would, which takes long to see that it is no data frame
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        elif X is not None:
            validate_data(self, header_of(X), skip_check_array=True)

    def _check_columns(self, X: Any) -> None:
        check_is_fitted(self)
        validate_data(self, header_of(X), skip_check_array=True, reset=False)

    def _result_of(self, selection: Selection, final: Stretch) -> Any:
        point = final.point(0)
        return self._found(
            selection.problem, point, alpha=point.alpha, gap=float(final.gaps[0]), steps=final.steps,
            alphas=final.alphas if selection.scores is None else selection.alphas, scores=selection.scores,
            score_errors=selection.errors, noise=selection.noise, row_values=selection.problem.data.kept_values,
            checksum=selection.problem.data.checksum, dependence=selection.dependence,
        )  # fmt: skip

    def adopt(self, result: Any) -> Self:
        """Become the fitted estimator with this result."""
        self._result = result
        for attribute, name in self.mirrored.items():
            self.__dict__.pop(attribute, None)
            if getattr(result, name) is not None or attribute not in self.optional:
                setattr(self, attribute, getattr(result, name))
        return self

    @property
    def rule(self) -> float | str:
        """`alpha`, or once fitted, the rule that "auto" stood for."""
        if not (isinstance(self.alpha, str) and self.alpha == "auto"):
            return self.alpha
        if self._result.kind != "signal" or self._result.score_errors is not None:
            return "cv"
        return "suited" if self._result.scores is None else "ebic"

    @property
    def result_(self) -> Any:
        """The fit, with any change that was made to this estimator's attributes."""
        state, result = vars(self), self._result
        changed = {
            name: state[key]
            for key, name in self.mirrored.items()
            if key in state and state[key] is not getattr(result, name)
        }
        return replace(result, **changed) if changed else result

    def with_solution(self, problem: Any, solution: Stretch) -> Self:
        """A copy that holds another solution of a problem from `restore`."""
        return copy.copy(self).adopt(self._result_of(Selection(problem, solution.alphas), solution))

    def remembered(self, row_values: dict[str, Any]) -> dict[str, Any]:
        """These values for each row, or where one is None, what `fit` had."""
        kept = self._result.row_values if "_result" in vars(self) else {}
        return dict(kept) | {name: values for name, values in row_values.items() if values is not None}

    def check_remembered(self, problem: Any, row_values: dict[str, Any]) -> None:
        """Values from `fit` serve only the rows that they came with. `row_values` are those given now."""
        kept = self._result.row_values if "_result" in vars(self) else {}
        for name in PAIRED:
            if name in kept and row_values.get(name) is None and problem.data.checksum != self._result.checksum:
                raise ValueError(f"The model remembers the {name} of its fit, but the rows have changed. Pass {name}=.")

    def restore(self, X: Any, y: Any = None, **row_values: Any) -> tuple[Any, Point]:
        """The problem that this fitted model solves on these data, and the model as a point of it."""
        problem = self.restored_problem(X, y, **row_values).expecting(1)
        return problem, problem.point_of(self.result_)

    def restored_problem(self, X: Any, y: Any = None, **row_values: Any) -> Any:
        check_is_fitted(self)
        X, y, values = as_rows(X, y, self.remembered(row_values))
        for name, kept in self._result.row_values.items():
            if X is not None and values[name] is kept and len(kept) != X.shape[0]:
                rows = f"{len(kept):,} rows, but X has {X.shape[0]:,}"
                raise ValueError(f"The model remembers the {name} of its fit on {rows}. Pass {name}=.")
        problem = self._fitted_problem(X, y, values)
        self.check_remembered(problem, row_values)
        return problem

    def _fitted_problem(self, X: Any, y: Any, row_values: dict[str, Any]) -> Any:
        self._check_columns(X)
        return self.problem(X, y, **row_values)


def check_estimator(model: Any, task: str) -> Estimator:
    if not isinstance(model, Estimator):
        hint = " Pass its estimator_." * hasattr(model, "estimator_")
        raise ValueError(f"{task} takes a parsimon estimator with a penalty; got {type(model).__name__}.{hint}")
    return model
