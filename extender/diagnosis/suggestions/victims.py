"""Find a few pods whose end would let a job start, whether or not Berth may evict them.

This is the preemption search under a policy that protects almost nothing. Its result is only ever
advice to a user, who may know that those pods can be deleted.
"""

import numpy as np
from msgspec.structs import replace

from extender.diagnosis.attempts import DRY_RUN_PREFIX
from extender.diagnosis.messages.words import counted
from extender.diagnosis.result import Change
from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Trial
from extender.kernels.preemption_cost import PLACES, WORK
from extender.kernels.queue_usage import BASIC_RESOURCES, GPUS
from extender.model.resources import MILLI
from extender.model.text import listed
from extender.placement.planner import Planner
from extender.preemption.candidates import CandidateNodes, Candidates
from extender.preemption.cost import VictimGroup
from extender.preemption.places import RoomRequest
from extender.preemption.policy import PreemptionContext, VictimPolicy
from extender.preemption.preemptor import Preemptor
from extender.preemption.running_pods import PRESENT, ROW
from extender.preemption.scenario import (
    Disruption,
    DisruptionCost,
    GangImpact,
    PreemptionReason,
    Scenario,
)
from extender.preemption.search import VictimSearch
from extender.preemption.wait_for_completion import finite_candidates

_LEAVING, _FINITE, _LONG_RUNNING = range(3)
"""The order in which pods are chosen."""
_MOST_IN_THE_WAY = 32
"""A domain is not worth opening if more pods must end for a rule such as anti-affinity."""


class _AnyPodPolicy(VictimPolicy):
    """A policy under which any pod may go, but for holder pods, per-node pods and the job's own.

    A gang's member takes with it those that cannot run without it.
    """

    def eviction_of(self, allocation: Allocation, scenario: Scenario) -> Disruption | None:
        pod = allocation.pod
        victim_group = None
        if allocation.leaving:
            rank = _LEAVING
        else:
            is_daemon = pod.traits.per_node and pod.bypasses_berth
            in_own_gang = self._is_of_own_gang(pod)
            if pod.is_holder_pod or is_daemon or in_own_gang or pod.uid.startswith(DRY_RUN_PREFIX):
                return None
            rank = _LONG_RUNNING if pod.traits.long_running else _FINITE
            victim_group = self.context.victim_group_of(pod, scenario.removed_uids)
        victim_group = victim_group or VictimGroup([pod], gang_impact=GangImpact.ELASTIC)
        present = self._queues.index.allocations
        allocations = [present[each.uid] for each in victim_group.pods if each.uid in present]
        cost = DisruptionCost(
            PreemptionReason.AWAIT, priority=rank, work=len(allocations), pods=len(allocations)
        )
        gang = pod.gang.key if pod.gang and not allocation.leaving else ""
        milli = sum(each.pod.shape.milli for each in allocations)
        return Disruption(allocations, cost, gang, victim_group.ends_group, milli=milli)


class _AnyPodSearch(VictimSearch):
    def _candidate_nodes(self, target: RoomRequest) -> CandidateNodes:
        """Order the nodes by what each lacks, as `RunningPods` omits other schedulers' pods."""
        table, charge = self._index.table, self._queues.usage.min_charge(target.example)
        need = np.array([max(charge.get(resource, 0), 1) for resource in range(BASIC_RESOURCES)])
        asked = [resource in charge for resource in range(BASIC_RESOURCES)]
        whole, free = (each[:, :BASIC_RESOURCES][:, asked] for each in (table.capacity, table.free))
        most, now = ((each // need[asked]).min(axis=1, initial=MILLI) for each in (whole, free))
        lacking = ((now[:, None] + 1) * need[asked] - free).clip(0) / need[asked]
        costs = np.zeros((len(free), 3), np.int64)
        costs[:, WORK] = lacking.max(axis=1, initial=0) * MILLI
        if GPUS in charge:
            # So many pods of the node's mean size would have to end.
            running_pods = self._policy.context.running_pods
            rows = running_pods.facts[running_pods.with_gpus(), ROW]
            size = (whole - free)[:, GPUS] / np.bincount(rows, minlength=len(free)).clip(1)
            pods = np.ceil(lacking[:, GPUS] * need[GPUS] / size.clip(1))
            costs[:, WORK] += pods.astype(np.int64) * MILLI
        costs[:, PLACES] = np.maximum(most - now, np.minimum(most, 1))
        for limit, excess in self._room(target).full if target.key.has_cluster_rules else ():
            in_the_way = excess.take(limit.domains)
            costs[:, WORK] += in_the_way * MILLI
            costs[in_the_way > _MOST_IN_THE_WAY, PLACES] = 0
        return CandidateNodes(costs, target.rows)


def end_pods(
    planner: Planner,
    context: PreemptionContext,
    job: Preemptor,
    trial: Trial,
    effort: int,
    *,
    held: bool,
) -> Change | None:
    """Return the change that ends such pods, or None if none were found.

    On success the trial is left without those pods, and with the job's holds.
    With `held`, pods that only hold their room are taken to have started.
    """
    index = context.fair_share.queues.index
    # A gang's placeholder stands for a pod that has gone, or has yet to come.
    real = (
        h for h in index.holds.values() if not (h.pod.gang and h.state is AllocationState.STANDBY)
    )
    held_uids = {hold.pod.uid for hold in real if hold.node} if held else set()
    for uid in held_uids:
        trial.put(replace(index.holds[uid], state=AllocationState.BOUND))
    policy, scenario = _AnyPodPolicy(context, job.pods), context.new_scenario(trial)
    search = _AnyPodSearch(planner, policy, _all_running_pods, scenario, max_effort=effort)
    if not (search.run(job) and scenario.disruptions):
        return None
    if any(key.has_cluster_rules for key in job.keys) and not _fits_afresh(planner, job, trial):
        return None
    allocations = [each for disruption in scenario.disruptions for each in disruption.allocations]
    allocations.sort(key=lambda each: each.pod.key)
    keys = tuple(each.pod.key for each in allocations)
    nodes = sorted({each.node for each in allocations})
    if all(each.leaving for each in allocations):
        return Change("wait", f"wait for {listed(keys)} to leave", keys)
    which = "with room " if any(each.pod.uid in held_uids for each in allocations) else ""
    whole = {disruption.gang for disruption in scenario.disruptions if disruption.ends_group}
    names = dict.fromkeys(
        f"gang {gang.name}" if (gang := each.pod.gang) and gang.key in whole else each.pod.key
        for each in allocations
    )
    words = f"end {counted(len(keys), 'pod')} {which}on {listed(nodes)}: {listed(list(names))}"
    return Change("end_pods", words, keys)


def _fits_afresh(planner: Planner, job: Preemptor, trial: Trial) -> bool:
    """Place the job again, as it would be once those pods had ended. It would not keep holds."""
    for pod in job.pods:
        trial.remove(pod.uid)
    return planner.place(job.members, job.peers, trial) is None


def _all_running_pods(policy: VictimPolicy) -> Candidates:
    finite = finite_candidates(policy).slots
    others = np.setdiff1d(np.flatnonzero(policy.context.running_pods.has_trait(PRESENT)), finite)
    slots = np.concatenate([finite, others])
    return Candidates(slots, np.zeros_like(slots), np.zeros_like(slots))
