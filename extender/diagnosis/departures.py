"""Few pods whose end would let a job start, whether or not Berth may evict them."""

import numpy as np
from msgspec.structs import replace

from extender.diagnosis.findings import Change
from extender.diagnosis.prospects import NEW
from extender.diagnosis.words import counted, listed
from extender.eviction.jobs import Job
from extender.eviction.law import Court, Law, Party
from extender.eviction.losses import Ground, Harm, Loss, Part, Toll
from extender.eviction.patience import finite_suspects
from extender.eviction.search import Search, Target
from extender.eviction.suspects import Openings, Suspects
from extender.eviction.tenants import PRESENT, ROW
from extender.index.claims import Claim, State
from extender.index.cluster import Trial
from extender.kernels.books import BASIC, GPUS
from extender.kernels.openings import PLACES, WORK
from extender.model.resources import MILLI
from extender.placement.planner import Planner


class _Anybody(Law):
    """Pods that are leaving come first, and those that never end by themselves last.

    A member takes with it those of its gang that cannot run without it.
    """

    def eviction_of(self, claim: Claim, toll: Toll) -> Loss | None:
        pod, own = claim.pod, self.pods[0].gang
        fixture = pod.tenure.per_node and pod.passes_by
        kin = (own and pod.gang and own.key == pod.gang.key) or pod.uid.startswith(NEW)
        if (pod.is_holder or fixture or kin) and not claim.leaving:
            return None
        rank = 0 if claim.leaving else 1 + pod.tenure.endless
        party = None if claim.leaving else self.court.party_of(pod, toll.lost)
        party, present = party or Party([pod], part=Part.EXTRA), self._queues.index.claims
        claims = [present[each.uid] for each in party.pods if each.uid in present]
        harm = Harm(Ground.AWAIT, priority=rank, work=len(claims), pods=len(claims))
        gang = pod.gang.key if pod.gang and not claim.leaving else ""
        milli = sum(each.pod.demand.milli for each in claims)
        return Loss(claims, harm, gang, party.ends_group, milli=milli)


class _Search(Search):
    def _openings(self, target: Target) -> Openings:
        """Other schedulers' pods are no tenants, so the nodes are ordered by what each lacks."""
        table, charge = self._index.table, self._queues.books.least(target.example)
        need = np.array([max(charge.get(resource, 0), 1) for resource in range(BASIC)])
        asked = [resource in charge for resource in range(BASIC)]
        whole, free = (each[:, :BASIC][:, asked] for each in (table.capacity, table.free))
        most, now = ((each // need[asked]).min(axis=1, initial=MILLI) for each in (whole, free))
        lacking = ((now[:, None] + 1) * need[asked] - free).clip(0) / need[asked]
        costs = np.zeros((len(free), 3), np.int64)
        costs[:, WORK] = lacking.max(axis=1, initial=0) * MILLI
        if GPUS in charge:
            # So many pods of the node's mean size would have to end.
            tenants = self._law.court.tenants
            rows = tenants.facts[tenants.having(PRESENT) & (tenants.facts[:, GPUS] > 0), ROW]
            size = (whole - free)[:, GPUS] / np.bincount(rows, minlength=len(free)).clip(1)
            pods = np.ceil(lacking[:, GPUS] * need[GPUS] / size.clip(1))
            costs[:, WORK] += pods.astype(np.int64) * MILLI
        costs[:, PLACES] = np.maximum(most - now, np.minimum(most, 1))
        return Openings(costs, target.rows)


def end_pods(
    planner: Planner, court: Court, job: Job, trial: Trial, effort: int, *, held: bool
) -> Change | None:
    """If there are such pods, the trial is left without them, and with the job's holds.

    With `held`, pods that only hold their room are taken to have started.
    """
    index = court.fairness.queues.index
    holders = {uid for uid, hold in index.holds.items() if hold.node} if held else set()
    for uid in holders:
        trial.put(replace(index.holds[uid], state=State.BOUND))
    law, toll = _Anybody(court, job.pods), court.toll(trial)
    if not (_Search(planner, law, _everybody, toll, most_effort=effort).run(job) and toll.losses):
        return None
    claims = sorted((c for loss in toll.losses for c in loss.claims), key=lambda c: c.pod.key)
    keys, nodes = tuple(each.pod.key for each in claims), sorted({each.node for each in claims})
    if all(each.leaving for each in claims):
        return Change("wait", f"wait for {listed(keys)} to leave", keys)
    which = "with room " * any(each.pod.uid in holders for each in claims)
    whole = {loss.gang for loss in toll.losses if loss.ends_group}
    names = dict.fromkeys(
        f"gang {gang.name}" if (gang := each.pod.gang) and gang.key in whole else each.pod.key
        for each in claims
    )
    words = f"end {counted(len(keys), 'pod')} {which}on {listed(nodes)}: {listed(list(names))}"
    return Change("end_pods", words, keys)


def _everybody(law: Law) -> Suspects:
    finite = finite_suspects(law).slots
    others = np.setdiff1d(np.flatnonzero(law.court.tenants.having(PRESENT)), finite)
    slots = np.concatenate([finite, others])
    return Suspects(slots, np.zeros_like(slots), np.zeros_like(slots))
