"""Read the gang of a workload whose kind is described by a `WorkloadKind` alone."""

from collections.abc import Mapping

from app.dialects.decoding.values import dig, optional_int
from app.dialects.workloads.catalog import Workload
from app.dialects.workloads.conventions import opts_out
from app.dialects.workloads.membership import MembershipSpec, flat_gang, pod_count
from app.dialects.workloads.pod_facts import PodFacts
from app.dialects.workloads.replicas import role_specs
from app.settings import WorkloadKind
from extender.model.gang import GroupSpec

_LEADERS = frozenset({"master", "chief", "launcher", "leader", "head", "driver"})


def read_row(
    row: WorkloadKind, workload: Workload, pod: PodFacts, minimum: int | None
) -> MembershipSpec:
    minimum = minimum or stated_minimum(row, workload)
    if row.roles:
        return by_roles(workload, roles_of(row, workload), role_of(row, pod), minimum)
    gang_spec = flat_gang(minimum or 1)
    gang_spec.replicas = (
        (optional_int(dig(workload.body, row.replicas)) or 0) if row.replicas else 0
    )
    return gang_spec


def stated_minimum(row: WorkloadKind, workload: Workload) -> int | None:
    """Return the minimum in a workload's spec, if any.

    A minimum over all roles does not hold once one of them has joined another gang.
    """
    if any(opts_out(dig(role, "template")) for role in role_specs(row, workload.body).values()):
        return None
    for path in row.min_member:
        if (value := dig(workload.body, path)) is not None:
            return pod_count(value, f"{path} of {workload}")
    return None


def roles_of(row: WorkloadKind, workload: Workload) -> dict[str, int]:
    """Return the replicas by role. Labels give the names in lower case."""
    return {
        name.lower(): pod_count(
            dig(role, "replicas"), f"replicas of {name} in {workload}", least=0, default=1
        )
        for name, role in role_specs(row, workload.body).items()
        if not opts_out(dig(role, "template"))
    }


def role_of(row: WorkloadKind, pod: PodFacts) -> str:
    return (pod.label(*row.role_labels) or "").lower()


def by_roles(
    workload: Workload, roles: Mapping[str, int], role: str, minimum: int | None
) -> MembershipSpec:
    """Return a gang with a subgroup for each role.

    Every role needs all its replicas. Under a lower minimum, only the leaders do.
    """
    total = sum(roles.values())
    minimum = minimum or pod_count(total, f"the sum of the replicas of {workload}")
    needed = {
        name: replicas
        for name, replicas in roles.items()
        if replicas and (minimum >= total or name in _LEADERS)
    }
    gang_spec = flat_gang(minimum)
    gang_spec.replicas = total
    if role in roles:
        if sum(needed.values()) > minimum:
            needed = {}
        gang_spec.groups = (
            GroupSpec("", minimum, len(needed), roles=tuple(needed)),
            GroupSpec(role, needed.get(role, 0)),
        )
        gang_spec.role, gang_spec.role_replicas = role, roles[role]
    return gang_spec


def leader_first(role: str, size: int, *, leads: bool) -> tuple[GroupSpec, ...]:
    """Return the groups of a workload whose other pods are created once its leader has a node."""
    return (
        GroupSpec("", 1, 1),
        GroupSpec(role, 1) if leads else GroupSpec(role, size - 1, late=size > 1),
    )
