"""Apply what a pod's owners and its KAI PodGroup say about its queue, priority and eviction."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from app.dialects import names
from app.dialects.core.preemption import (
    KAI_CLASS,
    KAI_DELAY,
    KAI_PREEMPTIBILITY,
    KAI_QUEUE,
    with_metadata,
)
from app.dialects.core.run_times import read_runtime
from app.dialects.decoding.interning import intern
from app.dialects.decoding.times import unix_time
from app.dialects.decoding.values import dig, is_true, optional_int, text
from app.dialects.schedulers import kai
from app.dialects.workloads.catalog import JOB, GroupKind, NotSeenError, OwnerLookup, Workload
from app.dialects.workloads.membership import GangError
from app.dialects.workloads.pod_facts import PodFacts
from app.dialects.workloads.priority_classes import class_values
from app.dialects.workloads.recovery import effect_in_job, effect_of_deadline, fails_on_exit
from extender.model.colocation import BATCH_PRIORITY_OFFSET
from extender.model.pod import Pod
from extender.model.preemption import EvictionEffect, PreemptionTraits, Recovery

_DEPLOYMENT = GroupKind("apps", "Deployment")
_SERVICES = (
    _DEPLOYMENT,
    GroupKind("apps", "StatefulSet"),
    GroupKind("leaderworkerset.x-k8s.io", "LeaderWorkerSet"),
)
"""The kinds that have rolling updates."""
_KAI_CLASSES = {"Deployment": "inference", "Service": "inference", "Notebook": "build"}
_POD_GROUP_FIELDS = {
    KAI_QUEUE: "queue",
    KAI_CLASS: "priorityClassName",
    KAI_PREEMPTIBILITY: "preemptibility",
    KAI_DELAY: "preemptionDelay",
}


def inherit(lookup: OwnerLookup, pod: Pod, facts: PodFacts, owners: Sequence[Workload]) -> Pod:
    """Return the pod with what it inherits.

    Of KAI's keys the topmost object's wins, as in KAI. Of Berth's, the pod's own wins.
    """
    labels, annotations = dict(facts.labels), dict(facts.annotations)
    for owner in owners:
        labels |= owner.labels
        annotations |= owner.annotations
    labels |= {k: v for k, v in facts.labels.items() if k in (names.QUEUE, names.PREEMPTIBLE)}
    # Where the PodGroup decides the gang, its absence is found out there.
    with suppress(NotSeenError):
        body = pod_group.body if (pod_group := kai.pod_group_of(lookup, facts)) else {}
        said = {key: text(body, f"spec.{field}") for key, field in _POD_GROUP_FIELDS.items()}
        for keyed in (labels, annotations):
            keyed.update(item for item in said.items() if item[1])
    traits = with_metadata(pod.traits, labels, annotations)
    service = next((each for each in owners if each.ref.kind in _SERVICES), None)
    consent = facts.annotations.get(names.MOVABLE, annotations.get(names.MOVABLE))
    if traits.owner and is_true(consent):
        # This goes before what is assumed of the owner's kind, and after what its spec says.
        traits = replace(traits, if_evicted=EvictionEffect(Recovery.REPLACED))
    if owners:
        traits = _with_owners(traits, owners, service)
    if owners and not pod.error:
        traits = _with_runtime(traits, facts, labels, annotations, is_bound=bool(pod.node))
    if not (pod.unevaluated or facts.resource_claims):
        traits = _with_moves(traits, facts, consent)
    pod = pod if traits == pod.traits else replace(pod, traits=intern(traits))
    if pod.queued:
        # Anyone may write the annotation, so it gives no place from before the owner existed.
        pod = replace(pod, queued=max(pod.queued, unix_time(owners[0].created)) if owners else 0)
    if traits.queue:
        pod = replace(pod, managed=True)
    if traits.queue_is_foreign:
        named = labels.get(KAI_CLASS) or facts.priority_class
        # A bound pod must not lose its gang just because the classes are not listed yet.
        with suppress(NotSeenError) if pod.node else nullcontext():
            return _with_kai_class(lookup, pod, named, owners)
    return pod


def _with_owners(
    traits: PreemptionTraits, owners: Sequence[Workload], service: Workload | None
) -> PreemptionTraits:
    """Add the owners' deadline, and what an eviction would do to them."""
    effects, deadlines = [traits.if_evicted], [traits.deadline_seconds]
    if owners[0].ref.kind == JOB:
        effects.append(effect_in_job(owners[0].body))
        traits = replace(traits, fails_on_exit=fails_on_exit(owners[0].body))
        deadlines.append(optional_int(dig(owners[0].body, "spec.activeDeadlineSeconds")) or 0)
    if traits.must_detach:
        effects += (effect_of_deadline(each.body) for each in owners)
    return replace(
        traits,
        if_evicted=max(effects, key=lambda each: each.recovery),
        deadline_seconds=min((each for each in deadlines if each > 0), default=0),
        rollout=service.uid or str(service) if service else "",
        replicas=_replicas(service) if service and service.ref.kind == _DEPLOYMENT else 0,
    )


def _with_runtime(
    traits: PreemptionTraits,
    facts: PodFacts,
    labels: dict[str, str],
    annotations: dict[str, str],
    *,
    is_bound: bool,
) -> PreemptionTraits:
    """Give a pod that has no run time of its own that of its owners."""
    is_recorded = is_bound and traits.admission is not None
    if traits.runtime_seconds or is_recorded or names.RUNTIME in facts.annotations:
        return traits
    try:
        seconds = read_runtime(labels, annotations, is_bound=is_bound)
    except ValueError as error:
        raise GangError(f"its owner's {error}") from None
    return replace(traits, runtime_seconds=seconds) if seconds else traits


def _replicas(deployment: Workload) -> int:
    return max(optional_int(dig(deployment.body, "spec.replicas")) or 1, 1)


def _with_moves(traits: PreemptionTraits, facts: PodFacts, consent: str | None) -> PreemptionTraits:
    """Decide whether the pod may be moved. `consent` is the value of `berth.dev/movable`."""
    if not traits.owner or traits.per_node:
        return traits
    if consent is not None:
        comes_back = traits.if_evicted.recovery is not Recovery.LOST
        return replace(traits, movable=is_true(consent) and comes_back)
    if traits.queue_is_foreign:
        return replace(traits, movable=traits.if_evicted.recovery is Recovery.REPLACED)
    if traits.replicas and not facts.has_local_storage:
        return replace(traits, movable=True, min_ready_peers=(traits.replicas + 1) // 2)
    return traits


def _with_kai_class(lookup: OwnerLookup, pod: Pod, named: str, owners: Sequence[Workload]) -> Pod:
    """Give the pod the priority of the named class, or else of KAI's default class for its kind.

    If neither exists, it keeps its own. A batch pod stays below every other.
    """
    values = class_values(lookup)
    default = _KAI_CLASSES.get(owners[-1].ref.kind.name if owners else "", "train")
    value = values.get(named, values.get(default))
    if value is None:
        return pod
    return replace(pod, priority=value - (BATCH_PRIORITY_OFFSET if pod.shape.qos.batch else 0))
