"""Begin a day's script with a snapshot's nodes, Queues and pods."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from app.lab.simulate.day.jobs import Job, Script, arrivals, as_one, run_time
from app.lab.simulate.day.scenario import Kind, Scenario
from app.lab.simulate.day.setups import Setup
from app.runtime import Runtime
from app.snapshot.format import Snapshot
from app.snapshot.world import SnapshotWorld
from extender.engine.state import Engine
from extender.index.load import footprint
from extender.model.colocation import Footing
from extender.model.node import Node
from extender.model.pod import Need, Phase, Pod, RefusedBy
from extender.model.queue import Queue
from extender.model.refusal import Refusal
from extender.model.resources import BATCH_RESOURCES, CPU, MEMORY, amounts

_TIDE = (14, 0.2, 0.7)
"""A snapshot shows no use, so every service gets this peak hour, low and high."""


def add_snapshot(script: Script, source: Path | Snapshot, scenario: Scenario, setup: Setup) -> None:
    """Unless the scenario has workloads, jobs like those that run keep coming at the same pace."""
    runtime = Runtime(setup.settings)
    SnapshotWorld(runtime, source, as_it_was=False)
    engine, minutes = runtime.engine, scenario.assumptions.saved_job_minutes
    script.nodes += map(_bare, engine.index.nodes.values())
    script.queues |= engine.queues.by_name
    _add_missing_queues(script, engine, setup)
    tide, rng = script.add_tide("", *_TIDE), script.rng("snapshot")
    for number, saved in enumerate(_groups(engine)):
        pods, name = [_fresh(engine, pod, setup) for pod in saved], f"saved/{number}"
        gpus = any(pod.demand.has_gpus for pod in pods)
        if saved[0].tenure.endless:
            kind = Kind.INFERENCE if gpus else Kind.WEB
            script.jobs.append(Job(name, f"saved {kind}", kind, as_one(name, pods), tide=tide))
            continue
        kind, recurs = (
            Kind.TRAINING if gpus else Kind.BATCH,
            saved[0].node and not scenario.workloads,
        )
        for turn, at in enumerate(
            [0, *(arrivals(rng, script.seconds, 1440 / minutes) * bool(recurs))]
        ):
            own = as_one(
                f"{name}.{turn}", [replace(pod, node="") for pod in pods] if turn else pods
            )
            job = Job(f"{name}.{turn}", f"saved {kind}", kind, own, at, run_time(rng, minutes))
            script.jobs.append(job)
    if not scenario.workloads and script.jobs and not any(job.arrives for job in script.jobs):
        script.notes.append("No job runs in the snapshot, so none arrives. --scenario adds some.")


def _add_missing_queues(script: Script, engine: Engine, setup: Setup) -> None:
    """kubectl saves Queues only if asked to. Without them, Berth alone would refuse their pods."""
    bars = ((pod, engine.queues.bar(pod)) for pod in engine.roster.pods.values())
    named = {pod.tenure.queue for pod, bar in bars if bar and bar.refusal is Refusal.UNKNOWN_QUEUE}
    for name in sorted(named - setup.queues.keys()):
        script.queues[name] = Queue(name)
        script.notes.append(f"The snapshot lacks the Queue {name}, which is given no quota.")


def _bare(node: Node) -> Node:
    """Without what an agent saw, NUMA zones, or what was lent at the time."""
    kept = {
        name: amount for name, amount in node.allocatable.items() if name not in BATCH_RESOURCES
    }
    unseen = replace(node, sightings={}, memory_used_mib={}, zones=None, tally=None)
    return replace(unseen, allocatable=kept, footing=Footing.NONE)


def _groups(engine: Engine) -> Iterator[Sequence[Pod]]:
    groups = defaultdict(list)
    for pod in sorted(engine.roster.pods.values(), key=lambda pod: pod.key):
        live = pod.phase is Phase.ACTIVE and not (pod.terminating or pod.is_holder)
        if live and (pod.node in engine.index.nodes if pod.node else not (pod.fault or pod.gated)):
            alone = pod.gang is None or pod.gang.binds_nobody
            groups[pod.gang.key if pod.gang and not alone else pod.uid].append(pod)
    yield from groups.values()


def _fresh(engine: Engine, pod: Pod, setup: Setup) -> Pod:
    """As if it had named Berth. Sharers and batch pods are placed anew, as each scheduler can."""
    demand, requests = pod.demand, dict(pod.demand.requests)
    borrows = any(name in requests for name in BATCH_RESOURCES)
    if borrows and not setup.lends:
        kept = {name: amount for name, amount in requests.items() if name not in BATCH_RESOURCES}
        requests = kept | dict(zip((CPU, MEMORY), footprint(demand).tolist(), strict=True))
    stays = pod.node and not (demand.share or borrows)
    return replace(
        pod,
        demand=replace(demand, requests=amounts(requests), ports=(), policy="", numa=Need.IGNORE),
        scheduler=setup.settings.scheduler_names[0],
        managed=pod.managed or setup.settings.colocation.enabled,
        node=pod.node if stays else "",
        recorded_gpus=engine.index.devices_of(engine.index.claims[pod.uid]) if stays else 0,
        holders=(),
        gpu_uuids=(),
        aversions=(),
        at_gate=False,
        starting=False,
        refused_by=RefusedBy.NOBODY,
        lacks_more_than_room=False,
        fault="",
    )
