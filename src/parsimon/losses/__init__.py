"""The losses, by name."""

from parsimon.losses.absolute import Absolute
from parsimon.losses.base import Loss
from parsimon.losses.gamma import Gamma
from parsimon.losses.logistic import Logistic
from parsimon.losses.multinomial import Multinomial
from parsimon.losses.poisson import Poisson
from parsimon.losses.squared import Squared

LOSSES: dict[str, Loss] = {
    loss.name: loss for loss in (Squared(), Absolute(), Logistic(), Multinomial(), Poisson(), Gamma())
}
