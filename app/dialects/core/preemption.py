"""Read a pod's queue, and what it says about preempting and being evicted."""

import math
import re
from collections.abc import Mapping

from msgspec.structs import replace

from app.dialects import names
from app.dialects.core.run_times import KUEUE_MAX_TIME, read_runtime
from app.dialects.decoding.objects import PodObject
from app.dialects.decoding.times import unix_time
from app.dialects.decoding.values import duration_seconds, is_true
from app.dialects.gpus.mig import PRODUCT
from app.dialects.workloads.pod_facts import controller_of
from app.dialects.workloads.recovery import counts_failures, effect_under
from extender.model.constraints import NodeConstraints
from extender.model.pod import Pod
from extender.model.preemption import Admission, PreemptionTraits

MAX_USER_CHARS = 253
KAI_QUEUE = "kai.scheduler/queue"
KAI_PREEMPTIBILITY = "kai.scheduler/preemptibility"
KAI_DELAY = "kai.scheduler/preemption-delay"
KAI_CLASS = "priorityClassName"
INHERITED_LABELS = (
    names.QUEUE,
    names.PREEMPTIBLE,
    names.PRIORITY_CLASS,
    KAI_QUEUE,
    KAI_PREEMPTIBILITY,
    KAI_CLASS,
    KUEUE_MAX_TIME,
)

_KARPENTER = "karpenter.sh/do-not-disrupt"
_DO_NOT_DISRUPT = {
    _KARPENTER: "true",
    "karpenter.sh/do-not-evict": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "volcano.sh/preemptable": "false",
}
_DESCHEDULER = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
_KAI_PREEMPTIBLE = {"preemptible": True, "non-preemptible": False}
_ADMISSIONS = {each.value: each for each in Admission}
_IN_QUEUE = " in "
_LONG_RUNNING = ("ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController", "Node")
_TIED_TO_A_NODE = ("DaemonSet", "Node")


def read_preemption_traits(
    source: PodObject, constraints: NodeConstraints, errors: list[str], *, marked: bool
) -> PreemptionTraits:
    metadata, spec = source.metadata, source.spec
    owner = controller_of(metadata)
    kind = owner.kind if owner else ""
    preemptible = metadata.labels.get(names.PREEMPTIBLE)
    if preemptible is not None and preemptible.strip().lower() not in ("true", "false"):
        errors.append(f"label {names.PREEMPTIBLE} is {preemptible[:40]!r}; use true or false")
    admission, queue = _recorded_admission(metadata.annotations) if spec.node_name else (None, "")
    annotation, seconds = _do_not_disrupt(metadata.annotations)
    runtime = 0
    try:
        runtime = read_runtime(metadata.labels, metadata.annotations, is_bound=bool(spec.node_name))
    except ValueError as error:
        errors.append(str(error))
    traits = PreemptionTraits(
        queue=queue,
        admission=admission,
        user=metadata.annotations.get(names.USER, "")[:MAX_USER_CHARS],
        paused=is_true(metadata.annotations.get(names.PAUSED)),
        queue_priority=_recorded_priority(metadata.annotations) if admission else None,
        do_not_disrupt_seconds=seconds,
        do_not_disrupt_key=annotation,
        preemption_delay_seconds=math.inf if spec.preemption_policy == "Never" else 0,
        deadline_seconds=max(spec.active_deadline_seconds or 0, 0),
        runtime_seconds=runtime,
        owner=owner.uid if owner else "",
        if_evicted=effect_under(owner, metadata.labels),
        must_detach=counts_failures(owner),
        per_node=kind in _TIED_TO_A_NODE,
        long_running=kind in _LONG_RUNNING,
        has_marker_resource=marked,
        gpu_models=constraints.only_values_of(PRODUCT),
    )
    return with_metadata(traits, metadata.labels, metadata.annotations)


def with_metadata(
    traits: PreemptionTraits, labels: Mapping[str, str], annotations: Mapping[str, str]
) -> PreemptionTraits:
    """Apply labels and annotations of the pod or its owners. Berth's own win over KAI's.

    A pod stays in the queue that its Binding recorded.
    """
    if queue := (labels.get(names.QUEUE) or labels.get(KAI_QUEUE, "")).strip():
        queue = traits.queue if traits.admission else queue
        traits = replace(traits, queue=queue, queue_is_foreign=not labels.get(names.QUEUE))
    if names.PREEMPTIBLE in labels:
        traits = replace(traits, preemptible=is_true(labels[names.PREEMPTIBLE]))
    elif (said := labels.get(KAI_PREEMPTIBILITY)) in _KAI_PREEMPTIBLE:
        traits = replace(traits, preemptible=_KAI_PREEMPTIBLE[said])
    if KAI_DELAY in annotations and traits.preemption_delay_seconds < math.inf:
        delay = duration_seconds(annotations[KAI_DELAY]) or 0
        traits = replace(traits, preemption_delay_seconds=max(delay, 0))
    return traits


def admission_record(pod: Pod) -> str:
    """Return the value of `berth.dev/admission`, as in "preemptible in research"."""
    return _IN_QUEUE.join(filter(None, (pod.admission_to_record, pod.traits.queue)))


def _recorded_admission(annotations: Mapping[str, str]) -> tuple[Admission | None, str]:
    """Read what `admission_record` wrote. Any other value is no record."""
    word, _, queue = annotations.get(names.ADMISSION, "").partition(_IN_QUEUE)
    return (_ADMISSIONS[word], queue) if word in _ADMISSIONS else (None, "")


def _recorded_priority(annotations: Mapping[str, str]) -> int | None:
    record = annotations.get(names.RECORDED_PRIORITY)
    return int(record) if record and re.fullmatch(r"-?[0-9]{1,10}", record) else None


def since_of(source: PodObject) -> int:
    """Return the Unix time at which a pending pod was created, or a bound pod started.

    Timestamps are cut to the second, so a start is rounded up: a minimum runtime must not end
    early.
    """
    created = source.metadata.creation_timestamp
    if not source.spec.node_name:
        return unix_time(created)
    bound = (c.last_transition_time for c in source.status.conditions if c.type == "PodScheduled")
    started = unix_time(source.status.start_time or next(bound, None) or created)
    return started and started + 1


def _do_not_disrupt(annotations: Mapping[str, str]) -> tuple[str, float]:
    """Return the annotation that protects the pod, if one does, and for how many seconds."""
    if _DESCHEDULER in annotations:
        return _DESCHEDULER, math.inf
    if _DO_NOT_DISRUPT.keys().isdisjoint(annotations):
        return "", 0
    for key, value in _DO_NOT_DISRUPT.items():
        if annotations.get(key, "").strip().lower() == value:
            return key, math.inf
    seconds = duration_seconds(annotations.get(_KARPENTER, "")) or 0
    return (_KARPENTER, seconds) if seconds > 0 else ("", 0)
