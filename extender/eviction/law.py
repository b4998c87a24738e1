"""Which running pods may be made to go for one waiter, and on what ground."""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from extender.eviction.guards import Guards
from extender.eviction.losses import Ground, Harm, Loss, Part, Toll
from extender.eviction.tenants import Tenants, is_movable
from extender.index.claims import Claim
from extender.index.cluster import Trial
from extender.kernels.books import BYTES, GPUS, MILLICORES
from extender.model.gpus import GpuKind
from extender.model.pod import Pod, all_batch, has_batch
from extender.model.resources import CPU, MILLI
from extender.model.tenure import Recovery
from extender.queues.books import Charge
from extender.queues.fairness import Fairness, Standing
from extender.queues.titles import Sides, claimants_title, holders_title, need_of, sides_of
from extender.queues.tree import Account

CORES_PER_GPU = 16
"""Weighs the work of a pod without GPUs."""
ONLY_BATCH = "the rule that no service is evicted for batch work"
_OVERDUE_SECONDS = 30
_MOVES, _BESIDE_GPUS = frozenset({Ground.MOVE}), frozenset({MILLICORES, BYTES})


class Party(NamedTuple):
    """A pod and the members of its gang that cannot stay without it."""

    pods: Sequence[Pod]
    ends_group: bool = False
    part: Part = Part.WHOLE
    since: int = 0


class Court(NamedTuple):
    """What a search for room may consult."""

    fairness: Fairness
    tenants: Tenants
    guards: Guards
    party_of: Callable[[Pod, Set[str]], Party | None]
    """Is given the UIDs that are lost already. None if the gang cannot be touched now."""
    unix_time: float
    may_move: bool

    def toll(self, trial: Trial) -> Toll:
        return Toll(trial, self.guards.doomed.keys(), self.guards.spent(self.unix_time))


class _Ruling(NamedTuple):
    ground: Ground
    standing: int = 0
    """Of the victim's own queue."""
    debtor: Account | None = None


