"""Read a JobSet's gang: a subgroup for each replicated job, and within it one for each Job.

A replicated job with a Job that has finished pods is *finishing*. It leaves the minimum of the
JobSet, and each of its Jobs needs only the pods that it has left.
"""

from collections import ChainMap
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from app.dialects.decoding.values import dig, entries, mapping, optional_int, text
from app.dialects.schedulers import kai
from app.dialects.workloads.catalog import Workload
from app.dialects.workloads.conventions import opts_out
from app.dialects.workloads.jobset_order import FIRST_PHASE, Turn, turns_of
from app.dialects.workloads.membership import (
    LaterPods,
    MembershipSpec,
    Stage,
    flat_gang,
    pod_count,
)
from app.dialects.workloads.pod_facts import PodFacts
from app.dialects.workloads.progress import REPLICATED_JOB
from app.dialects.workloads.replicas import (
    COMPLETION_INDEX,
    JOBSET_PREFIX,
    job_width,
    jobset_replicas,
)
from app.settings import WorkloadKind
from extender.model.gang import GroupSpec, TopologyRequest

_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
_RESTARTS = f"{JOBSET_PREFIX}restart-attempt"


class _Replicated(NamedTuple):
    spec: Any
    replicas: int
    width: int
    least: int
    """The minimum number of pods of each Job."""
    annotations: dict[str, str]
    exclusive: str
    """The level at which each Job has its own domain. Its first pod is bound before the rest."""

    @property
    def pods(self) -> int:
        return self.replicas * (1 if self.exclusive else self.least)


def read_jobset(
    row: WorkloadKind, jobset: Workload, pod: PodFacts, minimum: int | None
) -> MembershipSpec:
    jobs, name = jobset.cached(_replicated_jobs), pod.labels.get(REPLICATED_JOB, "")
    gang_spec = flat_gang(minimum or 1)
    gang_spec.replicas = sum(job.replicas * job.width for job in jobs.values())
    gang_spec.revision = pod.labels.get(_RESTARTS, "")
    if (job := jobs.get(name)) is None:
        if jobs and not minimum:
            gang_spec.groups = flat_gang(_above(jobset, FIRST_PHASE)[0].min_pods or 1).groups
        return gang_spec
    number = optional_int(pod.labels.get(f"{JOBSET_PREFIX}job-index")) or 0
    given = pod.labels.get(COMPLETION_INDEX, pod.annotations.get(COMPLETION_INDEX))
    completion, replica = optional_int(given) or 0, f"{name}-replica-{number}"
    turn, peers = jobset.cached(_turns)[name], _phase_of(jobset, name)
    finished = jobset.finished_jobs.get(name, {}).get(pod.owner.name if pod.owner else "", 0)
    if any(jobs[each].exclusive for each in peers):
        minimum = None
    if minimum:
        gang_spec.groups = _by_minimum(jobset, name, replica, minimum)
    else:
        own = _of_job(job, replica, completion, finished)
        gang_spec.groups = (*_above(jobset, turn.phase), *_of_replicated(jobset, name), *own)
    if job.exclusive:
        request = TopologyRequest(f"job {replica}", job.exclusive, expected=job.width)
        gang_spec.topology_requests = (request,)
    gang_spec.role, gang_spec.role_replicas = name, job.replicas * job.width
    gang_spec.index = number * job.width + completion % job.width
    gang_spec.segment = (number, job.width)
    gang_spec.templates = ((replica, job.width, job.annotations),)
    gang_spec.may_run_short = not jobset.finished_jobs.keys().isdisjoint(peers)
    gang_spec.finished = finished
    gang_spec.is_staged = any(each.exclusive for each in jobs.values()) or any(
        each != Turn(FIRST_PHASE, 0) for each in jobset.cached(_turns).values()
    )
    follows = bool(job.exclusive and completion)
    if coming := tuple(_coming(jobset, peers, turn.step, follows=follows)):
        expand = partial(_stages, jobset, coming, minimum, gang_spec.revision)
        gang_spec.later = LaterPods((coming, minimum), expand)
    return gang_spec


def _phase_of(jobset: Workload, name: str) -> list[str]:
    turns = jobset.cached(_turns)
    return [other for other, turn in turns.items() if turn.phase == turns[name].phase]


def _first_jobs(jobset: Workload, phase: str) -> dict[str, int]:
    """Return the pods of each job that is created at the start of a phase, and is not finishing."""
    jobs, turns = jobset.cached(_replicated_jobs), jobset.cached(_turns)
    first = (name for name, turn in turns.items() if turn == Turn(phase, 0))
    return {name: jobs[name].pods for name in first if name not in jobset.finished_jobs}


