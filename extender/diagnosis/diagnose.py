"""The one answer for a pod: the thing that blocks it, or why it is where it is."""

from collections.abc import Callable, Sequence

from extender.diagnosis.attempts import Attempt, PreemptionOutcome, placements_of, try_preemption
from extender.diagnosis.funnel import Funnel
from extender.diagnosis.messages import blockers as impediments
from extender.diagnosis.messages.placed import placement_reason
from extender.diagnosis.messages.shortage import shortage_of
from extender.diagnosis.messages.words import counted, listed
from extender.diagnosis.queue_position import is_ours
from extender.diagnosis.result import THOROUGH, Change, Depth, Diagnosis, Stand, Suggestion, waiting
from extender.diagnosis.suggestions.search import find_suggestions
from extender.engine.allocate.allocate import attempt_gang
from extender.engine.allocate.members import unknown_level
from extender.engine.allocate.precedence import with_usable_reservations
from extender.engine.allocate.starvation import reservation_words
from extender.index.allocations import Allocation, AllocationState
from extender.model.gpu_links import format_mask
from extender.model.pod import Pod, PodPhase, RefusedBy
from extender.model.refusal import PodRefusal, Refusal
from extender.placement.gang.pod_sets import Peers
from extender.placement.shortfall import Shortfall
from extender.preemption.preemptor import Preemptor
from extender.state.gangs import Gang
from extender.state.journal import Decision, DecisionKind
from extender.state.pods import GateState, QueuedPod
from extender.state.state import SchedulerState

CompanyOf = Callable[[Sequence[Pod]], Peers]


def diagnose(state: SchedulerState, pod: Pod, now: float, depth: Depth = THOROUGH) -> Diagnosis:
    entry, allocation = state.journal.evictions.get(pod.uid), state.index.allocations.get(pod.uid)
    if entry and entry.deed is DecisionKind.EVICTED:
        return evicted(entry)
    if pod.phase is not PodPhase.ACTIVE:
        return Diagnosis(Stand.FINISHED, f"{pod.phase.name.lower()} on node {pod.node}")
    if allocation and allocation.state is AllocationState.BOUND:
        return Diagnosis(
            Stand.PLACED, placed_words(state, allocation), placements=placements_of(state, [pod])
        )
    pending = state.store.pending.get(pod.uid) or QueuedPod(pod, adopted=True)
    gang = state.store.unstarted_gang_of(pod) if pod.uid in state.store.pending else None
    members = list(gang.pending.values()) if gang else [pending]
    found = impediments.pod_blocker(pending) or impediments.kube_scheduler_blocker(
        members, everywhere=True
    )
    if found is None and allocation:
        found = _holding(state, allocation, members)
    ours = is_ours(state, pending)
    if found is None and not ours and pod.refused_by is RefusedBy.NOBODY:
        found = impediments.other_scheduler_blocker(state, pending)
    found = found or _unheld(state, pending, gang, members, now, depth, ours=ours)
    if not ours and pod.refused_by is not RefusedBy.NOBODY:
        found.notes.append(f"it names the scheduler {pod.scheduler}, which has not asked Berth")
    return found


def evicted(entry: Decision) -> Diagnosis:
    return Diagnosis(Stand.EVICTED, f"evicted from {entry.node} ({entry.reason}): {entry.message}")


def placed_words(
    state: SchedulerState, allocation: Allocation, *, recorded_only: bool = False
) -> str:
    gpus = state.index.devices_of(allocation)
    why = placement_reason(state, allocation.pod, allocation.node, recorded_only=recorded_only)
    where = (
        f"on {allocation.node}"
        + f", GPU{'s' * (gpus.bit_count() > 1)} {format_mask(gpus)}" * bool(gpus)
    )
    return ": ".join(filter(None, (where, why)))


def try_placement(
    state: SchedulerState, pending: QueuedPod, gang: Gang | None, company_of: CompanyOf, now: float
) -> tuple[Attempt, Shortfall | None] | PodRefusal:
    """Choose who would start with the pod, and try them as the background pass does."""
    tried: list[tuple[Attempt, Shortfall | None]] = []

    def place(members: list[QueuedPod]) -> Shortfall | None:
        job = Preemptor(
            [(each.pod, each.placement_key) for each in members],
            company_of([m.pod for m in members]),
        )
        with state.index.trial() as trial:
            shortfall = state.planner.place(job.members, job.peers, trial)
        tried.append((Attempt(gang.key if gang else pending.pod.uid, job, gang), shortfall))
        return shortfall

    if gang:
        pod_refusal = attempt_gang(state, gang, now, place)
        return pod_refusal if pod_refusal and not tried else tried[0 if pod_refusal else -1]
    pod = pending.pod
    pod_refusal = (
        pod.gang.blocked_by or unknown_level(state, pod.gang.topology_requests)
        if pod.gang
        else None
    )
    if pod_refusal := pod_refusal or pending.backoff_refusal(now):
        return pod_refusal
    place([pending])
    return tried[0]


