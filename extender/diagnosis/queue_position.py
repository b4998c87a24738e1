"""Which units wait, and where one of them stands in the order in which they are tried."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import takewhile
from operator import itemgetter
from typing import NamedTuple

from extender.diagnosis.result import Diagnosis, SchedulingStatus
from extender.engine.ownership import is_left_to_berth
from extender.engine.priority_labels import set_priority
from extender.engine.run_times import deferral_of
from extender.index.allocations import AllocationState
from extender.model.pod import Pod, Rank
from extender.model.refusal import Refusal
from extender.queues.order import QueueKey, QueueOrder
from extender.queues.usage import QuotaCharge
from extender.state.gangs import Gang
from extender.state.state import SchedulerState

_Order = tuple[int, int, Rank]
"""Minus the priority in the Queue, how far beyond its gang's minimum a unit is, and its rank."""

_SHOWN = 5

_LASTING = (Refusal.TOO_FEW_GPUS, Refusal.TOO_SMALL, Refusal.NOT_SELECTED, Refusal.TAINTED)
"""Causes that no job's end removes."""


class WaitingUnit(NamedTuple):
    """A gang that has yet to start, or a pod that starts alone."""

    key: str
    first: Pod
    pods: list[Pod]
    gang: Gang | None
    queue: str
    """Empty if the unit is in no Queue that exists."""

    @property
    def name(self) -> str:
        return self.gang.name if self.gang else self.first.key


class QueuePosition(NamedTuple):
    """A unit's place among those of its queue, counted from 1."""

    queue: str
    position: int
    length: int
    ahead: list[WaitingUnit]
    """The first few."""
    queues_ahead: list[str]
    """The queues whose first unit is tried before this queue's, in that order."""


def waiting_units(state: SchedulerState) -> list[WaitingUnit]:
    """Return the units that wait for Berth. One with holds counts only while its victims leave."""
    found: dict[str, list[Pod]] = {}
    for uid, pending in state.store.pending.items():
        hold = state.index.holds.get(uid)
        if (hold is None or hold.state is AllocationState.CLEARING) and is_left_to_berth(
            state, pending
        ):
            found.setdefault(state.store.key_of(pending.pod), []).append(pending.pod)
    return [_waiting_unit(state, key, pods) for key, pods in found.items()]


def _waiting_unit(state: SchedulerState, key: str, pods: list[Pod]) -> WaitingUnit:
    first = min(pods, key=lambda pod: pod.rank) if len(pods) > 1 else pods[0]
    queue_node = state.queues.queue_node_of(first)
    queue = queue_node.queue.name if queue_node else ""
    return WaitingUnit(key, first, pods, state.store.gangs.get(key), queue)


def queue_position(state: SchedulerState, key: str, pods: Iterable[Pod]) -> QueuePosition:
    """Return the position of the unit with this key and these pods, which need not exist yet."""
    own = _waiting_unit(state, key, list(pods))
    others = [
        each for each in waiting_units(state) if each.key != key and is_queueable(state, each.first)
    ]
    surplus_of = cache(partial(Gang.next_surplus, held=state.index.holds.keys()))

    def order(unit: WaitingUnit) -> _Order:
        gang, rank = state.store.gang_of(unit.first), _rank_of(state, unit)
        is_set = set_priority(state, unit.first) is not None
        surplus = surplus_of(gang) if gang and gang is not unit.gang else 0
        return -unit.first.queue_priority if is_set else rank[0], surplus, rank

    others.sort(key=order)
    in_queue = _in_turns(state, [*(each for each in others if each.queue == own.queue), own], order)
    ahead = list(takewhile(lambda each: each is not own, in_queue))
    heads = {each.queue: each for each in reversed(others) if each.queue}
    heads[own.queue] = ahead[0] if ahead else own
    before = _queues_before(state, heads, own.queue) if own.queue else []
    return QueuePosition(own.queue, len(ahead) + 1, len(in_queue), ahead[:_SHOWN], before)


def _in_turns(
    state: SchedulerState, units: list[WaitingUnit], order: Callable[[WaitingUnit], _Order]
) -> list[WaitingUnit]:
    """Sort one Queue's units as they would start: of one priority, each user's first, and so on."""
    rounds, keyed = Counter[tuple[int, int, str]](), []
    for (priority, surplus, rank), unit in sorted(
        ((order(e), e) for e in units), key=itemgetter(0)
    ):
        user = unit.first.traits.user if unit.queue else ""
        rounds[priority, surplus, user] += 1
        turn = rounds[priority, surplus, user], state.scheduling_queue.turns.last(unit.queue, user)
        keyed.append(((priority, surplus, turn, rank[1:]), unit))
    return [unit for _, unit in sorted(keyed, key=itemgetter(0))]


def _rank_of(state: SchedulerState, unit: WaitingUnit) -> Rank:
    if (known := state.store.unit(unit.key)) and known.in_queue:
        return known.rank
    priority, queued_at, name = unit.first.rank
    largest = max(unit.pods, key=lambda pod: pod.shape.milli)
    return priority, queued_at + deferral_of(state, largest, len(unit.pods)), name


def has_position(state: SchedulerState, pod: Pod, diagnosis: Diagnosis) -> bool:
    """Say whether a pod has been tried, and lacks only room or quota."""
    was_tried = diagnosis.status is SchedulingStatus.WAITING and bool(diagnosis.funnel)
    return was_tried and is_queueable(state, pod)


def waits_its_turn(state: SchedulerState, pod: Pod, diagnosis: Diagnosis) -> bool:
    """Say whether a pod has a position, and could start once other jobs have ended."""
    return diagnosis.cause not in _LASTING and has_position(state, pod, diagnosis)


def is_queueable(state: SchedulerState, pod: Pod) -> bool:
    """Say whether the pod has a place in the order at all."""
    return not (pod.error or pod.has_other_gate or state.queues.rejection(pod))


def _queues_before(state: SchedulerState, heads: dict[str, WaitingUnit], own: str) -> list[str]:
    """Return the queues that would be served before `own`, given the first unit of each."""
    order, names, before = QueueOrder(state.fair_share, state.scheduling_queue.turns), {}, []
    for queue, head in heads.items():
        pod, slot = head.first, order.open(0)
        need: QuotaCharge = {
            k: v * len(head.pods) for k, v in state.queues.usage.max_charge(pod).items()
        }
        order.put_head(slot, QueueKey(queue, pod.namespace, pod.non_preemptible), pod.rank, 0, need)
        names[slot] = queue
    while (slots := order.first(order.preemption_due)) and names[slots[0]] != own:
        order.preemption_due[slots[0]] = False
        before.append(names[slots[0]])
    return before
