"""Each option of `fit` that shapes the model gives what Python gives."""

import json

import numpy as np
import pandas as pd
import pytest

import parsimon as pm

COLUMNS = [*"abcd"]


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(rng.normal(size=(200, 4)), columns=COLUMNS)
    years = rng.uniform(0.5, 3, 200)
    return frame.assign(years=years, y=rng.poisson(years * np.exp(1 + 0.5 * frame["a"] - 0.4 * frame["b"])))


def command(run, frame, *options):
    frame.to_csv("data.csv", index=False)
    return run("fit", "data.csv", "--target", "y", "--alpha", "0.02", "--json", *options)


def assert_same(result, model):
    assert not result[0], result[2]
    expected = {name: value for name, value in zip(model.coef_names_, model.coef_, strict=True) if value}
    assert json.loads(result[1])["coefficients"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        (("--quantile", "0.8"), {"loss": pm.Quantile(0.8)}),
        (("--loss", "tweedie", "--power", "1.3"), {"loss": pm.Tweedie(1.3)}),
        (("--loss", "negative-binomial"), {"loss": "negative-binomial"}),
        (("--bounds", "0,"), {"bounds": (0, None)}),
        (("--max-features", "1"), {"max_features": 1}),
        (("--bounds", "0,", "--sum-to", "1"), {"bounds": (0, None), "constraints": (np.ones((1, 5)), 1)}),
        (
            ("--adjust", "c,years", "--sum-to-zero"),
            {"adjust": ["c", "years"], "constraints": [[1, 1, 1]], "standardize": False},
        ),
    ],
)
def test_an_option_is_its_argument(run, frame, options, settings):
    model = pm.SparseRegressor(alpha=0.02, **{"standardize": True} | settings).fit(frame.drop(columns="y"), frame["y"])
    assert_same(command(run, frame, *options), model)


def test_an_exposure_is_a_log_offset_in_the_fit_and_in_predictions(run, frame):
    X, offset = frame[COLUMNS], np.log(frame["years"])
    model = pm.SparseRegressor(alpha=0.02, loss="poisson", standardize=True).fit(X, frame["y"], offset=offset)
    assert_same(command(run, frame, "--exposure", "years", "--save", "model"), model)
    predicted = json.loads(run("predict", "model", "data.csv", "--json")[1])["prediction"]
    assert predicted == pytest.approx(model.predict(X, offset), rel=1e-4)


@pytest.mark.parametrize(
    ("codes", "option"), [([0, 1], "end"), (["No", "Yes"], "end"), ([1, 2], "end=2"), (["alive", "dead"], "end=dead")]
)
def test_survival_with_strata_and_weights(run, frame, codes, option):
    events, site = np.arange(200) % 3 > 0, np.resize(["north", "south"], 200)
    model = pm.SparseSurvival(alpha=0.02, standardize=True)
    model.fit(frame[COLUMNS], np.c_[frame["y"], events], frame["years"], strata=site)
    frame = frame.assign(end=np.take(codes, events * 1), site=site)
    assert_same(
        command(run, frame, "--event", option, "--strata", "site", "--weights", "years", "--save", "model"), model
    )
    predicted = json.loads(run("predict", "model", "data.csv", "--json")[1])["prediction"]
    assert predicted == pytest.approx(model.predict(frame[COLUMNS]), abs=1e-4)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"end": 0}, ("--event", "end"), "No row has an event"),
        ({"end": np.arange(200) % 3}, ("--event", "end"), "has 0, 1 and 2"),
        ({"end": 1, "y": np.arange(200) - 1}, ("--event", "end"), "negative time (-1 in row 2)"),
        ({"years": np.arange(200)}, ("--exposure", "years"), "exposure that is not above zero"),
        ({}, ("--exposure", "years", "--loss", "squared"), "--exposure needs a loss for counts"),
        ({}, ("--exposure", "years", "--quantile", "0.5"), "--exposure needs a loss for counts"),
        ({"y": np.arange(200) - 1}, ("--loss", "tweedie"), "in row 2"),
        ({}, ("--quantile", "0.5", "--loss", "poisson"), "--quantile is for the quantile loss"),
        ({}, ("--loss", "cox"), "needs --event"),
        ({}, ("--strata", "a"), "needs --event"),
        ({}, ("--bounds", "1,0"), "bound"),
        ({}, ("--bounds", "0"), "LOW,HIGH"),
        ({}, ("--bounds", "0,0.1", "--sum-to", "1"), "bounds"),
        ({}, ("--adjust", "y"), "two parts"),
    ],
)
def test_a_bad_column_or_option_is_named(run, frame, change, options, message):
    status, _, notes = command(run, frame.assign(**change), *options)
    assert status == 1 and message in notes
