"""An LRU cache that is bounded in bytes as well as in entries, for keys that users write."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, TypeVar

import msgspec

if TYPE_CHECKING:
    from functools import _lru_cache_wrapper

_Result = TypeVar("_Result")

MAX_KEY_BYTES = 4 << 20
"""For all keys of one cache, as JSON. The API server stores no object of half this size."""

_encode = msgspec.json.Encoder(enc_hook=repr).encode


def bounded_cache(
    entries: int, *, key_bytes: int = MAX_KEY_BYTES, typed: bool = False
) -> "Callable[[Callable[..., _Result]], _lru_cache_wrapper[_Result]]":
    """Like `lru_cache`, but emptied whenever the keys that it has taken add up to `key_bytes`.

    Only a miss is measured, so a hit costs what it does in `lru_cache`.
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
