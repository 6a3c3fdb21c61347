"""From `--loss`, the options that imply one, and the target itself, to a loss object."""

from typing import Any

import pandas as pd

from parsimon.cli.fit import FitOptions
from parsimon.losses import LOSSES
from parsimon.losses.base import Loss
from parsimon.losses.cox import Cox
from parsimon.losses.quantile import Quantile
from parsimon.losses.tweedie import Tweedie
from parsimon.runtime.errors import check_choice, check_number, listing
from parsimon.tables.parsed import RowError

_USUAL_POWER = 1.5  # halfway from counts to the gamma loss


def asked_loss(asked: FitOptions) -> Loss | None:
    """None if the target is to decide."""
    name = _loss_name(asked)
    if name is None:
        return LOSSES["poisson"] if asked.exposure else None
    if name == "quantile":
        loss: Loss = Quantile(check_number("--quantile", asked.quantile, 0, 1, strict=True))
    elif name == "tweedie":
        loss = Tweedie(_USUAL_POWER if asked.power is None else check_number("--power", asked.power, 1, 2))
    else:
        loss = Cox() if name == "cox" else LOSSES[name]
    if asked.exposure and (loss.is_residual or loss.for_classes or asked.event):
        raise ValueError(f"--exposure needs a loss for counts or amounts, such as poisson; the loss is {name}.")
    return loss


def _loss_name(asked: FitOptions) -> str | None:
    """That of --loss, or else of the loss that another option belongs to."""
    implied = {
        "quantile": ("--quantile", asked.quantile),
        "tweedie": ("--power", asked.power),
        "cox": ("--event", asked.event),
    }
    name = asked.loss
    if name is not None:
        check_choice("--loss", name, dict.fromkeys([*LOSSES, *implied]))
    for wanted, (option, value) in implied.items():
        if value is not None:
            if name not in (None, wanted):
                raise ValueError(f"{option} is for the {wanted} loss, but the loss is {name}.")
            name = wanted
        elif name == wanted and name != "tweedie":  # which has a usual power
            raise ValueError(f"--loss {wanted} needs {option}.")
    return name


def loss_for(asked: Loss | None, targets: pd.DataFrame) -> Loss:
    """It is checked against the targets."""
    if targets.shape[1] > 1 and asked and not asked.is_residual:
        raise ValueError(f"--loss {asked.name} takes one target.")
    may_be_classes = asked.for_classes if asked else targets.shape[1] == 1
    if may_be_classes:
        return LOSSES[_by_values(asked and asked.name, targets.iloc[:, 0])]
    for name, y in targets.items():
        if isinstance(y.dtype, pd.CategoricalDtype):
            raise ValueError(f"This fit needs numbers to predict, but {name!r} holds text ({y.iloc[0]!r}).")
        if asked and (is_outside := asked.is_outside(y.to_numpy())).any():
            row = y.index[is_outside.argmax()]
            raise RowError(f"{name!r} has {asked.misfit} ({y[row]:g} in row {row}).", row)
    return asked or LOSSES["squared"]


def _by_values(named: str | None, y: pd.Series) -> str:
    count, is_text = y.nunique(), isinstance(y.dtype, pd.CategoricalDtype)
    if count == 1:
        raise ValueError(f"The target {y.name!r} has only one class or value ({y.iloc[0]}).")
    if is_text and count > max(2, len(y) / 2):
        raise ValueError(f"The target {y.name!r} is text, such as {y.iloc[0]!r}, with {count} values in {len(y)} rows.")
    if named == "logistic" and count > 2:
        raise ValueError(f"--loss logistic needs two classes, but {y.name!r} has {count} values.")
    if count == 2:
        return "logistic"
    return "multinomial" if is_text or named else "squared"


def as_classes(y: pd.Series) -> pd.Series:
    """Labels that scikit-learn accepts, with numbers kept in their order."""
    if isinstance(y.dtype, pd.CategoricalDtype):
        return y.astype(object)
    return y.astype(int) if (y == y.round()).all() else y.astype(object)


def as_known_classes(y: pd.Series, classes: list[Any]) -> pd.Series:
    """New rows' labels, each of which must be one of a model's."""
    y = as_classes(y)
    if len(unknown := y[~y.isin(classes)]):
        row, known = unknown.index[0], listing(map(repr, classes))
        raise RowError(f"{y.name!r} has {str(unknown[row])!r} in row {row}, but the fit's classes are {known}.", row)
    return y
