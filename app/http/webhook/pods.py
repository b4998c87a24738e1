"""What the webhook does to a pod: a new one, an edited one, and a victim."""

from collections.abc import Callable
from dataclasses import dataclass, field

from app.admission import mutations
from app.dialects import names
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import PodObject
from app.dialects.decoding.values import Json, entries, mapping, text
from app.dialects.gpus import fractions
from app.dialects.mistakes import PodTemplate, mistakes_in_pod
from app.dialects.workloads import detaching
from app.runtime.runtime import Runtime
from extender.diagnosis.messages.topology_levels import unknown_level_warnings
from extender.engine.allocate.scheduling_gate import needs_gate
from extender.index.node_table import CAN_SHARE, GPU_COLUMN
from extender.model.gpu_links import format_mask
from extender.model.pod import DEFAULT_SCHEDULER, Pod
from extender.queues.limits import first_exceeded_limit
from extender.state.state import SchedulerState


@dataclass(slots=True)
class AdmissionResult:
    denial: str = ""
    warnings: list[str] = field(default_factory=list)


def admit_pod(runtime: Runtime, manifest: Json, namespace: str, result: AdmissionResult) -> None:
    if dropped := mutations.drop_binding_annotations(manifest):
        result.warnings.append(
            f"only Berth writes these, so they were dropped: {', '.join(dropped)}"
        )
    source = salvage(manifest, PodObject)[0]
    as_written = PodTemplate(source.metadata, source.spec.scheduler_name)
    result.warnings += mistakes_in_pod(as_written, runtime.settings.scheduler_names)
    pod = validate_pod(runtime, source, namespace, runtime.reader.read, result)
    if pod is None:
        return
    if not source.metadata.owner_references:
        result.warnings += unknown_level_warnings(runtime.engine, pod)
    if share := pod.shape.share:
        receiver = fractions.sharing_container(source)
        mutations.inject_gpu_env(manifest, share, receiver, runtime.settings.share_runtime_class)
    if pod.scheduler == DEFAULT_SCHEDULER and pod.managed and not pod.shape.gpus_per_container:
        mutations.add_marker_resource(manifest)
    if needs_gate(runtime.engine, pod):
        mutations.add_scheduling_gate(manifest)


def validate_pod(
    runtime: Runtime,
    source: PodObject,
    namespace: str,
    read: Callable[[PodObject], Pod],
    result: AdmissionResult,
) -> Pod | None:
    """Return the pod if Berth is to schedule it."""
    if source.spec.scheduler_name not in runtime.settings.scheduler_names:
        return None
    source.metadata.namespace = namespace or source.metadata.namespace
    node, source.spec.node_name = source.spec.node_name, ""
    pod = read(source)
    if node:
        result.denial = _NO_SHARE_BY_HAND if pod.shape.share else ""
        return None
    result.denial = pod.error
    if runtime.engine.listed and (why := _why_it_will_wait(runtime.engine, pod)):
        result.warnings.append(f"the pod will wait: {why}")
    return pod


_NO_SHARE_BY_HAND = (
    f"a pod with spec.nodeName skips the scheduler, so {fractions.FRACTION} and {fractions.MEMORY}"
    " give it no GPU; use a nodeSelector on kubernetes.io/hostname"
)


def _why_it_will_wait(state: SchedulerState, pod: Pod) -> str:
    """Queues and nodes come and go, so neither is a reason to refuse the pod."""
    if bar := state.queues.rejection(pod):
        return bar.text
    if (exceeded := first_exceeded_limit(state.queues, [pod])) and exceeded.need > exceeded.limit:
        return exceeded.as_refusal().full_text
    if share := pod.shape.share:
        table, rows = state.index.table, state.index.node_names.all_rows
        able = (table.flags[rows] & CAN_SHARE != 0) & (table.memory_mib[rows] >= share.mebibytes)
        if not (able & (table.capacity[rows, GPU_COLUMN] >= share.gpu_count)).any():
            size = f" of {share.mebibytes} MiB or more" * bool(share.mebibytes)
            return f"no node with an agent has {share.gpu_count} whole GPU(s){size}"
    return ""


def detach_victim(runtime: Runtime, manifest: Json) -> None:
    """Any kube-scheduler marks a victim in its status before it deletes it, Berth's or not."""
    pod = runtime.engine.store.pods.get(text(manifest, "metadata.uid"))
    reasons = (text(each, "reason") for each in entries(manifest, "status.conditions"))
    if pod and pod.traits.must_detach and detaching.PREEMPTED in reasons:
        detaching.detach(manifest, fails_on_exit=pod.traits.fails_on_exit)


def keep_binding_annotations(
    runtime: Runtime, manifest: Json, old: Json, result: AdmissionResult
) -> None:
    """Undo any change to them, except Berth's own correction of the devices."""
    before, metadata = mapping(old, "metadata.annotations"), manifest["metadata"]
    after = dict(mapping(manifest, "metadata.annotations"))
    index = runtime.engine.index
    claim = index.allocations.get(text(old, "metadata.uid"))
    truth = format_mask(index.devices_of(claim)) if claim and before.get(names.GPUS) else None
    changed = [key for key in names.BINDING_ANNOTATIONS if before.get(key) != after.get(key)]
    if truth and names.GPUS in changed and after.get(names.GPUS) == truth:
        changed.remove(names.GPUS)
    if changed:
        kept = {key: value for key, value in after.items() if key not in changed}
        metadata["annotations"] = kept | {key: before[key] for key in changed if key in before}
        result.warnings.append(f"only Berth writes these, so they were kept: {', '.join(changed)}")
