"""Where to look first. These are estimates over all pods at once; the law has the last word."""

from collections.abc import Iterator, Set
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.eviction.law import CORES_PER_GPU, Court, Law
from extender.eviction.losses import Ground, Harm, Part
from extender.eviction.tenants import (
    FIRM,
    GANG,
    INDEX,
    LEAVING,
    MINIMUM,
    MOVABLE,
    PRESENT,
    PRIORITY,
    QUEUE,
    RECOVERY,
    ROW,
    SINCE,
    Tenants,
)
from extender.index.claims import Claim
from extender.index.cluster import Index
from extender.index.domains import NO_DOMAIN
from extender.index.table import MILLI_COLUMN, Table
from extender.kernels.books import BASIC, BYTES, DETACHED, GPUS, KEPT, MILLICORES, OWED, QUOTA
from extender.kernels.openings import PLACES, TIER, WORK, opening_costs
from extender.model.resources import MILLI
from extender.model.tenure import Recovery
from extender.queues.books import Charge
from extender.queues.limits import Excess

_Ints = NDArray[np.int64]
_Rows = NDArray[np.int32]


class Suspects(NamedTuple):
    """Slots of `Tenants`, cheapest first."""

    slots: _Ints
    tiers: _Ints
    works: _Ints

    @classmethod
    def in_order(cls, slots: _Ints, tiers: _Ints, works: _Ints) -> "Suspects":
        order = np.lexsort((works, tiers))
        return cls(slots[order], tiers[order], works[order])


