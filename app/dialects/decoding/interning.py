"""Caches that let the replicas of a workload share one copy of each equal record."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar, cast

import msgspec

from extender.model.caches import MAX_KEY_BYTES, bounded_cache

_Record = TypeVar("_Record", bound=Hashable)
_Result = TypeVar("_Result")

_MAX_ENTRIES = 8192
_encode = msgspec.json.Encoder().encode


class Memo(Generic[_Result]):
    """A cache of results by the parts of an API object that they were read from.

    The key is the parts' JSON, as encoding them is far cheaper than reading them.
    """

    def __init__(self) -> None:
        self._results: dict[bytes, _Result] = {}
        self._key_bytes = 0

    def get(self, parts: object, read: Callable[[], _Result]) -> _Result:
        """Return the cached result, or call `read`, which must depend on nothing but the parts."""
        try:
            key = _encode(parts)
        except UnicodeError:
            return read()
        if key not in self._results:
            if len(self._results) == _MAX_ENTRIES or self._key_bytes + len(key) > MAX_KEY_BYTES:
                self._results.clear()
                self._key_bytes = 0
            self._key_bytes += len(key)
            self._results[key] = read()
        return self._results[key]


def intern(record: _Record) -> _Record:
    """Return an equal record that was seen lately, or else this one."""
    return cast(_Record, _first_equal(record))


@bounded_cache(4 * _MAX_ENTRIES)
def _first_equal(record: Hashable) -> Hashable:
    return record
