"""Tell a pod of its job: which workload that is, who created it, and what its owner has set.

`berth pause` and `berth set-priority` write to the workload, so its word wins over a template's,
and over that of a CronJob above it.
"""

from collections.abc import Container, Sequence

from msgspec.structs import replace

from app.dialects import names
from app.dialects.core.preemption import MAX_USER_CHARS
from app.dialects.decoding.interning import intern
from app.dialects.decoding.values import is_true
from app.dialects.workloads.catalog import GroupKind, OwnerLookup, Workload
from app.dialects.workloads.pod_facts import PodFacts
from app.dialects.workloads.priority_classes import class_values
from extender.model.pod import Pod
from extender.model.preemption import WorkloadName
from extender.model.text import closest_name, did_you_mean, shortened

SCHEDULES = (GroupKind("batch", "CronJob"), GroupKind("ray.io", "RayCronJob"))
"""The kinds whose children are each a job of their own."""

MAX_OWNERS = 8
_REPLICA_SET = GroupKind("apps", "ReplicaSet")


def with_job(
    lookup: OwnerLookup, pod: Pod, facts: PodFacts, owners: Sequence[Workload], user: str
) -> Pod:
    """Return the pod with its workload and user, whether it is paused, and its priority class."""
    job = next((each for each in reversed(owners) if each.ref.kind not in SCHEDULES), None)
    paused, named = facts.annotations.get(names.PAUSED), facts.labels.get(names.PRIORITY_CLASS)
    for owner in sorted(owners, key=lambda each: each.ref.kind not in SCHEDULES):
        # A Deployment copies annotations to its ReplicaSets, and never removes one from them.
        if owner.ref.kind != _REPLICA_SET or owner is owners[-1]:
            paused = owner.annotations.get(names.PAUSED, paused)
            named = owner.labels.get(names.PRIORITY_CLASS, named)
    workload = job and WorkloadName(*job.ref.kind, job.ref.name)
    own = {"workload": workload, "owners_seen": len(owners), "paused": is_true(paused)}
    traits = replace(pod.traits, user=user, **own)
    pod = replace(pod, traits=intern(traits), managed=pod.managed or traits.paused)
    return _with_priority_class(lookup, pod, named) if named and not pod.node else pod


def user_of(
    lookup: OwnerLookup, pod: PodFacts, owners: Sequence[Workload], kinds: Container[GroupKind]
) -> str:
    """Return the user on the nearest owner that has one. The webhook leaves none on the others.

    A label may lead to a colleague's workload, so the owner references are followed first.
    """
    if owners and pod.owner and pod.owner.uid != owners[0].uid:
        reference, referred = pod.owner, list[Workload]()
        while (kind := GroupKind.of(reference.api_version, reference.kind)) in kinds:
            if not (found := lookup.if_seen(kind, reference.name, reference.uid)):
                return ""
            referred.append(found)
            if found.owner is None or len(referred) == MAX_OWNERS:
                break
            reference = found.owner
        owners = [*referred, *owners]
    users = (each.annotations.get(names.USER, "") for each in owners)
    return next(filter(None, users), "")[:MAX_USER_CHARS]


def _with_priority_class(lookup: OwnerLookup, pod: Pod, name: str) -> Pod:
    values = class_values(lookup)
    if name in values:
        traits = replace(pod.traits, priority_class=name, queue_priority=values[name])
        return replace(pod, traits=intern(traits))
    hint = did_you_mean(closest_name(name, values))
    cause = f"{name} is no PriorityClass that workloads may have{hint}"
    mistakes = filter(None, (pod.mistakes, f"label {names.PRIORITY_CLASS} is ignored, as {cause}"))
    return replace(pod, mistakes=shortened("; ".join(mistakes)))
