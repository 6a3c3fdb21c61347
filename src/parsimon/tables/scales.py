"""Rating scales: which columns are a questionnaire's items, and in what order their labels go."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from parsimon.runtime.errors import listing
from parsimon.runtime.patterns import split_labels
from parsimon.tables.columns import with_columns
from parsimon.tables.labelled import LEAST_ITEMS, NO_ANSWER
from parsimon.tables.table import Table, category_columns

_LOWEST, _HIGHEST = -5, 10  # of a scale's points
# Each from the bottom up. Words that a slash joins share a rung.
_LADDERS = [
    "never/not at all/none of the time/at no time, almost never/hardly ever/very rarely, rarely/seldom/a little of the"
    " time, occasionally/once in a while, sometimes/some of the time, about half the time/half the time, fairly often,"
    " often/frequently/a good bit of the time, usually/most of the time/mostly, very often/very frequently,"
    " almost always/nearly always, always/all the time/all of the time",
    "not at all, several days, more than half the days, nearly every day",
    "never, less than monthly, monthly, weekly, daily or almost daily, daily",
    "not at all/none, very slightly or not at all, very little, a little/a little bit/slightly/mildly, somewhat/some,"
    " moderately/a moderate amount, quite a bit/quite a lot/considerably, much/a lot/very, very much/a great deal,"
    " extremely/severely, completely",
    "none/absent/not at all, minimal/very mild, slight, mild, moderate, moderately severe/marked, severe,"
    " very severe, extreme",
    "terrible, very poor/very bad, poor/bad, below average, fair/average/neither good nor bad/neutral, above average,"
    " good, very good, excellent",
    "very low, low, medium/moderate/average, high, very high",
    "much worse, worse, somewhat worse, the same/about the same/no change, somewhat better, better, much better",
    "very difficult, difficult, somewhat difficult, neutral/neither easy nor difficult, somewhat easy, easy, very easy",
]
_RUNGS = [{word: rung for rung, words in enumerate(each.split(", ")) for word in words.split("/")} for each in _LADDERS]
# From the weakest up, of a word such as "agree". The word alone stands at the blank.
_DEGREES = [
    "slightly", "a little", "mildly", "tend to", "partly", "somewhat", "rather", "fairly", "moderately", "quite",
    "mostly", "", "very", "very much", "strongly", "very strongly", "extremely", "definitely", "totally", "completely",
]  # fmt: skip
_DEGREE = "|".join(sorted(filter(None, _DEGREES), key=len, reverse=True))
_GRADED = re.compile(rf"(?:({_DEGREE}) )?(.+?)(?: ({_DEGREE}))?")
_MIDDLE = re.compile(r"neither\b.*|neutral\b.*|undecided|uncertain|unsure|not sure")
_NUMBERED = re.compile(r"\(?(-?\d+)\)?(?:\s*[-.:=)\u2013]\s*|\s+|$)")
_CODED = re.compile(r"\(?\d+\s*[=:)]")
_UNIT = re.compile(r"\b(sec|min|hour|hr|day|week|month|year)(?:ond|ute)?s?\b")


def _plain(label: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+", label.casefold()))


def _on_ladder(words: Sequence[str]) -> list[int] | None:
    return next(([rungs[word] for word in words] for rungs in _RUNGS if rungs.keys() >= set(words)), None)


def _by_degree(words: Sequence[str]) -> list[int] | None:
    """As from "strongly disagree" to "strongly agree", or from "not at all useful" to "very useful"."""
    parts = {word: match for word in words if not _MIDDLE.fullmatch(word) and (match := _GRADED.fullmatch(word))}
    stem = min((match[2].removeprefix("not at all ") for match in parts.values()), key=len, default="")
    signs = {stem: 1} | {prefix + stem: -1 for prefix in ("dis", "un", "in", "im", "not ", "not very ")}
    signs |= {"false": -1} if stem == "true" else {}
    # "Uncertain" is the middle, but not on a scale of certainty.
    ranks = {word: signs.get(word, 0) * (1 + _DEGREES.index("")) for word in words if _MIDDLE.fullmatch(word)}
    for word, match in parts.items():
        if match[2] in (f"not at all {stem}", f"not {stem} at all"):
            ranks[word] = -len(_DEGREES) - 1
        elif match[2] in signs:
            ranks[word] = signs[match[2]] * (1 + _DEGREES.index(match[1] or match[3] or ""))
    return [ranks[word] for word in words] if ranks.keys() >= set(words) else None


def label_order(labels: Sequence[str], are_shared: bool = False) -> list[str] | None:
    """From the lowest up, if they are a scale's. Numbers in them count if several columns have them, as items do."""
    words, numbers = list(map(_plain, labels)), [_NUMBERED.match(label) for label in labels]
    ranks = _on_ladder(words) or _by_degree(words)
    # Numbers of minutes and of hours are not on one scale, but codes before such words are.
    are_comparable = len(set(_UNIT.findall(" ".join(words)))) < 2 or all(map(_CODED.match, labels))
    if all(numbers) and (ranks or (are_shared and are_comparable)):
        ranks = [int(number[1]) for number in numbers if number]
    if not ranks or len(set(ranks)) < len(labels):
        return None
    return [label for _, label in sorted(zip(ranks, labels, strict=True))]


