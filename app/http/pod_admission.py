"""What the webhook does to a pod: a new one, an edited one, and a victim."""

from collections.abc import Callable
from dataclasses import dataclass, field

from app.dialects import detaching, fractions, mutations, names
from app.dialects.gangs.values import entries, mapping, text
from app.dialects.lenient import salvage
from app.dialects.mistakes import Template, mistakes_in_pod
from app.dialects.mutations import Json
from app.dialects.objects import PodObject
from app.runtime import Runtime
from extender.diagnosis.levels import unknown_levels
from extender.engine.admitting import needs_gate
from extender.engine.state import Engine
from extender.index.table import CAN_SHARE, GPU_COLUMN
from extender.model.pod import DEFAULT_SCHEDULER, Pod
from extender.model.topology import words_for
from extender.queues.limits import excess_of


@dataclass(slots=True)
class Verdict:
    denial: str = ""
    warnings: list[str] = field(default_factory=list)


def admit_pod(runtime: Runtime, manifest: Json, namespace: str, verdict: Verdict) -> None:
    if dropped := mutations.drop_records(manifest):
        verdict.warnings.append(
            f"only Berth writes these, so they were dropped: {', '.join(dropped)}"
        )
    source = salvage(manifest, PodObject)[0]
    as_written = Template(source.metadata, source.spec.scheduler_name)
    verdict.warnings += mistakes_in_pod(as_written, runtime.settings.scheduler_names)
    pod = judge(runtime, source, namespace, runtime.reader.read, verdict)
    if pod is None:
        return
    if not source.metadata.owner_references:
        verdict.warnings += unknown_levels(runtime.engine, pod)
    if share := pod.demand.share:
        receiver = fractions.receiver_of(source)
        mutations.wire(manifest, share, receiver, runtime.settings.share_runtime_class)
    if pod.scheduler == DEFAULT_SCHEDULER and pod.managed and not pod.demand.gpu_steps:
        mutations.mark(manifest)
    if needs_gate(runtime.engine, pod):
        mutations.gate(manifest)


def judge(
    runtime: Runtime,
    source: PodObject,
    namespace: str,
    read: Callable[[PodObject], Pod],
    verdict: Verdict,
) -> Pod | None:
    """Return the pod if Berth is to schedule it."""
    if source.spec.scheduler_name not in runtime.settings.scheduler_names:
        return None
    source.metadata.namespace = namespace or source.metadata.namespace
    node, source.spec.node_name = source.spec.node_name, ""
    pod = read(source)
    if node:
        verdict.denial = _NO_SHARE_BY_HAND if pod.demand.share else ""
        return None
    verdict.denial = pod.fault
    if runtime.engine.listed and (why := _why_it_will_wait(runtime.engine, pod)):
        verdict.warnings.append(f"the pod will wait: {why}")
    return pod


_NO_SHARE_BY_HAND = (
    f"a pod with spec.nodeName skips the scheduler, so {fractions.FRACTION} and {fractions.MEMORY}"
    " give it no GPU; use a nodeSelector on kubernetes.io/hostname"
)


def _why_it_will_wait(engine: Engine, pod: Pod) -> str:
    """Queues and nodes come and go, so neither is a reason to refuse the pod."""
    if bar := engine.queues.bar(pod):
        return bar.text
    if (excess := excess_of(engine.queues, [pod])) and excess.need > excess.ceiling:
        return excess.obstacle().full_text
    if share := pod.demand.share:
        table, rows = engine.index.table, engine.index.directory.all_rows
        able = (table.traits[rows] & CAN_SHARE != 0) & (table.memory_mib[rows] >= share.mebibytes)
        if not (able & (table.capacity[rows, GPU_COLUMN] >= share.cards)).any():
            size = f" of {share.mebibytes} MiB or more" * bool(share.mebibytes)
            return f"no node with an agent has {share.cards} whole GPU(s){size}"
    return ""


def detach_victim(runtime: Runtime, manifest: Json) -> None:
    """Any kube-scheduler marks a victim in its status before it deletes it, Berth's or not."""
    pod = runtime.engine.roster.pods.get(text(manifest, "metadata.uid"))
    reasons = (text(each, "reason") for each in entries(manifest, "status.conditions"))
    if pod and pod.tenure.must_detach and detaching.PREEMPTED in reasons:
        detaching.detach(manifest, fails_on_exit=pod.tenure.fails_on_exit)


def keep_records(runtime: Runtime, manifest: Json, old: Json, verdict: Verdict) -> None:
    """Undo any change to them, except Berth's own correction of the devices."""
    before, metadata = mapping(old, "metadata.annotations"), manifest["metadata"]
    after = dict(mapping(manifest, "metadata.annotations"))
    index = runtime.engine.index
    claim = index.claims.get(text(old, "metadata.uid"))
    truth = words_for(index.devices_of(claim)) if claim and before.get(names.GPUS) else None
    changed = [key for key in names.RECORDS if before.get(key) != after.get(key)]
    if truth and names.GPUS in changed and after.get(names.GPUS) == truth:
        changed.remove(names.GPUS)
    if changed:
        kept = {key: value for key, value in after.items() if key not in changed}
        metadata["annotations"] = kept | {key: before[key] for key in changed if key in before}
        verdict.warnings.append(f"only Berth writes these, so they were kept: {', '.join(changed)}")
