"""Word an `Assessment` as a `Diagnosis`: the one thing that blocks a pod, and what would start it.

`/explain`, `/dry-run`, `/status` and the `Waiting` Event all show this. For a job that found no
room, it also runs the searches for victims and for suggestions, as far as its `Depth` allows.

Berth's verdict comes before kube-scheduler's message, which is less exact and may be out of date.
The exception is what Berth cannot evaluate, such as storage that it may not read, or a plugin that
it lacks. That message is the answer if it holds on every node, or if Berth sees no other cause.
"""

from extender.diagnosis.assess import Assessment, NotTried, assess
from extender.diagnosis.attempts import (
    Fits,
    NoRoom,
    PreemptionOutcome,
    placements_of,
    try_preemption,
)
from extender.diagnosis.claims import provisioning_words
from extender.diagnosis.funnel import Funnel
from extender.diagnosis.messages.blockers import (
    kube_scheduler_blocker,
    not_tried_blocker,
    paused_blocker,
    refusal_blocker,
)
from extender.diagnosis.messages.gang_notes import gang_notes
from extender.diagnosis.messages.gpu_health import gpus_lacking_notes
from extender.diagnosis.messages.job_notes import idle_notes, throttling_notes, waiting_notes
from extender.diagnosis.messages.placed import charge_notes, placed_words
from extender.diagnosis.messages.run_times import backfill_notes, overrun_notes
from extender.diagnosis.messages.shortage import shortage_of
from extender.diagnosis.messages.words import counted
from extender.diagnosis.result import (
    THOROUGH,
    Change,
    Depth,
    Diagnosis,
    SchedulingStatus,
    Suggestion,
    waiting,
)
from extender.diagnosis.suggestions.search import find_suggestions
from extender.engine.allocate.scheduling_gate import gate_words
from extender.engine.allocate.starvation import reservation_words
from extender.engine.ownership import is_left_to_berth
from extender.index.allocations import Allocation, AllocationState
from extender.model.pod import Pod, RefusedBy
from extender.model.refusal import PodRefusal, Refusal
from extender.model.text import clock_words, listed
from extender.state.journal import Decision, DecisionKind
from extender.state.pods import GateState
from extender.state.state import SchedulerState


def diagnose(state: SchedulerState, pod: Pod, now: float, depth: Depth = THOROUGH) -> Diagnosis:
    with assess(state, pod, now) as assessment:
        return diagnosis_of(state, assessment, now, depth)


def diagnosis_of(
    state: SchedulerState, assessment: Assessment, now: float, depth: Depth
) -> Diagnosis:
    """Word an assessment. Call this inside the `assess` block that gave it."""
    pod, outcome = assessment.pending.pod, assessment.outcome
    eviction = state.journal.evictions.get(pod.uid)
    if eviction and eviction.deed is DecisionKind.EVICTED:
        return evicted(eviction)
    if outcome is NotTried.FINISHED:
        found = Diagnosis(SchedulingStatus.FINISHED, f"{pod.phase.name.lower()} on node {pod.node}")
        found.notes += gang_notes(state, pod, now)
        return found
    if isinstance(outcome, Allocation) and outcome.state is AllocationState.BOUND:
        words = f"on {placed_words(state, outcome)}"
        found = Diagnosis(SchedulingStatus.PLACED, words, placements=placements_of(state, [pod]))
        found.notes += gang_notes(state, pod, now)
        found.notes += charge_notes(state, outcome)
        found.notes += overrun_notes(state, pod, now)
        found.notes += idle_notes(state, pod, now)
        found.notes += throttling_notes(state, outcome.pod)
        return found
    found = _pending(state, assessment, now, depth)
    found.notes += waiting_notes(state, pod)
    found.notes += gang_notes(state, pod, now)
    if pod.refused_by is not RefusedBy.NOBODY and not is_left_to_berth(state, assessment.pending):
        found.notes.append(f"it names the scheduler {pod.scheduler}, which has not asked Berth")
    return found


def evicted(eviction: Decision) -> Diagnosis:
    words = f"evicted from {eviction.node} ({eviction.reason}): {eviction.message}"
    return Diagnosis(SchedulingStatus.EVICTED, words)


def short_of_room(
    state: SchedulerState, no_room: NoRoom, preemption: PreemptionOutcome, now: float, depth: Depth
) -> Diagnosis:
    """Say what a job is short of, and what would start it. Berth's own preemption comes first."""
    job, shortfall = no_room.job, no_room.shortfall
    if shortfall.rejection and shortfall.rejection.refusal is Refusal.PAUSED:
        return paused_blocker(job.pods)
    funnel = Funnel(state, job.example(shortfall.key), shortfall.key, job.peers)
    cause, sentence, stages = shortage_of(state, job, shortfall, funnel, now)
    suggestions, notes = [], []
    if depth.suggestions and not (shortfall.limit_exceeded or shortfall.rejection):
        notes = gpus_lacking_notes(state, funnel, now)
    if preemption.would_proceed and preemption.victims:
        keys = tuple(each.pod.key for each in preemption.victims)
        words = f"wait for its turn: Berth may evict {listed(keys)} for it"
        suggestions.append(Suggestion((Change("wait", words, keys),)))
        depth = depth._replace(suggestions=depth.suggestions - 1)
    if state.planner.fits_but_for_held_spreads(job.members, job.peers):
        words = "wait until the pods with that spread are bound"
        suggestions.append(Suggestion((Change("wait", words),)))
    else:
        suggestions += find_suggestions(state, job, shortfall, funnel, now, depth)
    found = Diagnosis(SchedulingStatus.WAITING, sentence, cause, stages, suggestions)
    found.victims = preemption.victims
    if preemption.blocked_by:
        found.notes.append(preemption.blocked_by)
    found.notes += notes
    return found


