"""Berth's running pods as an array, so that a search for victims need not visit each one."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from extender.index.claims import Claim, State
from extender.index.cluster import Index
from extender.index.table import grown
from extender.kernels.books import BASIC
from extender.model.node import Node
from extender.model.pod import Placement, Pod
from extender.queues.books import Books

ROW, QUEUE, PRIORITY, SINCE, DEADLINE, RECOVERY = range(BASIC, BASIC + 6)
GANG, MINIMUM, INDEX, TRAITS = range(RECOVERY + 1, RECOVERY + 5)
"""A pod's columns, after its basic resources as the books count them."""
PRESENT, LEAVING, FIRM, MOVABLE, ENDLESS = (1 << bit for bit in range(5))

_LARGEST = 1 << 33


class Tenants:
    def __init__(self, index: Index, books: Books) -> None:
        self.facts = np.zeros((0, TRAITS + 1), np.int64)
        """By slot. A slot is good until the next change to the index."""
        self.claims: dict[int, Claim] = {}
        self.ready = Counter[str]()
        """By service: its replicas that are ready, and not leaving."""
        self._index = index
        self._books = books
        self._slots: dict[str, int] = {}
        self._spare: list[int] = []
        index.followers.append(self._count)

    def having(self, trait: int) -> NDArray[np.bool_]:
        return np.asarray(self.facts[:, TRAITS] & trait != 0)

    def slots_of(self, uids: Iterable[str]) -> list[int]:
        return [self._slots[uid] for uid in uids if uid in self._slots]

    def _count(self, claim: Claim, node: Node | None, sign: int) -> None:
        pod = claim.pod
        if claim.state is not State.BOUND or node is None:
            return
        if pod.ready and (service := pod.tenure.service) and not claim.leaving:
            self.ready[service] += sign
            if not self.ready[service]:
                del self.ready[service]
        if not (claim.leaving if pod.is_holder else self._books.is_ours(pod)):
            return
        if sign < 0:
            slot = self._slots.pop(pod.uid)
            del self.claims[slot]
            self.facts[slot, TRAITS] = 0
            self._spare.append(slot)
            return
        if not self._spare:
            size = len(self.facts)
            self.facts = grown(self.facts, max(size // 2, 16), 0)
            self._spare = list(reversed(range(size, len(self.facts))))
        slot = self._slots[pod.uid] = self._spare.pop()
        charge, tenure = self._books.charge(pod.demand, node.kind), pod.tenure
        traits = LEAVING * claim.leaving | FIRM * pod.is_firm | MOVABLE * is_movable(pod)
        self.claims[slot] = claim
        self.facts[slot] = (
            *[charge.get(resource, 0) for resource in range(BASIC)],
            self._index.ledgers[claim.node].row,
            self._books.row(tenure.queue),
            max(min(pod.priority, _LARGEST), -_LARGEST),
            pod.since,
            min(tenure.deadline_seconds, _LARGEST),
            tenure.if_evicted.recovery,
            *((hash(pod.gang.key), pod.gang.size, pod.gang.turn[1]) if pod.gang else (0, 0, 0)),
            traits | PRESENT | ENDLESS * tenure.endless,
        )


def is_movable(pod: Pod) -> bool:
    alone = pod.gang is None or pod.gang.binds_nobody
    packed = pod.demand.placement is Placement.PACK
    return pod.tenure.movable and alone and packed and not pod.is_firm
