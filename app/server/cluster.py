"""The backend for a live cluster: watches that feed the scheduler, and writers for its actions."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from app.dialects.decoding.objects import ApiObject
from app.kube.client import KubeClient
from app.runtime.runtime import Runtime
from app.server.leadership import lead_when_due
from app.server.start_times import estimate_starts_forever
from app.snapshot.listing import list_objects
from app.watches.cluster import ClusterWatches
from app.watches.start_events import inspect_start
from app.watches.volcano import PendingPodGroups
from app.writers.binder import Binder
from app.writers.claims import ClaimWriter
from app.writers.config_maps import RecordMaps
from app.writers.detacher import Detacher
from app.writers.events import EventWriter
from app.writers.evictions import EvictionWriter
from app.writers.holder_pods import HolderPodWriter
from app.writers.memory_stores import EvictionStore, RunTimeStore
from app.writers.node_labels import NodeLabelWriter
from app.writers.node_resources import write_node_resources
from app.writers.patches import Patcher
from app.writers.pod_events import PodEventSource
from app.writers.pod_group_phases import PodGroupPhaseWriter
from app.writers.policy_status import PolicyStatusWriter
from app.writers.provisioning_requests import ProvisioningRequestWriter
from app.writers.queue_status import QueueStatusWriter
from app.writers.reservation_status import ReservationStatusWriter
from app.writers.usage_store import UsageStore
from extender.model.pod import Pod
from extender.scheduler import (
    AllocateClaim,
    Binding,
    ClearNomination,
    DeallocateClaim,
    DeleteHolderPod,
    Evict,
    InspectClaim,
    InspectStart,
    PatchGpuAnnotation,
    PodAction,
    Reattach,
    RecordEvent,
    RecordMinimums,
    RecordQueueTime,
)

_EXIT_SECONDS = 2


class ClusterBackend:
    """The `Backend` that talks to the API server."""

    live = True

    def __init__(self, runtime: Runtime, client: KubeClient, namespace: str) -> None:
        """`namespace` is where Berth keeps its own records."""
        self._runtime, self._client = runtime, client
        self._watches = ClusterWatches(runtime, client)
        self._patcher = Patcher(client, runtime.metrics)
        self._events = EventWriter(self._patcher, runtime.metrics)
        self._detacher = Detacher(client, runtime.metrics)
        self._holder_pods = HolderPodWriter(runtime, client, self._patcher)
        self._claims = ClaimWriter(runtime, client)
        self._binder = Binder(runtime, client, self._holder_pods)
        self._evictions = EvictionWriter(runtime, client, self._detacher)
        maps = RecordMaps(client, self._patcher, namespace, runtime.settings.scheduler_names[0])
        self._usage = UsageStore(runtime, maps)
        self._memories = [RunTimeStore(runtime, maps), EvictionStore(runtime, maps)]

    def start(self) -> None:
        """Start the watches, the periodic writers, and the wait for this replica's turn to lead."""
        runtime, watches, patcher = self._runtime, self._watches, self._patcher
        watches.start()
        labels = NodeLabelWriter(
            runtime, patcher, watches.assembler, lambda: watches.policies.is_current
        )
        runtime.spawn(labels.run())
        runtime.spawn(PolicyStatusWriter(runtime, patcher, labels).run())
        runtime.spawn(QueueStatusWriter(runtime, patcher, watches.queue_objects).run())
        runtime.spawn(ReservationStatusWriter(runtime, patcher, watches.reservations.objects).run())
        runtime.spawn(write_node_resources(runtime, patcher))
        runtime.spawn(self._events.run())
        PodEventSource(runtime).start()
        if not runtime.settings.shadow:
            runtime.spawn(estimate_starts_forever(runtime))
            runtime.spawn(self._usage.run())
            for store in self._memories:
                runtime.spawn(store.run())
            runtime.spawn(self._holder_pods.annotate_adopted())
            pod_groups = PendingPodGroups(runtime, self._client)
            runtime.spawn(pod_groups.run())
            runtime.spawn(PodGroupPhaseWriter(runtime, patcher, pod_groups.objects).run())
            runtime.spawn(ProvisioningRequestWriter(runtime, self._client, watches.are_live).run())
        runtime.spawn(lead_when_due(runtime, watches.core, watches.are_listed, self._take_over))

    async def store_records(self) -> None:
        """Write what is not stored yet, before a leader exits."""
        if self._runtime.scheduler.synced and not self._runtime.leadership.standby_reason():
            with suppress(TimeoutError):
                async with asyncio.timeout(_EXIT_SECONDS):
                    memories = (each.write() for each in self._memories)
                    await asyncio.gather(self._usage.write_at_exit(), *memories)

    async def _take_over(self) -> None:
        if not self._runtime.settings.shadow:
            await self._usage.take_over()

    def usage_trouble(self) -> str:
        return (
            "shadow mode stores nothing" if self._runtime.settings.shadow else self._usage.trouble
        )

    def not_ready_reason(self) -> str:
        return self._watches.not_ready_reason()

    def view_time(self) -> float | None:
        return self._runtime.scheduler.unix_time(self._runtime.now())

    def may_evict(self) -> bool:
        return self._watches.are_live()

    def objects(self) -> AsyncIterator[tuple[str, str, ApiObject]]:
        return list_objects(self._client, self._runtime.reader.grouper)

    async def bind(self, bindings: tuple[Binding, ...]) -> None:
        await self._binder.bind(bindings)

    async def wake(self, pod: Pod, node: str) -> None:
        await self._patcher.wake(pod, node)

    def record_event(self, event: RecordEvent) -> None:
        self._events.add(event)

    async def evict(self, batch: Evict) -> None:
        await self._evictions.evict(batch)

    async def detach(self, victims: Sequence[Pod]) -> bool:
        return not any(await asyncio.gather(*map(self._detacher.detach, victims)))

    async def request_for_pod(self, action: PodAction) -> None:
        match action:
            case ClearNomination(pod):
                await self._patcher.clear_nomination(pod)
            case Reattach(pod):
                await self._detacher.reattach(pod)
            case RecordQueueTime(pod):
                await self._patcher.record_queue_time(pod)
            case RecordMinimums(pod):
                await self._patcher.record_minimums(pod)
            case AllocateClaim() | DeallocateClaim():
                await self._claims.write(action)
            case InspectClaim():
                await self._claims.inspect(action)
            case InspectStart(pod):
                await inspect_start(self._runtime, self._client, pod)
            case DeleteHolderPod(holder_pod):
                await self._holder_pods.delete(holder_pod)
            case PatchGpuAnnotation(pod, gpus):
                await self._patcher.patch_gpu_annotation(pod, gpus)
