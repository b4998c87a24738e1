"""Load a snapshot into the engine, and play the API server's part in what follows."""

import logging
import time
from collections import Counter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from app.dialects.budgets import read_budget
from app.dialects.fleet import Fleet
from app.dialects.gangs.catalog import Kind, Workload, type_of
from app.dialects.lenient import salvage
from app.dialects.lists import HINT, made_up_uid, read_items
from app.dialects.objects import (
    BudgetObject,
    Named,
    NodeObject,
    PodObject,
    StatusObject,
    WorkloadObject,
    ZonesObject,
)
from app.dialects.queue_status import read_usage
from app.dialects.queues import BERTH, KAI, read_queue
from app.dialects.tas import read_policy
from app.errors import UserError
from app.runtime import Runtime
from app.snapshot.shares import add_holders, seat_by_hand
from extender.engine import events
from extender.engine.actions import Binding, Evict, Report
from extender.engine.holders import seats_of
from extender.engine.queueing import put_budget, put_queue
from extender.engine.state import Engine
from extender.engine.telemetry import put_policy
from extender.model.pod import Pod

log = logging.getLogger(__name__)


class SnapshotWorld:
    """Binds change the index in memory. The file is never written."""

    live = False

    def __init__(self, runtime: Runtime, path: Path) -> None:
        self._runtime = runtime
        engine, grouper = runtime.engine, runtime.reader.grouper
        grouper.catalog.complete, runtime.reader.holder_namespace = True, None
        fleet = Fleet(runtime.settings, assume_agent=True)
        kinds = {(kind.group, kind.name.capitalize()): kind for kind in grouper.kinds}
        seen: set[tuple[str, str]] = set()
        skipped: Counter[str] = Counter()
        pods = []
        for number, (name, item) in enumerate(read_items(path), start=1):
            if kind := kinds.get(Kind.of(str(item.get("apiVersion")), name)):
                workload = _read_workload(kind, item)
                grouper.catalog.objects[kind][workload.ref] = workload
                grouper.catalog.listed.add(kind)
            elif name in ("Node", "Resourceslice", "Noderesourcetopology"):
                own = salvage(item, Named)[0].metadata.name
                _check_identity(path, number, name, own, own, seen)
                _put_node(engine, fleet, name, item)
            elif name == "Queue" and (api := str(item.get("apiVersion") or BERTH).strip()) in (
                BERTH,
                KAI,
            ):
                _put_queue(engine, path, number, api, item, seen)
            elif name == "Taspolicy":
                _put_policy(runtime, path, number, item, seen)
            elif name == "Poddisruptionbudget":
                put_budget(engine, read_budget(salvage(item, BudgetObject)[0]))
            elif name == "Pod":
                pods.append((number, item))
            else:
                skipped[name] += 1
        _put_pods(runtime, path, pods, seen)
        _warn(engine, skipped)
        if not engine.index.nodes:
            raise UserError(f"{path} has no nodes; {HINT}")
        # Unlike `mark_synced`, this plans for no pod until a verb brings it. With no
        # kube-scheduler to use them, holds would come and go, and the answers with them.
        engine.synced = True

    def trouble(self) -> str:
        return ""

    def may_evict(self) -> bool:
        return False

    async def bind(self, bindings: tuple[Binding, ...]) -> None:
        runtime, engine = self._runtime, self._runtime.engine
        for binding in bindings:
            hold = engine.index.holds.get(binding.pod.uid)
            holders = tuple(seat.holder for seat in seats_of(engine, hold)) if hold else ()
            bound = replace(binding.pod, node=binding.node, recorded_gpus=binding.gpus)
            _put_pod(runtime, replace(bound, holders=holders, since=int(time.time()) + 1))
            runtime.bind_succeeded(binding)

    async def wake(self, pod: Pod, node: str) -> None:
        """There is no kube-scheduler to wake."""

    async def report(self, report: Report) -> None:
        """There is nowhere to put an Event. The log and /explain show the fault."""

    async def evict(self, batch: Evict) -> None:
        """Never asked for: see `may_evict`."""

    async def release(self, holder: Pod) -> None:
        events.remove_pod(self._runtime.engine, holder.uid, self._runtime.now())

    async def correct(self, pod: Pod, gpus: int) -> None:
        """The index has the devices that were observed, whatever the pod records."""


