"""Clusters, time and error rates in the commands."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest

SUBJECT = np.repeat(np.arange(30), 8)


@pytest.fixture
def repeated(rng):
    values = rng.normal(size=(30, 9))[SUBJECT] + 0.3 * rng.normal(size=(240, 9))
    return pd.DataFrame(values, columns=[*"abcdefgh", "y"]).sample(frac=1, random_state=0)


@pytest.fixture
def walks(rng):
    frame = pd.DataFrame(rng.normal(size=(240, 9)).cumsum(axis=0), columns=[*"abcdefgh", "y"])
    return frame.set_axis(pd.date_range("2021-03-01", periods=240)).sample(frac=1, random_state=0)


def fitted(run, frame, *options, command=("fit", "--target", "y"), index=False):
    frame.to_csv("data.csv", index=index)
    status, output, notes = run(command[0], "data.csv", *command[1:], "--json", *options)
    assert not status, notes
    return json.loads(output), notes


@pytest.mark.parametrize(
    ("name", "form"), [("patient_id", "{}"), ("subject", "{}"), ("Participant", "P{}"), ("SiteID", "s{}")]
)
def test_an_identifier_that_repeats_gives_the_clusters(run, repeated, name, form):
    record, notes = fitted(run, repeated.assign(**{name: list(map(form.format, SUBJECT[repeated.index]))}))
    assert (record["dependence"], record["cluster"], record["supported"]) == ("clustered", name, [])
    assert f"Took {name!r} as 30 clusters" in notes


def test_a_taught_subject_and_a_declared_category_stay_columns(run, repeated):
    frame = repeated.assign(subject=np.resize(["art", "law", "music"], 240), site_id=np.arange(240) % 4)
    record, notes = fitted(run, frame, "--categorical", "site_id")
    assert record["cluster"] is None and "Read as categories: 'subject' and 'site_id'" in notes


def test_named_clusters_survive_gaps_and_leave_no_label_in_the_model(run, repeated):
    frame = repeated.assign(family=[f"Zylkowski{j}" for j in SUBJECT[repeated.index]])
    frame.iloc[:5, 0] = frame.iloc[5:8, -1] = None
    record, notes = fitted(run, frame, "--cluster", "family", "--save", "model")
    assert (record["rows"], record["allowance"]) == (237, "30 clusters of rows") and "Dropped 3 of 240" in notes
    with zipfile.ZipFile("model") as saved:
        assert not any(b"Zylkowski" in saved.read(name) for name in saved.namelist())
    assert run("predict", "model", "data.csv")[1].startswith("row,family,prediction")


@pytest.mark.parametrize("command", [("fit", "--target", "y"), ("graph",)])
def test_dates_order_the_rows(run, walks, command):
    assert fitted(run, walks, command=command)[0]["supported"]  # shuffled, and with no dates, the rows look independent
    day = (walks.index - walks.index.min()).days
    for frame, options, index in [
        (walks.assign(when=walks.index.strftime("%d.%m.%Y")), (), False),
        (walks, (), True),
        (walks.assign(day=day), ("--time", "day"), False),
    ]:
        record, notes = fitted(run, frame, *options, command=command, index=index)
        assert (record["dependence"], record["supported"]) == ("serial", []) and "as the time of each row" in notes


def test_dates_in_doubt_stop_only_a_fit_that_asked_for_them(run, repeated):
    frame = repeated.assign(when=[f"{1 + j % 12:02}/{1 + j // 20:02}/{2000 + j}" for j in range(240)])
    assert "Did not take 'when' as the time" in fitted(run, frame)[1]
    assert "--date-format" in run("fit", "data.csv", "--target", "y", "--time", "when")[2]
    assert fitted(run, frame, "--date-format", "%d/%m/%Y")[0]["time"] == "when"


def test_the_rate_is_passed_on(run, repeated):
    assert fitted(run, repeated, "--fdr", "0.2")[0]["fdr"] == 0.2
    assert fitted(run, repeated, "--level", "0.01", command=("graph",))[0]["level"] == 0.01
    assert fitted(run, repeated[["y"]], "--level", "0.01", command=("smooth",))[0]["level"] == 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--cluster", "nobody"), "--cluster names 'nobody', but the table has no such column"),
        (("--time", "y"), "already has another part"),
        (("--time", "word"), "--time needs numbers or dates"),
        (("--level", "1.5"), "--level"),
        (("--level", "0.1", "--fdr", "0.1"), "not both"),
    ],
)
def test_bad_options_are_named(run, repeated, options, message):
    repeated.assign(word="early").to_csv("data.csv", index=False)
    status, _, notes = run("fit", "data.csv", "--target", "y", *options)
    assert status == 1 and message in notes
