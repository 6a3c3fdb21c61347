"""The shared numerical pieces, against NumPy."""

import numba
import numpy as np
import pytest

from parsimon.numerics.conjugate_gradient import conjugate_gradient
from parsimon.numerics.elementary import exp, log, log1p
from parsimon.numerics.line_search import backtrack
from parsimon.runtime.jit import routine


def test_backtracking_takes_the_first_acceptable_length():
    assert backtrack(lambda length: 10 * length, lambda trial, _: trial < 2) == (1.25, 0.125)
    assert backtrack(lambda length: 10 * length, lambda trial, _: trial < 2, tries=3) == (None, 0)


@pytest.mark.parametrize("is_excess", [False, True])
def test_conjugate_gradients_solve_or_say_that_they_have_not(rng, is_excess):
    root, right = rng.normal(size=(30, 12)), rng.normal(size=12)
    matrix = root.T @ root
    given = matrix - is_excess * np.diag(matrix.diagonal())
    system = given.__matmul__, lambda x: x / matrix.diagonal(), right, 1e-10
    solution, is_solved = conjugate_gradient(*system, 50, is_excess=is_excess)
    assert is_solved and solution == pytest.approx(np.linalg.solve(matrix, right))
    assert not conjugate_gradient(*system, 2, is_excess=is_excess)[1]


def test_exponentials_and_logarithms_are_accurate_and_call_no_library(rng):
    @numba.njit
    def all_three(x):
        return exp(x), log(abs(x)), log1p(abs(x))

    x = rng.choice([-1, 1], 500) * 10 ** rng.uniform(-12, 2.8, 500)
    expected = np.column_stack([np.exp(x), np.log(abs(x)), np.log1p(abs(x))])
    np.testing.assert_allclose([all_three(each) for each in x], expected, rtol=1e-12)
    code = all_three.inspect_llvm(all_three.signatures[0])
    assert "llvm.exp" not in code and "llvm.log" not in code


def test_compiled_code_runs_without_reference_counting():
    """Numba's option for this is private. Its mark is that nothing can be allocated."""
    allocate = routine(lambda: len(np.empty(3)))
    with pytest.raises(numba.TypingError, match="empty"):
        allocate.compile(())
