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

    A bound pod keeps the time that its Binding recorded.
    """
    if not is_bound:
        return _stated(labels, annotations)
    with suppress(ValueError):
        recorded = annotations.get(names.RECORDED_RUNTIME)
        return _seconds(recorded) if recorded else _stated(labels, annotations)
    return 0


def _stated(labels: Mapping[str, str], annotations: Mapping[str, str]) -> int:
    if names.RUNTIME in annotations:
        return _seconds(annotations[names.RUNTIME])
    # Kueue itself refuses a value that is no positive number.
    return max(optional_int(labels[KUEUE_MAX_TIME]) or 0, 0) if KUEUE_MAX_TIME in labels else 0


def _seconds(value: str) -> int:
    return math.ceil(read_duration(value, f"annotation {names.RUNTIME}", may_be_zero=False))
