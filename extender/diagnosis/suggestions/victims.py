"""Few pods whose end would let a job start, whether or not Berth may evict them."""

import numpy as np
from msgspec.structs import replace

from extender.diagnosis.attempts import DRY_RUN_PREFIX
from extender.diagnosis.messages.words import counted, listed
from extender.diagnosis.result import Change
from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Trial
from extender.kernels.preemption_cost import PLACES, WORK
from extender.kernels.queue_usage import BASIC_RESOURCES, GPUS
from extender.model.resources import MILLI
from extender.placement.planner import Planner
from extender.preemption.candidates import CandidateNodes, Candidates
from extender.preemption.policy import PreemptionContext, VictimGroup, VictimPolicy
from extender.preemption.preemptor import Preemptor
from extender.preemption.running_pods import PRESENT, ROW
from extender.preemption.scenario import (
    Disruption,
    DisruptionCost,
    GangImpact,
    PreemptionReason,
    Scenario,
)
from extender.preemption.search import RoomRequest, VictimSearch
from extender.preemption.wait_for_completion import finite_candidates


class _AnyPodPolicy(VictimPolicy):
    """Pods that are leaving come first, and those that never end by themselves last.

    A member takes with it those of its gang that cannot run without it.
    """

    def eviction_of(self, allocation: Allocation, scenario: Scenario) -> Disruption | None:
        pod, own = allocation.pod, self.pods[0].gang
        fixture = pod.traits.per_node and pod.bypasses_berth
        kin = (own and pod.gang and own.key == pod.gang.key) or pod.uid.startswith(DRY_RUN_PREFIX)
        if (pod.is_holder_pod or fixture or kin) and not allocation.leaving:
            return None
        rank = 0 if allocation.leaving else 1 + pod.traits.long_running
        victim_group = (
            None if allocation.leaving else self.context.victim_group_of(pod, scenario.removed_uids)
        )
        victim_group, present = (
            victim_group or VictimGroup([pod], gang_impact=GangImpact.ELASTIC),
            self._queues.index.allocations,
        )
        allocations = [present[each.uid] for each in victim_group.pods if each.uid in present]
        cost = DisruptionCost(
            PreemptionReason.AWAIT, priority=rank, work=len(allocations), pods=len(allocations)
        )
        gang = pod.gang.key if pod.gang and not allocation.leaving else ""
        milli = sum(each.pod.shape.milli for each in allocations)
        return Disruption(allocations, cost, gang, victim_group.ends_group, milli=milli)


class _AnyPodSearch(VictimSearch):
    def _candidate_nodes(self, target: RoomRequest) -> CandidateNodes:
        """Other schedulers' pods are no tenants, so the nodes are ordered by what each lacks."""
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
            rows = running_pods.facts[
                running_pods.has_trait(PRESENT) & (running_pods.facts[:, GPUS] > 0), ROW
            ]
            size = (whole - free)[:, GPUS] / np.bincount(rows, minlength=len(free)).clip(1)
            pods = np.ceil(lacking[:, GPUS] * need[GPUS] / size.clip(1))
            costs[:, WORK] += pods.astype(np.int64) * MILLI
        costs[:, PLACES] = np.maximum(most - now, np.minimum(most, 1))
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
    """If there are such pods, the trial is left without them, and with the job's holds.

    With `held`, pods that only hold their room are taken to have started.
    """
    index = context.fair_share.queues.index
    holders = {uid for uid, hold in index.holds.items() if hold.node} if held else set()
    for uid in holders:
        trial.put(replace(index.holds[uid], state=AllocationState.BOUND))
    policy, scenario = _AnyPodPolicy(context, job.pods), context.new_scenario(trial)
    if not (
        _AnyPodSearch(planner, policy, _all_running_pods, scenario, max_effort=effort).run(job)
        and scenario.disruptions
    ):
        return None
    allocations = sorted(
        (c for disruption in scenario.disruptions for c in disruption.allocations),
        key=lambda c: c.pod.key,
    )
    keys, nodes = (
        tuple(each.pod.key for each in allocations),
        sorted({each.node for each in allocations}),
    )
    if all(each.leaving for each in allocations):
        return Change("wait", f"wait for {listed(keys)} to leave", keys)
    which = "with room " * any(each.pod.uid in holders for each in allocations)
    whole = {disruption.gang for disruption in scenario.disruptions if disruption.ends_group}
    names = dict.fromkeys(
        f"gang {gang.name}" if (gang := each.pod.gang) and gang.key in whole else each.pod.key
        for each in allocations
    )
    words = f"end {counted(len(keys), 'pod')} {which}on {listed(nodes)}: {listed(list(names))}"
    return Change("end_pods", words, keys)


def _all_running_pods(policy: VictimPolicy) -> Candidates:
    finite = finite_candidates(policy).slots
    others = np.setdiff1d(np.flatnonzero(policy.context.running_pods.has_trait(PRESENT)), finite)
    slots = np.concatenate([finite, others])
    return Candidates(slots, np.zeros_like(slots), np.zeros_like(slots))
