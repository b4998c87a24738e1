"""Watches each kind of owner, PodGroup and Topology, from when a pod first depends on one.

A CRD may therefore be installed at any time, and a kind that nobody uses costs nothing.
"""

import asyncio
import logging
from contextlib import suppress

import msgspec

from app.admission.linting import lint_workload
from app.dialects.decoding.objects import WorkloadObject
from app.dialects.decoding.times import unix_time
from app.dialects.workloads.catalog import GroupKind, ObjectRef, Workload, type_of
from app.kube.client import ApiError, KubeClient
from app.kube.discovery import path_of
from app.kube.informer import Informer
from app.runtime.runtime import Runtime
from extender.scheduler import LIKELY_MISTAKE, Owner, RecordEvent

log = logging.getLogger(__name__)

_REFUSALS = {403: "Berth may not list and watch {}", 404: "the cluster does not serve {}"}
_RETRY_SECONDS, _IDLE_SECONDS = 0.5, 3.0
_NEW_SECONDS = 3600
_REFUSAL_GRACE_SECONDS = 30
"""How long a listed kind outlasts refusals: a starting API server refuses what it soon allows."""


class OwnerWatches:
    """The watches that the catalog has asked for so far."""

    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        self._watches: dict[GroupKind, _KindWatch] = {}

        def watch(kind: GroupKind) -> None:
            if kind not in self._watches:
                self._watches[kind] = _KindWatch(kind, runtime, client)
                runtime.spawn(self._watches[kind].run())
            self._watches[kind].asked.set()

        runtime.reader.grouper.catalog.on_unlisted_kind = watch

    def are_behind(self) -> bool:
        return any(watch.is_behind() for watch in self._watches.values())