def suspects_under(law: Law) -> Suspects:
    tenants = law.court.tenants
    grounds = _grounds(law)
    slots = np.flatnonzero(grounds <= Ground.PREEMPT)
    facts = tenants.facts.take(slots, 0)
    size = np.where(facts[:, GPUS], facts[:, GPUS], facts[:, MILLICORES] // CORES_PER_GPU)
    works = np.minimum(size / MILLI * np.maximum(law.court.unix_time - facts[:, SINCE], 1), 1e13)
    core = np.ones(len(slots), np.bool_)
    if (members := np.flatnonzero(facts[:, GANG])).size:
        _, gang, counts = np.unique(facts[members, GANG], return_inverse=True, return_counts=True)
        core[members] = counts[gang] <= facts[members, MINIMUM]
        whole = np.bincount(gang, works[members])[gang]
        works[members] = np.where(core[members], np.minimum(whole, 1e13), works[members])
    parts = np.where(core, Part.WHOLE, facts[:, INDEX] < facts[:, MINIMUM])
    figures = law.court.fairness.queues.books.sheet[:, GPUS]
    in_share = (figures[KEPT] <= figures[OWED])[facts[:, QUEUE]] & (
        grounds[slots] == Ground.RECLAIM
    )
    tiers = (2 * grounds[slots] + in_share) << 40 | facts[:, RECOVERY] << 38
    tiers |= (facts[:, PRIORITY] + (1 << 33)) << 2 | parts
    staying = grounds[slots] != Ground.LEAVING
    return Suspects.in_order(slots, tiers * staying, works.astype(np.int64) * staying)


def has_suspects(law: Law, grounds: Set[Ground]) -> bool:
    found = _grounds(law)
    return any((found == ground).any() for ground in grounds)


def milli_to_come(index: Index, tenants: Tenants) -> int:
    """Count the thousandths of GPUs that nobody has or holds, once the leaving pods have left."""
    leaving, spare = tenants.facts[tenants.having(LEAVING)], index.table.spare[:, MILLI_COLUMN]
    spare = spare + np.bincount(leaving[:, ROW], leaving[:, GPUS], len(spare))
    return int(np.maximum(spare.take(index.directory.all_rows), 0).sum())


def cost_of_a_look(tenants: Tenants) -> int:
    """Say how many writes to the index take as long as one estimate."""
    return 4 + len(tenants.facts) // 400


def _grounds(law: Law) -> _Ints:
    """Return, by slot, the ground on which each pod might go, or `AWAIT` for none."""
    tenants, queues = law.court.tenants, law.court.fairness.queues
    facts, grounds = tenants.facts, np.full(len(tenants.facts), Ground.AWAIT, np.int64)
    rows = facts[:, QUEUE]
    queued = queues.books.parents[rows] != DETACHED if len(rows) else np.zeros(0, np.bool_)
    soft = tenants.having(PRESENT) & ~(queued & tenants.having(FIRM))
    if Ground.MOVE in law.grounds:
        grounds[tenants.having(MOVABLE) & (facts[:, GPUS] < law.milli)] = Ground.MOVE
    if Ground.PREEMPT in law.grounds:
        near = ~queued | (rows == law.account.row) if law.account else True
        grounds[soft & near & (facts[:, PRIORITY] < law.priority)] = Ground.PREEMPT
    if Ground.RECLAIM in law.grounds and len(rows):
        by_gpus = _overdrawn(law, [GPUS, *queues.tree.models.values()])[rows]
        by_others = _overdrawn(law, [MILLICORES, BYTES])[rows]
        gpus = facts[:, GPUS] > 0
        over = np.where(gpus, by_gpus if law.milli else by_gpus | by_others, by_others)
        grounds[soft & queued & over] = Ground.RECLAIM
    if Ground.STALE in law.grounds:
        grounds[tenants.slots_of(law.court.guards.stale)] = Ground.STALE
    grounds[tenants.having(LEAVING)] = Ground.LEAVING
    return grounds


def _overdrawn(law: Law, resources: list[int]) -> NDArray[np.bool_]:
    """Mark the queues that are, or are below one that is, beyond a line that the waiter is not."""
    books = law.court.fairness.queues.books
    beyond = books.sheet[KEPT] > books.sheet[QUOTA if law.has_a_guarantee() else OWED]
    over = np.asarray(np.logical_or.reduce(beyond.take(resources, 0)))
    own = [account.row for account in law.account.path()] if law.account else []
    over.put(own, False)
    below = (books.parents >= 0).nonzero()[0]
    while len(below) and (more := over[books.parents[below]] & ~over[below]).any():
        over[below[more]] = True
    # Pods that were there before their queue had children have no title at all.
    over.put(own[1:], True)
    return over


def users_of(excess: Excess, court: Court, suspects: Suspects) -> Iterator[Claim]:
    """Give the suspects, wherever they are, that count towards a queue's ceiling."""
    queues, facts, slots = court.fairness.queues, court.tenants.facts, suspects.slots
    resource = GPUS if excess.model else queues.books.resource(excess.resource)
    inside = np.isin(facts[slots, QUEUE], [each.row for each in excess.account.subtree()])
    slots = slots[inside & (facts[slots, resource] > 0)]
    for claim in [court.tenants.claims[slot] for slot in slots.tolist()]:
        model = queues.index.nodes[claim.node].kind.model
        if excess.model in ("", model) and claim.pod.is_firm >= excess.firm:
            yield claim


def costs_of(table: Table, tenants: Tenants, suspects: Suspects, need: Charge) -> _Ints:
    facts = tenants.facts.take(suspects.slots, 0)
    return opening_costs(
        facts[:, ROW].copy(),
        facts,
        suspects.tiers,
        suspects.works,
        table.spare,
        np.array([need.get(resource, 0) for resource in range(BASIC)], np.int64),
    )


class Openings:
    """The nodes on which room could be made for one more of a shape, cheapest first."""

    def __init__(self, costs: _Ints, rows: _Rows) -> None:
        rows = rows.compress(costs[:, PLACES].take(rows))
        self.rows: _Rows = rows[np.lexsort((costs[rows, WORK], costs[rows, TIER]))]
        self._costs = costs

    def mildest(self, row: int, work: float) -> Harm:
        """Say what opening a node costs at best, given the least work that would be lost."""
        tier = self._costs.item(row, TIER)
        if (ground := Ground(tier >> 41)) is Ground.LEAVING:
            return Harm()
        recovery, priority = Recovery(tier >> 38 & 3), (tier % (1 << 38) >> 2) - (1 << 33)
        return Harm(ground, 0, recovery, priority, Part(tier & 3), work)

    def domains(self, level: _Ints, lacking: _Ints) -> Iterator[int]:
        """Give the domains in which as many places as they lack may be opened, cheapest first."""
        left, found = lacking.tolist(), {}
        spent = [0] * len(left)
        for domain in np.flatnonzero(lacking == 0).tolist():
            found[domain] = (0, 0)
        for domain, (tier, work, places) in zip(
            level[self.rows].tolist(), self._costs[self.rows].tolist(), strict=True
        ):
            if left[domain] > 0:
                spent[domain] += work * min(places, left[domain])
                left[domain] -= places
                if left[domain] <= 0:
                    found[domain] = (tier, spent[domain])
        found.pop(NO_DOMAIN, None)
        return iter(sorted(found, key=found.__getitem__))
