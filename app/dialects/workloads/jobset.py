"""Read a JobSet's gang: a subgroup for each replicated job, and within it one for each Job."""

from collections import ChainMap
from typing import Any, NamedTuple

from app.dialects.decoding.values import dig, entries, mapping, optional_int, text
from app.dialects.schedulers import kai
from app.dialects.workloads.catalog import Workload
from app.dialects.workloads.conventions import opts_out
from app.dialects.workloads.custom import job_width
from app.dialects.workloads.membership import MembershipSpec, flat_gang, pod_count
from app.dialects.workloads.pod_facts import PodFacts
from app.settings import WorkloadKind
from extender.model.gang import GroupSpec, TopologyRequest

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"

_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


class _Replicated(NamedTuple):
    replicas: int
    width: int
    least: int
    """The minimum number of pods of each Job."""
    annotations: dict[str, str]
    dependent: bool
    exclusive: str
    """The level at which each Job has its own domain. Its first pod is bound before the rest."""

    @property
    def pods(self) -> int:
        return self.replicas * (1 if self.exclusive else self.least)


def read_jobset(
    row: WorkloadKind, jobset: Workload, pod: PodFacts, minimum: int | None
) -> MembershipSpec:
    jobs = jobset.cached(_replicated_jobs)
    name = pod.labels.get("jobset.sigs.k8s.io/replicatedjob-name", "")
    number = optional_int(pod.labels.get("jobset.sigs.k8s.io/job-index")) or 0
    above = _above(jobset, jobs, name)
    gang_spec = flat_gang(minimum or above[0].min_pods or 1)
    gang_spec.replicas = sum(job.replicas * job.width for job in jobs.values())
    gang_spec.revision = pod.labels.get("jobset.sigs.k8s.io/restart-attempt", "")
    if (job := jobs.get(name)) is None:
        return gang_spec
    replica = f"{name}-replica-{number}"
    completion = optional_int(
        pod.labels.get(COMPLETION_INDEX, pod.annotations.get(COMPLETION_INDEX))
    )
    gang_spec.groups = (*above, GroupSpec(name, job.pods, job.replicas))
    if job.exclusive:
        followers = [GroupSpec("followers", job.least - 1, late=True)] if completion else []
        gang_spec.groups += (GroupSpec(replica, 1), *followers)
        gang_spec.topology_requests = (
            TopologyRequest(f"job {replica}", job.exclusive, expected=job.width),
        )
    elif minimum:
        gang_spec.groups = _capped(gang_spec.groups, minimum)
    else:
        gang_spec.groups += (GroupSpec(replica, job.least),)
    gang_spec.role, gang_spec.role_replicas = name, job.replicas * job.width
    gang_spec.index = number * job.width + (completion or 0) % job.width
    gang_spec.segment = (number, job.width)
    gang_spec.templates = ((replica, job.width, job.annotations),)
    return gang_spec


def _capped(groups: tuple[GroupSpec, ...], minimum: int) -> tuple[GroupSpec, ...]:
    """Put a plain minimum in place of the subgroups. In a staged JobSet it holds for each stage."""
    if groups[0].min_pods:
        return flat_gang(minimum).groups
    return (groups[0], GroupSpec(groups[1].name, min(groups[1].min_pods, minimum)))


def _above(jobset: Workload, jobs: dict[str, _Replicated], name: str) -> tuple[GroupSpec, ...]:
    """Return the groups above a replicated job's own.

    Jobs that are created one after another cannot wait for each other, so each starts whole.
    """
    if text(jobset.body, "spec.startupPolicy.startupPolicyOrder") == "InOrder":
        return (GroupSpec(""),)
    sizes = sorted(job.pods for job in jobs.values() if not job.dependent)
    needed = sizes[: kai.batch_minimum(jobset.annotations, jobset)]
    together = (pod_count(sum(needed), f"the number of pods in {jobset}", least=0), len(needed))
    if len(sizes) == len(jobs):
        return (GroupSpec("", *together, roles=tuple(jobs)),)
    dependent = name in jobs and jobs[name].dependent
    return (GroupSpec(""),) if dependent else (GroupSpec(""), GroupSpec("first stage", *together))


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
    width = pod_count(job_width(dig(spec, "template")), f"the parallelism of {where}", least=0)
    placement = ChainMap(annotations, jobset.annotations)
    return _Replicated(
        replicas=pod_count(dig(spec, "replicas"), f"replicas of {where}", least=0, default=1),
        width=width,
        least=kai.batch_minimum(annotations, where) or width,
        annotations=annotations,
        dependent=bool(entries(spec, "dependsOn")),
        exclusive="" if _BY_NODE_SELECTOR in placement else placement.get(_EXCLUSIVE, ""),
    )