def scale_orders(table: Table, given: Sequence[str] = ()) -> dict[str, list[str]]:
    """The labels of each column that holds a scale, in order. Each of `given` lists a scale's labels."""
    names = [name for name in category_columns(table.frame) if name not in table.options.categorical]
    levels = {name: table.frame[name].dropna().unique().tolist() for name in names}
    sharing = Counter(label for own in levels.values() for label in own)
    stated = list(map(split_labels, given))
    orders = {}
    for name, own in levels.items():
        are_shared = 2 * sum(sharing[label] >= LEAST_ITEMS for label in own) > len(own)
        answers = [label for label in own if not NO_ANSWER.match(label) or any(label in scale for scale in stated)]
        known = [scale for scale in [*stated, table.orders.get(name, [])] if scale and set(answers) <= set(scale)]
        order = known[0] if known else label_order(answers, are_shared)
        if order and len(answers) == len(own):
            orders[name] = order
        elif order and len(answers) > 2 and (are_shared or order in stated):
            label = next(label for label in own if label not in answers)
            raise ValueError(
                f"Column {name!r} is a rating scale, but for {label!r}. If that means no value, say "
                f'--missing "{label}". To take all labels as categories, say --model mixed.'
            )
    for scale in (scale for scale in stated if scale not in orders.values()):
        raise ValueError(f"No column has only the labels of --scale: {listing(map(repr, scale))}.")
    return orders


def as_ranks(table: Table, orders: dict[str, list[str]]) -> None:
    """Replace these columns' labels by their places in the order, from 1."""
    _note_orders(table, {name: order for name, order in orders.items() if len(order) > 1})
    ranks = {name: table.frame[name].cat.set_categories(order).cat.codes for name, order in orders.items()}
    table.frame = with_columns(table.frame, {name: (codes + 1.0).where(codes >= 0) for name, codes in ranks.items()})


def _note_orders(table: Table, orders: dict[str, list[str]]) -> None:
    """Once for each scale, with the items that lack some of its labels."""
    scales: dict[tuple[str, ...], list[str]] = {}
    for name, order in sorted(orders.items(), key=lambda item: -len(item[1])):
        whole = next((scale for scale in scales if [label for label in scale if label in order] == order), tuple(order))
        scales.setdefault(whole, []).append(name)
    for scale, names in scales.items():
        table.notes.append(f"Ordered the labels of {listing(map(repr, names), 4)}: {' < '.join(scale)}.")


def may_be_rated(table: Table) -> list[str]:
    """The columns whose least and greatest values could be a scale's. It takes no pass over the rows."""
    ends = table.extremes.to_numpy(float)
    is_point = np.isnan(ends) | ((ends == ends.round()) & (ends >= _LOWEST) & (ends <= _HIGHEST))
    return [name for name in table.extremes.columns[is_point.all(axis=0)] if name in table.frame]


def rated_columns(table: Table) -> list[str]:
    """Those with three or more values, all small whole numbers."""
    values = {name: table.frame[name].dropna().unique() for name in may_be_rated(table)}
    return [name for name, own in values.items() if len(own) > 2 and (own == own.round()).all()]
