"""Begins a day's script with a snapshot's nodes, Queues, storage and pods."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from app.runtime.runtime import Runtime
from app.simulate.day.claims import SavedStorage
from app.simulate.day.configuration import Configuration
from app.simulate.day.scenario import JobKind, Scenario
from app.simulate.day.script import Script, SimulatedJob, arrivals, as_job, run_time
from app.snapshot.format import Snapshot, read_snapshot
from app.snapshot.load import SnapshotLoader
from extender.diagnosis.messages.words import counted
from extender.index.node_load import expected_use
from extender.model.colocation import LendingReason
from extender.model.gpus import MILLION, CountedGpus, GpuShare
from extender.model.inter_pod import NAMESPACE_NAME
from extender.model.node import Node
from extender.model.pod import Pod, PodPhase, PodShape, RefusedBy, Strictness
from extender.model.queue import Queue
from extender.model.refusal import Refusal
from extender.model.resources import BATCH_RESOURCES, CPU, MEMORY, MILLI, PARTITIONED_MILLI, amounts
from extender.model.text import listed
from extender.scheduler import Scheduler

_LOAD_CURVE = (14, 0.2, 0.7)
"""The peak hour, low and high of every service, as a snapshot shows no use."""


def add_snapshot(
    script: Script,
    source: Path | Snapshot,
    scenario: Scenario,
    setup: Configuration,
    *,
    has_arrivals: bool,
) -> None:
    """Add the snapshot to the script.

    With `has_arrivals`, jobs like those that run keep coming at the same pace.
    """
    runtime = Runtime(setup.settings)
    loader = SnapshotLoader(runtime, read_snapshot(source) if isinstance(source, Path) else source)
    scheduler, minutes = runtime.scheduler, scenario.assumptions.saved_job_minutes
    script.nodes += map(_bare, scheduler.nodes.by_name.values())
    script.queues |= scheduler.queues.by_name
    _add_missing_queues(script, scheduler, setup)
    script.namespaces |= _namespaces(loader, scheduler)
    storage = SavedStorage(loader.storage, is_complete=scheduler.is_storage_complete)
    load_curve, rng = script.add_load_curve("", *_LOAD_CURVE), script.rng("snapshot")
    for number, saved in enumerate(_groups(scheduler)):
        pods, name = [_fresh(scheduler, pod, setup, storage) for pod in saved], f"saved/{number}"
        gpus = any(pod.shape.has_gpus for pod in pods)
        if saved[0].traits.long_running:
            kind = JobKind.INFERENCE if gpus else JobKind.WEB
            script.jobs.append(
                SimulatedJob(name, f"saved {kind}", kind, as_job(name, pods), load_curve=load_curve)
            )
            continue
        kind, recurs = (
            JobKind.TRAINING if gpus else JobKind.BATCH,
            saved[0].node and has_arrivals,
        )
        later = arrivals(rng, script.seconds, 1440 / minutes)
        for turn, at in enumerate([0, *later] if recurs else [0]):
            copies = (storage.for_later_job(replace(pod, node=""), f"turn {turn}") for pod in pods)
            own = as_job(f"{name}.{turn}", list(copies) if turn else pods)
            job = SimulatedJob(
                f"{name}.{turn}", f"saved {kind}", kind, own, at, run_time(rng, minutes)
            )
            script.jobs.append(job)
    script.storage += storage.records()
    if reserved := [one.metadata.name for _, kind, one in loader.objects if kind == "Reservation"]:
        script.notes.append(f"The snapshot's Reservations are left out: {listed(reserved)}.")
    if storage.left_out:
        claims = counted(len(storage.left_out), "PersistentVolumeClaim")
        script.notes.append(f"The snapshot says too little of {claims}, which no pod is given.")
    if has_arrivals and script.jobs and not any(job.arrives for job in script.jobs):
        script.notes.append("No job runs in the snapshot, so none arrives. --scenario adds some.")


def _namespaces(loader: SnapshotLoader, scheduler: Scheduler) -> dict[str, dict[str, str]]:
    """Return each namespace's labels. One that was not saved has only that of its name."""
    saved = (source.metadata for _, kind, source in loader.objects if kind == "Namespace")
    named = sorted({pod.namespace for pod in scheduler.pods.by_uid.values()})
    return {name: {NAMESPACE_NAME: name} for name in named} | {m.name: m.labels for m in saved}


