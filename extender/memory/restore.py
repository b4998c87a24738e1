"""Gives a scheduler that has a snapshot's objects its memory too.

The objects were listed a moment before the memory was exported, and may have been edited since.
What no longer fits them is left out.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain

from msgspec.structs import asdict, replace

from extender.engine.accounting import budget_use
from extender.engine.idle_gpus import put_gpu_activity
from extender.engine.lifecycle import (
    await_victims,
    enqueue,
    set_backoff,
    start_plan,
    update_demand,
)
from extender.engine.store_updates import adopt_gang_of
from extender.index.allocations import NOWHERE, Allocation, AllocationState
from extender.index.workload_mix import GpuRequest
from extender.memory.export import protection_deadlines
from extender.memory.records import Memory, SavedGpuRequest, SavedHold, SavedPlan, SavedReservation
from extender.memory.run_times import restore_run_times
from extender.model.gpu_activity import GpuActivity, IdleGpu
from extender.model.gpu_links import mask_of
from extender.model.gpus import GpuId, GpuShare
from extender.model.pod import Pod
from extender.model.refusal import PodRefusal, Refusal
from extender.model.telemetry import PollErrorCause
from extender.placement.node_set import updated_node_set
from extender.preemption.preemptor import placeholder_for
from extender.queues.entitlement import quota_request_of
from extender.queues.past_usage import UsageRecord
from extender.state.journal import Decision, DecisionKind, PlacementReason
from extender.state.reservations import (
    Claim,
    Reservation,
    StarvationReservation,
    subgroup_key,
)
from extender.state.start_failures import StartFailure
from extender.state.state import SchedulerState
from extender.state.units import Backoff, PreemptionState
from extender.telemetry.readings import Poll


def restore_memory(state: SchedulerState, memory: Memory) -> None:
    """Restore it all. The clock must read Unix time, and stand at `memory.taken_at`."""
    now = memory.taken_at
    _restore_metrics(state, memory)
    restore_run_times(state, memory.run_times)
    _restore_budgets_and_idle_gpus(state, memory)
    _restore_pending_pods(state, memory)
    _restore_evictions(state, memory)
    for plan in memory.plans:
        _restore_plan(state, plan, now)
    for allocation in _holds(state, memory.binding):
        state.index.put(allocation)
    for reservation in memory.reservations:
        _restore_reservation(state, reservation)
    for name, failure in memory.start_failures.items():
        refusal = PodRefusal(Refusal.BACKED_OFF, failure.cause) if failure.cause else None
        nodes = frozenset(failure.nodes)
        state.start_failures.by_gang[name] = StartFailure("", refusal=refusal, avoided=nodes)
    state.journal.placement_reasons = {
        uid: PlacementReason(**asdict(each)) for uid, each in memory.placement_reasons.items()
    }
    for decision in memory.journal:
        state.journal.add(Decision(**asdict(decision))._replace(deed=DecisionKind(decision.deed)))
    state.index.workload_mix.restore(_counted(memory.mix), _counted(memory.mix_since))
    for name in state.queues.by_name:
        state.past_usage.restore(name, UsageRecord(memory.usage.get(name, {}), now))
    state.past_usage.count(now)
    state.outbox.clear()


def _restore_budgets_and_idle_gpus(state: SchedulerState, memory: Memory) -> None:
    state.queues.set_budget_uses(
        {
            name: budget_use(queue.budget, memory.budgets.get(name, 0), memory.taken_at)
            for name, queue in state.queues.by_name.items()
            if queue.budget
        }
    )
    for node, saved in memory.idle_gpus.items():
        idle = tuple(IdleGpu(GpuId(*each[:2]), *each[2:]) for each in saved.idle)
        activity = GpuActivity(idle, saved.read_at, saved.max_age_seconds)
        put_gpu_activity(state, node, activity, memory.taken_at, by_agent=False)


def _restore_pending_pods(state: SchedulerState, memory: Memory) -> None:
    for uid, saved in memory.pending_pods.items():
        if pending := state.store.pending.get(uid):
            pending.adopted, pending.refused_by_berth = saved.adopted, saved.refused_by_berth
            pending.withheld = _node_set(state, saved.withheld)
            pending.vouched = _node_set(state, saved.vouched)
            update_demand(state, pending)
            adopt_gang_of(state, pending.pod)
            if saved.refused_by_berth or uid in memory.units:
                enqueue(state, pending)


def _node_set(state: SchedulerState, names: Sequence[str]) -> bytes:
    rows = state.index.node_names.offer(names).rows
    return updated_node_set(b"", add=rows, remove=rows[:0])


def _restore_evictions(state: SchedulerState, memory: Memory) -> None:
    evictions, allocations = state.evictions, state.index.allocations
    evictions.throttled_until = memory.throttled_until
    for key, saved in memory.units.items():
        if (unit := state.store.unit(key)) is None:
            continue
        unit.preemption = PreemptionState(
            note=saved.note, paused_until=saved.paused_until, attempts=saved.attempts
        )
        if saved.backed_off_until:
            pod_refusal = PodRefusal(Refusal.BACKED_OFF, saved.backed_off_for)
            set_backoff(state, unit, Backoff(saved.backed_off_until, 1, pod_refusal))
    for key, deadlines in protection_deadlines(state).items():
        deadlines.update(memory.protections.get(key, {}))
    for allocation in [allocations[uid] for uid in memory.pending_evictions if uid in allocations]:
        state.protections.pending_evictions[allocation.pod.uid] = allocation.pod
        state.index.put(replace(allocation, leaving=True))


def _holds(state: SchedulerState, holds: Sequence[SavedHold]) -> list[Allocation]:
    """Rebuild the holds whose pod is still pending, and whose node still exists."""
    index, pending = state.index, state.store.pending
    return [
        replace(
            index.new_hold(pending[each.pod].pod, each.node, AllocationState[each.state.upper()]),
            shared_gpus=tuple(each.cards),
            recorded_gpus=mask_of(each.gpus),
        )
        for each in holds
        if each.pod in pending and (each.node in index.nodes or each.node == NOWHERE)
    ]


def _restore_plan(state: SchedulerState, saved: SavedPlan, now: float) -> None:
    allocations = _holds(state, saved.holds)
    victims = state.index.allocations.keys() & saved.victims
    unit = state.store.unit(saved.key)
    if not (allocations and unit and len(allocations) == len(saved.holds)):
        return
    for allocation in allocations:
        state.index.put(
            allocation if victims else replace(allocation, state=AllocationState.PLANNED)
        )
    pods = [each.pod for each in allocations]
    plan = start_plan(state, unit, pods, now)
    plan.waiting_pods = dict.fromkeys(plan.members.intersection(saved.arrived), now)
    if victims:
        await_victims(state, plan, victims)


def _restore_reservation(state: SchedulerState, saved: SavedReservation) -> None:
    if all(each.state == AllocationState.COLLECTING.name.lower() for each in saved.holds):
        if allocations := _holds(state, saved.holds):
            pods = [each.pod for each in allocations]
            placeholders = [replace(each, pod=placeholder_for(each.pod)) for each in allocations]
            fields = (
                pods,
                quota_request_of(state.fair_share, pods, allocations[0].node),
                set[str](),
                frozenset[str](),
            )
            state.reservations.add(
                saved.key,
                StarvationReservation(
                    placeholders,
                    math.inf,
                    *fields,
                    saved.expected_at,
                    Claim(saved.claim),
                    saved.claim == Claim.GUARANTEE,
                    saved.starving_at,
                    saved.victims_due_at,
                ),
            )
    elif example := _member_with_key(state, saved.key):
        for hold in saved.holds:
            expected = placeholder_for(replace(example, uid=hold.pod, name="(a member to come)"))
            node = hold.node if hold.node in state.index.nodes else NOWHERE
            state.reservations.expect(Allocation(expected, node, AllocationState.STANDBY))
    elif pod := state.store.pods.get(saved.key):
        hold = saved.holds[0]
        placeholder = Allocation(
            placeholder_for(pod), hold.node, AllocationState.STANDBY, shared_gpus=tuple(hold.cards)
        )
        state.reservations.add(saved.key, Reservation([placeholder], math.inf))


def _member_with_key(state: SchedulerState, key: str) -> Pod | None:
    """Return a pod like those that a gang's reservation is for, if the snapshot has one."""
    members = [pod for pod in state.store.pods.values() if pod.gang]
    later = (stage.example for pod in members for stage in pod.later_stages)
    return next((pod for pod in chain(members, later) if subgroup_key(pod) == key), None)


