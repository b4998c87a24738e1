"""A live cluster: informers that feed the engine, and writers for its actions."""

import asyncio
import logging
from collections import ChainMap
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from app.dialects.decoding.objects import ApiObject, NodeObject, PodObject
from app.dialects.node_assembler import NodeAssembler
from app.dialects.queues import BERTH, KAI
from app.kube.client import KubeClient
from app.kube.informer import Informer
from app.kube.lease import LeaseFollower
from app.runtime.runtime import Runtime
from app.server.leadership import lead_when_due
from app.snapshot.listing import list_objects
from app.watches.core import NodeHandler, PodHandler
from app.watches.devices import SliceWatch, ZoneWatch
from app.watches.optional import OptionalWatch
from app.watches.owners import OwnerWatches
from app.watches.policies import BudgetWatch, NamespaceWatch, PolicyWatch, QueueWatch
from app.watches.profiles import profile_watches
from app.watches.self_check import ComparableCache, self_check_forever
from app.writers.binder import Binder
from app.writers.detacher import Detacher
from app.writers.evictions import EvictionWriter
from app.writers.holder_pods import HolderPodWriter
from app.writers.node_labels import NodeLabelWriter
from app.writers.node_resources import write_node_resources
from app.writers.patches import Patcher
from app.writers.pod_events import write_pod_events
from app.writers.policy_status import PolicyStatusWriter
from app.writers.queue_status import QueueStatusWriter
from extender.model.pod import Pod
from extender.model.queue import Queue
from extender.state.actions import Binding, Evict, RecordEvent

log = logging.getLogger(__name__)

_RESOURCES = {"nodes", "pods"}
_MAX_WRITE_SECONDS = 10


class ClusterBackend:
    live = True

    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        settings, metrics = runtime.settings, runtime.metrics
        write_seconds = min(settings.bind_timeout_seconds / 10, _MAX_WRITE_SECONDS)
        self._patcher = Patcher(client, metrics)
        self._holders = HolderPodWriter(runtime, client, self._patcher)
        self._binder = Binder(client, runtime, self._holders, metrics, write_seconds)
        self._detacher = Detacher(client, metrics)
        self._evictor = EvictionWriter(
            client, self._patcher, self._detacher, metrics, runtime.eviction_failed
        )
        assembler = NodeAssembler(settings)
        self._workloads = OwnerWatches(runtime, client)
        self._runtime, self._client = runtime, client
        self._listed = listed = set[str]()
        silence = settings.watch_silence_seconds
        nodes, pods = self._copies = (
            NodeHandler(runtime, listed, assembler),
            PodHandler(runtime, listed),
        )
        core = (
            Informer(client, "/api/v1/nodes", NodeObject, nodes, silence),
            Informer(client, "/api/v1/pods", PodObject, pods, silence),
        )
        self._informers: list[Informer[Any]] = [*core]
        if isinstance(runtime.leadership, LeaseFollower):
            self._informers.append(runtime.leadership.informer)
        for informer in self._informers:
            metrics.cache_age.labels(informer.resource).set_function(informer.age_seconds)
            runtime.spawn(informer.run())
        read: dict[tuple[str, str], Queue] = {}
        self._queues = [QueueWatch(runtime, client, api, read) for api in (BERTH, KAI)]
        self._budgets = BudgetWatch(runtime, client)
        self._policies = PolicyWatch(runtime, client)
        objects = ChainMap(*(watch.objects for watch in self._queues))
        devices = (SliceWatch(runtime, client, assembler), ZoneWatch(runtime, client, assembler))
        self._awaited: list[OptionalWatch[Any]] = [*self._queues, *devices, self._policies]
        self._awaited.append(NamespaceWatch(runtime, client))
        if settings.colocation.enabled:
            self._awaited += profile_watches(runtime, client)
        for watch in (*self._awaited, self._budgets):
            runtime.spawn(watch.run())
        runtime.spawn(QueueStatusWriter(runtime, self._patcher, objects).run())
        labeller = NodeLabelWriter(
            runtime, self._patcher, assembler, lambda: self._policies.is_current
        )
        runtime.spawn(labeller.run())
        runtime.spawn(PolicyStatusWriter(runtime, self._patcher, labeller).run())
        runtime.spawn(write_node_resources(runtime, self._patcher))
        runtime.spawn(write_pod_events(runtime))
        runtime.spawn(lead_when_due(runtime, core, self._is_listed))
        runtime.spawn(self_check_forever(runtime, self._audited))

    def not_ready_reason(self) -> str:
        behind = [
            f"{each.resource}: {each.stale_reason}" for each in self._informers if each.stale_reason
        ]
        if not (behind or self._runtime.engine.listed):
            behind = [each.stale_reason for each in self._awaited if each.stale_reason] or [
                "listing owners"
            ]
        return "; ".join(behind)

    def may_evict(self) -> bool:
        watches: list[OptionalWatch[Any]] = [self._budgets, self._policies, *self._queues]
        policies = any(each.stale_reason for each in watches)
        return not (self.not_ready_reason() or policies or self._workloads.are_behind())

    def _is_listed(self) -> bool:
        """Owners may name their pods' queue, so where there are queues they are waited for too."""
        runtime = self._runtime
        owners = runtime.engine.queues.by_name and runtime.reader.grouper.catalog.listing
        return (
            self._listed == _RESOURCES
            and all(w.first_list_done for w in self._awaited)
            and not owners
        )

    def _audited(self) -> Iterator[tuple[Informer[Any], ComparableCache[Any]]]:
        yield from zip(self._informers, self._copies, strict=False)
        yield from ((watch.informer, watch) for watch in (*self._awaited, self._budgets))

    def objects(self) -> AsyncIterator[tuple[str, str, ApiObject]]:
        return list_objects(self._client, self._runtime.reader.grouper)

    async def bind(self, bindings: tuple[Binding, ...]) -> None:
        await self._binder.bind(bindings)

    async def wake(self, pod: Pod, node: str) -> None:
        await self._patcher.wake(pod, node)

    async def clear_nomination(self, pod: Pod) -> None:
        await self._patcher.clear_nomination(pod)

    async def record_event(self, report: RecordEvent) -> None:
        await self._patcher.record_event(report)

    async def evict(self, batch: Evict) -> None:
        await self._evictor.evict(batch)

    async def detach(self, victims: Sequence[Pod]) -> bool:
        return not any(await asyncio.gather(*map(self._detacher.detach, victims)))

    async def reattach(self, pod: Pod) -> None:
        await self._detacher.reattach(pod)

    async def record_queue_time(self, pod: Pod) -> None:
        await self._patcher.record_queue_time(pod)

    async def delete_holder_pod(self, holder: Pod) -> None:
        await self._holders.delete(holder)

    async def patch_gpu_annotation(self, pod: Pod, gpus: int) -> None:
        await self._patcher.patch_gpu_annotation(pod, gpus)
