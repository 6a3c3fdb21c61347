"""Which graphical model suits a table, and which correlations."""

from typing import Any

import numpy as np

from parsimon.cli.cluster import refuse_lazy
from parsimon.cli.graph import GraphOptions
from parsimon.cli.options import number_or_rule
from parsimon.estimators.graph_base import GraphModel
from parsimon.estimators.graphical import GraphicalLasso
from parsimon.estimators.mixed import MixedGraphicalModel
from parsimon.runtime.errors import listing
from parsimon.tables.labelled import LEAST_ITEMS
from parsimon.tables.scales import as_ranks, may_be_rated, rated_columns, scale_orders
from parsimon.tables.table import Table, category_columns

_WIDEST_BY_DEFAULT = 500  # columns; past this, coarse ones are no reason to leave the fastest model
_MOSTLY = 2 / 3  # of the columns: with so many items, the table is a questionnaire, and its items come first


def choose_model(asked: GraphOptions, table: Table) -> tuple[GraphModel, str]:
    """With what to call it. The table is left with the columns that it takes, in the form that it takes them."""
    settings: dict[str, Any] = {"alpha": number_or_rule(asked.alpha), "random_state": asked.seed}
    if asked.n_samples:
        lasso = GraphicalLasso(covariance="precomputed", n_samples=asked.n_samples, **settings)
        return lasso, "the graphical lasso to a matrix computed"
    if asked.model == "mixed" or asked.likelihood:
        return _mixed(asked, table, settings)
    if _takes_latent(asked, table):
        return GraphicalLasso(correlation="latent", **settings), "the graphical lasso to latent correlations"
    text = category_columns(table.frame)
    if asked.model or asked.correlation:
        if text:
            option = "--model gaussian" if asked.model else "--correlation pearson"
            raise ValueError(f"{option} needs numbers, but {text[0]!r} holds categories. --ignore leaves it out.")
    elif text or (table.frame.shape[1] <= _WIDEST_BY_DEFAULT and (table.count_values() == 2).any()):
        return _mixed(asked, table, settings)
    return GraphicalLasso(**settings), "the graphical lasso"


def _takes_latent(asked: GraphOptions, table: Table) -> bool:
    """Ordered labels become ranks if it does, or if Pearson's correlations were asked for."""
    width, is_asked = table.frame.shape[1], asked.correlation == "latent" or bool(asked.scale)
    if is_asked:
        refuse_lazy(table, "--correlation latent" if asked.correlation else "--scale")
    elif table.is_lazy or (width > _WIDEST_BY_DEFAULT and not asked.correlation):
        if not asked.correlation and len(may_be_rated(table)) >= _MOSTLY * width:
            table.notes.append(
                f"Took Pearson's correlations, as the table is too {'long' if table.is_lazy else 'wide'} to look for "
                "rating scales. On those, they can show false edges: --correlation latent allows for that, in memory."
            )
        return False
    orders = scale_orders(table, asked.scale or ())
    if asked.correlation == "pearson":
        as_ranks(table, orders)
        return False
    rated = {*rated_columns(table), *(name for name, order in orders.items() if len(order) > 2)}
    items = [name for name in table.frame.columns if name in rated]
    text = [name for name in category_columns(table.frame) if name not in orders]
    nominal = [name for name in text if table.frame[name].nunique() > 2]
    if not is_asked and len(items) < min(LEAST_ITEMS, max(width / 2, 2)):
        return False
    if nominal and (asked.model or asked.correlation):
        raise ValueError(
            f"Latent correlations need numbers or ordered labels, but {nominal[0]!r} holds categories. --scale gives "
            "labels an order, and --ignore leaves a column out."
        )
    if nominal and not is_asked and (len(items) < _MOSTLY * width or set(nominal) & set(table.options.categorical)):
        table.notes.append(
            f"The mixed model does not allow for the coarse answers in {listing(map(repr, items), 4)}. Latent "
            f"correlations would, with --ignore for {listing(map(repr, nominal), 4)}."
        )
        return False
    _prepare_latent(table, orders, nominal, items)
    return True


def _prepare_latent(table: Table, orders: dict[str, list[str]], nominal: list[str], items: list[str]) -> None:
    as_ranks(table, orders)
    if nominal:
        table.frame = table.frame.drop(columns=nominal)
        table.notes.append(
            f"Left out {listing(map(repr, nominal))}, whose categories have no known order. --scale gives them one, "
            "--by compares two of them, and --model mixed keeps them."
        )
    pairs = {name: sorted(table.frame[name].dropna().unique()) for name in category_columns(table.frame)}
    as_ranks(table, pairs)  # the order of two labels only sets the sign of their edges
    if items:
        rest = [name for name in table.frame.columns if name not in items]
        table.notes.append(
            f"Took {listing(map(repr, items), 4)} as rating scales, so the correlations are latent (polychoric). "
            "--correlation pearson takes them as plain numbers."
            + f" The network also has {listing(map(repr, rest), 4)}; --ignore leaves a column out."
            * bool(rest)
        )


def _mixed(asked: GraphOptions, table: Table, settings: dict[str, Any]) -> tuple[GraphModel, str]:
    columns, text = table.frame.columns, category_columns(table.frame)
    categorical = columns[np.logical_or(columns.isin(text), table.count_values() == 2)].tolist()
    advice = "--ignore leaves a column out." if text else "--model gaussian takes every column as numbers."
    what = f"The mixed model, for {listing(map(repr, categorical), 4)}," if categorical else "The mixed model"
    refuse_lazy(table, what, advice)
    if categorical:
        table.notes.append(f"Read as categories: {listing(map(repr, categorical))}.")
    likelihood = asked.likelihood or "pseudo"
    model = MixedGraphicalModel(likelihood=likelihood, categorical=categorical, **settings)
    return model, f"the mixed graphical model by {'pseudo' if likelihood == 'pseudo' else 'exact '}likelihood"
