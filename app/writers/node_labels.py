"""Write the labels that telemetry policies give nodes, and take them off again."""

import asyncio
import logging
from collections.abc import Callable
from urllib.parse import quote

import numpy as np

from app.dialects.node_assembler import NodeAssembler
from app.dialects.schedulers.tas_labels import label_patch
from app.runtime.runtime import Runtime
from app.writers.patches import Patcher

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.25
_RETRY_SECONDS = 5
_WRITES_PER_SECOND = 50
_NODES_PER_TURN = 50


class NodeLabelWriter:
    """Looks only at the nodes that have changed, or whose labels should."""

    def __init__(
        self,
        runtime: Runtime,
        patcher: Patcher,
        assembler: NodeAssembler,
        knows_policies: Callable[[], bool],
    ) -> None:
        self.error = ""
        self._engine, self._telemetry = runtime.engine, runtime.engine.telemetry
        self._patcher = patcher
        self._assembler = assembler
        self._knows_policies = knows_policies
        self._stale: set[str] = set()
        self._node_version = 0
        self._labellers: object = None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_SECONDS if self.error else _ROUND_SECONDS)
            try:
                if self._engine.synced and self._knows_policies():
                    self._gather()
                    await self._write_all()
            except Exception:
                log.exception("cannot write the nodes' labels")

    def _gather(self) -> None:
        table, policy_states = self._engine.index.table, self._telemetry.label_owners
        labellers = {name: each.evaluated for name, each in policy_states.items()}
        since = self._node_version if labellers == self._labellers else 0
        rows = set(np.flatnonzero(table.changed_in > since).tolist())
        for policy_state in policy_states.values():
            rows |= policy_state.relabelled
            policy_state.relabelled.clear()
        self._stale |= {node.name for node in map(table.nodes.__getitem__, rows) if node}
        self._node_version, self._labellers = table.node_version, labellers

    async def _write_all(self) -> None:
        """One node that cannot be written does not keep the others waiting."""
        failures = 0
        for number, name in enumerate(sorted(self._stale), start=1):
            self._stale.discard(name)
            if patch := self._patch_for(name):
                path = f"/api/v1/nodes/{quote(name, safe='')}"
                status = await self._patcher.write("label", "PATCH", path, patch)
                if status not in (200, 404):
                    self._stale.add(name)
                if status not in (200, 404, 409):
                    failures += 1
                    self.error = f"Berth could not label a node (HTTP {status}); see its log"
                await asyncio.sleep(1 / _WRITES_PER_SECOND)
            elif number % _NODES_PER_TURN == 0:
                await asyncio.sleep(0)
        self.error = self.error if failures else ""

    def _patch_for(self, name: str) -> dict[str, object] | None:
        if name not in self._assembler.sources or not self._knows_policies():
            return None
        policy_states, row = self._telemetry.label_owners, self._engine.index.node_infos[name].row
        columns = (
            item for policy_state in policy_states.values() for item in policy_state.labels.items()
        )
        wanted = {key: each.values[row] for key, each in columns if each.values[row] is not None}
        judged = {name: each.evaluated for name, each in policy_states.items() if each.evaluated}
        metadata = self._assembler.sources[name][0].metadata
        return label_patch(metadata, wanted, judged, policy_states.keys() - judged.keys())
