"""The annotation in which a running member records the minimums that its gang last met.

It has a part for the gang and for each subgroup down to the pod's own, joined by `/`. A part is a
number of pods, with `+N` if N whole subgroups are needed too: `4`, or `0+2/8`.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from extender.model.gang import MinAvailable

_PART = r"[0-9]{1,10}(\+[0-9]{1,10})?"
_RECORD = re.compile(rf"{_PART}(/{_PART}){{0,31}}")


def format_minimums(minimums: Iterable[MinAvailable]) -> str:
    return "/".join(f"{pods}+{groups}" if groups else str(pods) for pods, groups in minimums)


def read_minimums(text: str) -> tuple[MinAvailable, ...]:
    """Return the minimums, or none if the text is not such a record."""
    return _parse(text) if _RECORD.fullmatch(text) else ()


@lru_cache(1024)
def _parse(record: str) -> tuple[MinAvailable, ...]:
    parts = (each.partition("+") for each in record.split("/"))
    return tuple(MinAvailable(int(pods), int(groups or 0)) for pods, _, groups in parts)