class _KindWatch:
    """The `EventHandler` for one kind, and the loop that finds out whether it can be read."""

    def __init__(self, kind: GroupKind, runtime: Runtime, client: KubeClient) -> None:
        self.asked = asyncio.Event()
        self._kind = kind
        self._runtime = runtime
        self._client = client
        self._grouping = runtime.grouping
        self._catalog = runtime.reader.grouper.catalog
        self._objects = self._catalog.objects[kind]
        self._catalog.listing.add(kind)
        self._informer: Informer[WorkloadObject] | None = None
        self._api_version = ""
        self._refused_since: float | None = None

    def is_behind(self) -> bool:
        live = self._informer is not None and not self._informer.stale_reason
        return self._kind in self._catalog.listing or (
            self._kind in self._catalog.listed and not live
        )

    async def run(self) -> None:
        while True:
            asked_at = self._runtime.now()
            try:
                await self._watch()
            except ApiError as error:
                self.failed(str(error.status or "connection"))
                if error.status in _REFUSALS:
                    self._refused(_REFUSALS[error.status].format(self._kind), asked_at)
            except msgspec.DecodeError:
                self.failed("unreadable")
            self.asked.clear()
            await asyncio.sleep(_RETRY_SECONDS)
            await self._until_needed()

    def put(self, source: WorkloadObject, error: str) -> None:
        workload = Workload.read(self._kind, source)
        old = self._objects.get(workload.ref)
        if old == workload and old.progress == workload.progress:
            return
        if old and old.is_stopped != workload.is_stopped:
            self._runtime.scheduler.set_owner_stopped(workload.uid, is_stopped=workload.is_stopped)
        changed = self._catalog.put(workload)
        if old != workload:
            if self._kind in self._runtime.reader.grouper.workload_kinds and not workload.owner:
                workload.mistakes = lint_workload(self._runtime, self._kind, source)
                self._report_mistakes(workload, old)
            changed += (workload.ref, ObjectRef(self._kind))
        else:
            workload.mistakes = old.mistakes
            changed += [workload.ref] if self._has_gang(workload.ref) else []
        self._regroup(changed)

    def remove(self, source: WorkloadObject) -> None:
        ref = ObjectRef(self._kind, source.metadata.namespace, source.metadata.name)
        changed = self._catalog.remove(ref)
        self._runtime.scheduler.remove_owner(source.metadata.uid)
        self._regroup([*changed, ref, ObjectRef(self._kind)])

    def listed(self, uids: set[str], began_at: float) -> None:
        log.info("listed", extra={"resource": str(self._kind), "objects": len(uids)})
        self._runtime.metrics.lists.labels(str(self._kind)).inc()
        gone = [ref for ref, each in self._objects.items() if each.uid not in uids]
        gone += [owner for ref in gone for owner in self._catalog.remove(ref)]
        was_listed = self._kind in self._catalog.listed
        self._catalog.listed.add(self._kind)
        self._catalog.listing.discard(self._kind)
        self._catalog.unreadable.pop(self._kind, None)
        self._refused_since = None
        unseen = [ref for ref in self._grouping.refs_of(self._kind) if ref not in self._objects]
        self._catalog.given_up.difference_update(unseen)
        self._regroup([*gone, ObjectRef(self._kind)] if was_listed else unseen)

    def failed(self, cause: str) -> None:
        self._catalog.listing.discard(self._kind)
        self._runtime.changed.notify()
        self._runtime.metrics.watch_failures.labels(str(self._kind), cause).inc()

    def _has_gang(self, ref: ObjectRef) -> bool:
        """Say whether any of a Job's pods is in a gang. If none is, its progress changes none."""
        dependents, pods = self._grouping.dependents.get(ref), self._runtime.scheduler.pods.by_uid
        uids = dependents.uids if dependents else ()
        return any(uid in pods and pods[uid].gang for uid in uids)

    def _report_mistakes(self, workload: Workload, old: Workload | None) -> None:
        """Record an Event for new mistakes. A first list skips old workloads, which had theirs."""
        if not workload.mistakes or (
            old and (old.uid, old.mistakes) == (workload.uid, workload.mistakes)
        ):
            return
        scheduler, (kind, namespace, name) = self._runtime.scheduler, workload.ref
        age = scheduler.unix_time(self._runtime.now()) - unix_time(workload.created)
        if kind in self._catalog.listed or age < _NEW_SECONDS:
            owner = Owner(self._api_version, kind.name, namespace, name, workload.uid)
            message = "; ".join(workload.mistakes)
            scheduler.record_event(RecordEvent(owner, LIKELY_MISTAKE, message, series=workload.uid))

    def _regroup(self, refs: list[ObjectRef]) -> None:
        self._grouping.regroup(refs)
        self._runtime.flush()

    async def _watch(self) -> None:
        path = await path_of(self._client, self._kind)
        self._api_version = "/".join(path.split("/")[2:-1])
        silence = self._runtime.settings.watch_silence_seconds
        self._informer = Informer(self._client, path, type_of(self._kind), self, silence)
        self._informer.resource = str(self._kind)
        try:
            await self._informer.run(fatal=_REFUSALS.keys())
        finally:
            self._informer = None

    def _refused(self, why: str, asked_at: float) -> None:
        """Give up on the owners that were named well before this refusal.

        An earlier one proves nothing: the CRD may have been installed since.
        """
        catalog, kind = self._catalog, self._kind
        if kind in catalog.listed:
            self._refused_since = self._refused_since or self._runtime.now()
            if self._runtime.now() < self._refused_since + _REFUSAL_GRACE_SECONDS:
                return
            catalog.listed.remove(kind)
            for ref in list(self._objects):
                catalog.remove(ref)
        refs = self._grouping.refs_of(kind)
        since = self._grouping.dependents
        overdue = {ref for ref in refs if since[ref].since <= asked_at - _RETRY_SECONDS / 2}
        changed = list(overdue - catalog.given_up)
        catalog.given_up |= overdue
        if catalog.unreadable.get(kind) != why:
            log.warning("cannot read a kind", extra={"resource": str(kind), "cause": why})
            catalog.unreadable[kind], changed = why, refs
        self._regroup(changed)

    async def _until_needed(self) -> None:
        """Wait until the kind is worth asking for again.

        That is at once for a new pod, now and then for pods that were given up on, and never while
        no pod depends on the kind.
        """
        while self._kind not in self._catalog.listed:
            refs = self._grouping.refs_of(self._kind)
            if not self._catalog.given_up.issuperset(refs):
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_SECONDS):
                    await self.asked.wait()
            if refs or self.asked.is_set():
                return
