"""The default analysis of one series: false changes, power beside PELT, and speed. It needs ruptures and statsmodels.

python benchmarks/changes.py nulls [--draws N] [--only TEXT]
python benchmarks/changes.py power
python benchmarks/changes.py real --returns FILE   # a CSV table of daily returns
python benchmarks/changes.py speed
"""

import argparse
import time
from functools import cache

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit
from signal_noise import AR6, AR9, WHITE, arma, mix, outcome, pattern, walk, wave

import parsimon as pm

LENGTHS = 50, 100, 300, 1000


def verdict(y):
    return pm.certify(pm.SparseRegressor(pm.Trend("auto"), loss="auto").fit(None, y), None, y)


def plus(curve, noise):
    """`curve` is a function of the time, which runs from 0 to 1."""
    return lambda rng, size: curve(np.linspace(0, 1, size)) + noise(rng, size)


NULLS = {
    "independent": WHITE,
    "Student's t(3)": arma(tails=3),
    "a change of variance": lambda rng, size: WHITE(rng, size) * np.where(np.arange(size) < 0.6 * size, 1, 3),
    "AR(0.3)": arma([0.3]),
    "AR(0.6)": AR6,
    "AR(0.9)": AR9,
    "AR(0.5, 0.3)": arma([0.5, 0.3]),
    "MA(0.8)": arma(ma=[0.8]),
    "ARMA(0.7, 0.4)": arma([0.7], [0.4]),
    "half AR(0.9), half independent": mix(AR9, WHITE),
    "a random walk": walk(WHITE),
    "a random walk with drift": walk(lambda rng, size: rng.normal(0.3, 1, size)),
    "a random walk of t(3)": walk(arma(tails=3)),
    "a walk of steps 0.3, plus noise": lambda rng, size: 0.3 * walk(WHITE)(rng, size) + WHITE(rng, size),
    "a walk of steps 0.1, plus noise": lambda rng, size: 0.1 * walk(WHITE)(rng, size) + WHITE(rng, size),
    "a line that rises by 1": plus(lambda t: t, WHITE),
    "a line that rises by 5": plus(lambda t: 5 * t, WHITE),
    "a line plus AR(0.6)": plus(lambda t: 5 * t, AR6),
    "exponential growth": plus(lambda t: np.exp(3 * t), WHITE),
    "a sine of period 12": mix(wave(12), WHITE),
    "a pattern of 7 on a line, AR(0.6)": plus(lambda t: 5 * t, mix(pattern(7), AR6)),
    "rounded to 3 deviations": lambda rng, size: np.round(20 + WHITE(rng, size) / 3),
    "rounded AR(0.9)": lambda rng, size: np.round(20 + AR9(rng, size)),
    "counts of mean 0.1": lambda rng, size: rng.poisson(0.1, size),
    "overdispersed counts": lambda rng, size: rng.negative_binomial(2, 0.3, size),
    "counts with a hidden AR(0.9)": lambda rng, size: rng.poisson(np.exp(1 + 0.5 * AR9(rng, size))),
    "yes or no, 20%": lambda rng, size: 1.0 * (rng.random(size) < 0.2),
    "yes or no with a hidden AR(0.9)": lambda rng, size: 1.0 * (rng.random(size) < expit(AR9(rng, size))),
}
# The points, the changes, their size in standard deviations, and whether all go up.
STEPS = [
    (100, 3, 2.0, False),
    (200, 3, 1.5, False),
    (500, 3, 1.0, False),
    (1000, 3, 0.5, False),
    (1000, 3, 1.0, False),
    (10_000, 3, 0.2, False),
    (1000, 50, 3.0, False),
    (2000, 50, 2.0, False),
    (5000, 50, 1.0, False),
    (20_000, 50, 0.5, False),
    (1000, 9, 2.0, True),
    (5000, 50, 2.0, True),
]


def generators(options, *keys):
    return [np.random.default_rng([options.seed, draw, *keys]) for draw in range(options.draws)]


def nulls(options):
    print(f"| percent of series with a change | {' | '.join(f'{size:,}' for size in LENGTHS)} |")
    for key, (name, draw) in enumerate(NULLS.items()):
        if options.only in name:
            rates = [
                np.mean([bool(verdict(draw(rng, size)).supported) for rng in generators(options, key, size)])
                for size in LENGTHS
            ]
            print(f"| {name} | {' | '.join(f'{100 * rate:.1f}' for rate in rates)} |", flush=True)


def pelt(y, price):
    """The price is in variances, which the differences of neighbours estimate."""
    import ruptures

    search = ruptures.KernelCPD("linear", min_size=2).fit(y)
    return search.predict(pen=price * np.diff(y).var() / 2)[:-1]


@cache
def fair_price(size):
    """At which PELT cuts 5% of series that have no change. Long ones are judged by their best single cut."""
    left, gains = np.arange(1, size), []
    for y in np.random.default_rng(size).normal(size=(2000, size)):
        sums = np.cumsum(y - y.mean())[:-1]
        gains.append((sums**2 * size / (left * (size - left)))[1:-1].max() / (np.diff(y).var() / 2))
    price = np.quantile(gains, 0.95)
    series = np.random.default_rng(size).normal(size=(400 if size <= 2000 else 0, size))
    while sum(bool(pelt(y, price)) for y in series) > 0.05 * len(series):
        price += 0.25
    return price


