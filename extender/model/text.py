"""Users' text in messages: cutting it to length, and finding the name that was probably meant."""

from collections.abc import Iterable
from difflib import SequenceMatcher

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
