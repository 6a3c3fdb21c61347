"""Values that were read, but may not mean what they say. The run stops until the user says which they do."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from parsimon.runtime.errors import listing
from parsimon.tables.matrix import as_symmetric
from parsimon.tables.missing import count_outermost, find_code, look_like_codes
from parsimon.tables.options import LEVEL_WORDS
from parsimon.tables.table import Table, category_columns

_DOUBTFUL_LEVELS = LEVEL_WORDS | {"?", ".", "--"}
_TWO_DECIMALS = 0.011  # the halves of a printed matrix may have been rounded apart


def refuse_matrix(table: Table, identifiers: pd.DataFrame) -> None:
    if as_symmetric(table, identifiers, _TWO_DECIMALS) is not None:
        raise ValueError(
            "The table is a symmetric matrix, and not rows of data. If it holds correlations or covariances, give it "
            "to parsimon graph, and say how many rows they came from with --n-samples N."
        )


def refuse_codes(table: Table, names: Collection[str]) -> None:
    """A repeated value such as -9999, far from all the others."""
    for name, counts in _suspects(table, names):
        if code := find_code(counts, table.options.not_missing):
            raise ValueError(
                f"Column {name!r} has {code} far from its other values, like a code for a missing one. If it is, say "
                f"--missing={code}. If it is data, say --not-missing={code}."
            )


def _suspects(table: Table, names: Collection[str]) -> Iterator[tuple[str, pd.Series]]:
    """The columns with something like a code at one end, and how often they have each value."""
    wanted = set(np.asarray(names).tolist())  # `isin` would make an Arrow scalar of each
    extremes = table.extremes.loc[:, [name in wanted for name in table.extremes.columns.tolist()]]
    if suspects := extremes.columns[look_like_codes(extremes.to_numpy(float)).any(axis=0)].tolist():
        parts = list(table.map_columns(suspects, count_outermost))
        for name in suspects:
            yield name, pd.concat([part[name] for part in parts]).groupby(level=0).sum()
    if (features := table.features) is not None:
        indices, repeats = np.unique(features.indices[look_like_codes(features.data)], return_counts=True)
        columns = features[:, indices[repeats > 1]].tocsc()
        for index, stored in zip(indices[repeats > 1], np.split(columns.data, columns.indptr[1:-1]), strict=False):
            values = np.append(stored, [0.0] * (len(stored) < table.rows))
            yield from count_outermost(pd.DataFrame({str(index): values})).items()


def check_levels(table: Table, targets: Collection[str] = ()) -> None:
    """Two labels may be one, and a word may be no label. --categorical takes a column as it is written."""
    words = {}
    for name in category_columns(table.frame):
        levels, is_declared = table.levels(name), name in table.options.categorical
        plain = levels.str.lower().str.replace(" ", "")
        if not is_declared and (is_repeat := plain.duplicated()).any():
            same = listing(map(repr, levels[plain == plain[is_repeat][0]]))
            raise ValueError(
                f"Column {name!r} has {same}, which differ only in case or spacing. If they are one category, spell "
                f"them alike. If not, say --categorical {name!r}."
            )
        for word in sorted(_DOUBTFUL_LEVELS.difference(table.options.not_missing)):
            if word not in levels:
                continue
            if name in targets and word != "None":  # which is a usual class, as in None, Mild and Severe
                raise ValueError(
                    f"The target {name!r} has {word!r}. If that means no value, name it with --missing. If it is a "
                    "class, name it with --not-missing."
                )
            words[f"{word!r} in {name!r}"] = word
    if words:
        table.notes.append(f"Took {listing(words, 4)} as a category. If it means no value, name it with --missing.")