def _pending(state: SchedulerState, assessment: Assessment, now: float, depth: Depth) -> Diagnosis:
    (pending, gang, outcome), members = assessment, assessment.members
    has_defect = outcome is NotTried.INVALID or outcome is NotTried.GATED
    if not has_defect and (refused := kube_scheduler_blocker(state, members, everywhere=True)):
        return refused
    refused = kube_scheduler_blocker(state, members, everywhere=False)
    match outcome:
        case NotTried():
            return not_tried_blocker(state, pending, outcome)
        case Allocation():
            return _holding(state, assessment, outcome)
        case PodRefusal():
            if refused and outcome.refusal is Refusal.BACKED_OFF:
                return refused
            return refusal_blocker(state.store, gang or pending, outcome, now, state.unix_time(now))
        case Fits():
            return refused or _fitting(state, assessment, outcome)
        case NoRoom():
            found = _no_room(state, assessment, outcome, now, depth)
            if refused and found.cause is Refusal.PLANNED_ELSEWHERE:
                refused.funnel = found.funnel
                return refused
            return found


def _holding(state: SchedulerState, assessment: Assessment, hold: Allocation) -> Diagnosis:
    plan, members = state.plans.by_member.get(hold.pod.uid), assessment.members
    placements = placements_of(state, [each.pod for each in members])
    if plan is None:
        words = f"is being bound to {placed_words(state, hold, recorded_only=True)}"
        return Diagnosis(SchedulingStatus.STARTING, words, placements=placements)
    nodes = sorted({each.node for each in placements} - {""})
    words = f"has room held for it on {listed(nodes)}"
    if plan.victims:
        victims = [state.store.pods[uid] for uid in plan.victims]
        keys = tuple(sorted(each.key for each in victims))
        occupied = listed(sorted({each.node for each in victims} - {""}))
        words += f", and waits for {counted(len(keys), 'pod')} to leave {occupied}".rstrip()
        change = Change("wait", f"wait for {listed(keys)} to leave", keys)
        found = waiting(Refusal.VICTIMS_LEAVING, words, change)
        found.placements = placements
        return found
    if volume := provisioning_words(state.index.storage, (each.pod for each in members)):
        return Diagnosis(SchedulingStatus.STARTING, f"{words}; {volume}", placements=placements)
    absent = [each for each in members if each.pod.uid not in plan.waiting_pods]
    if refused := kube_scheduler_blocker(state, absent, everywhere=False):
        return refused
    if len(plan.members) > 1:
        ready = f"{len(plan.waiting_pods)} of its {len(plan.members)} pods"
        words += f"; kube-scheduler has so far asked to bind {ready}"
    return Diagnosis(SchedulingStatus.STARTING, words, placements=placements)


def _fitting(state: SchedulerState, assessment: Assessment, fits: Fits) -> Diagnosis:
    job = fits.job
    stages = Funnel(state, *job.members[0], job.peers).stages()
    with state.index.trial() as trial:
        state.planner.place(job.members, job.peers, trial)
        placements = placements_of(state, job.pods)
    words = f"fits on {listed(sorted({each.node for each in placements}))} now; "
    if volume := provisioning_words(state.index.storage, job.pods):
        words += volume
    elif assessment.pending.gate is GateState.OPEN:
        words += "kube-scheduler has yet to ask Berth about it"
    else:
        words += "Berth is about to remove its scheduling gate"
    return Diagnosis(SchedulingStatus.STARTING, words, funnel=stages, placements=placements)


def _no_room(
    state: SchedulerState, assessment: Assessment, no_room: NoRoom, now: float, depth: Depth
) -> Diagnosis:
    pending, preemption = assessment.pending, PreemptionOutcome()
    unresolvable = no_room.shortfall.key.claim_refusal or any(
        pod.unresolvable for pod in no_room.job.pods
    )
    if depth.victim_effort and is_left_to_berth(state, pending) and not unresolvable:
        preemption = try_preemption(state, no_room, now, depth.victim_effort)
    found = short_of_room(state, no_room, preemption, now, depth)
    failure = state.start_failures.of(pending.pod)
    if failure and failure.avoided and found.cause is Refusal.PLANNED_ELSEWHERE:
        found.sentence = "has room only on nodes where its gang did not come up"
        found.suggestions = [Suggestion((Change("wait", "wait until it may use those again"),))]
    if pending.gate is GateState.CLOSED:
        found.notes.append(f"it is held at {gate_words(state, pending)}, unseen by autoscalers")
    record = no_room.unit.preemption
    if record and record.search.runtimes_end_at > state.unix_time(now):
        ends = clock_words(record.search.runtimes_end_at)
        found.notes.append(f"the minimum runtimes in its way will have passed at {ends}")
    if reservation := state.reservations.starving.get(no_room.unit.key):
        found.notes.append(reservation_words(reservation, state.unix_time(now)))
    if any(stage[0] is Refusal.HELD for stage in found.funnel):
        found.notes += backfill_notes(state, no_room.unit.key, no_room.job.pods, now)
    return found