def _warn(engine: Engine, skipped: Counter[str]) -> None:
    if skipped:
        message = f"skipped kinds that Berth does not read: {', '.join(sorted(skipped))}"
        log.warning(message, extra={"kinds": skipped})
    for name, trouble in engine.queues.tree.troubles.items():
        log.warning(trouble.message, extra={"reason": trouble.reason, "queue": name})
    for key, monitor in engine.telemetry.monitors.items():
        if monitor.policy.fault:
            log.warning(monitor.policy.fault, extra={"reason": "PolicyInvalid", "policy": key})


def _put_node(engine: Engine, fleet: Fleet, kind: str, item: dict[str, Any]) -> None:
    if kind == "Node":
        node = fleet.put_node(*salvage(item, NodeObject))
    elif kind == "Resourceslice":
        node = fleet.put_slice(salvage(item, WorkloadObject)[0])
    else:
        node = fleet.put_zones(salvage(item, ZonesObject)[0], time.time())
    if node:
        events.put_node(engine, node)


def _put_pod(runtime: Runtime, pod: Pod) -> None:
    add_holders(runtime.engine, pod, runtime.settings.holder_namespace, runtime.now())
    events.put_pod(runtime.engine, pod, runtime.now())


def _put_pods(
    runtime: Runtime, path: Path, pods: list[tuple[int, dict[str, Any]]], seen: set[tuple[str, str]]
) -> None:
    """Pods come last, so that their owners are known wherever those stand in the file."""
    lacking: set[Kind] = set()
    runtime.reader.grouper.catalog.want = lacking.add
    read = []
    for number, item in pods:
        source, fault = salvage(item, PodObject)
        metadata, namespace = source.metadata, source.metadata.namespace or "default"
        _check_identity(path, number, "Pod", metadata.name, f"{namespace}/{metadata.name}", seen)
        metadata.uid = metadata.uid or made_up_uid(namespace, metadata.name)
        _check_identity(path, number, "UID", metadata.uid, metadata.uid, seen)
        read.append((source, runtime.reader.read(source, fault)))
    # Holders first, and last the sharers whose cards have to be guessed.
    read.sort(key=lambda each: (not each[1].is_holder, not each[1].recorded_gpus))
    for source, pod in read:
        _put_pod(runtime, seat_by_hand(runtime.engine, source, pod))
        if pod.fault:
            log.warning(pod.fault, extra={"reason": "InvalidPod", "pod": pod.key})
    if lacking:
        kinds = sorted(map(str, lacking))
        message = f"pods may lack their gangs: save these kinds too: {', '.join(kinds)}"
        log.warning(message, extra={"kinds": kinds})


def _put_queue(
    engine: Engine,
    path: Path,
    number: int,
    api: str,
    item: dict[str, Any],
    seen: set[tuple[str, str]],
) -> None:
    source, fault = salvage(item, StatusObject)
    queue = read_queue(api, source, fault)
    _check_identity(path, number, "Queue", queue.name, f"{queue.name} of {api}", seen)
    if api == BERTH or queue.name not in engine.queues.by_name:
        put_queue(engine, queue.name, queue)
        engine.usage.restore(queue.name, read_usage(source))


def _put_policy(
    runtime: Runtime, path: Path, number: int, item: dict[str, Any], seen: set[tuple[str, str]]
) -> None:
    source, fault = salvage(item, StatusObject)
    policy = read_policy(source, runtime.settings.telemetry, fault)
    _check_identity(path, number, "TASPolicy", policy.name, policy.key, seen)
    put_policy(runtime.engine, policy)


def _read_workload(kind: Kind, item: dict[str, Any]) -> Workload:
    source, _ = salvage(item, type_of(kind))
    if kind.name not in ("Topology", "PriorityClass", "DeviceClass"):
        source.metadata.namespace = source.metadata.namespace or "default"
    return Workload.read(kind, source)


def _check_identity(
    path: Path, number: int, kind: str, name: str, key: str, seen: set[tuple[str, str]]
) -> None:
    if not name:
        raise UserError(f"{path}: object {number}, a {kind}, has no metadata.name")
    if (kind, key) in seen:
        raise UserError(f"{path}: {kind} {key} appears twice (again as object {number})")
    seen.add((kind, key))
