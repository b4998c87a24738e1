"""The engine in simulated time, in a cluster that does at once what it is asked to.

A pod that has a hold is bound. An evicted pod goes, and its controller replaces it. A job ends when
it has run for its duration, and starts from nothing after an eviction. Nodes, Queues and readings
stay as they are. The state is changed for good, so give it a copy or one of its own.
"""

import dataclasses
import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from msgspec.structs import replace

from extender.engine import events
from extender.engine.admission import settle_admissions
from extender.engine.advance_reservations.review import review_advance_reservations
from extender.engine.allocate.allocate import allocate
from extender.engine.allocate.expected_members import review_expected_members
from extender.engine.allocate.starvation import expire_reservations
from extender.engine.evict.evictor import follow_up_evictions
from extender.engine.evict.preemption_round import run_preemption_round
from extender.engine.evict.replacements import expire_replacements
from extender.engine.evict.reserved_nodes import clear_reserved_nodes
from extender.engine.lifecycle import enqueue, rank_again, requeue
from extender.engine.ownership import is_left_to_berth
from extender.engine.queue_events import review_queues
from extender.engine.recorded_minimums import with_record_for_binding
from extender.engine.run_times import review_guesses, with_runtime_recorded
from extender.index.allocations import Allocation, AllocationState
from extender.model.pod import HOLDER_POD_SHAPE, Pod, PodPhase, RefusedBy, admitted_as
from extender.model.preemption import Recovery
from extender.state.actions import DeleteHolderPod, Evict
from extender.state.large_searches import LargeSearches
from extender.state.pods import GateState
from extender.state.state import SchedulerState

_TICK_SECONDS = 3600
"""The longest between two rounds while a job waits. Most timers are met to the second."""
_EFFORT_PER_STEP, _AMPLE_EFFORT = 10, 1 << 40
_PROMISED = (AllocationState.PLANNED, AllocationState.BINDING)


@dataclass(eq=False, slots=True)
class JobRun:
    """One time that a job ran. Times are on the scheduler's steady clock."""

    start: float
    end: float = math.inf
    nodes: list[str] = field(default_factory=list)
    is_evicted: bool = False


@dataclass(eq=False, slots=True)
class ReplayedJob:
    """A gang or a lone pod, with the pods that replace its own."""

    seconds: float
    """How long it must run to finish."""
    uids: dict[str, None] = field(default_factory=dict)
    runs: list[JobRun] = field(default_factory=list)
    running: int = 0


