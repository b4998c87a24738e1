"""Read the run time that a pod or its owner states."""

import math
from collections.abc import Mapping
from contextlib import suppress

from app.dialects import names
from app.dialects.decoding.values import optional_int, read_duration

KUEUE_MAX_TIME = "kueue.x-k8s.io/max-exec-time-seconds"


def read_runtime(
    labels: Mapping[str, str], annotations: Mapping[str, str], *, is_bound: bool
) -> int:
    """Return the seconds, or 0. Raises `ValueError` for a pod that has yet to be bound.

    A pod that Berth has bound keeps the time that its Binding recorded, or the lack of one.
    """
    if not is_bound:
        return _stated(labels, annotations)
    with suppress(ValueError):
        if recorded := annotations.get(names.RECORDED_RUNTIME):
            return _seconds(recorded)
        return 0 if annotations.get(names.ADMISSION) else _stated(labels, annotations)
    return 0


def _stated(labels: Mapping[str, str], annotations: Mapping[str, str]) -> int:
    if names.RUNTIME in annotations:
        return _seconds(annotations[names.RUNTIME])
    if (value := labels.get(KUEUE_MAX_TIME)) is None:
        return 0
    if (seconds := optional_int(value) or 0) <= 0:
        raise ValueError(f"label {KUEUE_MAX_TIME} is {value[:40]!r}; use a number of seconds")
    return seconds


def _seconds(value: str) -> int:
    return math.ceil(read_duration(value, f"annotation {names.RUNTIME}", may_be_zero=False))
