import pytest

from parsimon.tables.scales import label_order


@pytest.mark.parametrize(
    "scale",
    [
        "Strongly disagree|Disagree|Neither agree nor disagree|Agree|Strongly agree",
        "Disagree strongly|Disagree a little|Neutral|Agree a little|Agree strongly",
        "STRONGLY_DISAGREE|SOMEWHAT_DISAGREE|SOMEWHAT_AGREE",
        "Very Inaccurate|Moderately Inaccurate|Slightly Inaccurate|Slightly Accurate|Very Accurate",
        "Disagree|Mostly disagree|Mostly agree|Agree",
        "Very uncertain|Uncertain|Somewhat uncertain|Somewhat certain|Certain",
        "Very dissatisfied|Dissatisfied|Satisfied",
        "Not at all useful|Slightly useful|Moderately useful|Very useful|Extremely useful",
        "Not true|Somewhat true|Very true",
        "never|sometimes|often",
        "Never|Rarely|Sometimes|Often|Always",
        "Not at all|Several days|More than half the days|Nearly every day",
        "None|Mild|Moderate|Severe",
        "Poor|Fair|Good|Very good|Excellent",
        "1 - Strongly agree|2 - Agree|3 - Disagree",
    ],
)
def test_a_scale_is_put_in_order(rng, scale):
    labels = scale.split("|")
    assert label_order(rng.permutation(labels).tolist()) == labels


@pytest.mark.parametrize(
    "labels", ["red|green|blue", "1. White|2. Black|3. Asian", "Agree|Disagree|Pizza", "often|frequently|never"]
)
def test_other_labels_have_no_order(labels):
    assert label_order(labels.split("|")) is None


def test_numbers_order_labels_that_items_share():
    assert label_order(["10 sehr", "2", "1 gar nicht"], are_shared=True) == ["1 gar nicht", "2", "10 sehr"]


def test_numbers_of_different_units_give_no_order():
    assert label_order(["10 min", "30 min", "1 hour", "2 hours"], are_shared=True) is None
    coded = ["1 = once a month", "2 = once a week", "3 = once a day"]
    assert label_order(coded[::-1], are_shared=True) == coded
