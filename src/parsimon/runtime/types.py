"""Names for the kinds of array that pass between layers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]  # of float64
Indices: TypeAlias = NDArray[Any]  # of int64
Mask: TypeAlias = NDArray[Any]  # of bool
Sparse: TypeAlias = Any  # a SciPy sparse array
DenseOrSparse: TypeAlias = Any

EPS = float(np.finfo(float).eps)
TINY = 1e-300  # keeps a divisor from zero, and changes no other
