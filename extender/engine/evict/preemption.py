"""Preempt, reclaim or consolidate for one unit: find victims, evict them, and hold their room.

The preemption round and /preempt call `preempt_for`. `extender/preemption/find.py` chooses the
victims, and `policy.py` beside it says who may be one. The unit holds the room from the moment that
they are evicted, so nothing else can take it.
"""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from extender.engine.allocate.scheduling_gate import ungate_to_preempt
from extender.engine.evict.causes import PREEMPTION
from extender.engine.evict.context import find_victims_for, preemptor_of
from extender.engine.evict.dry_run import dry_run_rest_of_line
from extender.engine.evict.eligibility import DRY_RUN, THROTTLED, has_waited, ineligible_reason
from extender.engine.evict.evictor import EvictionResult, evict
from extender.engine.evict.large_searches import Purpose, run_search
from extender.engine.evict.messages import evictions_for
from extender.engine.evict.replacements import keep_room_for_move
from extender.engine.evict.shared_search import replicas_behind, shared_plans
from extender.engine.evict.vouching import vouching_note
from extender.engine.lifecycle import await_victims, start_plan, victims_left
from extender.index.allocations import AllocationState
from extender.model.pod import Pod
from extender.preemption.find import PreemptionPlan, SearchState
from extender.preemption.preemptor import is_placeholder
from extender.preemption.scenario import PreemptionReason
from extender.queues.fair_share import Entitlement
from extender.state.gangs import Gang
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState
from extender.state.timers import doubled
from extender.state.units import Unit

_NOTES = {EvictionResult.THROTTLED: THROTTLED, EvictionResult.DRY_RUN: DRY_RUN}
_SOON_SECONDS = 120
_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 60, 6 * 3600


def preempt_for(state: SchedulerState, unit: Unit, waiting: list[PendingPod], now: float) -> bool:
    """Make room for these pods of a unit, and say whether they now have holds."""
    pods, record = [each.pod for each in waiting], unit.ensure_preemption()
    if not state.watches_live or ineligible_reason(state, record, pods, now):
        return False
    job, find = preemptor_of(state, waiting), partial(find_victims_for, state, unit.key, now=now)
    found = run_search(state, unit, Purpose.EVICT, job, find, record.search, now)
    state.preemption_budget.effort_left -= record.search.take_effort()
    if found is None:
        _report(state, unit, pods, protection_words(record.search) or vouching_note(state, pods))
        return False
    if found.disruptions and _only_waits(found) and not _is_worth_a_hold(found):
        return False
    behind = replicas_behind(state, unit) if isinstance(unit, PendingPod) else []
    behind = [each for each in behind if has_waited(state, each.pod, now)]
    if not _carry_out(state, unit, waiting, found, now):
        return False
    for replica, plan in shared_plans(state, behind, found, now):
        if not _carry_out(state, replica, [replica], plan, now):
            break
    return True


def protection_words(search: SearchState) -> str:
    protectors = ", ".join(sorted(search.blocking_reasons)[:3])
    words = f"pods in its way are protected by {protectors}" if protectors else ""
    return f"it is within its quota, but {search.verdict}; {words}" if search.verdict else words


def _carry_out(
    state: SchedulerState, unit: Unit, waiting: list[PendingPod], found: PreemptionPlan, now: float
) -> bool:
    """Evict a plan's victims and hold their room, and say whether the evictor allowed that."""
    pods, record = [each.pod for each in waiting], unit.ensure_preemption()
    evictions = evictions_for(state, unit if isinstance(unit, Gang) else None, pods, found)
    if evictions and ungate_to_preempt(state, waiting):
        return False
    result = evict(state, PREEMPTION, evictions, now) if evictions else EvictionResult.GRANTED
    if evictions and result in (EvictionResult.GRANTED, EvictionResult.DRY_RUN):
        # If the unit then does not start, the cause is one that Berth cannot see.
        record.paused_until = now + doubled(_PAUSE_SECONDS, record.attempts, _MAX_PAUSE_SECONDS)
        if result is EvictionResult.GRANTED:
            record.attempts += 1
    _report(state, unit, pods, _NOTES.get(result, ""))
    if result is EvictionResult.GRANTED:
        _hold(state, unit, found, now)
    elif result is EvictionResult.DRY_RUN:
        dry_run_rest_of_line(state, unit, found, now)
    return result is EvictionResult.GRANTED


def _only_waits(found: PreemptionPlan) -> bool:
    return all(each.cost.reason is PreemptionReason.LEAVING for each in found.disruptions)


def _is_worth_a_hold(found: PreemptionPlan) -> bool:
    """Say whether to tie a unit to the room of pods that are leaving anyway."""
    soon = all(each.cost.work <= _SOON_SECONDS for each in found.disruptions)
    return soon and found.entitlement >= Entitlement.WITHIN_FAIR_SHARE


def _hold(state: SchedulerState, unit: Unit, found: PreemptionPlan, now: float) -> None:
    for hold in found.holds:
        state.index.put(replace(hold, state=AllocationState.CLEARING))
    plan = start_plan(state, unit, [hold.pod for hold in found.holds], now)
    await_victims(state, plan, {each.pod.uid for each in found.victims})
    for uid, hold in found.placeholders.items():
        keep_room_for_move(state, uid, replace(hold, state=AllocationState.STANDBY), now)
    if not plan.victims:
        # The exhaustive search has found a placement that the planner had missed.
        victims_left(state, plan, now)


def _report(state: SchedulerState, unit: Unit, pods: Sequence[Pod], note: str) -> None:
    record = unit.ensure_preemption()
    if note and note != record.note:
        state.warn(
            min(pods, key=lambda pod: (is_placeholder(pod), pod.rank)),
            "EvictionBlocked",
            note,
            series=unit.key,
        )
    record.note = note
