"""Find a few pods whose end would let a job start, whether or not Berth may evict them.

This is the preemption search under a policy that goes only by whose a pod is. Its result is only
ever advice to a user, who may know that those pods can be deleted.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from extender.diagnosis.attempts import DRY_RUN_PREFIX
from extender.diagnosis.messages.words import counted
from extender.diagnosis.result import Actor, Change
from extender.diagnosis.suggestions.owners import Ownership, OwnPods, has_same_owner, ownership_of
from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Trial
from extender.kernels.preemption_cost import PLACES, WORK
from extender.kernels.queue_usage import BASIC_RESOURCES, GPUS, QUOTA, RETAINED
from extender.model.pod import Pod
from extender.model.resources import MILLI
from extender.model.text import listed
from extender.placement.planner import Planner
from extender.preemption.candidates import CandidateNodes, Candidates
from extender.preemption.cost import VictimGroup
from extender.preemption.places import RoomRequest
from extender.preemption.policy import PreemptionContext, VictimPolicy
from extender.preemption.preemptor import Preemptor
from extender.preemption.running_pods import LEAVING, PRESENT, QUEUE, ROW
from extender.preemption.scenario import (
    Disruption,
    DisruptionCost,
    GangImpact,
    PreemptionReason,
    Scenario,
)
from extender.preemption.search import VictimSearch
from extender.preemption.wait_for_completion import finite_candidates

_LEAVING, _FINITE, _LONG_RUNNING, _GUARANTEED = range(4)
"""The order in which pods are chosen."""
_MOST_IN_THE_WAY = 32
"""A domain is not worth opening if more pods must end for a rule such as anti-affinity."""


class _AnyPodPolicy(VictimPolicy):
    """A policy under which any running pod may go, up to a class of ownership.

    Holder pods, per-node pods and the job's own members stay. A gang's member takes with it those
    that cannot run without it.
    """

    def __init__(self, context: PreemptionContext, pods: Sequence[Pod], up_to: Ownership) -> None:
        super().__init__(context, pods)
        self.up_to = up_to

    def eviction_of(self, allocation: Allocation, scenario: Scenario) -> Disruption | None:
        pod = allocation.pod
        victim_group = None
        if allocation.leaving:
            rank = _LEAVING
        elif allocation.state is not AllocationState.BOUND:
            return None
        else:
            is_daemon = pod.traits.per_node and pod.bypasses_berth
            in_own_gang = self._is_of_own_gang(pod)
            if pod.is_holder_pod or is_daemon or in_own_gang or pod.uid.startswith(DRY_RUN_PREFIX):
                return None
            if (ownership := ownership_of(allocation, self)) > self.up_to:
                return None
            rank = _LONG_RUNNING if pod.traits.long_running else _FINITE
            rank = _GUARANTEED if ownership is Ownership.GUARANTEED else rank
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
    def __init__(
        self, planner: Planner, policy: _AnyPodPolicy, scenario: Scenario, effort: int, own: OwnPods
    ) -> None:
        super().__init__(planner, policy, _all_running_pods, scenario, max_effort=effort)
        self._has_own, self._milli_in_reach = _within_reach(policy, own)
        self._up_to = policy.up_to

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
            most = np.minimum(most, self._milli_in_reach // need[GPUS])
        costs[:, PLACES] = np.maximum(most - now, np.minimum(most, 1))
        if self._up_to is Ownership.OWN and not target.key.has_cluster_rules:
            costs[~self._has_own, PLACES] = 0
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
    up_to: Ownership,
    own: OwnPods,
) -> list[Change]:
    """Return the changes that end such pods: one for the owner's, and one for those of others.

    On success the trial is left without those pods, and with the job's holds. Else there are none.
    """
    policy, scenario = _AnyPodPolicy(context, job.pods, up_to), context.new_scenario(trial)
    search = _AnyPodSearch(planner, policy, scenario, effort, own)
    if not (search.run(job) and scenario.disruptions):
        return []
    if any(key.has_cluster_rules for key in job.keys) and not _fits_afresh(planner, job, trial):
        return []
    return list(_changes_for(scenario.disruptions, job.pods[0]))


def _changes_for(disruptions: Sequence[Disruption], waiting: Pod) -> Iterator[Change]:
    by_actor: dict[Actor, list[Disruption]] = {Actor.OWNER: [], Actor.OTHERS: []}
    for each in (each for each in disruptions if each.cost.priority != _LEAVING):
        is_own = all(has_same_owner(waiting, one.pod) for one in each.allocations)
        by_actor[Actor.OWNER if is_own else Actor.OTHERS].append(each)
    yield from (_ending(own, actor) for actor, own in by_actor.items() if own)
    leaving = (each.allocations[0] for each in disruptions if each.cost.priority == _LEAVING)
    if keys := tuple(sorted(each.pod.key for each in leaving)):
        yield Change("wait", f"wait for {listed(keys)} to leave", keys)


def _ending(disruptions: Sequence[Disruption], actor: Actor) -> Change:
    allocations = [each for disruption in disruptions for each in disruption.allocations]
    allocations.sort(key=lambda each: each.pod.key)
    keys = tuple(each.pod.key for each in allocations)
    nodes = sorted({each.node for each in allocations})
    whole = {disruption.gang for disruption in disruptions if disruption.ends_group}
    names = dict.fromkeys(
        f"gang {gang.name}" if (gang := each.pod.gang) and gang.key in whole else each.pod.key
        for each in allocations
    )
    words = f"end {counted(len(keys), 'pod')} on {listed(nodes)}: {listed(list(names))}"
    if any(each.cost.priority == _GUARANTEED for each in disruptions):
        words += ", though a quota guarantees them that room"
    return Change("end_pods", words, keys, by=actor)


def _within_reach(
    policy: _AnyPodPolicy, own: OwnPods
) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
    """Return by row whether a node has own or leaving pods, and at most how much GPU it could free.

    With these, a search spends no effort on the nodes whose pods its policy protects.
    """
    queues, running_pods = policy.context.fair_share.queues, policy.context.running_pods
    table, facts = queues.index.table, running_pods.facts
    whole, leaving = table.capacity[:, GPUS], np.zeros_like(own.present)
    leaving[facts[running_pods.has_trait(LEAVING), ROW]] = True
    if policy.up_to is Ownership.OWN:
        milli = table.free[:, GPUS] + own.milli
    elif policy.up_to is Ownership.OTHERS:
        figures = queues.usage.matrix[:, GPUS]
        within_quota = (figures[QUOTA] > 0) & (figures[RETAINED] <= figures[QUOTA])
        slots = np.flatnonzero(running_pods.with_gpus())
        slots = slots[within_quota[facts[slots, QUEUE]]]
        kept = np.bincount(facts[slots, ROW], facts[slots, GPUS], len(whole)).astype(np.int64)
        milli = whole - kept + own.milli
    else:
        milli = whole
    return own.present | leaving, np.where(leaving, whole, milli)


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
