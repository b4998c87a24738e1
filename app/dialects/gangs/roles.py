"""The gang of a workload whose kind is a row of data."""

from collections.abc import Mapping
from typing import Any

from app.dialects.gangs.catalog import Workload
from app.dialects.gangs.clues import Clues
from app.dialects.gangs.conventions import opts_out
from app.dialects.gangs.layout import Layout, flat
from app.dialects.gangs.values import count, dig, entries, hint, mapping, text
from app.settings import WorkloadKind
from extender.model.gang import Group

_LEADERS = frozenset({"master", "chief", "launcher", "leader", "head", "driver"})


def read_row(row: WorkloadKind, workload: Workload, pod: Clues, minimum: int | None) -> Layout:
    minimum = minimum or stated_minimum(row, workload)
    if row.roles:
        return by_roles(workload, roles_of(row, workload), role_of(row, pod), minimum)
    layout = flat(minimum or 1)
    layout.replicas = (hint(dig(workload.body, row.replicas)) or 0) if row.replicas else 0
    return layout


def stated_minimum(row: WorkloadKind, workload: Workload) -> int | None:
    """A minimum over all roles says nothing once one of them has gone to another gang."""
    if any(opts_out(dig(role, "template")) for role in _role_specs(row, workload).values()):
        return None
    for path in row.min_member:
        if (value := dig(workload.body, path)) is not None:
            return count(value, f"{path} of {workload}")
    return None


def roles_of(row: WorkloadKind, workload: Workload) -> dict[str, int]:
    """Return the replicas by role. Labels give the names in lower case."""
    return {
        name.lower(): count(
            dig(role, "replicas"), f"replicas of {name} in {workload}", least=0, default=1
        )
        for name, role in _role_specs(row, workload).items()
        if not opts_out(dig(role, "template"))
    }


def _role_specs(row: WorkloadKind, workload: Workload) -> dict[str, Any]:
    """Roles are a map by name, or a list with names."""
    listed = {text(role, "name"): role for role in entries(workload.body, row.roles or "")}
    return listed or mapping(workload.body, row.roles or "")


def role_of(row: WorkloadKind, pod: Clues) -> str:
    return (pod.label(*row.role_labels) or "").lower()


def by_roles(
    workload: Workload, roles: Mapping[str, int], role: str, minimum: int | None
) -> Layout:
    """Every role needs all its replicas. Under a lower minimum, only the leaders do."""
    total = sum(roles.values())
    minimum = minimum or count(total, f"the sum of the replicas of {workload}")
    needed = {
        name: replicas
        for name, replicas in roles.items()
        if replicas and (minimum >= total or name in _LEADERS)
    }
    layout = flat(minimum)
    layout.replicas = total
    if role in roles:
        if sum(needed.values()) > minimum:
            needed = {}
        layout.groups = (
            Group("", minimum, len(needed), roles=tuple(needed)),
            Group(role, needed.get(role, 0)),
        )
        layout.role, layout.role_replicas = role, roles[role]
    return layout


def leader_first(role: str, size: int, *, leads: bool) -> tuple[Group, ...]:
    """The groups of a workload whose other pods are created only once its leader has a node."""
    return (Group("", 1, 1), Group(role, 1) if leads else Group(role, size - 1, late=True))
