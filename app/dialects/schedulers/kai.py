"""Read KAI Scheduler's PodGroup, Topology and annotations."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from app.dialects.decoding.values import dig, entries, is_true, text
from app.dialects.workloads.catalog import GroupKind, OwnerLookup, Workload
from app.dialects.workloads.membership import (
    GangError,
    MembershipSpec,
    grace_seconds,
    network_levels,
    pod_count,
    with_name,
)
from app.dialects.workloads.pod_facts import PodFacts
from extender.model.gang import GroupSpec, TopologyRequest

POD_GROUP = GroupKind("scheduling.run.ai", "PodGroup")
TOPOLOGY = GroupKind("kai.scheduler", "Topology")

GROUP_NAME = "pod-group-name"
TOPOLOGY_NAME = "kai.scheduler/topology"
GRACE = "kai.scheduler/staleness-grace-period"
TASK_PRIORITY = "kai.scheduler/task-priority"

_MIN_MEMBER = "kai.scheduler/batch-min-member"
_SUBGROUP = "kai.scheduler/subgroup-name"
_GENERATED_NAME = re.compile(r"pg-.+-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(-.+)?", re.S)
_MAX_DEPTH = 8
_ROLES_NAMED = 16


class _Subgroup(NamedTuple):
    group: GroupSpec
    spec: Any
    parent: str | None
    is_leaf: bool


def skips_grouping(annotations: Mapping[str, str]) -> bool:
    return is_true(annotations.get("kai.scheduler/skip-podgrouper"))


def batch_minimum(annotations: Mapping[str, str], owner: object) -> int | None:
    value = annotations.get(_MIN_MEMBER)
    return None if value is None else pod_count(value, f"annotation {_MIN_MEMBER} of {owner}")


def segment_size(pod: PodFacts) -> int | None:
    key = "kai.scheduler/segment-size"
    return pod_count(pod.annotations[key], f"annotation {key}") if key in pod.annotations else None


def annotated_topology(
    lookup: OwnerLookup, scope: str, annotations: Mapping[str, str], topology: str, prefix: str = ""
) -> TopologyRequest | None:
    """Read the topology request in KAI's annotations.

    `topology` is the name to fall back on, and `prefix` is "segment-" or nothing.
    """
    required, preferred = (
        annotations.get(f"kai.scheduler/{prefix}topology-{how}-placement", "").strip()
        for how in ("required", "preferred")
    )
    name = annotations.get(TOPOLOGY_NAME, topology).strip()
    return _topology_request(lookup, scope, name, required, preferred)


def pod_group_of(lookup: OwnerLookup, pod: PodFacts) -> Workload | None:
    """Return the PodGroup that a pod names, if any.

    A name that KAI's own grouper wrote is ignored, as the pod's owners give the same gang.
    """
    name = pod.annotations.get(GROUP_NAME, "").strip()
    if not name or (pod.owner and _GENERATED_NAME.fullmatch(name)):
        return None
    return lookup.required(POD_GROUP, name)


def read_pod_group(lookup: OwnerLookup, pod: PodFacts) -> MembershipSpec | None:
    if (pod_group := pod_group_of(lookup, pod)) is None:
        return None
    tree = pod_group.cached(_tree)
    leaf = pod.labels.get(_SUBGROUP, "") if len(tree) > 1 else ""
    if leaf not in tree or not tree[leaf].is_leaf:
        leaves = ", ".join([name for name, node in tree.items() if node.is_leaf][:_ROLES_NAMED])
        given = repr(leaf) if leaf else "missing"
        raise GangError(f"label {_SUBGROUP} is {given}; {pod_group} has the subgroups {leaves}")
    path = [tree[leaf]]
    while (parent := path[0].parent) is not None:
        path.insert(0, tree[parent])
    gang_spec = MembershipSpec(tuple(node.group for node in path), role=leaf)
    topology = ""
    for node in path:
        constraint = dig(node.spec, "topologyConstraint")
        topology = text(constraint, "topology") or topology
        levels = (text(constraint, f"{how}TopologyLevel") for how in ("required", "preferred"))
        scope = node.group.name and f"subgroup {node.group.name}"
        if request := _topology_request(lookup, scope, topology, *levels):
            gang_spec.topology_requests += (request,)
    gang_spec.grace_seconds = grace_seconds(text(pod_group.body, "spec.stalenessGracePeriod"))
    return with_name("kai", pod.namespace, pod_group.ref.name, gang_spec)


def _tree(pod_group: Workload) -> dict[str, _Subgroup]:
    """Return the subgroups by name, and the whole group under ""."""
    subgroups = entries(pod_group.body, "spec.subGroups")
    if len({text(spec, "name") for spec in subgroups} - {""}) < len(subgroups):
        raise GangError(f"{pod_group}: each subgroup needs a name of its own")
    children: dict[str, list[Any]] = {}
    for spec in subgroups:
        children.setdefault(text(spec, "parent"), []).append(spec)
    tree: dict[str, _Subgroup] = {}

    def add(name: str, spec: Any, parent: str | None, depth: int) -> GroupSpec:
        where = f"subgroup {name} in {pod_group}" if name else str(pod_group)
        if depth > _MAX_DEPTH:
            raise GangError(f"{where} is nested more than {_MAX_DEPTH} deep")
        below = [add(text(each, "name"), each, name, depth + 1) for each in children.pop(name, ())]
        if below:
            least = pod_count(
                dig(spec, "minSubGroup"), f"minSubGroup of {where}", least=0, default=len(below)
            )
            needed = sorted(group.min_pods for group in below)[:least]
            roles = tuple(group.name for group in below if group.min_pods)[:_ROLES_NAMED]
            group = GroupSpec(name, sum(needed), sum(map(bool, needed)), roles=roles)
        else:
            least = pod_count(dig(spec, "minMember"), f"minMember of {where}", least=0, default=1)
            group = GroupSpec(name, least)
        tree[name] = _Subgroup(group, spec, parent, not below)
        return group

    add("", pod_group.body["spec"], None, 0)
    if children:
        raise GangError(f"{pod_group}: the parent {min(children)} is unknown or its own ancestor")
    return tree


def _topology_request(
    lookup: OwnerLookup, scope: str, topology: str, required: str, preferred: str
) -> TopologyRequest | None:
    if not (required or preferred):
        return None
    if not topology:
        raise GangError(f"the level {required or preferred} needs the name of a KAI Topology")
    source = lookup.required(TOPOLOGY, topology, namespaced=False)
    levels = network_levels(source.body, "spec.levels", source)
    labels = tuple(text(level, "nodeLabel") for level in levels)
    known = {text(level, "alias"): label for level, label in zip(levels, labels, strict=True)}
    known |= {label: label for label in ("", *labels)}
    for level in (required, preferred):
        if level not in known:
            raise GangError(f"unknown level {level}: Topology {topology} has {', '.join(labels)}")
    return TopologyRequest(scope, known[required], known[preferred], labels)
