"""Error rates, power and speed of the verdict on several series at once.

    python benchmarks/shared_changes.py [--draws N] [--only WORD] [--returns FILE] [--macro FILE] [--speed]

A fit is false if some supported range holds no true change. `--returns` takes a table of daily returns, and `--macro`
statsmodels' `macrodata`, each as CSV. Their own changes are destroyed, and a known one is planted.
"""

import argparse
import time
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import parsimon as pm

Noise = Callable[[np.random.Generator], np.ndarray]
Case = Callable[[np.random.Generator], tuple[np.ndarray, list[int]]]


def verdict(Y: np.ndarray, level: float = 0.05) -> pm.Certificate:
    return pm.certify(pm.SparseRegressor(pm.Trend("auto"), loss="auto").fit(None, Y), None, Y, level=level)


def memory(rng: np.random.Generator, coefficient: float, shape: tuple[int, int]) -> np.ndarray:
    return lfilter([1], [1, -coefficient], rng.normal(size=(shape[0] + 100, shape[1])), axis=0)[100:]


def with_gaps(rng: np.random.Generator, Y: np.ndarray) -> np.ndarray:
    """Each series has its own scale, start and end, and lacks a tenth of its values."""
    (n, q), t = Y.shape, np.arange(len(Y))[:, None]
    is_gap = (rng.random((n, q)) < 0.1) | (t < rng.integers(n // 3, size=q)) | (t > n - rng.integers(n // 3, size=q))
    return np.where(is_gap, np.nan, (Y + rng.normal(size=q) * 10) * np.exp(3 * rng.normal(size=q)))


def noises(n: int, q: int) -> dict[str, Noise]:
    shape, t = (n, q), np.arange(n)[:, None]

    def correlated(rng: np.random.Generator) -> np.ndarray:
        return (rng.normal(size=shape) + rng.normal(size=(n, 1)) * rng.uniform(0.5, 1.5, q)) / np.sqrt(2)

    return {
        "independent": lambda rng: rng.normal(size=shape),
        "correlated": correlated,
        "correlated, with gaps": lambda rng: with_gaps(rng, correlated(rng)),
        "heavy tails": lambda rng: correlated(rng) / np.sqrt(rng.chisquare(3, (n, 1)) / 3),
        "a change of variance": lambda rng: correlated(rng) * np.where(t > 0.8 * n, 3, 1),
        "rare counts": lambda rng: rng.poisson(0.2, shape) * 1.0,
        "AR(0.6)": lambda rng: memory(rng, 0.6, shape),
        "AR(0.9), correlated": lambda rng: memory(rng, 0.9, shape) + memory(rng, 0.9, (n, 1)),
        "random walks": lambda rng: correlated(rng).cumsum(axis=0),
        "random walks plus noise": lambda rng: 0.3 * rng.normal(size=shape).cumsum(axis=0) + rng.normal(size=shape),
        "faint drifts plus noise": lambda rng: 0.1 * rng.normal(size=shape).cumsum(axis=0) + rng.normal(size=shape),
        "a hidden slow factor": lambda rng: rng.normal(size=shape) + memory(rng, 0.95, (n, 1)) * rng.normal(0, 0.1, q),
        "trends": lambda rng: correlated(rng) + t / n * 3 * rng.normal(size=q),
        "faint trends": lambda rng: rng.normal(size=shape) + t / n * 0.5 * rng.normal(size=q),
        "seasons": lambda rng: correlated(rng) + np.sin(2 * np.pi * t / 12 + rng.normal(size=q)) * rng.uniform(0, 3, q),
    }


def planted(noise: Noise, size: float, count: int = 1, share: float = 1.0, order: int = 0, signs: bool = True) -> Case:
    """`size` is in standard deviations of each series; for a slope, what it adds by the end."""

    def case(rng: np.random.Generator) -> tuple[np.ndarray, list[int]]:
        Y = noise(rng)
        (n, q), spreads, t = Y.shape, np.nanstd(Y, axis=0), np.arange(len(Y))[:, None]
        places = [n * (k + 1) // (count + 1) + int(rng.integers(-5, 6)) for k in range(count * bool(size))]
        for place in places:
            sizes = size * spreads * (rng.choice([-1, 1], q) if signs else 1) * (rng.permutation(q) < share * q)
            Y = Y + (t >= place) * ((t - place) / (n - place)) ** order * sizes
        return Y, places

    return case


def simulated() -> Iterator[tuple[str, Case]]:
    some = noises(200, 20)
    yield from ((name, planted(noise, 0)) for name, noise in some.items())
    for name in "independent", "correlated", "correlated, with gaps", "heavy tails", "seasons":
        yield f"{name}: a step of 0.3 in each", planted(some[name], 0.3)
    yield "independent: a step of 0.2, all upward", planted(some["independent"], 0.2, signs=False)
    yield "correlated: a step of 1.5 in one", planted(some["correlated"], 1.5, share=0.05)
    yield "correlated: five steps of 1 in each", planted(some["correlated"], 1, 5)
    yield "AR(0.6): a step of 0.6 in each", planted(some["AR(0.6)"], 0.6)
    yield "trends: a step of 0.6 in each", planted(some["trends"], 0.6)
    yield "trends: a change of slope in each", planted(some["trends"], 1, order=1)
    for name in "correlated", "random walks", "faint drifts plus noise":
        yield f"{name}, 3 series", planted(noises(200, 3)[name], 0)
        yield f"{name}, 100 series", planted(noises(100, 100)[name], 0)


def real_returns(file: str) -> Iterator[tuple[str, Case]]:
    """A random sign for each day keeps the storms and the correlations, and leaves no change of mean."""
    returns = pd.read_csv(file).select_dtypes("number").to_numpy()
    returns = returns[:, np.abs(returns).max(axis=0) < 10 * returns.std(axis=0)]  # a split of a stock is a true step

    def signed(rng: np.random.Generator) -> np.ndarray:
        return returns[:, rng.permutation(returns.shape[1])[:20]] * rng.choice([-1, 1], (len(returns), 1))

    yield "returns of 20 stocks", planted(signed, 0)
    yield "returns, summed", planted(lambda rng: signed(rng).cumsum(axis=0), 0)
    yield "returns: a step of 0.25 in half", planted(signed, 0.25, share=0.5)


def real_macro(file: str) -> Iterator[tuple[str, Case]]:
    """Growth rates, made again by their autoregressions from their own shocks, with a random sign for each quarter."""
    levels = pd.read_csv(file).drop(columns=["year", "quarter"])
    growth = levels.apply(lambda y: np.log(y) if (y > 0).all() else y).diff().dropna().to_numpy()
    centred = growth - growth.mean(axis=0)
    lags = (centred[1:] * centred[:-1]).sum(axis=0) / (centred**2).sum(axis=0)
    shocks = centred[1:] - lags * centred[:-1]

    def signed(rng: np.random.Generator) -> np.ndarray:
        drawn = shocks * rng.choice([-1, 1], (len(shocks), 1))
        return np.column_stack([lfilter([1], [1, -lag], own) for lag, own in zip(lags, drawn.T, strict=True)])

    yield "macro, growth", planted(signed, 0)
    yield "macro, levels", planted(lambda rng: (signed(rng) + growth.mean(axis=0)).cumsum(axis=0), 0)
    yield "macro, growth: a step of 0.5 in each", planted(signed, 0.5)


def measure(case: Case, draws: int) -> str:
    false = found = total = 0
    for seed in range(draws):
        Y, places = case(np.random.default_rng(seed))
        certificate = verdict(Y)
        holds = [[first <= place <= last for place in places] for first, last in certificate.intervals.values()]
        false, total = false + (not all(map(any, holds))), total + len(places)
        found += int(np.any(holds, axis=0).sum()) if holds else 0
    power = f", found {found / total:.0%}" if total else ""
    return f"false {false / draws:.0%}{power}"


def speed() -> None:
    verdict(noises(200, 3)["random walks"](np.random.default_rng(0)))  # loads the kernels
    for n, q in (1000, 50), (10_000, 50), (1257, 452):
        for name in "correlated", "AR(0.6)":
            Y, start = planted(noises(n, q)[name], 0.3, 3)(np.random.default_rng(0))[0], time.process_time()
            count = len(verdict(Y).supported)
            print(f"{n:,} x {q}, {name}: {time.process_time() - start:.1f} s, {count} changes of 3", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--only", default="")
    parser.add_argument("--returns")
    parser.add_argument("--macro")
    parser.add_argument("--speed", action="store_true")
    asked = parser.parse_args()
    real = [*(real_returns(asked.returns) if asked.returns else ()), *(real_macro(asked.macro) if asked.macro else ())]
    if asked.speed:
        speed()
    for name, case in () if asked.speed else real or simulated():
        if asked.only in name:
            print(f"{name}: {measure(case, asked.draws)}", flush=True)