class Replay:
    """The clock, the jobs and their ends."""

    def __init__(self, state: SchedulerState, now: float, coarseness: float = 0) -> None:
        """Preemption rounds are slow. They may be apart by `coarseness` of the time so far."""
        self.now = self._began = self._round_at = now
        self._coarseness, self._is_round_owed = coarseness, False
        self.started: dict[str, float] = {}
        """When each pod was bound, by UID."""
        self.finished: dict[str, float] = {}
        self.effort = 0
        self._ends = 0
        self._state = state
        self._jobs: dict[str, ReplayedJob] = {}
        """By the UID of each pod."""
        self._calls: list[tuple[float, int, Callable[[], object]]] = []
        self._timers: list[tuple[float, str]] = []
        """When time alone may change a decision, with the pod that it concerns."""
        self._numbers = count()
        state.synced = state.watches_live = True
        state.accounting.is_on = False

    @property
    def has_ends(self) -> bool:
        """Whether a job runs that will end, or a timer is still to come."""
        return bool(self._ends or self._timers or self._is_round_owed)

    def take_over(self, duration_of: Callable[[Pod], float]) -> None:
        """Make jobs of the pods that the state has. A running one's duration includes its past."""
        state, by_key = self._state, dict[str, ReplayedJob]()
        state.config = dataclasses.replace(state.config, search_effort_in_place=math.inf)
        state.large_searches = LargeSearches()
        running = [(each.pod, each.leaving) for each in state.running_pods.allocations.values()]
        pods = [*running, *((each.pod, False) for each in state.store.pending.values())]
        # A gang lasts as long as its first pod here, and only those with GPUs have learnt times.
        for pod, is_leaving in sorted(pods, key=lambda each: not each[0].shape.has_gpus):
            if is_leaving:
                self._end_at(pod.gone_by - state.epoch, partial(self._remove, pod.uid))
            else:
                key = pod.gang.key if pod.gang and not pod.gang.is_trivial else pod.uid
                if key not in by_key:
                    by_key[key] = ReplayedJob(duration_of(pod))
                self._jobs[pod.uid], by_key[key].uids[pod.uid] = by_key[key], None
                if pod.node:
                    self._note_start(pod, pod.since - state.epoch)
        for each in state.advance_reservations.in_force:
            for edge in each.spec.edges:
                self._end_at(edge - state.epoch, lambda: None)
        for pending in list(state.store.pending.values()):
            if is_left_to_berth(state, pending) and not pending.pod.unresolvable:
                pending.refused_by_berth = True
                enqueue(state, pending)
                self._note_wait(pending.pod)

    def submit(self, pods: Sequence[Pod], seconds: float) -> ReplayedJob:
        """Create a job's pods now. One that names a node is running there."""
        job = ReplayedJob(seconds)
        for pod in pods:
            self._create(job, pod)
        return job

    def at(self, when: float, call: Callable[[], object]) -> None:
        if when < math.inf:
            heapq.heappush(self._calls, (max(when, self.now), next(self._numbers), call))

    def step(self, until: float = math.inf) -> bool:
        """Go to the next time at which anything happens, unless there is none by `until`."""
        pods, timers = self._state.store.pods, self._timers
        while timers and (timers[0][0] <= self.now or timers[0][1] not in pods):
            heapq.heappop(timers)
        when = self._calls[0][0] if self._calls else math.inf
        if self._state.store.pending:
            gap = self._round_gap if self._is_round_owed else max(self._round_gap, _TICK_SECONDS)
            tick = (
                max(self._round_at + gap, self.now)
                if self._calls or self._is_round_owed
                else math.inf
            )
            when = min(when, tick, timers[0][0] if timers else math.inf)
        if when > until or math.isinf(when):
            return False
        self.now = when
        while self._calls and self._calls[0][0] <= when:
            heapq.heappop(self._calls)[2]()
        self.decide()
        return True

    def decide(self) -> None:
        """Run the steps of the cycle that decide who starts, until nothing more changes."""
        state, now = self._state, self.now
        state.cycle_at, version = now, state.index.table.version
        state.past_usage.count(state.unix_time(now))
        if not state.store.pending:
            self._round_at = now
            return
        review_queues(state, now)
        review_advance_reservations(state, now)
        clear_reserved_nodes(state, now)
        review_guesses(state)
        while state.scheduling_queue.to_rank:
            rank_again(state)
        for unit in state.timers.backoff.pop_due(now):
            requeue(state, unit)
        expire_replacements(state, now)
        review_expected_members(state, now)
        self._allocate()
        self._is_round_owed = now < self._round_at + self._round_gap
        if not self._is_round_owed:
            self._round_at = now
            while state.store.pending and self._preempt():
                self._allocate()
        self.effort += _EFFORT_PER_STEP + state.index.table.version - version

    @property
    def _round_gap(self) -> float:
        return self._coarseness * (self._round_at - self._began)

    def _end_at(self, when: float, call: Callable[[], None]) -> None:
        def end() -> None:
            self._ends -= 1
            call()

        self._ends += when < math.inf
        self.at(when, end)

    def _allocate(self) -> None:
        state = self._state
        while True:
            settle_admissions(state, self.now)
            expire_reservations(state, self.now)
            state.preemption_budget.effort_left = _AMPLE_EFFORT
            allocate(state, self.now)
            if state.scheduling_queue.paused_for:
                run_preemption_round(state, self.now)
            if not (self._carry_out() or state.scheduling_queue.has_due):
                return

    def _preempt(self) -> bool:
        """Run a whole round, and say whether it has changed anything."""
        state, budget = self._state, self._state.preemption_budget
        reservations = list(state.reservations.starving.values())
        budget.round_at, budget.effort_left = -math.inf, _AMPLE_EFFORT
        state.scheduling_queue.has_preemption_due = False
        run_preemption_round(state, self.now)
        self.effort += int(budget.round_effort)
        has_changed = self._carry_out()
        if state.evictions.throttled_until > self.now:
            self._end_at(state.evictions.throttled_until, lambda: None)
        return has_changed or reservations != list(state.reservations.starving.values())

    def _carry_out(self) -> bool:
        """Do what the engine has asked for, and say whether there was anything."""
        state, done = self._state, False
        while state.evictions.unmarked:
            follow_up_evictions(state, self.now)
        for action in state.take_actions():
            if isinstance(action, Evict):
                self._evict(each.pod for each in action.evictions)
            elif isinstance(action, DeleteHolderPod):
                self._remove(action.holder_pod.uid)
            done |= isinstance(action, Evict | DeleteHolderPod)
        for unit in state.timers.ungate.due(math.inf):
            pending, done = state.store.pending[unit.key], True
            events.put_pod(state, replace(pending.pod, has_queue_gate=False), self.now)
            pending.gate, pending.refused_by_berth = GateState.OPEN, True
            state.timers.ungate.pop(unit, None)
        for hold in [each for each in state.index.holds.values() if each.state in _PROMISED]:
            if (current := state.index.holds.get(hold.pod.uid)) and hold.pod.uid in self._jobs:
                self._bind(current)
                done = True
        return done or any(isinstance(each, DeleteHolderPod) for each in state.outbox)

    def _bind(self, hold: Allocation) -> None:
        state, node_info = self._state, self._state.index.node_infos[hold.node]
        pod = with_record_for_binding(state, admitted_as(hold.pod, hold.pod.admission_to_record))
        pod = replace(
            with_runtime_recorded(state, pod),
            node=hold.node,
            since=math.ceil(state.unix_time(self.now)),
            holder_pod_names=hold.shared_gpus,
            refused_by=RefusedBy.NOBODY,
        )
        present = {gpu.name for gpu in node_info.shared.gpus if gpu.holder_pod}
        for name in (name for name in hold.shared_gpus if name not in present):
            holder_pod = Pod(name, "", name, HOLDER_POD_SHAPE, node=hold.node, is_holder_pod=True)
            events.put_pod(state, holder_pod, self.now)
        events.put_pod(state, pod, self.now)
        self.started[pod.uid] = self.now
        self._note_start(pod, self.now)

    def _create(self, job: ReplayedJob, pod: Pod) -> None:
        at = math.ceil(self._state.unix_time(self.now))
        refused_by = RefusedBy.NOBODY if pod.node else RefusedBy.BERTH
        pod = replace(pod, created=at, since=at, refused_by=refused_by, has_queue_gate=False)
        self._jobs[pod.uid], job.uids[pod.uid] = job, None
        events.put_pod(self._state, pod, self.now)
        if pod.node:
            self._note_start(pod, self.now)
        else:
            self._note_wait(pod)

    def _note_wait(self, pod: Pod) -> None:
        state = self._state
        unit = state.store.unit_of(state.store.pending[pod.uid])
        starving = (state.config.least_starvation_seconds, unit.deferral_seconds)
        self._wake_after(pod, (*starving, pod.traits.preemption_delay_seconds))

    def _note_start(self, pod: Pod, start: float) -> None:
        job, queue_node = self._jobs[pod.uid], self._state.queues.queue_node_of(pod)
        if not job.running:
            job.runs.append(run := JobRun(start))
            self._end_at(start + job.seconds, partial(self._finish, job, run))
        job.running += 1
        job.runs[-1].nodes.append(pod.node)
        queues = [each.queue for each in queue_node.path()] if queue_node else []
        minimums = [
            one for q in queues for one in (q.preempt_after_seconds, q.reclaim_after_seconds)
        ]
        self._wake_after(
            pod, (pod.traits.runtime_seconds, pod.traits.do_not_disrupt_seconds, *minimums)
        )

    def _wake_after(self, pod: Pod, delays: Iterable[float | None]) -> None:
        for seconds in {each for each in delays if each and each < math.inf}:
            heapq.heappush(self._timers, (pod.since + seconds - self._state.epoch, pod.uid))

    def _finish(self, job: ReplayedJob, run: JobRun) -> None:
        if run.is_evicted:
            return
        run.end, job.running = self.now, 0
        self.finished |= dict.fromkeys(job.uids, self.now)
        pods = [self._state.store.pods[uid] for uid in job.uids]
        # Once one member has succeeded, no room is kept for the others' replacements.
        first = next((pod for pod in pods[::-1] if pod.node and pod.gang), None)
        if first:
            finished = math.ceil(self._state.unix_time(self.now)) + 1
            succeeded = replace(first, phase=PodPhase.SUCCEEDED, finished=finished)
            events.put_pod(self._state, succeeded, self.now)
        for pod in sorted(pods, key=lambda pod: pod is first):
            self._remove(pod.uid)

    def _evict(self, victims: Iterable[Pod]) -> None:
        gone = [(pod, self._jobs.get(pod.uid)) for pod in victims]
        for pod, job in gone:
            self._remove(pod.uid)
            if job and pod.node:
                job.running -= 1
                if not job.running:
                    job.runs[-1].end, job.runs[-1].is_evicted = self.now, True
        for pod, job in gone:
            if job and pod.traits.owner and pod.traits.if_evicted.recovery is not Recovery.LOST:
                self._create(job, self._replacement(pod))

    def _replacement(self, pod: Pod) -> Pod:
        unbound = replace(pod, node="", recorded_gpus=0, holder_pod_names=(), recorded_minimums=())
        return replace(unbound, uid=f"replacement {next(self._numbers)}", ready=False)

    def _remove(self, uid: str) -> None:
        events.remove_pod(self._state, uid, self.now)
        if job := self._jobs.pop(uid, None):
            del job.uids[uid]
