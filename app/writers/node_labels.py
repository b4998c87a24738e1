"""Writes the labels that telemetry policies give nodes, and takes them off again."""

import asyncio
import logging
from collections.abc import Callable
from urllib.parse import quote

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
    """A periodic writer that looks only at the nodes that have changed, or whose labels should."""

    def __init__(
        self,
        runtime: Runtime,
        patcher: Patcher,
        assembler: NodeAssembler,
        knows_policies: Callable[[], bool],
    ) -> None:
        self.error = ""
        """What went wrong in the last round, for the policies' status."""
        self._scheduler = runtime.scheduler
        self._patcher = patcher
        self._assembler = assembler
        self._knows_policies = knows_policies
        self._stale: set[str] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_SECONDS if self.error else _ROUND_SECONDS)
            try:
                if self._scheduler.synced and self._knows_policies():
                    self._stale |= self._scheduler.node_labels.take_changed()
                    await self._write_all()
            except Exception:
                log.exception("cannot write the nodes' labels")

    async def _write_all(self) -> None:
        """Patch each stale node. One that fails is tried again in the next round."""
        failures = 0
        for number, name in enumerate(sorted(self._stale), start=1):
            self._stale.discard(name)
            if patch := self._patch_for(name):
                path = f"/api/v1/nodes/{quote(name, safe='')}"
                # 409: the Node has changed since it was read.
                status = await self._patcher.write("label", "PATCH", path, patch, harmless=409)
                if status not in (200, 404):
                    self._stale.add(name)
                if status not in (200, 404, 409):
                    failures += 1
                    self.error = f"Berth could not label a node (HTTP {status}); see its log"
                await asyncio.sleep(1 / _WRITES_PER_SECOND)
            elif number % _NODES_PER_TURN == 0:
                await asyncio.sleep(0)
        if not failures:
            self.error = ""

    def _patch_for(self, name: str) -> dict[str, object] | None:
        if name not in self._assembler.sources or not self._knows_policies():
            return None
        wanted = self._scheduler.node_labels.wanted_on(name)
        metadata = self._assembler.sources[name][0].metadata
        return label_patch(metadata, wanted.labels, wanted.evaluated, wanted.not_evaluated)
