"""Read single values from objects that have no schema here."""

import math
import re
from typing import Any

MAX_GANG_SIZE = 8192
MAX_LEVELS = 16

_DURATION_PART = re.compile(r"([0-9]++\.?[0-9]*+|\.[0-9]++)(ns|us|µs|ms|s|m|h)")
_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_MAX_DURATION_SECONDS = (1 << 63) / 1e9
"""About 292 years. Go refuses a longer duration."""


class GangError(Exception):
    """What a pod or an object says about a gang cannot be used. The text goes on the pod."""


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


def network_levels(value: Any, path: str, owner: object) -> list[Any]:
    """Read a list of the network's levels. `owner` names the object for the message."""
    levels = entries(value, path)
    if len(levels) > MAX_LEVELS:
        raise GangError(f"{path} of {owner} has {len(levels)} levels; the limit is {MAX_LEVELS}")
    return levels


def mapping(value: Any, path: str) -> dict[str, Any]:
    found = dig(value, path)
    return found if isinstance(found, dict) else {}


def is_true(value: Any) -> bool:
    return str(value).strip().lower() == "true"


def pod_count(value: Any, what: str, *, least: int = 1, default: int | None = None) -> int:
    """Read a number of pods. `what` names the place for the message."""
    if value is None and default is not None:
        return default
    if value is None:
        raise GangError(f"{what} is missing")
    digits = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,9}", digits) or not least <= int(digits) <= MAX_GANG_SIZE:
        expected = f"a whole number from {least} to {MAX_GANG_SIZE}"
        raise GangError(f"{what} is {str(value)[:40]!r}; use {expected}")
    return int(digits)


def optional_int(value: Any) -> int | None:
    """Read a number that only guides a choice, so that a bad one is no fault."""
    return int(str(value)) if re.fullmatch(r"-?[0-9]{1,9}", str(value)) else None


def grace_seconds(value: str) -> float | None:
    """A negative one means never; a bad one is ignored."""
    seconds = duration_seconds(value)
    return math.inf if seconds and seconds < 0 else seconds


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
