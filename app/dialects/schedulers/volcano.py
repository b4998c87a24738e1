"""Read Volcano's PodGroup."""

import re
from typing import Any

import msgspec

from app.dialects.core.selectors import requirements
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import LabelSelector
from app.dialects.decoding.values import dig, entries, mapping, text
from app.dialects.workloads.catalog import GroupKind, OwnerLookup, Workload
from app.dialects.workloads.membership import (
    GangError,
    GivesWay,
    MembershipSpec,
    flat_gang,
    pod_count,
    with_name,
)
from app.dialects.workloads.pod_facts import PodFacts
from extender.model.constraints import matches_labels
from extender.model.gang import GroupSpec

API = "scheduling.volcano.sh/v1beta1"
POD_GROUP = GroupKind.of(API, "PodGroup")
NOT_ADMITTED, ADMITTED = ("", "Pending"), "Inqueue"
"""A PodGroup's phases before and after Volcano's scheduler lets its pods be created."""

MIN_MEMBER = "scheduling.volcano.sh/group-min-member"

GROUP_NAMES = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
TASK, TASK_INDEX = "volcano.sh/task-spec", "volcano.sh/task-index"

_GENERATED_NAME = re.compile(r"podgroup-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
"""The name of the PodGroup that Volcano's controllers make for pods that have none."""


def read_pod_group(lookup: OwnerLookup, pod: PodFacts) -> MembershipSpec | None:
    name = next(filter(None, map(pod.annotations.get, GROUP_NAMES)), None)
    if name is None:
        return None
    pod_group = lookup.required(POD_GROUP, name)
    spec = pod_group.body["spec"]
    policies = entries(spec, "subGroupPolicy")
    if any(_is_hard(dig(each, "networkTopology")) for each in (spec, *policies)):
        raise GangError(
            f"{pod_group} has a hard networkTopology, and Berth does not read HyperNodes;"
            " make it soft and use the annotation berth.dev/topology-required"
        )
    minimum = pod_count(dig(spec, "minMember"), f"minMember of {pod_group}", least=0, default=1)
    gang_spec = flat_gang(minimum)
    gang_spec.role = pod.annotations.get(TASK) or pod.labels.get(TASK, "")
    if policies:
        gang_spec.groups = _by_policy(pod_group, policies, minimum, pod)
    elif tasks := _tasks(pod_group, minimum):
        own = GroupSpec(gang_spec.role, tasks.get(gang_spec.role, 0))
        gang_spec.groups = (GroupSpec("", minimum, len(tasks), roles=tuple(tasks)), own)
    gang_spec.made_for = pod_group.owner.uid if pod_group.owner else ""
    gang_spec.gives_way = GivesWay.ALWAYS if _GENERATED_NAME.fullmatch(name) else GivesWay.TO_STAGES
    return with_name("volcano", pod.namespace, name, gang_spec)


def _is_hard(topology: Any) -> bool:
    return bool(topology) and text(topology, "mode") != "soft"


def _tasks(pod_group: Workload, minimum: int) -> dict[str, int]:
    """Return each role's minimum. As in Volcano, they hold only within the whole minimum."""
    tasks = {
        task: pod_count(value, f"minTaskMember {task} of {pod_group}", least=0)
        for task, value in mapping(pod_group.body, "spec.minTaskMember").items()
    }
    needed = {task: pods for task, pods in tasks.items() if pods}
    return needed if sum(needed.values()) <= minimum else {}


def _by_policy(
    pod_group: Workload, policies: list[Any], minimum: int, pod: PodFacts
) -> tuple[GroupSpec, ...]:
    least = [
        pod_count(dig(policy, "minSubGroups"), f"minSubGroups of {pod_group}", least=0, default=0)
        for policy in policies
    ]
    root = GroupSpec("", minimum, sum(map(bool, least)))
    for policy, groups in zip(policies, least, strict=True):
        values = [pod.labels.get(str(key)) for key in entries(policy, "matchLabelKeys")]
        if None not in values and _selects(pod_group, mapping(policy, "labelSelector"), pod):
            size = pod_count(dig(policy, "subGroupSize"), f"subGroupSize of {pod_group}", default=1)
            own = GroupSpec("-".join(map(str, values)) or "all", size)
            return (root, GroupSpec(text(policy, "name"), groups * size, groups), own)
    return (root,)


def _selects(pod_group: Workload, selector: dict[str, Any], pod: PodFacts) -> bool:
    try:
        wanted = requirements(convert(selector, LabelSelector))
    except msgspec.ValidationError as error:
        raise GangError(f"a labelSelector of {pod_group}: {error}") from None
    return matches_labels(wanted, pod.labels)
