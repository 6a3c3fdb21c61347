"""What `alpha` may be, and the rule that each name stands for."""

from typing import Any, Protocol

import numpy as np

from parsimon.data.noise import Noise
from parsimon.engine.solution import Limits
from parsimon.problems.base import Problem
from parsimon.problems.grid import grid_size, read_alphas
from parsimon.runtime.errors import check_choice, check_number
from parsimon.runtime.progress import Progress
from parsimon.tuning.criteria import GAMMAS, choose_by_criterion
from parsimon.tuning.cross_validation import cross_validate
from parsimon.tuning.folds import make_folds
from parsimon.tuning.selection import SELECTION_TOL, Selection
from parsimon.tuning.sizes import alphas_within
from parsimon.tuning.theory import choose_by_theory

RULES = ("auto", "cv", "cv-1se", *GAMMAS, "theory")
_PILOT_ALPHAS = 20
_DEFAULT_FOLDS = 5


class Tuned(Protocol):
    """An estimator's settings."""

    alpha: float | str
    max_features: int | None
    alphas: Any
    cv: Any
    tol: float
    max_iter: int
    n_jobs: int | None
    random_state: Any


def check_alpha(alpha: Any) -> None:
    if isinstance(alpha, str):
        check_choice("alpha, if not a number,", alpha, RULES)
    else:
        check_number("alpha", alpha)


def _default_rule(problem: Problem, settings: Tuned) -> str:
    """Whoever gave folds or a list of alphas asked for cross-validation."""
    has_folds = not (isinstance(settings.cv, int) and settings.cv == _DEFAULT_FOLDS)
    return "cv" if has_folds or settings.alphas is not None else problem.default_rule


def choose_alpha(problem: Problem, settings: Tuned, progress: Progress) -> Selection:
    rule = settings.alpha
    if not isinstance(rule, str):
        return Selection(problem.expecting(1), np.array([rule], dtype=float))
    if rule == "auto":
        rule = _default_rule(problem, settings)
    if rule == "suited":
        return Selection(problem.expecting(1), np.array([problem.suited_alpha()]))
    limits = Limits(max(settings.tol, SELECTION_TOL), settings.max_iter)
    alphas = read_alphas(settings.alphas, problem.default_count)
    if settings.max_features is not None and rule != "theory":
        exact = Limits(settings.tol, settings.max_iter)  # a rough fit may differ in size
        alphas = alphas_within(problem.expecting(grid_size(alphas)), alphas, settings.max_features, exact)
    if rule in ("cv", "cv-1se"):
        problem.check_rows(f"alpha={rule!r}")
        folds, dependence = make_folds(problem, settings.cv, settings.random_state)
        found = cross_validate(problem, alphas, folds, rule == "cv-1se", limits, settings.n_jobs, progress)
        return found._replace(dependence=dependence)

    def pilot(cautious: Problem) -> float:
        found = choose_by_criterion(cautious, _PILOT_ALPHAS, GAMMAS["ebic"], limits, progress)
        return found.alphas[found.chosen]

    problem = problem.weighed(pilot, limits).with_dependence(with_design_effect=True)
    if rule == "theory":
        found = choose_by_theory(problem, limits, settings.random_state)
    else:
        found = choose_by_criterion(problem, alphas, GAMMAS[rule], limits, progress)
    return found._replace(dependence=(problem.known_noise or Noise).whitening.kind)
