"""What a pod's owners, and its KAI PodGroup, say about its queue, its priority and its end."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from app.dialects import names
from app.dialects.gangs import kai
from app.dialects.gangs.catalog import JOB, Inquiry, Kind, UnseenError, Workload
from app.dialects.gangs.clues import Clues
from app.dialects.gangs.values import dig, hint, is_true, text
from app.dialects.interning import shared
from app.dialects.recovery import effect_in_job, effect_of_deadline, fails_on_exit
from app.dialects.tenure import KAI_CLASS, KAI_DELAY, KAI_PREEMPTIBILITY, KAI_QUEUE, with_marks
from extender.model.pod import Pod
from extender.model.tenure import EvictionEffect, Recovery, Tenure

PRIORITY_CLASS = Kind("scheduling.k8s.io", "PriorityClass")

_DEPLOYMENT = Kind("apps", "Deployment")
_SERVICES = (
    _DEPLOYMENT,
    Kind("apps", "StatefulSet"),
    Kind("leaderworkerset.x-k8s.io", "LeaderWorkerSet"),
)
"""The kinds that have rolling updates."""
_KAI_CLASSES = {"Deployment": "inference", "Service": "inference", "Notebook": "build"}
_POD_GROUP_FIELDS = {
    KAI_QUEUE: "queue",
    KAI_CLASS: "priorityClassName",
    KAI_PREEMPTIBILITY: "preemptibility",
    KAI_DELAY: "preemptionDelay",
}


def inherit(inquiry: Inquiry, pod: Pod, clues: Clues, owners: Sequence[Workload]) -> Pod:
    """Of KAI's marks the topmost counts, as in KAI. Of Berth's, the pod's own counts first."""
    labels, annotations = dict(clues.labels), dict(clues.annotations)
    for owner in owners:
        labels |= owner.labels
        annotations |= owner.annotations
    labels |= {k: v for k, v in clues.labels.items() if k in (names.QUEUE, names.PREEMPTIBLE)}
    # Where the PodGroup decides the gang, its absence is found out there.
    with suppress(UnseenError):
        body = pod_group.body if (pod_group := kai.pod_group_of(inquiry, clues)) else {}
        said = {key: text(body, f"spec.{field}") for key, field in _POD_GROUP_FIELDS.items()}
        for marks in (labels, annotations):
            marks.update(item for item in said.items() if item[1])
    tenure = with_marks(pod.tenure, labels, annotations)
    service = next((each for each in owners if each.ref.kind in _SERVICES), None)
    consent = clues.annotations.get(names.MOVABLE, annotations.get(names.MOVABLE))
    if tenure.owner and is_true(consent):
        # This goes before what is assumed of the owner's kind, and after what its spec says.
        tenure = replace(tenure, if_evicted=EvictionEffect(Recovery.REPLACED))
    if owners:
        tenure = _with_owners(tenure, owners, service)
    tenure = _with_moves(tenure, clues, consent, service)
    pod = pod if tenure == pod.tenure else replace(pod, tenure=shared(tenure))
    if pod.queued:
        # Anyone may write the annotation, so it gives no place from before the owner existed.
        pod = replace(pod, queued=max(pod.queued, owners[0].created) if owners else "")
    if tenure.queue:
        pod = replace(pod, managed=True, labels=clues.labels)
    if tenure.queue_is_foreign:
        named = labels.get(KAI_CLASS) or clues.priority_class
        # A bound pod must not lose its gang just because the classes are not listed yet.
        with suppress(UnseenError) if pod.node else nullcontext():
            return _with_kai_class(inquiry, pod, named, owners)
    return pod


def _with_owners(tenure: Tenure, owners: Sequence[Workload], service: Workload | None) -> Tenure:
    """No pod outlives its Job's deadline."""
    effects, deadlines = [tenure.if_evicted], [tenure.deadline_seconds]
    if owners[0].ref.kind == JOB:
        effects.append(effect_in_job(owners[0].body))
        tenure = replace(tenure, fails_on_exit=fails_on_exit(owners[0].body))
        deadlines.append(hint(dig(owners[0].body, "spec.activeDeadlineSeconds")) or 0)
    if tenure.must_detach:
        effects += (effect_of_deadline(each.body) for each in owners)
    return replace(
        tenure,
        if_evicted=max(effects, key=lambda each: each.recovery),
        deadline_seconds=min((each for each in deadlines if each > 0), default=0),
        service=service.uid or str(service) if service else "",
    )


def _with_moves(
    tenure: Tenure, clues: Clues, consent: str | None, service: Workload | None
) -> Tenure:
    """Decide whether the pod may be moved. `consent` is the value of `berth.dev/movable`."""
    if not tenure.owner or tenure.per_node or clues.has_unseen_ties:
        return tenure
    if consent is not None:
        comes_back = tenure.if_evicted.recovery is not Recovery.LOST
        return replace(tenure, movable=is_true(consent) and comes_back)
    if tenure.queue_is_foreign:
        return replace(tenure, movable=tenure.if_evicted.recovery is Recovery.REPLACED)
    if service and service.ref.kind == _DEPLOYMENT and not clues.has_local_storage:
        half = ((hint(dig(service.body, "spec.replicas")) or 1) + 1) // 2
        return replace(tenure, movable=True, min_ready_peers=max(half, 1))
    return tenure


def _with_kai_class(inquiry: Inquiry, pod: Pod, named: str, owners: Sequence[Workload]) -> Pod:
    """Where neither that class nor KAI's default for the kind exists, the pod's own stands."""
    values = {each.ref.name: hint(each.body["value"]) for each in inquiry.every(PRIORITY_CLASS)}
    default = _KAI_CLASSES.get(owners[-1].ref.kind.name if owners else "", "train")
    value = values.get(named, values.get(default))
    return pod if value is None else replace(pod, priority=value)
