"""A JobSet: a subgroup for each replicated job, and within it one for each Job."""

from collections import ChainMap
from typing import Any, NamedTuple

from app.dialects.gangs import kai
from app.dialects.gangs.catalog import Workload
from app.dialects.gangs.clues import Clues
from app.dialects.gangs.conventions import opts_out
from app.dialects.gangs.layout import Layout, flat
from app.dialects.gangs.values import count, dig, entries, hint, mapping, text
from app.dialects.gangs.workloads import job_width
from app.settings import WorkloadKind
from extender.model.gang import Group, Locality

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"

_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


class _Replicated(NamedTuple):
    replicas: int
    width: int
    least: int
    """Of each Job."""
    annotations: dict[str, str]
    dependent: bool
    exclusive: str
    """Each Job has a domain of this level. Its other pods are admitted once its first is bound."""

    @property
    def pods(self) -> int:
        return self.replicas * (1 if self.exclusive else self.least)


def read_jobset(row: WorkloadKind, jobset: Workload, pod: Clues, minimum: int | None) -> Layout:
    jobs = jobset.once(_replicated_jobs)
    name = pod.labels.get("jobset.sigs.k8s.io/replicatedjob-name", "")
    number = hint(pod.labels.get("jobset.sigs.k8s.io/job-index")) or 0
    above = _above(jobset, jobs, name)
    layout = flat(minimum or above[0].pods or 1)
    layout.replicas = sum(job.replicas * job.width for job in jobs.values())
    layout.run = pod.labels.get("jobset.sigs.k8s.io/restart-attempt", "")
    if (job := jobs.get(name)) is None:
        return layout
    replica = f"{name}-replica-{number}"
    completion = hint(pod.labels.get(COMPLETION_INDEX, pod.annotations.get(COMPLETION_INDEX)))
    layout.groups = (*above, Group(name, job.pods, job.replicas))
    if job.exclusive:
        followers = [Group("followers", job.least - 1, late=True)] if completion else []
        layout.groups += (Group(replica, 1), *followers)
        layout.localities = (Locality(f"job {replica}", job.exclusive, expected=job.width),)
    elif minimum:
        layout.groups = _capped(layout.groups, minimum)
    else:
        layout.groups += (Group(replica, job.least),)
    layout.role, layout.role_replicas = name, job.replicas * job.width
    layout.index = number * job.width + (completion or 0) % job.width
    layout.segment = (number, job.width)
    layout.templates = ((replica, job.width, job.annotations),)
    return layout


def _capped(groups: tuple[Group, ...], minimum: int) -> tuple[Group, ...]:
    """Put a plain minimum in place of the subgroups. In a staged JobSet it holds for each stage."""
    if groups[0].pods:
        return flat(minimum).groups
    return (groups[0], Group(groups[1].name, min(groups[1].pods, minimum)))


def _above(jobset: Workload, jobs: dict[str, _Replicated], name: str) -> tuple[Group, ...]:
    """Jobs that are created one after another cannot wait for each other, so each starts whole."""
    if text(jobset.body, "spec.startupPolicy.startupPolicyOrder") == "InOrder":
        return (Group(""),)
    sizes = sorted(job.pods for job in jobs.values() if not job.dependent)
    needed = sizes[: kai.batch_minimum(jobset.annotations, jobset)]
    together = (count(sum(needed), f"the number of pods in {jobset}", least=0), len(needed))
    if len(sizes) == len(jobs):
        return (Group("", *together, roles=tuple(jobs)),)
    dependent = name in jobs and jobs[name].dependent
    return (Group(""),) if dependent else (Group(""), Group("first stage", *together))


def _replicated_jobs(jobset: Workload) -> dict[str, _Replicated]:
    specs = entries(jobset.body, "spec.replicatedJobs")
    jobs = {
        text(spec, "name"): _replicated(jobset, spec)
        for spec in specs
        if not opts_out(dig(spec, "template.spec.template"))
    }
    return {name: job for name, job in jobs.items() if job.replicas and job.width}


def _replicated(jobset: Workload, spec: Any) -> _Replicated:
    where = f"{text(spec, 'name')} in {jobset}"
    annotations = {
        key: str(value) for key, value in mapping(spec, "template.metadata.annotations").items()
    }
    width = count(job_width(dig(spec, "template")), f"the parallelism of {where}", least=0)
    placement = ChainMap(annotations, jobset.annotations)
    return _Replicated(
        replicas=count(dig(spec, "replicas"), f"replicas of {where}", least=0, default=1),
        width=width,
        least=kai.batch_minimum(annotations, where) or width,
        annotations=annotations,
        dependent=bool(entries(spec, "dependsOn")),
        exclusive="" if _BY_NODE_SELECTOR in placement else placement.get(_EXCLUSIVE, ""),
    )
