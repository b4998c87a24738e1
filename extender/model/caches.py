"""An LRU cache that is bounded in bytes as well as in entries, for keys that users write."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, TypeVar

import msgspec

if TYPE_CHECKING:
    from functools import _lru_cache_wrapper

_Result = TypeVar("_Result")

MAX_KEY_BYTES = 4 << 20
"""The limit for all keys of one cache, as JSON. The API server stores no object half as large."""

_encode = msgspec.json.Encoder(enc_hook=repr).encode


def bounded_cache(
    entries: int, *, key_bytes: int = MAX_KEY_BYTES, typed: bool = False
) -> "Callable[[Callable[..., _Result]], _lru_cache_wrapper[_Result]]":
    """Return a decorator like `lru_cache`, whose cache is emptied once its keys reach `key_bytes`.

    Only positional arguments are measured, and only on a miss, so a hit costs no more.
    """

    def decorate(function: Callable[..., _Result]) -> "_lru_cache_wrapper[_Result]":
        taken = 0

        @lru_cache(entries, typed)
        @wraps(function, updated=())
        def cached(*arguments: object, **options: object) -> _Result:
            nonlocal taken
            result, size = function(*arguments, **options), _size_of(arguments)
            if taken + size > key_bytes:
                cached.cache_clear()
                taken = 0
            taken += size
            return result

        return cached

    return decorate


def _size_of(key: object) -> int:
    try:
        return len(_encode(key))
    except UnicodeError:
        return len(repr(key))
