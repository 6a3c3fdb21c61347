"""Newton's method on a subspace: the empty model, a refit without shrinkage, or the witness's restricted problem."""

from typing import NamedTuple

from parsimon.engine.arrow import arrow_factor
from parsimon.engine.objective import Restriction
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.numerics.line_search import backtrack
from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import OBJECTIVE_ROUNDING
from parsimon.penalties.face import Face
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

DIMENSION_LIMIT = 10_000  # the Hessian is dense
_TAIL_STEP = 0.3  # in a linear predictor: on an exponential tail, a Newton step is about 1
_MOST_STEPS = 200


class FaceFit(NamedTuple):
    values: Array  # on the subspace's coordinates
    loss: float
    is_bounded: bool  # if not, the loss is the infimum, which the coefficients reach only at infinity
    dual: Array | None = None  # under a loss with kinks, the subgradient that proves it


def fit_subspace(
    restriction: Restriction, subspace: Subspace, start: Array, scale: float, face: Face | None = None, alpha: float = 0
) -> FaceFit:
    """Minimise the loss, plus `alpha` times the penalty as it is on `face`. `scale` is a typical value of the loss."""

    def slope(values: Array, gradient: Array) -> Array:
        return subspace.reduce(gradient if face is None else gradient + alpha * face.centre(values))

    def newton_direction(values: Array, downhill: Array) -> Array:
        if face is not None and not face.is_flat:
            bending = alpha * subspace.reduce_both(face.curvature(values))
            return solve_semidefinite(model.on(subspace) + bending, downhill)
        if subspace.basis is None and (factor := arrow_factor(model)):
            return factor.solve(downhill)
        return solve_semidefinite(model.on(subspace), downhill)

    def trial_at(length: float) -> tuple[Array, float, Array]:
        moved = values + length * step
        return moved, *restriction.evaluate(moved)

    def is_acceptable(trial: tuple[Array, float, Array], _: float) -> bool:
        """It may pass the minimum along the step, but not far. The slope tells, without the penalty's value."""
        return is_last or float(slope(trial[0], trial[2]) @ direction) <= decrement / 2

    values, given = start, subspace
    loss, gradient = restriction.evaluate(values)
    for _ in range(_MOST_STEPS):
        checkpoint()
        model = restriction.model(values)
        subspace = given if given.basis is None else given.graded(model.norms)
        downhill = -slope(values, gradient)
        direction = newton_direction(values, downhill)
        step, decrement = subspace.expand(direction), float(direction @ downhill)
        is_last = decrement <= OBJECTIVE_ROUNDING * scale
        # On an exponential tail, steps keep their length while the gain vanishes.
        if is_last and restriction.reach(step) > _TAIL_STEP:
            return FaceFit(values, loss, False)
        trial = backtrack(trial_at, is_acceptable)[0]
        if trial is None:  # the curvature has vanished, as it does far out on a tail
            return FaceFit(values, loss, restriction.reach(step) <= _TAIL_STEP)
        values, loss, gradient = trial
        if is_last:
            break
    return FaceFit(values, loss, True)
