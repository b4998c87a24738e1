"""Starts the decisions once the cluster is listed and, if there is a Lease, once it is held.

Before it takes over, a replica waits until the previous leader must have stopped writing, and then
until its own watches show all that was written before that. While it leads, the `/bind` calls that
wait for a gang are failed whenever the Lease is in doubt. Losing the Lease is handled by
`serve.py`, which replaces the whole runtime.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec

from app.kube.client import ApiError
from app.kube.informer import Informer
from app.kube.lease import LeaseFollower
from app.runtime.runtime import Runtime

log = logging.getLogger(__name__)

_MIN_CHECK_SECONDS = 0.02
_RETRY_SECONDS = 0.5


async def lead_when_due(
    runtime: Runtime,
    informers: Sequence[Informer[Any]],
    is_listed: Callable[[], bool],
    read_records: Callable[[], Awaitable[None]],
) -> None:
    scheduler, follower = runtime.scheduler, runtime.leadership
    await runtime.changed.wait_while(lambda: not is_listed())
    scheduler.mark_listed(runtime.now())
    if isinstance(follower, LeaseFollower):
        await _take_over(follower, informers)
    await read_records()
    scheduler.mark_synced(runtime.now())
    runtime.flush()
    while isinstance(follower, LeaseFollower):
        await asyncio.sleep(max(min(follower.seconds_left(), _RETRY_SECONDS), _MIN_CHECK_SECONDS))
        await follower.until_confirmed(_RETRY_SECONDS)
        if standby_reason := follower.standby_reason():
            runtime.bind_calls.fail_waiting(standby_reason)


async def _take_over(follower: LeaseFollower, informers: Sequence[Informer[Any]]) -> None:
    """Start leading, once the watches show the last Bindings of the previous leader."""
    while True:
        await follower.until_free_to_lead()
        acquired_at = follower.acquired_at
        try:
            await asyncio.gather(*(each.catch_up(follower.free_since) for each in informers))
        except (ApiError, msgspec.DecodeError) as error:
            log.warning("cannot take over yet", extra={"cause": str(error)})
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        is_still_free = follower.holds_lease and follower.previous_leader_stopped
        if is_still_free and follower.acquired_at == acquired_at:
            return follower.start_leading()
