import subprocess
import sys

import numpy as np
import pytest


def python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_warm_smooth_loads_none_of_the_slow_modules(tmp_path):
    steps = 3 * (np.arange(100) > 50) + np.random.default_rng(0).standard_normal(100)
    np.savetxt(file := tmp_path / "series.csv", steps, header="y", comments="")
    assert "change point" in python("from parsimon.cli import main; main()", "smooth", file)
    code = """
import atexit, sys
from parsimon.cli import main
atexit.register(lambda: print(*sys.modules))
main(sys.argv[1:])
"""
    loaded = set(python(code, "smooth", file).split())
    assert "sklearn.base" in loaded
    assert not loaded & {"scipy.stats", "scipy.optimize", "sklearn.metrics", "numpy.f2py", "numba.np.arraymath"}


@pytest.mark.parametrize("inside", ["", "import sklearn.metrics.cluster"])
def test_what_was_put_off_works_when_it_is_used(tmp_path, inside):
    (tmp_path / "job.py").write_text(f"""
import numpy, scipy.stats
from scipy.optimize import brentq
from sklearn import model_selection
from sklearn.metrics import r2_score
{inside}

def run():
    ones = [brentq(lambda x: x - 1, 0, 3), r2_score([1, 2], [1, 2]), scipy.stats.norm.sf(-50)]
    numpy.testing.assert_allclose(ones, 1)
    print(model_selection.KFold(3).get_n_splits())
""")
    code = """
import sys
from parsimon.cli.start_up import import_job
sys.path.insert(0, sys.argv[1])
import_job("job", makes_folds=False).run()
"""
    assert python(code, tmp_path) == "3\n"