def _has_phases(jobset: Workload) -> bool:
    return any(turn.phase != FIRST_PHASE for turn in jobset.cached(_turns).values())


def _above(jobset: Workload, phase: str) -> tuple[GroupSpec, ...]:
    """Return the groups above a replicated job's own. Phases cannot wait for each other."""
    first = _first_jobs(jobset, phase)
    wanted = kai.batch_minimum(jobset.annotations, jobset) if phase == FIRST_PHASE else None
    needed = sorted(first.values())[:wanted]
    together = (pod_count(sum(needed), f"the number of pods in {jobset}", least=0), len(needed))
    if not _has_phases(jobset):
        return (GroupSpec("", *together, roles=tuple(first)),)
    if phase != FIRST_PHASE and sum(t.phase == phase for t in jobset.cached(_turns).values()) == 1:
        return (GroupSpec(""),)
    return (GroupSpec(""), GroupSpec(phase, *together))


def _of_replicated(jobset: Workload, name: str) -> tuple[GroupSpec, ...]:
    if name in jobset.finished_jobs:
        return (GroupSpec(name),)
    job, turn = jobset.cached(_replicated_jobs)[name], jobset.cached(_turns)[name]
    return (GroupSpec(name, job.pods, job.replicas, late=turn.step > 0),)


def _of_job(
    job: _Replicated, replica: str, completion: int, finished: int
) -> tuple[GroupSpec, ...]:
    if finished:
        return (GroupSpec(replica, max(job.least - finished, 1)),)
    if not job.exclusive:
        return (GroupSpec(replica, job.least),)
    followers = GroupSpec("followers", job.least - 1, late=job.least > 1)
    return (GroupSpec(replica, 1), followers if completion else GroupSpec("leader"))


def _by_minimum(jobset: Workload, name: str, replica: str, minimum: int) -> tuple[GroupSpec, ...]:
    """Put a plain minimum in place of the subgroups. It holds for each stage."""
    jobs, turns = jobset.cached(_replicated_jobs), jobset.cached(_turns)
    phase, step = turns[name]
    pods = min(minimum, sum(_first_jobs(jobset, phase).values()))
    if not any(turns[each].step for each in _phase_of(jobset, name)):
        if _has_phases(jobset):
            return (GroupSpec(""), GroupSpec(phase, pods))
        return flat_gang(max(pods, 1) if jobset.finished_jobs else minimum).groups
    whole = GroupSpec(phase if _has_phases(jobset) else "", pods, min(pods, 1))
    above = (GroupSpec(""), whole) if whole.name else (whole,)
    if not step:
        return (*above, GroupSpec("first jobs", pods))
    if name in jobset.finished_jobs:
        return (*above, GroupSpec(name))
    return (*above, GroupSpec(name, min(minimum, jobs[name].pods), late=True), GroupSpec(replica))


def _coming(
    jobset: Workload, peers: list[str], step: int, *, follows: bool
) -> Iterator[tuple[str, bool]]:
    """Yield each job with pods that come after one of this step, and whether all of them do."""
    jobs, turns = jobset.cached(_replicated_jobs), jobset.cached(_turns)
    for name in peers:
        if name in jobset.finished_jobs:
            continue
        if turns[name].step > step:
            yield name, True
        elif turns[name].step == step and jobs[name].exclusive and not follows:
            yield name, False


def _stages(
    jobset: Workload, coming: tuple[tuple[str, bool], ...], minimum: int | None, restarts: str
) -> Iterator[Stage]:
    marks = {_RESTARTS: restarts} if restarts else {}
    for name, whole in coming:
        job = jobset.cached(_replicated_jobs)[name]
        left = minimum or job.replicas * job.least
        for number in range(job.replicas):
            if (pods := min(left, job.least)) <= 0:
                break
            left -= pods
            replicas = partial(jobset_replicas, jobset.ref.name, job.spec, number, marks)
            owner = (("batch/v1", "Job"), dig(job.spec, "template"))
            if whole:
                yield Stage(1 if job.exclusive else pods, replicas(), *owner)
            if job.exclusive:
                yield Stage(pods - 1, islice(replicas(), 1, None), *owner)


def _turns(jobset: Workload) -> dict[str, Turn]:
    return turns_of(jobset, jobset.cached(_replicated_jobs))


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
    least = kai.batch_minimum(annotations, where) or width
    placement = ChainMap(annotations, jobset.annotations)
    return _Replicated(
        spec,
        replicas=pod_count(dig(spec, "replicas"), f"replicas of {where}", least=0, default=1),
        width=width,
        least=min(least, width) if jobset.is_edited else least,
        annotations=annotations,
        exclusive="" if _BY_NODE_SELECTOR in placement else placement.get(_EXCLUSIVE, ""),
    )
