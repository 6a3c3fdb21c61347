"""`parsimon demo`."""

from pathlib import Path
from typing import Any

from parsimon.cli import options
from parsimon.cli.fit import FitOptions
from parsimon.cli.output import note
from parsimon.cli.start_up import import_job


def demo(seed: options.Seed = 0, as_json: options.Json = False) -> None:
    """Run the main job on simulated genes, where the truth is known."""
    job = import_job("parsimon.cli.fit_job")
    import numpy as np
    import pandas as pd

    from parsimon.cli.penalty_choice import PenaltyChoice
    from parsimon.tables.table import Table

    truth = {"gene17": 2.0, "gene256": -1.5, "gene512": 1.2, "gene730": -1.0, "gene999": 0.8}
    rng = np.random.default_rng(seed)
    levels = rng.normal(size=(150, 1000)) + 0.5 * rng.normal(size=(150, 1))
    frame = pd.DataFrame(levels, columns=[f"gene{j + 1}" for j in range(levels.shape[1])])
    frame["yield"] = frame[list(truth)] @ list(truth.values()) + rng.normal(size=len(frame))
    note(
        "Simulated 150 samples of 1,000 correlated genes.",
        "The truth: yield = " + " ".join(f"{value:+g} {name}" for name, value in truth.items()) + " + noise.",
    )
    defaults: dict[str, Any] = {"file": Path(), "reading": options.reading(), "destinations": options.destinations()}
    defaults |= {"rows": options.rows(), "rate": options.rate()}
    asked = FitOptions(target=["yield"], seed=seed, as_json=as_json, **defaults)
    job.fit_table(asked, PenaltyChoice(asked), None, Table(frame))
    note("For your own data: parsimon fit FILE --target COLUMN")
