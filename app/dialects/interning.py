"""Let the replicas of a workload share one copy of each equal record."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TypeVar, cast

_Record = TypeVar("_Record", bound=Hashable)


def shared(record: _Record) -> _Record:
    return cast(_Record, _first_equal(record))


@lru_cache(maxsize=5120)
def _first_equal(record: Hashable) -> Hashable:
    return record
