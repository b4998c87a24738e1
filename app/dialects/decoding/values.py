"""Read single values from objects that have no schema here."""

import re
from typing import Any

_DURATION_PART = re.compile(r"([0-9]++\.?[0-9]*+|\.[0-9]++)(ns|us|µs|ms|s|m|h)")
_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_MAX_DURATION_SECONDS = (1 << 63) / 1e9
"""About 292 years. Go refuses a longer duration."""


def dig(value: Any, path: str) -> Any:
    """Follow dotted keys through maps. Returns None where the path ends early."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text(value: Any, path: str) -> str:
    found = dig(value, path)
    return "" if found is None else str(found).strip()


def entries(value: Any, path: str) -> list[Any]:
    found = dig(value, path)
    return found if isinstance(found, list) else []


def mapping(value: Any, path: str) -> dict[str, Any]:
    found = dig(value, path)
    return found if isinstance(found, dict) else {}


def is_true(value: Any) -> bool:
    return str(value).strip().lower() == "true"


def optional_int(value: Any) -> int | None:
    """Read a whole number that only guides a choice. A bad one gives None, and is no error."""
    return int(str(value)) if re.fullmatch(r"-?[0-9]{1,9}", str(value)) else None


def duration_seconds(value: str) -> float | None:
    """Read a duration as Go writes it. Returns None for anything else."""
    body = value.strip().lstrip("+-")
    if body == "0":
        return 0
    seconds, at = 0.0, 0
    while part := _DURATION_PART.match(body, at):
        seconds += float(part[1]) * _UNIT_SECONDS[part[2]]
        at = part.end()
    if not body or at < len(body) or seconds > _MAX_DURATION_SECONDS:
        return None
    return -seconds if value.strip().startswith("-") else seconds


def read_duration(value: str, what: str, *, may_be_zero: bool = True) -> float:
    """Read a duration that a user wrote, or raise a `ValueError` that says what to write."""
    seconds = duration_seconds(value)
    if seconds is None or seconds < 0 or not (seconds or may_be_zero):
        days = re.fullmatch(r"([1-9][0-9]{0,3}) ?d(ays?)?", value.strip())
        advice = f"write {int(days[1]) * 24}h" if days else "use a duration such as 90s, 10m or 2h"
        raise ValueError(f"{what} is {value[:40]!r}; {advice}")
    return seconds


Json = dict[str, Any]
