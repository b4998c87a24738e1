"""The one planner. A lone pod is a gang of one."""

from collections.abc import Iterable, Sequence
from copy import copy

import numpy as np
from numpy.typing import NDArray

from extender.index.claims import Claim, State
from extender.index.cluster import Index, Trial
from extender.index.table import STRICT
from extender.kernels.fit import copies_that_fit, intrusions
from extender.model.gang import Locality
from extender.model.pod import Demand, Pod
from extender.model.refusal import Refusal
from extender.placement.allowance import of_kinds, place_as_allowed
from extender.placement.avoidance import revised
from extender.placement.candidates import request_arrays
from extender.placement.cohorts import Company, Shape
from extender.placement.judge import Judge
from extender.placement.matching import mismatch
from extender.placement.ranking import Ranking
from extender.placement.rules.telemetry import objections
from extender.placement.search import Search
from extender.placement.shortfall import Shortfall
from extender.queues.limits import short_kinds
from extender.queues.registry import Queues


class Planner:
    def __init__(
        self, index: Index, network_levels: Iterable[str] = (), queues: Queues | None = None
    ) -> None:
        self._index = index
        self._queues = queues
        self._judge = Judge(index, network_levels)
        self.rank = self._judge.rank
        self.eligible_rows = self._judge.eligible_rows
        self.domains_at = self._judge.domains_at

    def without_queues(self) -> "Planner":
        """Return this planner, blind to what queues allow."""
        blind = copy(self)
        blind._queues = None
        return blind

    def place(
        self, members: Sequence[tuple[Pod, Shape]], company: Company, trial: Trial
    ) -> Shortfall | None:
        """Hold a node for every member in the trial, or for none and say what is short."""
        if self._queues:
            return place_as_allowed(self._judge, self._queues, members, company, trial)
        return Search(self._judge, members, company, trial).run()

    def room(self, shape: Shape, rows: NDArray[np.int32]) -> NDArray[np.int64]:
        return self._judge.copies(shape, self._judge.sift(shape.demand, rows))

    def rank_pod(
        self, pod: Pod, company: Company, rows: NDArray[np.int32], *, closest: bool
    ) -> Ranking:
        """Rank nodes for one pod, given its queue and where the rest of its gang is."""
        short = short_kinds(self._queues, [pod]) if self._queues else []
        if not (pod.gang or short or company.placed):
            return self.rank(pod.demand, rows)
        used_up = of_kinds(self._index, short, rows) * np.uint8(Refusal.MODEL_USED_UP)
        with self._index.trial() as trial:
            search = Search(self._judge, [(pod, Shape(pod.demand))], company, trial)
            return search.rank_only_member(rows, used_up, closest=closest)

    def rank_node(self, demand: Demand, node: str) -> Ranking:
        return self.rank(demand, np.array([self._index.ledgers[node].row], np.int32))

    def unknown_level(self, localities: Iterable[Locality]) -> str:
        """Return a level that was asked for and that no node has a label for, or ""."""
        named = {level for locality in localities for level in locality.named_levels}
        return min((level for level in named if not self._judge.is_level(level)), default="")

    def beside(self, hold: Claim, rows: NDArray[np.int32]) -> NDArray[np.int32]:
        """Keep the rows that share with a held node every domain that its pod prefers."""
        for locality in hold.pod.gang.localities if hold.pod.gang else ():
            if locality.preferred:
                level = self._judge.domains_at(locality, locality.preferred)
                rows = rows.compress(level[rows] == level[self._index.ledgers[hold.node].row])
        return rows

    def bare_verdicts(self, demand: Demand, rows: NDArray[np.int32]) -> NDArray[np.uint8]:
        """Apply the only rules for pods that ask nothing of Berth: holds, and kubelet's policy."""
        table, verdicts = self._index.table, np.zeros(len(rows), np.uint8)
        if demand.steps and table.any_traits & STRICT:
            verdicts = self.rank(demand, rows).verdicts
            verdicts[table.traits[rows] & STRICT == 0] = 0
        if self._index.holds:
            held = intrusions(rows, table.unused, table.free, *request_arrays(table, demand))
            verdicts[held] = Refusal.HELD
        return verdicts

    def fitting_rows(self, shape: Shape) -> NDArray[np.int32]:
        return self._judge.sift(shape.demand, self._judge.rows_for(shape)).fitting_rows()

    def withheld(self, shape: Shape, offered: NDArray[np.int32]) -> bytes:
        """Return a new `avoided`: the nodes not offered that fit, or were avoided before."""
        if len(offered) == len(self._index.nodes):
            return b""
        return revised(shape.avoided, add=self.fitting_rows(shape), remove=offered)

    def still_withheld(self, shape: Shape, offered: NDArray[np.int32]) -> bytes:
        return revised(shape.avoided, add=offered[:0], remove=offered)

    def holds_may_be_in_the_way(self, shortfall: Shortfall) -> bool:
        """Say, at little cost, whether there would be enough room if nothing were held."""
        table, demand = self._index.table, shortfall.shape.demand
        rows = self.eligible_rows(shortfall.shape)
        room = copies_that_fit(rows, table.unused, *request_arrays(table, demand)).sum()
        return bool(room >= shortfall.wanted)

    def is_eligible(self, demand: Demand, name: str) -> bool:
        """Say whether a node exists and may be used, whether or not it has room."""
        index = self._index
        if name not in index.nodes or mismatch(demand.constraints, index.nodes[name]):
            return False
        blocked = objections(index.table, demand, np.array([index.ledgers[name].row], np.int32))
        return blocked is None or not blocked[0]

    def broken_holds(self, name: str) -> list[Claim]:
        """Return the holds on a node that it can no longer honour."""
        ledger = self._index.ledgers.get(name)
        if ledger is None or not ledger.holds:
            return []
        unwelcome = [
            claim
            for claim in ledger.holds.values()
            if claim.state in (State.PLANNED, State.CLEARING)
            and not self.is_eligible(claim.pod.demand, name)
        ]
        return unwelcome or ledger.broken_holds()
