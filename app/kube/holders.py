"""Create holder pods, wait for the agent to say which devices they got, and delete them."""

import asyncio
import logging
import time
from typing import Protocol
from urllib.parse import quote

from app.dialects.holders import holder_manifest
from app.kube.client import ApiError, KubeClient, pod_path
from app.kube.notifier import Notifier
from app.metrics import Metrics
from app.settings import Settings
from extender.engine.actions import Binding
from extender.engine.holders import mute, seats_of
from extender.engine.state import Engine
from extender.model.pod import Phase, Pod
from extender.model.topology import mask_of

log = logging.getLogger(__name__)

_CONCURRENT_WRITES = 16
_POLL_SECONDS = 0.05


class NoSeatError(Exception):
    """A sharer cannot have its cards. Nothing has been written for it."""


class Host(Protocol):
    engine: Engine
    settings: Settings
    metrics: Metrics

    def now(self) -> float: ...

    def is_awaited(self, uid: str) -> bool: ...


class Holders:
    def __init__(self, host: Host, client: KubeClient, notifier: Notifier) -> None:
        self.namespace = host.settings.holder_namespace
        self._host, self._engine = host, host.engine
        self._client = client
        self._notifier = notifier
        self._slots = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._creating: dict[str, asyncio.Task[None]] = {}

    async def seat(self, binding: Binding) -> Binding:
        """Return the Binding with its real devices, or as it is if nobody awaits it any more."""
        if not binding.holders:
            return binding
        give_up_at = time.monotonic() + self._engine.config.holder_seconds
        seen = {name for name in binding.holders if self._holder(name)}
        for name in binding.holders:
            if name not in seen:
                await self._create_once(name, binding.node)
        while self._host.is_awaited(binding.pod.uid):
            if seated := self._seated(binding, seen):
                return seated
            if time.monotonic() >= give_up_at:
                mute(self._engine, binding.node, self._host.now())
                seconds = self._engine.config.holder_seconds
                raise NoSeatError(
                    f"the node's agent did not report a holder's GPU in {seconds:g} s"
                )
            await asyncio.sleep(_POLL_SECONDS)
        return binding

    async def release(self, holder: Pod) -> None:
        """Gracefully, so that the pod is gone only once kubelet has its device back."""
        log.info("releasing a GPU", extra={"pod": holder.key, "node": holder.node})
        path = pod_path(holder.namespace, holder.name)
        await self._notifier.write("holder", "DELETE", path, {"preconditions": {"uid": holder.uid}})

    def _holder(self, name: str) -> Pod | None:
        return self._engine.roster.named(self.namespace, name)

    def _seated(self, binding: Binding, seen: set[str]) -> Binding | None:
        for name in binding.holders:
            holder = self._holder(name)
            if holder and not holder.terminating and holder.phase is Phase.ACTIVE:
                seen.add(name)
            elif holder or name in seen:
                raise NoSeatError("the holder of its GPU was deleted, or failed by kubelet")
        hold = self._engine.index.holds.get(binding.pod.uid)
        seats = seats_of(self._engine, hold) if hold else []
        if not (seats and all(seat.uuid for seat in seats)):
            return None
        if not all(seat.sound for seat in seats):
            raise NoSeatError("the holder of its GPU was given one that is unhealthy")
        return binding._replace(gpus=mask_of(seat.gpu for seat in seats), seats=tuple(seats))

    async def _create_once(self, name: str, node: str) -> None:
        if name not in self._creating:
            self._creating[name] = asyncio.create_task(self._create(name, node))
            self._creating[name].add_done_callback(lambda _: self._creating.pop(name))
        await self._creating[name]

    async def _create(self, name: str, node: str) -> None:
        if node not in self._engine.index.nodes:
            raise NoSeatError(f"node {node} is gone")
        body = holder_manifest(name, self._engine.index.nodes[node], self._host.settings)
        path, writes = f"/api/v1/namespaces/{quote(self.namespace, safe='')}/pods", "ok"
        try:
            async with self._slots:
                await self._client.request("POST", path, body, seconds=10)
        except ApiError as error:
            if error.status != 409:
                writes = "failed"
                # The text goes into a reason, which must not change from one attempt to the next.
                cause = str(error).replace(f'pods "{name}" ', "it ")
                raise NoSeatError(f"cannot create a holder in {self.namespace}: {cause}") from None
        finally:
            self._host.metrics.writes.labels("holder", writes).inc()
