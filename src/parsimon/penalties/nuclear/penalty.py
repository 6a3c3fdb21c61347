"""The nuclear norm, which makes a matrix of coefficients low in rank."""

from collections.abc import Sequence

from parsimon.penalties.base import Coefficients, Penalty
from parsimon.penalties.fused.penalty import check_shape
from parsimon.penalties.nuclear.term import NuclearTerm


class Nuclear(Penalty):
    """The sum of singular values: of the coefficient matrix with several outputs, else of `coef.reshape(shape)`.

    With `X=None` and a sparse `y`, it completes the matrix whose observed entries `y` stores.
    """

    def __init__(self, shape: Sequence[int] | None = None) -> None:
        self.shape = shape

    def bind(self, coefficients: Coefficients) -> "NuclearTerm":
        features, outputs = coefficients.features, coefficients.outputs
        if self.shape is None and outputs == 1:
            raise ValueError("Nuclear needs several outputs, or a shape for the coefficients.")
        shape = (features, outputs) if self.shape is None else check_shape(self.shape, features * outputs)
        if len(shape) != 2 or (outputs > 1 and shape != (features, outputs)):
            wanted = "two entries" if outputs == 1 else f"to be {(features, outputs)} with several outputs, or None"
            raise ValueError(f"shape needs {wanted}; got {self.shape!r}.")
        return NuclearTerm((shape[0], shape[1]), coefficients.size)
