"""A live cluster: informers that feed the engine, and writers for its actions."""

import asyncio
import logging
from collections import ChainMap
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from app.dialects.fleet import NodeAssembler
from app.dialects.objects import ApiObject, NodeObject, PodObject
from app.dialects.queues import BERTH, KAI
from app.kube.binder import Binder
from app.kube.client import KubeClient
from app.kube.detacher import Detacher
from app.kube.evictor import EvictionWriter
from app.kube.holders import HolderPodWriter
from app.kube.informer import Informer
from app.kube.lease import LeaseFollower
from app.kube.notifier import Patcher
from app.loops.auditing import ComparableCache, self_check_forever
from app.loops.bulletins import write_pod_events
from app.loops.compliance import PolicyStatusWriter
from app.loops.devices import SliceWatch, ZoneWatch
from app.loops.labelling import NodeLabelWriter
from app.loops.leading import lead_when_due
from app.loops.listing import list_objects
from app.loops.loans import write_node_resources
from app.loops.optional import OptionalWatch
from app.loops.policies import BudgetWatch, NamespaceWatch, PolicyWatch, QueueWatch
from app.loops.profiles import profile_watches
from app.loops.statuses import QueueStatusWriter
from app.loops.workloads import OwnerWatches
from app.runtime import Runtime
from extender.diagnosis.shadowing import shadow_decision
from extender.engine import events
from extender.engine.actions import Binding, Evict, RecordEvent
from extender.model.pod import Pod
from extender.model.queue import Queue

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


class _CoreHandler:
    resource: str

    def __init__(self, runtime: Runtime, listed: set[str]) -> None:
        self._runtime = runtime
        self._engine = runtime.engine
        self._listed = listed

    def failed(self, cause: str) -> None:
        self._runtime.metrics.watch_failures.labels(self.resource, cause).inc()

    def _finish_list(self, size: int, gone: int) -> None:
        log.info("listed", extra={"resource": self.resource, "objects": size, "gone": gone})
        self._runtime.metrics.lists.labels(self.resource).inc()
        self._runtime.metrics.drift.labels(self.resource).inc(gone)
        self._listed.add(self.resource)
        self._runtime.flush()


class NodeHandler(_CoreHandler):
    resource = "nodes"

    def __init__(self, runtime: Runtime, listed: set[str], assembler: NodeAssembler) -> None:
        super().__init__(runtime, listed)
        self._assembler = assembler

    def put(self, source: NodeObject, error: str) -> None:
        self._runtime.put_node(self._assembler.put_node(source, error))

    def agrees(self, source: NodeObject, error: str) -> bool:
        name = source.metadata.name
        return name in self._engine.index.nodes and self._assembler.sources.get(name) == (
            source,
            error,
        )

    def uids(self) -> set[str]:
        return {node.uid for node in self._engine.index.nodes.values()}

    def remove(self, source: NodeObject) -> None:
        self._assembler.sources.pop(source.metadata.name, None)
        events.remove_node(self._engine, source.metadata.name)
        self._runtime.flush()

    def listed(self, uids: set[str], began_at: float) -> None:
        gone = events.keep_only_nodes(self._engine, uids)
        for name in self._assembler.sources.keys() - self._engine.index.nodes.keys():
            del self._assembler.sources[name]
        self._finish_list(len(uids), gone)


class PodHandler(_CoreHandler):
    resource = "pods"

    def __init__(self, runtime: Runtime, listed: set[str]) -> None:
        super().__init__(runtime, listed)
        self._grouping = runtime.grouping

    def put(self, source: PodObject, error: str) -> None:
        if self._runtime.settings.shadow and source.spec.node_name:
            self._compare(source)
        self._grouping.put(source, error)
        self._runtime.flush()

    def agrees(self, source: PodObject, error: str) -> bool:
        return events.has_pod(self._engine, self._runtime.reader.read(source, error))

    def uids(self) -> set[str]:
        store = self._engine.store
        return (store.pods.keys() | events.counted_pods(self._engine)) - store.unconfirmed.keys()

    def remove(self, source: PodObject) -> None:
        self._grouping.forget(source.metadata.uid)
        events.remove_pod(self._engine, source.metadata.uid, self._runtime.now())
        self._runtime.flush()

    def listed(self, uids: set[str], began_at: float) -> None:
        self._grouping.keep_only(uids)
        gone = events.keep_only_pods(self._engine, uids, began_at, self._runtime.now())
        self._finish_list(len(uids), gone)

    def _compare(self, source: PodObject) -> None:
        runtime, metadata = self._runtime, source.metadata
        opinion = shadow_decision(self._engine, metadata.uid, source.spec.node_name, runtime.now())
        if opinion:
            runtime.metrics.shadow_decisions.labels(opinion.agreement).inc()
            pod = f"{metadata.namespace}/{metadata.name}"
            fields = {"pod": pod, "node": opinion.node, "detail": opinion.message}
            log.info("would bind" if opinion.node else "would delay", extra=fields)
