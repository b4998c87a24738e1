"""What the webhook does to a pod: a new one, an edited one, a resized one, and a victim."""

from collections.abc import Callable
from dataclasses import dataclass, field

from app.admission import mutations
from app.admission.wiring import nri_warnings, wire_sharer
from app.dialects import names
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import PodObject
from app.dialects.decoding.values import Json, entries, mapping, text
from app.dialects.gpus import fractions
from app.dialects.gpus.holder_pods import nri_records
from app.dialects.mistakes import PodTemplate, mistakes_in_pod
from app.dialects.workloads import detaching
from app.runtime.runtime import Runtime
from extender.model.gpu_links import format_mask
from extender.model.pod import DEFAULT_SCHEDULER, Pod
from extender.scheduler import Scheduler

_NO_SHARE_WITH_NODE_NAME = (
    f"a pod with spec.nodeName skips the scheduler, so {fractions.FRACTION} and {fractions.MEMORY}"
    " give it no GPU; use a nodeSelector on kubernetes.io/hostname"
)


@dataclass(slots=True)
class AdmissionResult:
    """What the webhook has to say about an object. An empty `denial` allows it."""

    denial: str = ""
    warnings: list[str] = field(default_factory=list)


def admit_pod(runtime: Runtime, manifest: Json, namespace: str, result: AdmissionResult) -> None:
    """Check a new pod, and add its GPU environment, marker resource and scheduling gate."""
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
    result.denial = result.denial or runtime.scheduler.pods.creation_denial(pod)
    if not source.metadata.owner_references:
        result.warnings += runtime.scheduler.explainer.unknown_level_warnings(pod)
    nodes = runtime.scheduler.nodes.by_name.values()
    wire_sharer(manifest, pod.shape, nodes, runtime.settings.share_runtime_class)
    if pod.scheduler == DEFAULT_SCHEDULER and pod.managed and not pod.shape.requested_gpus:
        mutations.add_marker_resource(manifest)
    if runtime.scheduler.queues.needs_gate(pod):
        mutations.add_scheduling_gate(manifest)


def validate_pod(
    runtime: Runtime,
    source: PodObject,
    namespace: str,
    read: Callable[[PodObject], Pod],
    result: AdmissionResult,
) -> Pod | None:
    """Check a pod into `result`, and return it if Berth is to schedule it."""
    if source.spec.scheduler_name not in runtime.settings.scheduler_names:
        return None
    source.metadata.namespace = namespace or source.metadata.namespace
    node, source.spec.node_name = source.spec.node_name, ""
    pod = read(source)
    if node:
        result.denial = _NO_SHARE_WITH_NODE_NAME if pod.shape.share else ""
        return None
    result.denial = pod.error
    if runtime.scheduler.listed and (why := _why_it_will_wait(runtime.scheduler, pod)):
        result.warnings.append(f"the pod will wait: {why}")
    result.warnings += filter(None, [runtime.scheduler.queues.budget_warning(pod)])
    if pod.shape.share:
        result.warnings += nri_warnings(source, runtime.scheduler.nodes.by_name.values())
    return pod


def _why_it_will_wait(scheduler: Scheduler, pod: Pod) -> str:
    """Return a warning, or "". Queues and nodes come and go, so neither is a reason to deny."""
    if rejection := scheduler.queues.rejection(pod):
        return rejection.text
    if refusal := scheduler.queues.limit_below_request(pod):
        return refusal.full_text
    if (share := pod.shape.share) and not scheduler.nodes.any_could_serve(share):
        size = f" of {share.mebibytes} MiB or more" if share.mebibytes else ""
        return f"no node with an agent has {share.gpu_count} whole GPU(s){size}"
    return ""


def check_resize(runtime: Runtime, manifest: Json, result: AdmissionResult) -> None:
    """Deny a resize in place by which a bound pod would pass a limit of its Queue."""
    resized = runtime.reader.read_alone(salvage(manifest, PodObject)[0])
    if refusal := runtime.scheduler.queues.resize_refusal(resized):
        result.denial = f"the resize is refused: {refusal.full_text}"


def detach_victim(runtime: Runtime, manifest: Json) -> None:
    """Detach a pod from its owner when kube-scheduler marks it as a victim, before deleting it."""
    pod = runtime.scheduler.pods.by_uid.get(text(manifest, "metadata.uid"))
    reasons = (text(each, "reason") for each in entries(manifest, "status.conditions"))
    if pod and pod.traits.must_detach and detaching.PREEMPTED in reasons:
        detaching.detach(manifest, fails_on_exit=pod.traits.fails_on_exit)


def keep_binding_annotations(
    runtime: Runtime, manifest: Json, old: Json, result: AdmissionResult
) -> None:
    """Undo any change to a Binding's annotations, except Berth's own correction of the GPUs."""
    before, metadata = mapping(old, "metadata.annotations"), manifest["metadata"]
    after = dict(mapping(manifest, "metadata.annotations"))
    gpus = runtime.scheduler.pods.gpus_of(text(old, "metadata.uid"))
    actual_gpus = format_mask(gpus) if gpus is not None and before.get(names.GPUS) else None
    records = list(names.BINDING_ANNOTATIONS)
    if before.get(names.HOLDER_PODS):
        records += sorted({*nri_records(before), *nri_records(after)})
    changed = [key for key in records if before.get(key) != after.get(key)]
    if actual_gpus and names.GPUS in changed and after.get(names.GPUS) == actual_gpus:
        changed.remove(names.GPUS)
    if changed:
        kept = {key: value for key, value in after.items() if key not in changed}
        metadata["annotations"] = kept | {key: before[key] for key in changed if key in before}
        result.warnings.append(f"only Berth writes these, so they were kept: {', '.join(changed)}")
