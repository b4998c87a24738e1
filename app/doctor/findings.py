"""The result of one of the doctor's checks."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

_SHOWN = 4


class CheckResult(NamedTuple):
    """One check's outcome. Its fields are those of `berth doctor --json`."""

    verdict: Literal["ok", "skipped", "warning", "failed"]
    message: str
    cure: str = ""


def some_of(names: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(names) - _SHOWN} more" if names[_SHOWN:] else ""
    return separator.join(names[:_SHOWN]) + more
