"""Newton's method on a subspace: the empty model, a refit without shrinkage, or the witness's restricted problem."""

from typing import NamedTuple

from parsimon.engine.arrow import arrow_factor
from parsimon.engine.objective import Restriction
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.numerics.subspace import Subspace
from parsimon.penalties.face import Face
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

DIMENSION_LIMIT = 10_000  # the Hessian is dense
_TAIL_STEP = 0.3  # in a linear predictor: on an exponential tail, a Newton step is about 1
_HALVINGS = 40


class FaceFit(NamedTuple):
    values: Array  # on the subspace's coordinates
    loss: float
    is_bounded: bool  # if not, the loss is the infimum, which the coefficients reach only at infinity
    dual: Array | None = None  # under absolute loss, the subgradient that proves it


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

    values, given = start, subspace
    loss, gradient = restriction.evaluate(values)
    for _ in range(200):
        checkpoint()
        model = restriction.model(values)
        subspace = given if given.basis is None else given.graded(model.norms)
        downhill = -slope(values, gradient)
        direction = newton_direction(values, downhill)
        step, decrement = subspace.expand(direction), float(direction @ downhill)
        is_last = decrement <= 1e-13 * scale
        # On an exponential tail, steps keep their length while the gain vanishes.
        if is_last and restriction.reach(step) > _TAIL_STEP:
            return FaceFit(values, loss, False)
        for _ in range(_HALVINGS):
            trial_loss, trial_gradient = restriction.evaluate(values + step)
            # Past the minimum along the step, but not far: the slope tells without the penalty's value.
            if is_last or slope(values + step, trial_gradient) @ direction <= decrement / 2:
                break
            step = step / 2
        else:  # the curvature has vanished, as it does far out on a tail, and no part of the step is any good
            return FaceFit(values, loss, restriction.reach(step) <= _TAIL_STEP / 2**_HALVINGS)
        values, loss, gradient = values + step, trial_loss, trial_gradient
        if is_last:
            break
    return FaceFit(values, loss, True)
