"""Who waits, and in what order they are served."""

from collections.abc import Iterable
from typing import NamedTuple

from extender.engine.gangs import Gang, Pending
from extender.engine.state import Engine
from extender.index.claims import State
from extender.model.pod import Pod
from extender.queues.books import Charge
from extender.queues.turns import Seat, Turns

_SHOWN = 5


class Waiter(NamedTuple):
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


class Place(NamedTuple):
    queue: str
    position: int
    length: int
    ahead: list[Waiter]
    """The first few."""
    queues_ahead: list[str]
    """The queues whose first waiter has its turn before this queue's, in that order."""


def is_ours(engine: Engine, pending: Pending) -> bool:
    if pending.ours or engine.queues.books.is_ours(pending.pod):
        return True
    gang = engine.roster.gang_of(pending.pod)
    return bool(gang and gang.ours)


def waiters(engine: Engine) -> list[Waiter]:
    """Those with a hold wait only while their victims leave."""
    found: dict[str, list[Pod]] = {}
    for uid, pending in engine.roster.pending.items():
        hold = engine.index.holds.get(uid)
        if (hold is None or hold.state is State.CLEARING) and is_ours(engine, pending):
            found.setdefault(engine.roster.key_of(pending.pod), []).append(pending.pod)
    every = []
    for key, pods in found.items():
        first = min(pods, key=lambda pod: pod.rank) if pods[1:] else pods[0]
        account, gang = engine.queues.account_of(first), engine.roster.gangs.get(key)
        every.append(Waiter(key, first, pods, gang, account.queue.name if account else ""))
    return every


def place_of(engine: Engine, key: str, pods: Iterable[Pod]) -> Place:
    """The pods need not be in the cluster."""
    pods = sorted(pods, key=lambda pod: pod.rank)
    account = engine.queues.account_of(pods[0])
    own = Waiter(key, pods[0], pods, None, account.queue.name if account else "")
    able = [each for each in waiters(engine) if each.key != key and has_a_turn(engine, each.first)]
    able.sort(key=lambda each: each.first.rank)
    peers = [each for each in able if each.queue == own.queue]
    ahead = [each for each in peers if each.first.rank < own.first.rank]
    heads = {each.queue: each for each in reversed(able) if each.queue}
    heads[own.queue] = ahead[0] if ahead else own
    before = _queues_before(engine, heads, own.queue) if own.queue else []
    return Place(own.queue, len(ahead) + 1, len(peers) + 1, ahead[:_SHOWN], before)


def has_a_turn(engine: Engine, pod: Pod) -> bool:
    return not (pod.fault or pod.gated or engine.queues.bar(pod))


def _queues_before(engine: Engine, heads: dict[str, Waiter], own: str) -> list[str]:
    turns, names, before = Turns(engine.fairness), {}, []
    for queue, head in heads.items():
        pod, slot = head.first, turns.open(0)
        need: Charge = {k: v * len(head.pods) for k, v in engine.queues.books.most(pod).items()}
        turns.put_head(slot, Seat(queue, pod.namespace, pod.is_firm), pod.rank, need)
        names[slot] = queue
    while (slots := turns.first(turns.unheard)) and names[slots[0]] != own:
        turns.unheard[slots[0]] = False
        before.append(names[slots[0]])
    return before
