"""The ways in which a pod can name its gang. The first that applies wins over its owners."""

import json
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any

from app.dialects import names
from app.dialects.decoding.values import dig, entries, mapping, text
from app.dialects.schedulers import kai, kueue, volcano
from app.dialects.workloads.catalog import GroupKind, OwnerLookup
from app.dialects.workloads.membership import (
    GangError,
    GivesWay,
    MembershipSpec,
    flat_gang,
    network_levels,
    pod_count,
    with_name,
)
from app.dialects.workloads.pod_facts import PodFacts
from extender.model.gang import GroupSpec, TopologyRequest

POD_GROUP = GroupKind("scheduling.k8s.io", "PodGroup")
WORKLOAD = GroupKind("scheduling.k8s.io", "Workload")

_COSCHEDULING = {
    "scheduling.x-k8s.io/pod-group": GroupKind("scheduling.x-k8s.io", "PodGroup"),
    "pod-group.scheduling.sigs.k8s.io": GroupKind("scheduling.sigs.k8s.io", "PodGroup"),
}
_KOORDINATOR = "gang.scheduling.koordinator.sh/"
_LEGACY = "pod-group.scheduling.sigs.k8s.io/"

KINDS = (
    *(POD_GROUP, WORKLOAD, *_COSCHEDULING.values()),
    *(kai.POD_GROUP, kai.TOPOLOGY, kueue.TOPOLOGY, volcano.POD_GROUP),
)


GANG_NAME_KEYS = frozenset(
    {
        *(names.GANG, f"{_KOORDINATOR}name", f"{_LEGACY}name", *_COSCHEDULING),
        *(kai.GROUP_NAME, kueue.GROUP_NAME, *volcano.GROUP_NAMES),
    }
)


def opts_out(template: Any) -> bool:
    """Say whether the pods of a template will be in some other gang than their owner's, or none."""
    keyed = mapping(template, "metadata.labels") | mapping(template, "metadata.annotations")
    native = dig(template, "spec.schedulingGroup") or dig(template, "spec.workloadRef")
    return bool(native or GANG_NAME_KEYS & keyed.keys() or kai.skips_grouping(keyed))


def _berth(lookup: OwnerLookup, pod: PodFacts) -> MembershipSpec | None:
    """Read Berth's own gang annotations."""
    name, size = pod.annotations.get(names.GANG), pod.annotations.get(names.GANG_SIZE)
    if name is None and size is None:
        return None
    if name is None or not name.strip():
        raise GangError(
            f"annotation {names.GANG} must give the gang's name, or put the size on the workload"
        )
    if size is None:
        raise GangError(f"annotation {names.GANG} needs {names.GANG_SIZE} beside it")
    return with_name(
        "", pod.namespace, name.strip(), flat_gang(pod_count(size, f"annotation {names.GANG_SIZE}"))
    )


def _kubernetes(lookup: OwnerLookup, pod: PodFacts) -> MembershipSpec | None:
    """Read Kubernetes' own gangs.

    Kubernetes 1.35 keeps the groups in a Workload. Later versions have a PodGroup for each.
    """
    if pod.pod_group:
        name, source = pod.pod_group, lookup.required(POD_GROUP, pod.pod_group)
        gang_spec = _by_policy(dig(source.body, "spec.schedulingPolicy"), source)
        gang_spec.never_preempts = text(source.body, "spec.preemptionPolicy") == "Never"
        for level in network_levels(source.body, "spec.schedulingConstraints.topology", source):
            scope = (
                f"level {len(gang_spec.topology_requests)}" if gang_spec.topology_requests else ""
            )
            gang_spec.topology_requests += (TopologyRequest(scope, required=text(level, "key")),)
    elif ref := pod.workload_ref:
        source = lookup.required(WORKLOAD, ref.name)
        groups = {text(each, "name"): each for each in entries(source.body, "spec.podGroups")}
        if ref.pod_group not in groups:
            raise GangError(f"{source} has no pod group {ref.pod_group}")
        name = "/".join(filter(None, (ref.name, ref.pod_group, ref.pod_group_replica_key)))
        gang_spec = _by_policy(dig(groups[ref.pod_group], "policy"), source)
    else:
        return None
    gang_spec.made_for = source.owner.uid if source.owner else ""
    return with_name("kubernetes", pod.namespace, name, gang_spec)


