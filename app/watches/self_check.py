"""The self-check: compares what Berth knows with a fresh list, while the watches go on."""

import asyncio
import logging
import random
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

import msgspec

from app.dialects.decoding.objects import ApiObject
from app.kube.client import ApiError
from app.kube.informer import Informer
from app.pacing import Pacer
from app.runtime.runtime import Runtime

log = logging.getLogger(__name__)

_SHARE = 0.2
_OBJECTS_PER_TURN = 25
_LAG_SECONDS = 5
"""A watch may be this far behind a list without being wrong."""

_Object = TypeVar("_Object", bound=ApiObject)
_Compared = TypeVar("_Compared", bound=ApiObject, contravariant=True)


class ComparableCache(Protocol[_Compared]):
    """What Berth has kept of one kind, in a form that can be compared with a list."""

    def agrees(self, source: _Compared, error: str) -> bool: ...

    def uids(self) -> set[str]: ...


async def self_check_forever(
    runtime: Runtime, watched: Callable[[], Iterable[tuple[Informer[Any], ComparableCache[Any]]]]
) -> None:
    """Check each kind now and then, and relist one that has drifted.

    The interval is jittered, so that replicas do not list at the same time.
    """
    metrics, pacer = runtime.metrics, Pacer(_SHARE)
    for informer, _ in watched():
        # Prometheus sees no increase in a series that begins with one.
        metrics.self_checks.labels(informer.resource, "drift")
    while seconds := runtime.settings.self_check_seconds:
        await asyncio.sleep(seconds * random.uniform(0.8, 1.2))
        for informer, cache in watched():
            if informer.stale_reason:
                continue
            try:
                wrong, gone = await _compare(informer, cache, pacer, min(_LAG_SECONDS, seconds))
            except (ApiError, msgspec.DecodeError) as error:
                log.warning("no self-check", extra={"resource": informer.resource, "cause": error})
                metrics.self_checks.labels(informer.resource, "failed").inc()
                continue
            if wrong or gone:
                fields = {"resource": informer.resource, "wrong": wrong, "gone": gone}
                log.warning("the index has drifted; listing again", extra=fields)
                # The list itself counts those that it finds gone.
                metrics.drift.labels(informer.resource).inc(wrong)
                informer.relist()
            metrics.self_checks.labels(informer.resource, "drift" if wrong or gone else "ok").inc()


async def _compare(
    informer: Informer[_Object], cache: ComparableCache[_Object], pacer: Pacer, lag_seconds: float
) -> tuple[int, int]:
    """Count the objects that the cache has wrong or lacks, and those that it should not have."""
    listed, suspects, last_list = set[str](), set[str](), informer.listed_from
    with informer.noting_changes() as changed:
        async for page in informer.pages():
            items = page.items or []
            for start in range(0, len(items), _OBJECTS_PER_TURN):
                async with pacer.turn():
                    for source, error in map(informer.read, items[start:][:_OBJECTS_PER_TURN]):
                        listed.add(uid := source.metadata.uid)
                        if uid not in changed and not cache.agrees(source, error):
                            suspects.add(uid)
        extra = cache.uids() - listed
        if (suspects | extra) - changed:
            await asyncio.sleep(lag_seconds)
            extra &= cache.uids()
    # A relist in the meantime drops objects without noting them, and has mended the cache anyway.
    if informer.stale_reason or informer.listed_from != last_list:
        return 0, 0
    return (len(suspects - changed), len(extra - changed))
