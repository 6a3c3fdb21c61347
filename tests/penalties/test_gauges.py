from types import SimpleNamespace

import clarabel
import numpy as np
import pytest
import scipy.sparse as sp

from parsimon.penalties.gauges import Rows, least_gauge

# Two copies of one group, which share a vector evenly.
ROWS = Rows(sp.csr_array(np.vstack([np.eye(2)] * 2)), np.array([0, 0, 1, 1]), np.ones(4))
VECTOR = np.array([3.0, 4.0])


def test_overlapping_groups_share_the_subgradient():
    np.testing.assert_allclose(least_gauge(ROWS, VECTOR)[0], [1.5, 2, 1.5, 2], atol=1e-6)


def test_spare_rows_that_reach_the_vector_leave_nothing_to_the_groups():
    shares, spare = least_gauge(ROWS, VECTOR, sp.csr_array([[3.0, 4.0]]))
    np.testing.assert_allclose([*shares, *spare], [0, 0, 0, 0, 1], atol=1e-4)


@pytest.mark.parametrize("status", ["MaxIterations", "NumericalError", "InsufficientProgress"])
def test_a_cone_program_that_failed_is_not_believed(monkeypatch, status):
    found = SimpleNamespace(status=status, x=[1.0] * 5, r_prim=0.1, obj_val=-1.0, obj_val_dual=-2.0)
    monkeypatch.setattr(clarabel, "DefaultSolver", lambda *_: SimpleNamespace(solve=lambda: found))
    with pytest.raises(ValueError, match="could not be split"):
        least_gauge(ROWS, VECTOR)
