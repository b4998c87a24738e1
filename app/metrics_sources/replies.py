"""What the sources have in common: their errors, and the decoding of their replies."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

import msgspec

from app.dialects.decoding.quantity import signed_quantity
from extender.model.telemetry import PollErrorCause

_Item = TypeVar("_Item")

_ITEMS_PER_TURN = 50


class SourceError(Exception):
    """A failed poll. Its text goes into a policy's status, so it has no address or credential."""

    def __init__(self, cause: PollErrorCause, words: str) -> None:
        super().__init__(words)
        self.failure = (cause, " ".join(words.split())[:300])


class RawList(msgspec.Struct):
    items: list[msgspec.Raw] | None = None


def api_error(api: str, status: int) -> SourceError:
    """Describe a failure of an API behind the API server. `status` is 0 if it gave no answer."""
    if status:
        return SourceError(PollErrorCause.REFUSED, f"{api} answered HTTP {status}")
    return SourceError(PollErrorCause.UNREACHABLE, f"{api} cannot be reached")


def number_in(quantity: str | float) -> float:
    try:
        return float(signed_quantity(quantity))
    except ValueError:
        return math.nan


@asynccontextmanager
async def source_timeout(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise SourceError(
            PollErrorCause.TIMEOUT, f"its source did not answer in {seconds:g} s"
        ) from None


async def decode_in_batches(
    items: Sequence[msgspec.Raw], kind: type[_Item], per_turn: int = _ITEMS_PER_TURN
) -> AsyncIterator[list[_Item]]:
    """Decode a long reply a little at a time, so that no verb waits for all of it."""
    decode = msgspec.json.Decoder(kind).decode
    for start in range(0, len(items), per_turn):
        yield [decode(each) for each in items[start : start + per_turn]]
        await asyncio.sleep(0)
