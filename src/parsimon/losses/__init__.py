"""The losses that have a name for `loss=`. The quantile and Tweedie losses need a parameter, so they have none."""

from collections.abc import Iterable

from parsimon.losses.base import Loss
from parsimon.losses.gamma import Gamma
from parsimon.losses.huber import Huber
from parsimon.losses.logistic import Logistic
from parsimon.losses.multinomial import Multinomial
from parsimon.losses.negative_binomial import NegativeBinomial
from parsimon.losses.poisson import Poisson
from parsimon.losses.quantile import Absolute
from parsimon.losses.squared import Squared
from parsimon.runtime.errors import check_choice

LOSSES: dict[str, Loss] = {
    loss.name: loss
    for loss in (Squared(), Absolute(), Huber(), Logistic(), Multinomial(), Poisson(), NegativeBinomial(), Gamma())
}
_NEED_PARAMETER = {"quantile": "Quantile(q)", "tweedie": "Tweedie(power)"}


def named_loss(name: str, choices: Iterable[str]) -> Loss:
    if name in _NEED_PARAMETER:
        raise ValueError(f"The {name} loss needs its parameter: pass loss=parsimon.{_NEED_PARAMETER[name]}.")
    check_choice("loss", name, choices)
    return LOSSES[name]