def planted(rng, size, count, step, is_rising):
    """Places that are evenly spaced, give or take a quarter of that, and the signal."""
    length = size / (count + 1)
    truth = np.rint(length * (np.arange(1, count + 1) + rng.uniform(-0.25, 0.25, count))).astype(int)
    jumps = np.zeros(size)
    jumps[truth] = step * (1 if is_rising else rng.choice([-1, 1], count))
    return truth, jumps.cumsum()


def distances(places, truth):
    """From each true change to the nearest that was found."""
    return np.abs(np.subtract.outer(truth, [*places, np.inf])).min(axis=1)


def power(options):
    print("| points | changes | size | found, % | by PELT | error of a place | PELT's | extra | PELT's |")
    for key, (size, count, step, is_rising) in enumerate(STEPS):
        misses, extras, reach = [], [], size / (count + 1) / 4
        for rng in generators(options, key)[: options.draws // (1 + 9 * (size > 2000))]:
            truth, signal = planted(rng, size, count, step, is_rising)
            y = signal + rng.normal(size=size)
            both = verdict(y).supported, pelt(y, fair_price(size))
            misses.append([distances(places, truth) for places in both])
            extras.append([len(places) - (own <= reach).sum() for places, own in zip(both, misses[-1], strict=True)])
        misses = np.concatenate(misses, axis=1)
        found, errors = 100 * (misses <= reach).mean(axis=1), misses[:, (misses <= reach).all(axis=0)].mean(axis=1)
        cells = [*map("{:.0f}".format, found), *map("{:.2f}".format, [*errors, *np.mean(extras, axis=0)])]
        print(f"| {size:,} | {count}{' rising' * is_rising} | {step} | {' | '.join(cells)} |", flush=True)


def real_noises(file):
    """Real series whose own changes are gone: their shocks are shuffled, or get random signs."""
    from statsmodels.datasets import co2, elnino

    returns = pd.read_csv(file).select_dtypes("number").to_numpy()
    sea = elnino.load_pandas().data.drop(columns="YEAR").to_numpy()
    air = co2.load_pandas().data["co2"].resample("MS").mean().interpolate()
    moves = air.diff().loc["1959":].to_numpy().reshape(-1, 12)

    def stock(rng):
        return returns[:, rng.integers(returns.shape[1])]

    def redrawn(rng, years):
        """The real season, and an autoregression of the rest with its real shocks in a new order."""
        season = np.resize(years.mean(axis=0), years.size)
        rest = years.ravel() - season
        lags = np.column_stack([rest[1:-1], rest[:-2]])
        weights = np.linalg.lstsq(lags, rest[2:])[0]
        return season[2:] + lfilter([1], [1, *-weights], rng.permutation(rest[2:] - lags @ weights))

    return {
        "a stock's returns, with random signs": lambda rng: stock(rng) * rng.choice([-1, 1], len(returns)),
        "a stock's returns, shuffled and summed": lambda rng: rng.permutation(stock(rng)).cumsum(),
        "CO2's monthly moves, summed": lambda rng: redrawn(rng, moves).cumsum(),
        "El Nino's temperatures": lambda rng: redrawn(rng, sea),
    }


def real(options):
    """A step is in standard deviations of the moves between neighbours."""
    print("| noise | false, % | step | false, % | found, % |")
    for key, (name, draw) in enumerate(real_noises(options.returns).items()):
        step, results = [0.5, 15, 3, 4][key], []
        for rng in generators(options, key):
            y = draw(rng)
            place = rng.integers(len(y) // 4, 3 * len(y) // 4, 1)
            changed = y + step * np.diff(y).std() * (np.arange(len(y)) >= place)
            results.append([bool(verdict(y).supported), *outcome(verdict(changed), place)])
        null, false, found = 100 * np.mean(results, axis=0)
        print(f"| {name} | {null:.1f} | {step} | {false:.1f} | {found:.0f} |", flush=True)


def seconds(run, rng, draw, repeats):
    """Each run has new data, since an analysis is remembered."""
    times = []
    for _ in range(repeats):
        y, start = draw(rng), time.perf_counter()
        run(y)
        times.append(time.perf_counter() - start)
    return np.median(times)


def speed(options):
    rng = np.random.default_rng(options.seed)
    noises = {"independent": WHITE, "AR(0.6)": AR6, "a season of 24": mix(wave(24), WHITE), "a walk": walk(WHITE)}
    print("| noise | changes | 10,000 points, ms | PELT's | 100,000 | PELT's | 1,000,000 |")
    for name, noise in noises.items():
        for count in (3, 50) if name == "independent" else (3,):
            cells = []
            for size in 10_000, 100_000, 1_000_000:

                def draw(rng, size=size, count=count, noise=noise):
                    return planted(rng, size, count, 2.0, False)[1] + noise(rng, size)

                cells.append(seconds(verdict, rng, draw, 5 if size < 1e6 else 1))
                if size < 1e6:
                    cells.append(seconds(lambda y: pelt(y, 2 * np.log(len(y))), rng, draw, 3 if size < 1e5 else 1))
            print(f"| {name} | {count} | {' | '.join(f'{1e3 * cell:,.0f}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["nulls", "power", "real", "speed"])
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="")
    parser.add_argument("--returns")
    options = parser.parse_args()
    {"nulls": nulls, "power": power, "real": real, "speed": speed}[options.task](options)