class Law:
    def __init__(self, court: Court, pods: Sequence[Pod]) -> None:
        self.court = court
        self.pods = pods
        self.grounds: Set[Ground] = frozenset()
        """Those that the search may use now."""
        self.objections: set[str] = set()
        """What protected the pods that could otherwise have gone."""
        self.priority = min(pod.priority for pod in pods)
        self._is_batch = has_batch(pods)
        self._fairness, self._queues = court.fairness, court.fairness.queues
        self.account = self._queues.account_of(pods[0])
        self._needs: dict[GpuKind | None, Charge] = {}
        self.milli = self._need(None).get(GPUS, 0)
        """The most that its GPUs may come to."""
        kinds = (None, *self._queues.books.kinds) if self.account else (None,)
        self._own_titles = {kind: self._own_title(kind) for kind in kinds}
        """From before anything is taken out: a queue cannot preempt its way to a claim."""
        self._standing_before = self._own_standing()
        self._sides: dict[Account, Sides] = {}
        self._runtimes: dict[Account | None, tuple[float, str]] = {None: (0, "")}
        self._titles: dict[tuple[Account, frozenset[int]], tuple[int, Standing, Standing]] = {}
        """A holder's title and its own standing, with the version of the books that they are of."""

    @property
    def best_title(self) -> Standing:
        return max(self._own_titles.values())

    def has_a_guarantee(self) -> bool:
        """Say whether the waiter is within a quota, at any level."""
        above = list(self.account.path())[1:] if self.account else []
        needs = self._needs.values()
        standings = (self._fairness.standing(each, need, need) for each in above for need in needs)
        return max([self.best_title, *standings]) >= Standing.GUARANTEED

    def is_self_defeating(self, toll: Toll) -> bool:
        """Say whether the waiter, now placed, has preempted its own queue out of its share.

        While another queue is short, it would be reclaimed, its victims would reclaim in turn, and
        it would preempt them again.
        """
        preempts = any(each.harm.ground is Ground.PREEMPT for each in toll.losses)
        falls = preempts and self._standing_before > self._own_standing() == Standing.BORROWING
        return bool(falls and self.account and self._fairness.is_another_short(self.account))

    def eviction_of(self, claim: Claim, toll: Toll) -> Loss | None:
        pod = claim.pod
        if claim.leaving:
            left = pod.gone_by - self.court.unix_time if pod.gone_by else 0
            return Loss([claim], Harm(work=max(left, 0))) if left > -_OVERDUE_SECONDS else None
        party = self.court.party_of(pod, toll.lost) if not self.grounds <= _MOVES else None
        if party and Ground.STALE in self.grounds and self._is_stale(party):
            return self._unless_protected(party, _Ruling(Ground.STALE), toll)
        if party is None or not all(map(self._is_evictable, party.pods)):
            return None
        index = self._queues.index
        by_queue: dict[Account | None, list[Claim]] = {}
        for each in party.pods:
            by_queue.setdefault(self._queues.account_of(each), []).append(index.claims[each.uid])
        kind, gravest = index.ledgers[claim.node].kind, None
        for queue, claims in by_queue.items():
            ruling = self._ruling(queue, claims, kind, toll)
            if ruling is None or ruling.ground not in self.grounds:
                return None
            gravest = ruling if gravest is None or ruling[:2] > gravest[:2] else gravest
        return gravest and self._unless_protected(party, gravest, toll)

    def bare_loss(self, claim: Claim, toll: Toll) -> Loss | None:
        """Apply only what protects any pod."""
        if claim.pod.tenure.preemptible is False:
            return None
        return self._unless_protected(
            Party([claim.pod], part=Part.EXTRA), _Ruling(Ground.PREEMPT), toll
        )

    def move_of(self, claim: Claim, toll: Toll) -> Loss | None:
        """Only what is smaller moves, so that two pods cannot move each other."""
        pod, kind = claim.pod, self._queues.index.ledgers[claim.node].kind
        if Ground.MOVE not in self.grounds or claim.leaving:
            return None
        if self._milli_of([claim]) >= self._need(kind).get(GPUS, 0):
            return None
        account = self._queues.account_of(pod)
        comparable = not (account and self.account) or account is self.account
        outranks = comparable and pod.priority > self.priority
        if outranks or not (is_movable(pod) and self._is_evictable(pod)):
            return None
        if self.court.tenants.ready[pod.tenure.service] - pod.ready < pod.tenure.min_ready_peers:
            return None
        if account and self._is_guaranteed_against_a_borrower(account, claim, toll):
            self.objections.add("their Queue's quota, as nothing within it is moved for a borrower")
            return None
        if self.court.guards.settled.get(pod.uid, 0) > self.court.unix_time:
            self.objections.add("the cool-down after a move")
            return None
        return self._unless_protected(Party([pod], since=pod.since), _Ruling(Ground.MOVE), toll)

    def _is_guaranteed_against_a_borrower(self, holder: Account, claim: Claim, toll: Toll) -> bool:
        """Say whether the pod is within a quota, and the waiter is not. Each move counts once."""
        ours, theirs = self.best_title, [holder]
        if self.account and self.account is not holder:
            sides = self._sides_of(self.account, holder)
            ours = max(ours, claimants_title(self._fairness, sides.claimant, self._need(None)))
            theirs = sides.holder
        elif not self.account:
            theirs = list(holder.path())
        if ours >= Standing.GUARANTEED:
            return False
        stakes, moved = self._stakes([claim]), Counter[Account]()
        for loss in toll.losses:
            if loss.stand_in and (account := self._queues.account_of(loss.stand_in)):
                moved.update(dict.fromkeys(account.path(), loss.milli))
        return any(
            self._fairness.standing(each, stakes, {GPUS: -moved[each]}) >= Standing.GUARANTEED
            for each in theirs
        )

    def _is_stale(self, party: Party) -> bool:
        stale = self.court.guards.stale
        return all(pod.uid in stale and not self._is_of_own_gang(pod) for pod in party.pods)

    def _is_of_own_gang(self, pod: Pod) -> bool:
        own = self.pods[0].gang
        return bool(own and pod.gang and own.key == pod.gang.key)

    def _is_evictable(self, pod: Pod) -> bool:
        queues = self._queues
        if not queues.books.is_ours(pod) or queues.is_suspended(pod) or pod.fault:
            return False
        if self._is_of_own_gang(pod):
            return False
        return not pod.is_firm if queues.account_of(pod) else pod.tenure.preemptible is not False

    def _ruling(
        self, holder: Account | None, claims: list[Claim], kind: GpuKind, toll: Toll
    ) -> _Ruling | None:
        """Rule on pods that are all of one queue."""
        own = self._own_titles.get(kind, self._own_titles[None])
        if self.account and holder and holder is not self.account:
            sides = self._sides_of(self.account, holder)
            above = sides.claimant[1:]
            title = claimants_title(self._fairness, above, self._need(kind)) if above else own
            return (
                self._reclaim(title, sides.holder, claims, toll) if own >= Standing.OWED else None
            )
        if max(claim.pod.priority for claim in claims) >= self.priority:
            return None
        if holder is self.account:
            return _Ruling(Ground.PREEMPT)
        if holder is None:
            return _Ruling(Ground.PREEMPT) if own >= Standing.GUARANTEED else None
        standing = self._fairness.standing(holder, self._stakes(claims), {})
        return _Ruling(Ground.PREEMPT, standing) if standing < Standing.GUARANTEED else None

    def _reclaim(
        self, title: Standing, side: list[Account], claims: list[Claim], toll: Toll
    ) -> _Ruling | None:
        if not side:
            return _Ruling(Ground.RECLAIM) if title > Standing.BORROWING else None
        stakes = self._stakes(claims)
        theirs, standing = self._title_of(side, stakes)
        if title <= theirs:
            return None
        # After a large victim, a smaller one before it must have no claim in return.
        milli, taken = self._milli_of(claims), toll.reclaimed[side[-1]]
        smallest = min([n for n, count in taken.items() if n * count], default=milli)
        if smallest < milli:
            back = dict.fromkeys(stakes - _BESIDE_GPUS, smallest - milli)
            if self._fairness.standing(side[-1], stakes, back) >= title:
                return None
        respite = self.court.guards.respite.get(claims[0].pod.uid, 0)
        if title == Standing.OWED and respite > self.court.unix_time:
            self.objections.add("the respite of a job that starved")
            return None
        return _Ruling(Ground.RECLAIM, standing, side[-1])

    def _sides_of(self, claimant: Account, holder: Account) -> Sides:
        if holder not in self._sides:
            self._sides[holder] = sides_of(claimant, holder)
        return self._sides[holder]

    def _title_of(self, side: list[Account], stakes: frozenset[int]) -> tuple[Standing, Standing]:
        known, version = self._titles.get((side[0], stakes)), self._queues.books.version
        if known is None or known[0] != version:
            own = self._fairness.standing(side[0], stakes, {})
            title = holders_title(self._fairness, side, stakes, {}) if side[1:] else own
            known = self._titles[side[0], stakes] = (version, title, own)
        return known[1:]

    def _stakes(self, claims: list[Claim]) -> frozenset[int]:
        """GPUs are taken only for having too many GPUs, if it is GPUs that are wanted."""
        held, queues = frozenset[int](), self._queues
        for claim in claims:
            held = held.union(
                queues.books.charge(claim.pod.demand, queues.index.ledgers[claim.node].kind)
            )
        return held - _BESIDE_GPUS if self.milli and GPUS in held else held

    def _milli_of(self, claims: Sequence[Claim]) -> int:
        ledgers, milli = self._queues.index.ledgers, 0
        for claim in claims:
            milli += claim.pod.demand.milli_on(ledgers[claim.node].kind)
        return milli

    def _unless_protected(self, party: Party, ruling: _Ruling, toll: Toll) -> Loss | None:
        guards, pods, now = self.court.guards, party.pods, self.court.unix_time
        if objection := self._objection(party, ruling) or guards.objection(pods, toll.spent, now):
            self.objections.add(objection)
            return None
        index, first = self._queues.index, pods[0]
        claims, work, milli, priority = [], 0.0, 0, first.priority
        recovery = Recovery.REPLACED
        for pod in pods:
            claims.append(claim := index.claims[pod.uid])
            own = pod.demand.milli_on(index.ledgers[claim.node].kind)
            size = (own or dict(pod.demand.requests).get(CPU, 0) / CORES_PER_GPU) / MILLI
            work += size * max(now - claim.pod.since, 1)
            milli, priority = milli + own, max(priority, pod.priority)
            recovery = max(recovery, pod.tenure.if_evicted.recovery)
        gang, turn = (first.gang.key, first.gang.turn[1]) if first.gang else ("", 0)
        harm = Harm(
            ruling.ground, ruling.standing, recovery, priority, party.part, work, len(pods), -turn
        )
        budgets = [budget.uid for budget in guards.budgets_of(pods)]
        return Loss(claims, harm, gang, party.ends_group, budgets, None, ruling.debtor, milli)

    def _objection(self, party: Party, ruling: _Ruling) -> str:
        """Name what protects the pods from this waiter in particular, or return ""."""
        pods, waiter = party.pods, self.pods[0]
        if self._is_batch and not all_batch(pods):
            return ONLY_BATCH
        if party.part is Part.WHOLE and ruling.ground is not Ground.STALE:
            seconds, queue = self._minimum_runtime(pods[0])
            if max(self.court.unix_time - party.since, 0) < seconds:
                return f"the minimum runtime of Queue {queue} ({seconds:g} s)"
        # The workload's controller spends `maxUnavailable` itself, at a moment of its own.
        service = waiter.tenure.service
        if service and any(pod.ready and pod.tenure.service == service for pod in pods):
            return "the maxUnavailable of its own rollout"
        return ""

    def _minimum_runtime(self, pod: Pod) -> tuple[float, str]:
        holder = self._queues.account_of(pod)
        if holder and holder not in self._runtimes:
            self._runtimes[holder] = self._first_runtime(holder)
        return self._runtimes[holder]

    def _first_runtime(self, holder: Account) -> tuple[float, str]:
        """Return the first that is set, from the queue upwards, and whose it is."""
        if self.account is None or self.account is holder:
            values = [(each.queue.preempt_after_seconds, each.queue.name) for each in holder.path()]
        else:
            below = sides_of(self.account, holder).holder[:-1]
            binding = (a for a in holder.path() if a.queue.binds_cousins or a not in below)
            values = [(each.queue.reclaim_after_seconds, each.queue.name) for each in binding]
        return next(((value, name) for value, name in values if value is not None), (0, ""))

    def _need(self, kind: GpuKind | None) -> Charge:
        if kind not in self._needs:
            self._needs[kind] = need_of(self._fairness, self.pods, kind)
        return self._needs[kind]

    def _own_standing(self) -> Standing:
        if self.account is None:
            return Standing.BORROWING
        return self._fairness.standing(self.account, self._need(None), {})

    def _own_title(self, kind: GpuKind | None) -> Standing:
        side = [self.account] if self.account else []
        return claimants_title(self._fairness, side, self._need(kind))
