"""What `alpha` may be."""

from typing import Any

from parsimon.runtime.errors import check_choice, check_number
from parsimon.tuning.criteria import GAMMAS

RULES = ("cv", "cv-1se", *GAMMAS, "theory")


def check_alpha(alpha: Any) -> None:
    if isinstance(alpha, str):
        check_choice("alpha, if not a number,", alpha, RULES)
    else:
        check_number("alpha", alpha)
