"""Read the gang of a Volcano Job from its tasks.

Its pods name a PodGroup, which normally decides. This is for a dry run, which has none, and for
tasks that depend on others, whose pods the PodGroup's minimum would wait for in vain.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from app.dialects.decoding.values import dig, entries, text
from app.dialects.workloads.catalog import Workload
from app.dialects.workloads.conventions import opts_out
from app.dialects.workloads.membership import (
    LaterPods,
    MembershipSpec,
    Stage,
    flat_gang,
    pod_count,
)
from app.dialects.workloads.pod_facts import PodFacts
from app.dialects.workloads.replicas import task_replicas, volcano_tasks
from app.dialects.workloads.roles import role_of, stated_minimum
from app.settings import WorkloadKind
from extender.model.gang import GroupSpec


class _Task(NamedTuple):
    spec: Any
    replicas: int
    least: int
    after: tuple[str, ...]
    """The tasks that must run before its pods are created."""


def read_volcano_job(
    row: WorkloadKind, job: Workload, pod: PodFacts, minimum: int | None
) -> MembershipSpec:
    tasks, role = job.cached(_tasks), role_of(row, pod)
    needed = {name: task.least for name, task in tasks.items() if task.least}
    late = {name: pods for name, pods in needed.items() if tasks[name].after}
    minimum = minimum or stated_minimum(row, job) or sum(needed.values())
    gang_spec = flat_gang(minimum)
    gang_spec.replicas = sum(task.replicas for task in tasks.values())
    if role not in tasks or minimum > gang_spec.replicas:
        return gang_spec
    gang_spec.role, gang_spec.role_replicas = role, tasks[role].replicas
    gang_spec.is_staged = any(task.after for task in tasks.values())
    if gang_spec.is_staged:
        # The controller goes by each task's own minimum before it creates the next.
        needed = {name: pods for name, pods in needed.items() if name not in late}
        first = sum(task.replicas for task in tasks.values() if not task.after)
        minimum = max(min(minimum - sum(late.values()), first), sum(needed.values()))
        if coming := tuple(name for name in late if not _may_precede(tasks, name, role)):
            gang_spec.later = LaterPods(coming, partial(_later_tasks, job, coming))
    elif sum(needed.values()) > minimum:
        needed = {}
    gang_spec.groups = (
        GroupSpec("", minimum, len(needed), roles=tuple(needed)),
        GroupSpec(role, late.get(role) or needed.get(role, 0), late=role in late),
    )
    return gang_spec


def _tasks(job: Workload) -> dict[str, _Task]:
    tasks = {}
    for name, spec in volcano_tasks(job.body).items():
        if not opts_out(dig(spec, "template")):
            where = f"{name} in {job}"
            replicas = pod_count(dig(spec, "replicas"), f"replicas of {where}", least=0, default=0)
            least = pod_count(
                dig(spec, "minAvailable"), f"minAvailable of {where}", least=0, default=replicas
            )
            after = tuple(str(each).lower() for each in entries(spec, "dependsOn.name"))
            tasks[name.lower()] = _Task(spec, replicas, min(least, replicas), after)
    return tasks


def _may_precede(tasks: dict[str, _Task], name: str, role: str) -> bool:
    """Say whether a task is the role itself, or one that the role waits for."""
    seen, ahead = {role}, [role]
    for each in ahead:
        new = {other for other in tasks[each].after if other in tasks} - seen
        seen |= new
        ahead += new
    return name in seen


def _later_tasks(job: Workload, names: tuple[str, ...]) -> Iterator[Stage]:
    for task in map(job.cached(_tasks).__getitem__, names):
        replicas = task_replicas(job.ref.name, job.body, text(task.spec, "name"), task.spec)
        yield Stage(task.least, replicas, ("batch.volcano.sh/v1alpha1", "Job"))