def _by_policy(policy: Any, source: object) -> MembershipSpec:
    if (gang := dig(policy, "gang")) is not None:
        return flat_gang(pod_count(dig(gang, "minCount"), f"minCount of {source}"))
    gang_spec = flat_gang(1)
    gang_spec.gives_way = GivesWay.TO_A_SIZE
    return gang_spec


def _koordinator(lookup: OwnerLookup, pod: PodFacts) -> MembershipSpec | None:
    keyed = ((pod.annotations, _KOORDINATOR, "annotation"), (pod.labels, _LEGACY, "label"))
    for values, prefix, what in keyed:
        if name := values.get(f"{prefix}name", "").strip():
            key = f"{prefix}min-available"
            return _joined(pod, name, pod_count(values.get(key), f"{what} {key}"), pod.annotations)
    return None


def _scheduler_plugins(lookup: OwnerLookup, pod: PodFacts) -> MembershipSpec | None:
    for label, kind in _COSCHEDULING.items():
        if name := pod.labels.get(label):
            source = lookup.required(kind, name)
            size = pod_count(
                dig(source.body, "spec.minMember"), f"minMember of {source}", default=1
            )
            gang_spec = _joined(pod, name, size, pod.annotations | source.annotations)
            gang_spec.made_for = source.owner.uid if source.owner else ""
            gang_spec.gives_way = GivesWay.NEVER if gang_spec.is_joint else GivesWay.TO_STAGES
            return gang_spec
    return None


def _joined(pod: PodFacts, name: str, size: int, annotations: Mapping[str, str]) -> MembershipSpec:
    """Return the membership of a coscheduling gang.

    Gangs that Koordinator admits jointly are the subgroups of one, across namespaces.
    """
    key, own = f"{_KOORDINATOR}groups", f"{pod.namespace}/{name}"
    try:
        listed = json.loads(annotations.get(key) or "[]")
    except (ValueError, RecursionError):
        listed = None
    if not (isinstance(listed, list) and all(isinstance(each, str) for each in listed)):
        raise GangError(f'annotation {key} must be a JSON list, such as ["{own}"]')
    gangs = sorted({own, *(each if "/" in each else f"{pod.namespace}/{each}" for each in listed)})
    if len(gangs) == 1:
        return with_name("coscheduling", pod.namespace, name, flat_gang(size))
    title = " + ".join([*gangs[:3], "..."] if len(gangs) > 3 else gangs)
    digest = sha256(json.dumps(gangs).encode()).hexdigest()
    return MembershipSpec(
        (GroupSpec(title, 0, len(gangs), roles=tuple(gangs)), GroupSpec(own, size)),
        key=f"joint:/{digest}",
        is_joint=True,
    )


_CONVENTIONS: tuple[Callable[[OwnerLookup, PodFacts], MembershipSpec | None], ...] = (
    _berth,
    _kubernetes,
    kai.read_pod_group,
    _koordinator,
    _scheduler_plugins,
    volcano.read_pod_group,
    kueue.read_pod_group,
)


def named_gang(lookup: OwnerLookup, pod: PodFacts) -> MembershipSpec | None:
    """Return the first gang that the pod names.

    A Kubernetes group without a gang policy comes last, and lends its topology to any other.
    """
    found = filter(None, (read(lookup, pod) for read in _CONVENTIONS))
    first = next(found, None)
    if first and first.gives_way is GivesWay.TO_A_SIZE:
        other = next((each for each in found if each.gives_way is not GivesWay.ALWAYS), None)
        if other:
            other.keep_rules_of(first)
            return other
    return first
