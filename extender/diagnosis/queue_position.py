"""Who waits, and in what order they are served."""

from collections.abc import Iterable
from typing import NamedTuple

from extender.index.allocations import AllocationState
from extender.model.pod import Pod
from extender.queues.order import QueueKey, QueueOrder
from extender.queues.usage import QuotaCharge
from extender.state.gangs import Gang
from extender.state.pods import QueuedPod
from extender.state.state import SchedulerState

_SHOWN = 5


class WaitingUnit(NamedTuple):
    """A gang that has yet to start, or a pod that starts alone."""

    key: str
    first: Pod
    pods: list[Pod]
    gang: Gang | None
    queue: str
    """Empty if it is in none that exists."""

    @property
    def name(self) -> str:
        return self.gang.name if self.gang else self.first.key


class QueuePosition(NamedTuple):
    queue: str
    position: int
    length: int
    ahead: list[WaitingUnit]
    """The first few."""
    queues_ahead: list[str]
    """The queues whose first waiter has its turn before this queue's, in that order."""


def is_ours(state: SchedulerState, pending: QueuedPod) -> bool:
    if pending.adopted or state.queues.usage.is_ours(pending.pod):
        return True
    gang = state.store.gang_of(pending.pod)
    return bool(gang and gang.is_adopted)


def waiting_units(state: SchedulerState) -> list[WaitingUnit]:
    """Those with a hold wait only while their victims leave."""
    found: dict[str, list[Pod]] = {}
    for uid, pending in state.store.pending.items():
        hold = state.index.holds.get(uid)
        if (hold is None or hold.state is AllocationState.CLEARING) and is_ours(state, pending):
            found.setdefault(state.store.key_of(pending.pod), []).append(pending.pod)
    every = []
    for key, pods in found.items():
        first = min(pods, key=lambda pod: pod.rank) if pods[1:] else pods[0]
        queue_node, gang = state.queues.queue_node_of(first), state.store.gangs.get(key)
        every.append(
            WaitingUnit(key, first, pods, gang, queue_node.queue.name if queue_node else "")
        )
    return every


def queue_position(state: SchedulerState, key: str, pods: Iterable[Pod]) -> QueuePosition:
    """The pods need not be in the cluster."""
    pods = sorted(pods, key=lambda pod: pod.rank)
    queue_node = state.queues.queue_node_of(pods[0])
    own = WaitingUnit(key, pods[0], pods, None, queue_node.queue.name if queue_node else "")
    able = [
        each for each in waiting_units(state) if each.key != key and is_queueable(state, each.first)
    ]
    able.sort(key=lambda each: each.first.rank)
    peers = [each for each in able if each.queue == own.queue]
    ahead = [each for each in peers if each.first.rank < own.first.rank]
    heads = {each.queue: each for each in reversed(able) if each.queue}
    heads[own.queue] = ahead[0] if ahead else own
    before = _queues_before(state, heads, own.queue) if own.queue else []
    return QueuePosition(own.queue, len(ahead) + 1, len(peers) + 1, ahead[:_SHOWN], before)


def is_queueable(state: SchedulerState, pod: Pod) -> bool:
    return not (pod.error or pod.has_other_gate or state.queues.rejection(pod))


def _queues_before(state: SchedulerState, heads: dict[str, WaitingUnit], own: str) -> list[str]:
    turns, names, before = QueueOrder(state.fair_share), {}, []
    for queue, head in heads.items():
        pod, slot = head.first, turns.open(0)
        need: QuotaCharge = {
            k: v * len(head.pods) for k, v in state.queues.usage.max_charge(pod).items()
        }
        turns.put_head(slot, QueueKey(queue, pod.namespace, pod.non_preemptible), pod.rank, need)
        names[slot] = queue
    while (slots := turns.first(turns.preemption_due)) and names[slots[0]] != own:
        turns.preemption_due[slots[0]] = False
        before.append(names[slots[0]])
    return before
