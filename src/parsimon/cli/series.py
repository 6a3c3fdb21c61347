"""Which columns of a table hold a signal and its positions, and whether it is one signal."""

import numpy as np
import pandas as pd

from parsimon.runtime.errors import listing
from parsimon.tables.table import Table

_LEAST_POINTS = 3  # of a series, on average


def choose_columns(table: Table, column: str | None, x: str | None) -> tuple[str, str | None]:
    """The signal and its positions, of which the user may have named either."""
    frame = table.frame
    for option, name in [("--column", column), ("--x", x)]:
        table.require([name] if name else [], option)
    rest = [name for name, dtype in frame.dtypes.items() if dtype.kind in "iufM" and name not in (column, x)]
    dates = [name for name in rest if frame[name].dtype.kind == "M"]
    if x is None and len(dates) == 1:
        x = dates[0]
    elif x is None and column is None and len(rest) == 2:
        x = rest[0]
        if _is_even(frame[rest[1]]) and not _is_even(frame[x]):
            raise ValueError(
                f"The first column, {x!r}, would hold the positions, but {rest[1]!r} looks the part. Give --x."
            )
    elif x is None and column is not None and len(rest) == 1 and _is_ordered(frame[rest[0]]):
        x = rest[0]  # beside a named signal, one other column is its positions only if it looks the part
    if column is None:
        if len(candidates := [name for name in rest if name != x and name not in dates]) != 1:
            raise ValueError(f"Name the signal with --column. The table has {listing(map(repr, frame.columns))}.")
        column = candidates[0]
    if column == x:
        raise ValueError(f"--column and --x both name {column!r}.")
    for name, kinds, wanted in [(column, "iuf", "numbers"), (x, "iufM", "numbers or dates")]:
        if name is not None and frame[name].isna().all():
            raise ValueError(f"{name!r} has no values.")
        if name is not None and frame[name].dtype.kind not in kinds:
            raise ValueError(f"{name!r} must hold {wanted}, but starts with {str(frame[name].dropna().iloc[0])!r}.")
    return column, x


def _is_even(values: pd.Series) -> bool:
    steps = np.diff(values.dropna().to_numpy(float))
    return len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0], atol=0)


def _is_ordered(values: pd.Series) -> bool:
    values = values.dropna()
    return values.is_unique and (values.is_monotonic_increasing or values.is_monotonic_decreasing)


def refuse_several_series(signal: pd.Series, positions: pd.Series, others: pd.DataFrame) -> None:
    """In long form, another column tells apart the rows that share a position."""
    places, rows = pd.factorize(positions, use_na_sentinel=False)[0], len(positions)
    if rows < 1.5 * (places.max() + 1):  # a few ties
        return
    deviations = signal - signal.groupby(places).transform("mean")
    keys = []
    for name, column in others.items():
        series, levels = pd.factorize(column, use_na_sentinel=False)
        if not 2 <= len(levels) <= rows / _LEAST_POINTS:
            continue
        pairs = len(np.unique(places * len(levels) + series))
        is_key = pairs > 0.95 * rows and column.dtype.kind not in "iuf"
        # Numbers may as well count months or replicates, so there the series must differ.
        is_crossed = 2 * pairs > len(levels) * (places.max() + 1)
        if is_key or (is_crossed and 2 * deviations.groupby(series).transform("mean").var() > deviations.var()):
            keys.append(name)
    if keys:
        raise ValueError(
            f"The table holds several series of {signal.name!r} along {positions.name!r}, told apart by "
            f"{listing(map(repr, keys))}. Keep the rows of one series, or to pool them, name each such column with "
            "--ignore."
        )
