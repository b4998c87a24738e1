"""Volcano's PodGroup."""

from typing import Any

import msgspec

from app.dialects.conflicts import requirements
from app.dialects.gangs.catalog import Inquiry, Kind, Workload
from app.dialects.gangs.clues import Clues
from app.dialects.gangs.layout import Layout, flat, named
from app.dialects.gangs.values import GangError, count, dig, entries, mapping, text
from app.dialects.lenient import convert
from app.dialects.objects import LabelSelector
from extender.model.gang import Group

POD_GROUP = Kind("scheduling.volcano.sh", "PodGroup")

MIN_MEMBER = "scheduling.volcano.sh/group-min-member"

GROUP_NAMES = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
_TASK = "volcano.sh/task-spec"


def read_pod_group(inquiry: Inquiry, pod: Clues) -> Layout | None:
    name = next(filter(None, map(pod.annotations.get, GROUP_NAMES)), None)
    if name is None:
        return None
    pod_group = inquiry.named(POD_GROUP, name)
    spec = pod_group.body["spec"]
    policies = entries(spec, "subGroupPolicy")
    if any(_is_hard(dig(each, "networkTopology")) for each in (spec, *policies)):
        raise GangError(
            f"{pod_group} has a hard networkTopology, and Berth does not read HyperNodes;"
            " make it soft and use the annotation berth.dev/topology-required"
        )
    minimum = count(dig(spec, "minMember"), f"minMember of {pod_group}", least=0, default=1)
    layout = flat(minimum)
    layout.role = pod.annotations.get(_TASK) or pod.labels.get(_TASK, "")
    if policies:
        layout.groups = _by_policy(pod_group, policies, minimum, pod)
    elif tasks := _tasks(pod_group, minimum):
        own = Group(layout.role, tasks.get(layout.role, 0))
        layout.groups = (Group("", minimum, len(tasks), roles=tuple(tasks)), own)
    return named("volcano", pod.namespace, name, layout)


def _is_hard(topology: Any) -> bool:
    return bool(topology) and text(topology, "mode") != "soft"


def _tasks(pod_group: Workload, minimum: int) -> dict[str, int]:
    """As in Volcano, the roles' minimums hold only if the whole minimum covers them."""
    tasks = {
        task: count(value, f"minTaskMember {task} of {pod_group}", least=0)
        for task, value in mapping(pod_group.body, "spec.minTaskMember").items()
    }
    needed = {task: pods for task, pods in tasks.items() if pods}
    return needed if sum(needed.values()) <= minimum else {}


def _by_policy(
    pod_group: Workload, policies: list[Any], minimum: int, pod: Clues
) -> tuple[Group, ...]:
    least = [
        count(dig(policy, "minSubGroups"), f"minSubGroups of {pod_group}", least=0, default=0)
        for policy in policies
    ]
    root = Group("", minimum, sum(map(bool, least)))
    for policy, groups in zip(policies, least, strict=True):
        values = [pod.labels.get(str(key)) for key in entries(policy, "matchLabelKeys")]
        if None not in values and _selects(pod_group, mapping(policy, "labelSelector"), pod):
            size = count(dig(policy, "subGroupSize"), f"subGroupSize of {pod_group}", default=1)
            own = Group("-".join(map(str, values)) or "all", size)
            return (root, Group(text(policy, "name"), groups * size, groups), own)
    return (root,)


def _selects(pod_group: Workload, selector: dict[str, Any], pod: Clues) -> bool:
    try:
        wanted = requirements(convert(selector, LabelSelector))
    except msgspec.ValidationError as error:
        raise GangError(f"a labelSelector of {pod_group}: {error}") from None
    return all(each.admits(pod.labels.get(each.key)) for each in wanted)
