"""The same sample's name in two files, where R or a spreadsheet may have rewritten one of them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

_NUMBER = re.compile(r"X?0*(\d+)(?:\.0+)?")


def _as_r_names(name: str) -> str:
    """What R's `read.csv` makes of a column's name."""
    prefix = "" if re.match(r"[^\W\d_]|\.(?!\d)", name) else "X"
    return prefix + re.sub(r"[^\w.]", ".", name)


def _loosely(name: str) -> str:
    """A spreadsheet turns 007 into 7, and people vary the case."""
    number = _NUMBER.fullmatch(name)
    return number[1] if number else name.casefold()


# R's rewriting is applied to one side at a time, since on both it would make CD4+ the same as CD4-.
_FORMS: list[tuple[Callable[[str], str], ...]] = [(str, _as_r_names), (_as_r_names, str), (_loosely, _loosely)]


def match_samples(ours: Iterable[str], theirs: Iterable[str]) -> dict[str, str]:
    """For each of our distinct names, theirs. A rewritten one counts only if no other name could have given it."""
    ours, theirs = list(ours), list(theirs)
    matches = {name: name for name in set(ours).intersection(theirs)}
    for our_form, their_form in _FORMS:
        if len(matches) == min(len(ours), len(theirs)):
            break
        taken, by_form = set(matches.values()), _by_form(theirs, their_form)
        for form, name in _by_form(ours, our_form).items():
            if name not in matches and form in by_form and by_form[form] not in taken:
                matches[name] = by_form[form]
    return matches


def _by_form(names: list[str], rewrite: Callable[[str], str]) -> dict[str, str]:
    forms = list(map(rewrite, names))
    counts = Counter(forms)
    return {form: name for form, name in zip(forms, names, strict=True) if counts[form] == 1}
