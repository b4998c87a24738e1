"""The cluster's jobs as users think of them, as `Scheduler.jobs`.

A job is the pods of one workload, or else of one gang, or else a lone pod. That is wider than a
unit, which is only what has to start together.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from extender.engine.accounting import was_evicted
from extender.engine.equivalence import pod_class, queue_key_of
from extender.engine.ownership import comes_through_berth, is_left_to_berth
from extender.engine.priority_labels import set_priority
from extender.index.allocations import AllocationState
from extender.model.jobs import workload_of
from extender.model.pod import Pod, PodPhase
from extender.model.preemption import WorkloadName
from extender.state.journal import Decision
from extender.state.state import SchedulerState

ENDED_SECONDS = 24 * 3600
"""For how long a job that has ended is listed."""


class JobState(StrEnum):
    """How far a job has come, in the order in which jobs are listed. The values are public."""

    WAITING = "waiting"
    PAUSED = "paused"
    STARTING = "starting"
    RUNNING = "running"
    EVICTED = "evicted"
    FAILED = "failed"
    SUCCEEDED = "succeeded"
    DELETED = "deleted"


class IdleGpus(NamedTuple):
    """How many GPUs are allocated and idle, and the Unix time since which they all have been."""

    gpus: float
    since: float


@dataclass(slots=True)
class Job:
    """One job. If it has pods that wait or run, its ended ones say nothing of its state."""

    namespace: str
    workload: WorkloadName
    """Its kind is `gang` or `Pod` if its pods have no owner that Berth reads."""
    waiting: list[Pod] = field(default_factory=list)
    running: list[Pod] = field(default_factory=list)
    ended: list[tuple[float, Pod]] = field(default_factory=list)
    """Each with the Unix time at which it ended."""

    @property
    def first(self) -> Pod:
        """The pod that speaks for it: the first in line, or one that runs, or the last to end."""
        if self.waiting:
            return min(self.waiting, key=lambda pod: (not pod.shape.has_gpus, pod.rank))
        if self.running:
            return min(self.running, key=lambda pod: (not pod.shape.has_gpus, pod.since))
        return max(self.ended, key=lambda each: each[0])[1]

    @property
    def since(self) -> float:
        """The Unix time at which it came to its state, or 0 if that is not known."""
        if pods := self.running or self.waiting:
            return min(pod.since - bool(pod.node and pod.since) for pod in pods)
        return max(at for at, _ in self.ended)

    @property
    def pods(self) -> list[Pod]:
        """Those that wait or run or, once there are none, those that ran at its end."""
        if live := self.running + self.waiting:
            return live
        last_start = max(pod.since for _, pod in self.ended)
        return [pod for at, pod in self.ended if at >= last_start - 1] or [self.first]


class JobsView:
    """The jobs that Berth schedules. Each call reads the state afresh, so ask on a copy."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state

    def all(self, now: float, namespace: str | None = None) -> list[Job]:
        """Return the jobs that wait or run, and those that have lately ended."""
        jobs: dict[tuple[str, WorkloadName], Job] = {}
        long_ago = self._state.unix_time(now) - ENDED_SECONDS
        for pod, ended_at in self._pods(now):
            if namespace not in (None, pod.namespace) or (ended_at or long_ago) < long_ago:
                continue
            key = pod.namespace, workload_of(pod)
            job = jobs.get(key) or jobs.setdefault(key, Job(*key))
            if ended_at is None:
                (job.running if pod.node else job.waiting).append(pod)
            else:
                job.ended.append((ended_at, pod))
        return list(jobs.values())

    def state_of(self, job: Job) -> JobState:
        if job.running:
            return JobState.RUNNING
        holds = self._state.index.holds
        if job.waiting:
            held = (holds[pod.uid].state for pod in job.waiting if pod.uid in holds)
            if any(each is not AllocationState.CLEARING for each in held):
                return JobState.STARTING
            is_paused = any(pod.traits.paused for pod in job.waiting)
            return JobState.PAUSED if is_paused else JobState.WAITING
        last = job.first
        if was_evicted(self._state, last):
            return JobState.EVICTED
        if not _ended_by_itself(last):
            return JobState.DELETED
        has_failed = any(pod.phase is PodPhase.FAILED for pod in job.pods)
        return JobState.FAILED if has_failed else JobState.SUCCEEDED

    def gpus_of(self, pods: Iterable[Pod]) -> float:
        """Count the GPUs of these pods, with a share or a slice as its part of one."""
        nodes = self._state.index.nodes
        kinds = ((pod, nodes[pod.node].kind if pod.node in nodes else None) for pod in pods)
        return round(sum(pod.shape.exact_gpus(kind) for pod, kind in kinds), 3)

    def priority_of(self, pod: Pod) -> int:
        """Return its priority within its Queue, as a PriorityClass would state it."""
        value = set_priority(self._state, pod)
        return pod.stated_priority if value is None else value

    def idle_pods(self, now: float) -> dict[str, IdleGpus]:
        """Return by UID the pods that have idle GPUs."""
        activities, unix_time = self._state.gpu_activities, self._state.unix_time(now)
        return {
            pod.uid: IdleGpus(
                self.gpus_of([pod]) * len(each.gpus) / pod.shape.gpu_count, each.since
            )
            for node in activities.nodes()
            for pod, each in activities.idle_pods(node, unix_time)
        }

    def eviction_of(self, pod: Pod) -> Decision | None:
        return self._state.journal.evictions.get(pod.uid)

    def likeness(self, pod: Pod) -> Hashable:
        """Return what is equal for waiting pods that wait for the same reason."""
        state = self._state
        pending = state.store.pending[pod.uid]
        is_plain = not (pod.gang or pod.error or pod.gpu_env_error or pod.has_other_gate)
        if not is_plain or pending.backoff or pod.uid in state.index.holds:
            return pod.uid
        alike = pod_class(state, pending), queue_key_of(state, pending, pending)
        return alike, pending.scheduler_message, pod.volume_claims

    def _pods(self, now: float) -> Iterator[tuple[Pod, float | None]]:
        """Yield Berth's pods, each with when it ended if it has. 0 is for a time not known."""
        state, unix_time = self._state, self._state.unix_time(now)
        for pod in state.store.pods.values():
            if not pod.node:
                if is_left_to_berth(state, state.store.pending[pod.uid]):
                    yield pod, None
            elif not pod.is_holder_pod and comes_through_berth(state, pod):
                yield pod, _ended_at(pod, unix_time)
        for pod, deleted_at in state.journal.deleted:
            yield pod, pod.finished or deleted_at


def _ended_by_itself(pod: Pod) -> bool:
    """Say whether it had ended before it was deleted. Within one second, its phase decides."""
    if pod.phase is PodPhase.ACTIVE or not pod.terminating:
        return pod.phase is not PodPhase.ACTIVE
    deleted_at = pod.gone_by - pod.grace_seconds
    return 0 < pod.finished < deleted_at + (pod.phase is PodPhase.SUCCEEDED)


def _ended_at(pod: Pod, unix_time: float) -> float | None:
    if pod.phase is not PodPhase.ACTIVE:
        return pod.finished or pod.since
    return min(pod.gone_by, unix_time) if pod.terminating else None
