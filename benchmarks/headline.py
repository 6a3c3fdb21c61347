"""Every race at equal accuracy against a published program, with the geometric mean, median and worst of the leads.

python benchmarks/headline.py [--seed N] [PREFIX ...]

Run peers.sh first. A peer that is missing is left out, which flatters the lead.
"""

import graphs
import lasso
import penalties
from harness import run_cases

RACES = lasso.race_path, lasso.race_cv, penalties.slope, penalties.groups, penalties.steps, graphs.plain
CASES = lasso.CASES | penalties.CASES | {f"graph-{label}": case for label, case in graphs.CASES.items()}

if __name__ == "__main__":
    run_cases({label: case for label, case in CASES.items() if case[0] in RACES}, __doc__)
