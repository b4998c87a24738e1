"""All the watches of a live cluster, and what they say about how current the scheduler is."""

from collections import ChainMap
from collections.abc import Iterator
from typing import Any

from app.dialects.decoding.objects import NodeObject, PodObject
from app.dialects.node_assembler import NodeAssembler
from app.dialects.queues import BERTH, KAI
from app.kube.client import KubeClient
from app.kube.informer import Informer
from app.kube.lease import LeaseFollower
from app.runtime.runtime import Runtime
from app.watches.core import NodeHandler, PodHandler
from app.watches.devices import ZoneWatch, dra_watches
from app.watches.optional import OptionalKind
from app.watches.owners import OwnerWatches
from app.watches.policies import (
    BudgetWatch,
    NamespaceWatch,
    PolicyWatch,
    QueueWatch,
    ReservationWatch,
    ResourceQuotaWatch,
)
from app.watches.profiles import profile_watches
from app.watches.self_check import ComparableCache, self_check_forever
from app.watches.storage import storage_watches
from extender.model.queue import Queue


class ClusterWatches:
    """The watches of nodes, pods, the Lease, the optional kinds and the pods' owners."""

    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        self._runtime, silence = runtime, runtime.settings.watch_silence_seconds
        self.assembler = assembler = NodeAssembler(runtime.settings, runtime.reader.grouper.devices)
        self._owners = OwnerWatches(runtime, client)
        nodes, pods = self._handlers = NodeHandler(runtime, assembler), PodHandler(runtime)
        self.core = (
            Informer(client, "/api/v1/nodes", NodeObject, nodes, silence),
            Informer(client, "/api/v1/pods", PodObject, pods, silence),
        )
        self._required: list[Informer[Any]] = [*self.core]
        """Berth is not ready while one of these is behind."""
        if isinstance(lease := runtime.leadership, LeaseFollower):
            self._required.append(lease.informer)
            failures = runtime.metrics.watch_failures
            lease.on_failure = lambda cause: failures.labels(lease.informer.resource, cause).inc()

        queues: dict[tuple[str, str], Queue] = {}
        self._queues = [QueueWatch(runtime, client, api, queues) for api in (BERTH, KAI)]
        self.queue_objects = ChainMap(*(watch.objects for watch in self._queues))
        self.policies = PolicyWatch(runtime, client)
        self.reservations = ReservationWatch(runtime, client)
        self._budgets = BudgetWatch(runtime, client)
        self._resource_quotas = ResourceQuotaWatch(runtime, client)
        self._storage = storage_watches(runtime, client)
        self._dra = dra_watches(runtime, client, assembler)
        self._listed_at_start: list[OptionalKind[Any, Any]] = [
            *self._queues,
            *self._storage,
            *self._dra,
            ZoneWatch(runtime, client, assembler),
            self.policies,
            self.reservations,
            NamespaceWatch(runtime, client),
        ]
        """Nothing is decided until each of these has been listed, or refused."""
        if runtime.settings.colocation.enabled:
            self._listed_at_start += profile_watches(runtime, client)
        self._optional: list[OptionalKind[Any, Any]] = [
            *self._listed_at_start,
            self._budgets,
            self._resource_quotas,
        ]

    def start(self) -> None:
        runtime = self._runtime
        for informer in self._required:
            runtime.metrics.cache_age.labels(informer.resource).set_function(informer.age_seconds)
            runtime.spawn(informer.run())
        for watch in self._optional:
            runtime.spawn(watch.run())
        runtime.spawn(self_check_forever(runtime, self._caches))

    def are_listed(self) -> bool:
        """Say whether the first lists are done.

        Owners may name their pods' queue, so where there are Queues they are waited for too.
        """
        runtime = self._runtime
        if runtime.scheduler.queues.by_name and runtime.reader.grouper.catalog.listing:
            return False
        has_core = all(handler.first_list_done for handler in self._handlers)
        return has_core and all(watch.first_list_done for watch in self._listed_at_start)

    def not_ready_reason(self) -> str:
        behind = [
            f"{each.resource}: {each.stale_reason}" for each in self._required if each.stale_reason
        ]
        if behind or self._runtime.scheduler.listed:
            return "; ".join(behind)
        behind = [each.stale_reason for each in self._listed_at_start if each.stale_reason]
        return "; ".join(behind) or "listing owners"

    def are_live(self) -> bool:
        """Say whether every watch on which an eviction rests is current."""
        watches: list[OptionalKind[Any, Any]] = [self._budgets, self.policies, *self._queues]
        watches += [*self._storage, *self._dra, self._resource_quotas, self.reservations]
        if self.not_ready_reason() or any(each.stale_reason for each in watches):
            return False
        return not self._owners.are_behind()

    def _caches(self) -> Iterator[tuple[Informer[Any], ComparableCache[Any]]]:
        yield from zip(self.core, self._handlers, strict=True)
        yield from ((watch.informer, watch) for watch in self._optional)