def short_of_room(
    state: SchedulerState,
    unit: Attempt,
    shortfall: Shortfall,
    room: PreemptionOutcome,
    now: float,
    depth: Depth,
) -> Diagnosis:
    job = unit.job
    funnel = Funnel(state, job.example(shortfall.key), shortfall.key, job.peers)
    cause, sentence, stages = shortage_of(state, job, shortfall, funnel, now)
    found = Diagnosis(Stand.WAITING, sentence, cause, stages, victims=room.victims)
    if room.would_proceed and room.victims:
        keys = tuple(each.pod.key for each in room.victims)
        words = f"wait for its turn: Berth may evict {listed(keys)} for it"
        found.suggestions = [Suggestion((Change("wait", words, keys),))]
        depth = depth._replace(suggestions=depth.suggestions - 1)
    found.suggestions = [
        *found.suggestions,
        *find_suggestions(state, job, shortfall, funnel, now, depth),
    ]
    found.notes += [room.blocked_by] * bool(room.blocked_by)
    return found


def _holding(state: SchedulerState, allocation: Allocation, members: list[QueuedPod]) -> Diagnosis:
    plan = state.plans.by_member.get(allocation.pod.uid)
    spots = placements_of(state, [each.pod for each in members])
    if plan and plan.victims:
        keys = tuple(sorted(state.store.pods[uid].key for uid in plan.victims))
        words = (
            f"has its room on {allocation.node}, which {counted(len(keys), 'pod')} must first leave"
        )
        found = waiting(
            Refusal.VICTIMS_LEAVING,
            words,
            Change("wait", f"wait for {listed(keys)} to leave", keys),
        )
        found.placements = spots
        return found
    absent = [each for each in members if plan and each.pod.uid not in plan.waiting_pods]
    if refused := impediments.kube_scheduler_blocker(absent, everywhere=False):
        return refused
    where = placed_words(state, allocation, recorded_only=True)
    words = f"is being bound {where.replace('on', 'to', 1)}"
    if plan:
        gathered = f"; {len(plan.waiting_pods)} of {len(plan.members)} pods have reached /bind"
        words = f"has its room on {allocation.node}" + (gathered if len(plan.members) > 1 else "")
    return Diagnosis(Stand.STARTING, words, placements=spots)


def _unheld(
    state: SchedulerState,
    pending: QueuedPod,
    gang: Gang | None,
    members: list[QueuedPod],
    now: float,
    depth: Depth,
    *,
    ours: bool,
) -> Diagnosis:
    key = gang.key if gang else pending.pod.uid
    with with_usable_reservations(state, key, [each.pod for each in members], now):
        outcome = try_placement(state, pending, gang, state.peers_of, now)
        refused = impediments.kube_scheduler_blocker(members, everywhere=False)
        if isinstance(outcome, PodRefusal):
            repeats = refused if outcome.refusal is Refusal.BACKED_OFF else None
            return repeats or impediments.refusal_blocker(
                state, state.store, key, gang, outcome, now
            )
        unit, shortfall = outcome
        if shortfall is None:
            return refused or _fitting(state, unit, pending)
        hopeless = any(pod.unresolvable for pod in unit.job.pods)
        looks = depth.effort and ours and not hopeless
        room = try_preemption(state, unit, now, depth.effort) if looks else PreemptionOutcome()
        found = short_of_room(state, unit, shortfall, room, now, depth)
    if refused and found.cause is Refusal.PLANNED_ELSEWHERE:
        refused.funnel = found.funnel
        return refused
    if pending.gate is GateState.CLOSED:
        found.notes.append("it is held at its queue's scheduling gate, unseen by autoscalers")
    if collection := state.reservations.starving.get(key):
        found.notes.append(reservation_words(collection))
    return found


def _fitting(state: SchedulerState, unit: Attempt, pending: QueuedPod) -> Diagnosis:
    job = unit.job
    stages = Funnel(state, job.pods[0], job.members[0][1], job.peers).stages()
    with state.index.trial() as trial:
        state.planner.place(job.members, job.peers, trial)
        spots = placements_of(state, job.pods)
    nodes = listed(sorted({each.node for each in spots}))
    turn = (
        "its gate is about to open"
        if pending.gate is not GateState.OPEN
        else "kube-scheduler has yet to bring it"
    )
    return Diagnosis(
        Stand.STARTING, f"fits on {nodes} now; {turn}", funnel=stages, placements=spots
    )
