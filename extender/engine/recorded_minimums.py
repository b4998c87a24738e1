"""Keep a record on each running member of the minimums that its gang last met.

The record tells a gang that has lost a member from one whose minimum was raised, also after a
restart. A Binding writes it. It is written again here when a gang is whole under other minimums.
"""

from msgspec.structs import replace

from extender.engine.ownership import comes_through_berth
from extender.model.pod import Pod, PodPhase, with_minimums_recorded
from extender.state.actions import RecordMinimums
from extender.state.state import SchedulerState

_RETRY_SECONDS = 30
_WRITES_PER_REVIEW = 50


def with_record_for_binding(state: SchedulerState, pod: Pod) -> Pod:
    """Return a pod with the minimums that its gang meets once the pod's plan is bound."""
    groups = state.store.groups_of(pod)
    if groups and groups[0].has_lost_members:
        return replace(pod, recorded_minimums=tuple(each.recorded_minimum for each in groups))
    return with_minimums_recorded(pod)


def note_minimums(state: SchedulerState, pod: Pod, now: float) -> None:
    """Note whether a bound pod's record differs from its gang's minimums. A lone pod has none."""
    is_running = pod.phase is PodPhase.ACTIVE and not pod.terminating
    is_outdated = pod.recorded_minimums != (pod.gang.minimums if pod.gang else ())
    if is_running and is_outdated and comes_through_berth(state, pod):
        state.timers.record_minimums.setdefault(pod.uid, now)
    else:
        state.timers.record_minimums.pop(pod.uid, None)


def record_minimums(state: SchedulerState, now: float) -> None:
    """Have the outdated records of whole gangs rewritten.

    A gang that is finishing is left out: each index that ends would rewrite all the others.
    """
    deadlines, writes = state.timers.record_minimums, 0
    for uid in deadlines.due(now):
        pod = state.store.pods[uid]
        if any(gang.below_minimum or gang.finishing for gang in state.store.groups_of(pod)):
            continue
        deadlines[uid] = now + _RETRY_SECONDS
        state.outbox.append(RecordMinimums(with_minimums_recorded(pod)))
        if (writes := writes + 1) == _WRITES_PER_REVIEW:
            return
