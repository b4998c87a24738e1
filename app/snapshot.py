"""A file of nodes and pods, standing in for a cluster."""

import logging
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from app.dialects.lenient import salvage
from app.dialects.lists import HINT, made_up_uid, read_items
from app.dialects.nodes import read_node
from app.dialects.objects import NodeObject, PodObject
from app.errors import UserError
from app.runtime import Runtime
from extender.engine import events
from extender.engine.actions import Binding, Report
from extender.model.pod import Pod

log = logging.getLogger(__name__)


class SnapshotWorld:
    """Binds change the index in memory. The file is never written."""

    live = False

    def __init__(self, runtime: Runtime, path: Path) -> None:
        self._runtime = runtime
        engine = runtime.engine
        seen: set[tuple[str, str]] = set()
        skipped: Counter[str] = Counter()
        for number, (kind, item) in enumerate(read_items(path), start=1):
            if kind == "Node":
                node = read_node(*salvage(item, NodeObject))
                _check_identity(path, number, kind, node.name, node.name, seen)
                events.put_node(engine, node)
            elif kind == "Pod":
                pod = runtime.reader.read(*salvage(item, PodObject))
                _check_identity(path, number, kind, pod.name, pod.key, seen)
                pod = replace(pod, uid=pod.uid or made_up_uid(pod.namespace, pod.name))
                _check_identity(path, number, "UID", pod.uid, pod.uid, seen)
                events.put_pod(engine, pod, runtime.now())
                if pod.fault:
                    log.warning(pod.fault, extra={"reason": "InvalidPod", "pod": pod.key})
            else:
                skipped[kind] += 1
        if skipped:
            log.warning("skipped objects that are not nodes or pods", extra={"kinds": skipped})
        if not engine.index.nodes:
            raise UserError(f"{path} has no nodes; {HINT}")
        # Unlike `mark_synced`, this plans for no pod until a verb brings it. With no
        # kube-scheduler to use them, holds would come and go, and the answers with them.
        engine.synced = True

    def trouble(self) -> str:
        return ""

    async def bind(self, bindings: tuple[Binding, ...]) -> None:
        runtime = self._runtime
        for binding in bindings:
            bound = replace(binding.pod, node=binding.node, recorded_gpus=binding.gpus)
            events.put_pod(runtime.engine, bound, runtime.now())
            runtime.bind_succeeded(binding)

    async def wake(self, pod: Pod) -> None:
        """There is no kube-scheduler to wake."""

    async def report(self, report: Report) -> None:
        """There is nowhere to put an Event. The log and /explain show the fault."""


def _check_identity(
    path: Path, number: int, kind: str, name: str, key: str, seen: set[tuple[str, str]]
) -> None:
    if not name:
        raise UserError(f"{path}: object {number}, a {kind}, has no metadata.name")
    if (kind, key) in seen:
        raise UserError(f"{path}: {kind} {key} appears twice (again as object {number})")
    seen.add((kind, key))
