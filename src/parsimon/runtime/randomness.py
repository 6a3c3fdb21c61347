"""Random numbers from whatever a user gives as `random_state`."""

from typing import Any

import numpy as np


def generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ValueError(
            f"random_state must be a whole number of at least 0, a NumPy generator or None; got {random_state!r}."
        ) from None