def _counted(saved: Sequence[SavedGpuRequest]) -> Counter[GpuRequest]:
    counts = Counter[GpuRequest]()
    for each in saved:
        counts[_gpu_request(each)] += each.pods
    return counts


def _gpu_request(saved: SavedGpuRequest) -> GpuRequest:
    shares = saved.millionths or saved.mebibytes
    share = GpuShare(saved.millionths, saved.mebibytes, saved.cards) if shares else None
    return GpuRequest(saved.cpu, saved.memory, max(saved.cards, 1), share, tuple(saved.models))


def _restore_metrics(state: SchedulerState, memory: Memory) -> None:
    telemetry, node_names, now = state.telemetry, state.index.node_names, memory.taken_at
    telemetry.recent_pods.settle(now - state.config.settle_seconds)
    for name, saved in memory.metrics.items():
        error = (PollErrorCause(saved.cause), saved.trouble) if saved.cause else None
        gpus = [GpuId(*each) for each in saved.gpus]
        telemetry.put_poll(name, Poll(saved.nodes, saved.values, saved.ages, error, gpus), now)
    for key in memory.violations.keys() & telemetry.policy_states.keys():
        strategies = memory.violations[key].items()
        telemetry.restore(
            key,
            {strategy: [node_names.offer(n).rows for n in rules] for strategy, rules in strategies},
            now,
        )
    if lending := state.lending:
        for name, column in lending.results().items():
            for node, row in zip(
                memory.lending, node_names.rows_of(memory.lending).tolist(), strict=True
            ):
                if row >= 0 and name in memory.lending[node]:
                    column.values[row] = memory.lending[node][name]
        lending.freeze()
