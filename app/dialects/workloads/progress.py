"""How far a Job has come: the pods that have ended for good, and that no pod will replace.

Such pods are often deleted while the rest run, as when an autoscaler removes their node. The Job's
status still has them, so that is what a gang's minimum goes by.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import field

from app.dialects.decoding.objects import ApiStruct, Int32, WorkloadObject
from app.dialects.decoding.values import dig, optional_int

REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"

_FAILED = ("FailureTarget", "Failed")


class JobCondition(ApiStruct):
    type: str = ""
    status: str = ""


class JobStatus(ApiStruct):
    succeeded: Int32 = 0
    conditions: tuple[JobCondition, ...] = ()
    failed_indexes: str = ""
    """The indexes that have used up `backoffLimitPerIndex`, such as `1,3-5`."""


class JobObject(WorkloadObject):
    status: JobStatus = field(default_factory=JobStatus)


class Progress(NamedTuple):
    """A Job's finished pods."""

    finished: int = 0
    """Counted up to its parallelism, beyond which no minimum changes."""
    role: str = ""
    """The replicated job that it belongs to, if it has finished pods and is a JobSet's."""


class FinishedJobs:
    """The Jobs that have finished pods, by their owner, which may be seen only after them."""

    def __init__(self) -> None:
        self._by_owner: dict[str, dict[str, dict[str, int]]] = {}

    def of(self, owner_uid: str) -> Mapping[str, Mapping[str, int]]:
        """Return the number of finished pods by role, and then by the Job's name."""
        return self._by_owner.get(owner_uid, {})

    def put(self, owner_uid: str, role: str, job: str, finished: int) -> None:
        """Record a Job's finished pods, or forget the Job if it has none."""
        roles = self._by_owner.setdefault(owner_uid, {})
        roles.setdefault(role, {})[job] = finished
        if not finished:
            del roles[role][job]
        if not roles[role]:
            del roles[role]
        if not roles:
            del self._by_owner[owner_uid]


def is_stopped(source: WorkloadObject) -> bool:
    """Say whether a workload wants no pods: it is suspended, scaled to nothing, or has failed."""
    spec, conditions = (
        source.spec,
        source.status.conditions if isinstance(source, JobObject) else (),
    )
    has_failed = any(each.type in _FAILED and each.status == "True" for each in conditions)
    is_suspended = True in (spec.get("suspend"), dig(spec, "runPolicy.suspend"))
    return has_failed or is_suspended or 0 in (spec.get("replicas"), spec.get("parallelism"))


def progress_of(job: JobObject) -> Progress:
    finished = job.status.succeeded + _count(job.status.failed_indexes)
    if finished <= 0:
        return Progress()
    most = max(optional_int(job.spec.get("parallelism")) or 1, 1)
    return Progress(min(finished, most), job.metadata.labels.get(REPLICATED_JOB, ""))


def _count(indexes: str) -> int:
    ranges = (each.partition("-") for each in indexes.split(",") if each)
    bounds = ((optional_int(first), optional_int(last or first)) for first, _, last in ranges)
    return sum(max(b - a + 1, 0) for a, b in bounds if a is not None and b is not None)
