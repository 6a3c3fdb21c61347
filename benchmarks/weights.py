"""The verdict and two rules under uneven weights: percent of noise draws with a finding / percent of effects found."""

import numpy as np

import parsimon as pm

DRAWS = 100


def draw_weights(rng, kind, rows):
    """The weights, and each row's noise."""
    if kind == "none":
        return np.ones(rows), 1.0
    if kind == "a tenth":
        return np.where(rng.random(rows) < 0.1, 10.0, 1.0), 1.0
    weights = np.ceil(20 * rng.lognormal(size=rows))
    return weights, np.sqrt(weights.mean() / weights) if kind == "precisions" else 1.0


def numbers(rng, kind, size):
    X = rng.normal(size=(300, 30))
    weights, noise = draw_weights(rng, kind, 300)
    return pm.SparseRegressor, X, size * X[:, :3] @ [1, 0.4, 0.3] + noise * rng.normal(size=300), weights


def classes(rng, kind, size):
    X, is_rare = rng.normal(size=(600, 30)), kind == "a rare class"
    y = size * X[:, :3] @ [1, 0.8, 0.6] - 2.3 * is_rare + rng.logistic(size=600) > 0
    return pm.SparseClassifier, X, y, np.where(y, 10.0, 1.0) if is_rare else draw_weights(rng, kind, 600)[0]


def findings(estimator, X, y, weights):
    ebic, theory = (estimator(alpha=rule).fit(X, y, weights) for rule in ("ebic", "theory"))
    generous = estimator(alpha=theory.alpha_ / 4).fit(X, y, weights)
    return pm.certify(generous, X, y).supported, np.flatnonzero(ebic.coef_), np.flatnonzero(theory.coef_)


if __name__ == "__main__":
    print("| weights | supported | ebic | theory |")
    cases = [(numbers, kind) for kind in ("none", "a tenth", "survey", "precisions")]
    for make, kind in [*cases, (classes, "a rare class"), (classes, "survey")]:
        noise, signal = (
            [findings(*make(np.random.default_rng([5, seed]), kind, size)) for seed in range(DRAWS)] for size in (0, 1)
        )
        false = np.mean([[len(found) > 0 for found in draw] for draw in noise], axis=0)
        power = np.mean([[np.count_nonzero(found < 3) / 3 for found in draw] for draw in signal], axis=0)
        cells = (f"{100 * wrong:.0f} / {100 * right:.0f}" for wrong, right in zip(false, power, strict=True))
        print(f"| {make.__name__}: {kind} | {' | '.join(cells)} |")
