"""Begin deciding once the cluster is listed and, where there is a Lease, once it is ours."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from app.kube.client import ApiError
from app.kube.informer import Informer
from app.kube.lease import Tenure
from app.pacing import until
from app.runtime import Runtime
from extender.engine import events

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_RETRY_SECONDS = 0.5


async def lead_when_due(
    runtime: Runtime, informers: Sequence[Informer[Any]], is_listed: Callable[[], bool]
) -> None:
    engine, tenure = runtime.engine, runtime.duty
    await until(is_listed, _POLL_SECONDS)
    engine.listed = True
    if isinstance(tenure, Tenure):
        await _take_over(tenure, informers)
    events.mark_synced(engine, runtime.now())
    runtime.flush()
    while isinstance(tenure, Tenure):
        await asyncio.sleep(max(min(tenure.seconds_left(), _RETRY_SECONDS), _POLL_SECONDS))
        await tenure.until_confirmed(_RETRY_SECONDS)
        if excuse := tenure.excuse():
            runtime.fail_held_binds(excuse)


async def _take_over(tenure: Tenure, informers: Sequence[Informer[Any]]) -> None:
    """The watches may not yet have shown the last Bindings of the replica before."""
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        if not (tenure.is_offered and tenure.is_clear):
            continue
        acquired_at = tenure.acquired_at
        try:
            await asyncio.gather(*(each.catch_up(tenure.free_since) for each in informers))
        except (ApiError, msgspec.DecodeError) as error:
            log.warning("cannot take over yet", extra={"cause": str(error)})
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        if tenure.is_offered and tenure.acquired_at == acquired_at:
            return tenure.begin()
