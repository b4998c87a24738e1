"""Users' text in messages: cutting it to length, and finding the name that was probably meant."""

import math
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

import numpy as np

_NAMES_SHOWN = 3

MAX_MESSAGE_CHARS = 1000

_MAX_NAME_CHARS = 253
_LEAST_LIKENESS = 0.75
_CHARACTER_PAIRS = 50_000
"""The budget of one search. A comparison costs the product of the two names' lengths."""


def shortened(message: str) -> str:
    """Cut a long message in the middle, as its start names the subject and its end the cure."""
    if len(message) <= MAX_MESSAGE_CHARS:
        return message
    kept = MAX_MESSAGE_CHARS // 2 - 2
    return f"{message[:kept]}...{message[-kept:]}"


def did_you_mean(name: str | None) -> str:
    """Return the end of a message that suggests a name, or "" if there is none."""
    return f"; did you mean {name}?" if name else ""


def closest_name(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that is most like `name`, or None if none is close.

    Unlike difflib's `get_close_matches`, this takes time linear in the number of names: they are
    compared in the order of a cheap upper bound on their likeness, within a budget.
    """
    if len(name) > _MAX_NAME_CHARS:
        return None
    matcher, bounds = SequenceMatcher(b=name), []
    for each in known:
        matcher.set_seq1(each)
        if matcher.real_quick_ratio() >= _LEAST_LIKENESS:
            bounds.append((matcher.quick_ratio(), each))
    best, pairs = (_LEAST_LIKENESS, ""), 0
    for bound, each in sorted(bounds, reverse=True):
        if bound < best[0] or pairs > _CHARACTER_PAIRS:
            break
        matcher.set_seq1(each)
        best = max(best, (matcher.ratio(), each))
        pairs += len(name) * len(each)
    return best[1] or None


def go_duration(seconds: int) -> str:
    """Write a time as a manifest has it, such as "1h30m"."""
    parts = ((seconds // 3600, "h"), (seconds // 60 % 60, "m"), (seconds % 60, "s"))
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0"


def clock_words(unix_time: float) -> str:
    """Write a time as "2027-01-12 09:00:00 UTC"."""
    return f"{np.datetime64(math.ceil(unix_time), 's')} UTC".replace("T", " ", 1)


def listed(names: Sequence[str], conjunction: str = "and") -> str:
    """Return "a, b and c", or for a long list "a, b, c and 7 more"."""
    if len(names) > _NAMES_SHOWN + 1:
        return f"{', '.join(names[:_NAMES_SHOWN])} {conjunction} {len(names) - _NAMES_SHOWN} more"
    return f" {conjunction} ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
