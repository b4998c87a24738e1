"""What a pod's owners, and its KAI PodGroup, say about its queue, its priority and its end."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from app.dialects import names
from app.dialects.gangs import kai
from app.dialects.gangs.catalog import Inquiry, Kind, UnseenError, Workload
from app.dialects.gangs.clues import Clues
from app.dialects.gangs.values import dig, hint, text
from app.dialects.interning import shared
from app.dialects.tenure import KAI_CLASS, KAI_DELAY, KAI_PREEMPTIBILITY, KAI_QUEUE, with_marks
from extender.model.pod import Pod
from extender.model.tenure import Tenure

PRIORITY_CLASS = Kind("scheduling.k8s.io", "PriorityClass")

_JOB = Kind("batch", "Job")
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
    if owners and owners[0].ref.kind == _JOB:
        tenure = _of_a_job(tenure, owners[0])
    pod = pod if tenure == pod.tenure else replace(pod, tenure=shared(tenure))
    if tenure.queue:
        pod = replace(pod, managed=True, labels=clues.labels)
    if tenure.queue_is_foreign:
        named = labels.get(KAI_CLASS) or clues.priority_class
        # A bound pod must not lose its gang just because the classes are not listed yet.
        with suppress(UnseenError) if pod.node else nullcontext():
            return _with_kai_class(inquiry, pod, named, owners)
    return pod


def _of_a_job(tenure: Tenure, job: Workload) -> Tenure:
    """No pod outlives its Job's deadline. A Job that fails on its first lost pod cannot move."""
    deadlines = (tenure.deadline_seconds, hint(dig(job.body, "spec.activeDeadlineSeconds")) or 0)
    retries = (hint(dig(job.body, f"spec.{k}")) for k in ("backoffLimitPerIndex", "backoffLimit"))
    fragile = 0 in retries and not dig(job.body, "spec.podFailurePolicy")
    return replace(
        tenure,
        deadline_seconds=min((each for each in deadlines if each > 0), default=0),
        movable=tenure.movable and not fragile,
    )


def _with_kai_class(inquiry: Inquiry, pod: Pod, named: str, owners: Sequence[Workload]) -> Pod:
    """Where neither that class nor KAI's default for the kind exists, the pod's own stands."""
    values = {each.ref.name: hint(each.body["value"]) for each in inquiry.every(PRIORITY_CLASS)}
    default = _KAI_CLASSES.get(owners[-1].ref.kind.name if owners else "", "train")
    value = values.get(named, values.get(default))
    return pod if value is None else replace(pod, priority=value)
