"""The losses, by name."""

from parsimon.losses.absolute import Absolute
from parsimon.losses.base import Loss
from parsimon.losses.logistic import Logistic
from parsimon.losses.multinomial import Multinomial
from parsimon.losses.poisson import Poisson
from parsimon.losses.squared import Squared

LOSSES: dict[str, type[Loss]] = {
    "squared": Squared,
    "absolute": Absolute,
    "logistic": Logistic,
    "multinomial": Multinomial,
    "poisson": Poisson,
}