def _add_missing_queues(script: Script, scheduler: Scheduler, setup: Configuration) -> None:
    """Make up the Queues that pods name and kubectl did not save, or Berth would refuse them."""
    rejections = ((pod, scheduler.queues.rejection(pod)) for pod in scheduler.pods.by_uid.values())
    named = {
        pod.traits.queue
        for pod, rejection in rejections
        if rejection and rejection.refusal is Refusal.UNKNOWN_QUEUE
    }
    for name in sorted(named - setup.queues.keys()):
        script.queues[name] = Queue(name)
        script.notes.append(f"The snapshot lacks the Queue {name}, which is given no quota.")


def _bare(node: Node) -> Node:
    """Return the node without what an agent saw, NUMA zones, or what it lent at the time.

    GPUs that DRA serves become the device plugin's, and can be shared.
    """
    kept = {
        name: amount for name, amount in node.allocatable.items() if name not in BATCH_RESOURCES
    }
    unseen = replace(node, observed={}, memory_used_mib={}, zones=None, zone_availability=None)
    if node.dra:
        unseen = replace(unseen, dra=None, can_share=node.can_share or node.dra.serves_gpus)
    return replace(unseen, allocatable=kept, lending_reason=LendingReason.NONE, cpu_ceiling=0)


def _groups(scheduler: Scheduler) -> Iterator[Sequence[Pod]]:
    groups = defaultdict(list)
    for pod in sorted(scheduler.pods.by_uid.values(), key=lambda pod: pod.key):
        live = pod.phase is PodPhase.ACTIVE and not (pod.terminating or pod.is_holder_pod)
        if live and (
            pod.node in scheduler.nodes.by_name
            if pod.node
            else not (pod.error or pod.has_other_gate)
        ):
            alone = pod.gang is None or pod.gang.is_trivial
            groups[pod.gang.key if pod.gang and not alone else pod.uid].append(pod)
    yield from groups.values()


def _without_claims(scheduler: Scheduler, shape: PodShape) -> PodShape:
    """Turn claims into requests. A part of a GPU becomes partitions if any node has them."""
    claims, shape = shape.claims, replace(shape, claims=None)
    if not (claims and claims.other_milli) or shape.gpus:
        return shape
    milli, nodes = claims.other_milli_on(""), scheduler.nodes.by_name.values()
    if any(PARTITIONED_MILLI in node.allocatable for node in nodes):
        requests = amounts(dict(shape.requests) | {PARTITIONED_MILLI: milli})
        parts = (CountedGpus(PARTITIONED_MILLI, milli, 1),)
        return replace(shape, requests=requests, counted_gpus=parts)
    each = min(milli * MILLION // MILLI // claims.other_devices, MILLION)
    return replace(shape, share=GpuShare(each, gpu_count=claims.other_devices))


def _fresh(scheduler: Scheduler, pod: Pod, setup: Configuration, storage: SavedStorage) -> Pod:
    """Return the pod as if it had named Berth. One with a share or batch resources is unbound."""
    shape = _without_claims(scheduler, pod.shape)
    requests = dict(shape.requests)
    borrows = any(name in requests for name in BATCH_RESOURCES)
    if borrows and not setup.lends:
        kept = {name: amount for name, amount in requests.items() if name not in BATCH_RESOURCES}
        requests = kept | dict(zip((CPU, MEMORY), expected_use(shape).tolist(), strict=True))
    stays = pod.node and not (shape.share or borrows)
    return replace(
        pod,
        shape=replace(
            shape, requests=amounts(requests), ports=(), policy="", numa=Strictness.IGNORE
        ),
        scheduler=setup.settings.scheduler_names[0],
        managed=pod.managed or setup.settings.colocation.enabled,
        node=pod.node if stays else "",
        recorded_gpus=(scheduler.pods.gpus_of(pod.uid) or 0) if stays else 0,
        holder_pod_names=(),
        gpu_uuids=(),
        claim_keys=(),
        volume_claims=storage.claims_of(pod),
        unevaluated="",
        has_queue_gate=False,
        starting=False,
        refused_by=RefusedBy.NOBODY,
        unresolvable=False,
        error="",
        gpu_env_error="",
    )
