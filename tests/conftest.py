import os

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the limit below reaches it)
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from parsimon.cli import main

if "PYTEST_XDIST_WORKER" in os.environ:  # workers that each start BLAS threads only fight for the cores
    threadpool_limits(1)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def base(rng):
    X = rng.normal(size=(100, 20))
    return X, X[:, :3] @ [3, -2, 1] + rng.normal(size=100)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """The command, in an empty folder: its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return (ending.value.code, *capsys.readouterr())

    return run
