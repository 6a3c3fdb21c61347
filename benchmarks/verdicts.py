"""The table of docs/trust.md: how often the verdict is false, and how much it finds.

    python benchmarks/verdicts.py                               the simulated cases
    python benchmarks/verdicts.py --data FOLDER --rscript PATH  also the real designs, and susieR
    python benchmarks/verdicts.py "AR.*logistic" --draws 50     the cases that match

With `--log`, finished cases are kept in a file, and a later run goes on from there.
"""

import argparse
import json
import re
import warnings
import zlib
from functools import partial
from pathlib import Path

import column_cases
import effect_cases
import numpy as np
import real_cases
import row_cases
import signal_noise


def generators(row, first, draws):
    return [np.random.default_rng([seed, zlib.crc32(row.encode())]) for seed in range(first, first + draws)]


def rates(draw, rngs):
    """In percent: false / supported (passed, if the fit left some out)."""
    false, *found = 100 * np.mean(np.array([draw(rng) for rng in rngs], float), axis=0)
    if np.isnan(found[0]):
        return f"{false:.1f}"
    return f"{false:.1f} / {found[0]:.0f}" + f" ({found[-1]:.0f})" * bool(found[-1] - found[0] > 2)


def cases(data, rscript):
    """For each row and column of the table, a function from generators to the cell."""
    draws = row_cases.CASES | (real_cases.cases(data) if data else {}) | column_cases.CASES
    draws |= {(f"signal: {name}", "changes"): draw for name, draw in signal_noise.CASES.items()}
    found = {key: partial(rates, draw) for key, draw in draws.items()}
    return found | effect_cases.cases(data) | (column_cases.set_cases(data, rscript) if data else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=5000)
    parser.add_argument("--data", type=Path, help="the folder of the real files")
    parser.add_argument("--rscript", help="of an R that has susieR")
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    cells = {(row, column): cell for row, column, cell in map(json.loads, lines)}
    for key, measure in cases(options.data, options.rscript).items():
        if key not in cells and re.search(options.pattern, "/".join(key)):
            cells[key] = measure(generators(key[0], options.first_seed, options.draws))
            if options.log:
                with options.log.open("a") as file:
                    print(json.dumps([*key, cells[key]]), file=file)
    print("| rows | model | false / found, in percent |\n|---|---|---|")
    for row in dict.fromkeys(row for row, _ in cells):
        own = {column: cell for (name, column), cell in cells.items() if name == row}
        print(f"| {row} | {', '.join(own)} | {'; '.join(own.values())} |")


if __name__ == "__main__":
    main()
