"""Admits the Volcano PodGroups of Berth's workloads, as Volcano's scheduler would.

Volcano's job controller, and Kubeflow's Training Operator in its Volcano mode, create no pods while
their PodGroup has no phase or is Pending. They read nothing else of its status that they act on.
Berth's Queues judge pods, so a group is admitted at once, whatever room there is.
"""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import quote

from app.dialects.decoding.objects import ApiObject, Metadata
from app.dialects.decoding.values import text
from app.dialects.schedulers import volcano
from app.dialects.workloads.catalog import GroupKind, NotSeenError, OwnerLookup
from app.dialects.workloads.pod_facts import controller_of
from app.dialects.workloads.replicas import role_specs
from app.dialects.workloads.templates import scheduler_under_volcano
from app.runtime.runtime import Runtime
from app.writers.patches import Patcher

log = logging.getLogger(__name__)

_ROUND_SECONDS, _RETRY_SECONDS = 0.25, 5
_GROUPS_PER_TURN = 100


class PodGroupPhaseWriter:
    """A periodic writer. It leaves alone a group whose pods would go to another scheduler."""

    def __init__(self, runtime: Runtime, patcher: Patcher, groups: Mapping[str, ApiObject]) -> None:
        self._runtime, self._patcher, self._pending = runtime, patcher, groups
        self._written: set[tuple[str, str]] = set()
        """The UID and version of each group that has been written, until the watch shows that."""

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            try:
                if self._runtime.scheduler.synced and not await self._write_all():
                    await asyncio.sleep(_RETRY_SECONDS)
            except Exception:
                log.exception("cannot write the PodGroups' phases")

    async def _write_all(self) -> bool:
        """Admit each group that is Berth's, and say whether no write failed."""
        pending = (each.metadata for each in self._pending.values())
        groups = {(each.uid, each.resource_version): each for each in pending}
        self._written.intersection_update(groups)
        statuses = set()
        for number, (key, metadata) in enumerate(groups.items(), start=1):
            if key not in self._written and self._is_ours(metadata):
                statuses.add(status := await self._admit(metadata))
                self._written |= {key} if status == 200 else set()
            elif number % _GROUPS_PER_TURN == 0:
                await asyncio.sleep(0)
        return statuses <= {200, 404, 409}

    async def _admit(self, metadata: Metadata) -> int:
        """Patch the object itself, as its status is no subresource. 409: it has changed."""
        namespace, name = (quote(each, safe="") for each in (metadata.namespace, metadata.name))
        path = f"/apis/{volcano.API}/namespaces/{namespace}/podgroups/{name}"
        version = {"resourceVersion": metadata.resource_version}
        body = {"metadata": version, "status": {"phase": volcano.ADMITTED}}
        return await self._patcher.write("status", "PATCH", path, body, harmless=409)

    def _is_ours(self, metadata: Metadata) -> bool:
        """Say whether the group's owner has a role whose pods will name one of Berth's names."""
        grouper, owner = self._runtime.reader.grouper, controller_of(metadata)
        if owner is None:
            return False
        kind = GroupKind.of(owner.api_version, owner.kind)
        if (row := grouper.workload_kinds.get(kind)) is None or not row.roles:
            return False
        with suppress(NotSeenError):
            lookup = OwnerLookup(grouper.catalog, metadata.namespace)
            if workload := lookup.owner(kind, owner.name, owner.uid):
                default = scheduler_under_volcano(workload.body["spec"])
                roles = role_specs(row, workload.body).values()
                named = {text(each, "template.spec.schedulerName") or default for each in roles}
                return not named.isdisjoint(self._runtime.settings.scheduler_names)
        return False
