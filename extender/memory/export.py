"""Writes down what the scheduler knows beyond the cluster's objects. `restore.py` reads it back."""

from collections.abc import Iterable, Iterator

import numpy as np

from extender.index.allocations import Allocation, AllocationState
from extender.index.workload_mix import GpuRequest
from extender.memory.records import (
    Memory,
    SavedDecision,
    SavedGpuActivity,
    SavedGpuRequest,
    SavedHold,
    SavedMetric,
    SavedPendingPod,
    SavedPlacementReason,
    SavedPlan,
    SavedReservation,
    SavedStartFailure,
    SavedUnit,
)
from extender.memory.run_times import export_run_times
from extender.model.gpu_links import indices_of
from extender.placement.node_set import in_node_set
from extender.preemption.preemptor import PLACEHOLDER_PREFIX
from extender.state.reservations import StarvationReservation
from extender.state.state import SchedulerState
from extender.state.units import Plan


def export_memory(state: SchedulerState, now: float) -> Memory:
    index, journal, mix = state.index, state.journal, state.index.workload_mix
    pods, holds = state.store.pods, index.holds.values()
    decisions = (*journal.bindings, *journal.evictions.values())
    return Memory(
        taken_at=state.unix_time(now),
        miswired={uid: pod.gpu_env_error for uid, pod in pods.items() if pod.gpu_env_error},
        limitable=[uid for uid, pod in pods.items() if pod.shape.can_be_limited],
        pending_pods=_pending_pods(state),
        plans=[_plan(state, plan) for plan in state.plans],
        binding=_holds(each for each in holds if each.state is AllocationState.BINDING),
        reservations=list(_reservations(state)),
        start_failures={
            name: SavedStartFailure(
                each.refusal.cause if each.refusal else "", sorted(each.avoided)
            )
            for name, each in state.start_failures.by_gang.items()
        },
        units=_units(state),
        pending_evictions=list(state.protections.pending_evictions),
        protections={key: dict(each) for key, each in protection_deadlines(state).items()},
        throttled_until=state.unix_time(state.evictions.throttled_until),
        placement_reasons={
            uid: SavedPlacementReason(**reason._asdict())
            for uid, reason in journal.placement_reasons.items()
        },
        journal=[SavedDecision(**decision._asdict()) for decision in decisions],
        mix=[_gpu_request(*each) for each in mix.fitted_requests().items()],
        mix_since=[_gpu_request(*each) for each in mix.requests_since_fit().items()],
        usage={
            name: parts
            for name in state.queues.by_name
            if (parts := state.past_usage.applied(name))
        },
        run_times=export_run_times(state),
        budgets={name: each.gpu_hours for name, each in state.queues.budget_uses.items()},
        idle_gpus={
            node: SavedGpuActivity([(*each.gpu, each.since, each.pod) for each in idle], *times)
            for node, (idle, *times) in state.gpu_activities.by_dcgm.items()
        },
        metrics=_metrics(state, now),
        violations=_violations(state),
        lending=_lending(state),
    )


def protection_deadlines(state: SchedulerState) -> dict[str, dict[str, float]]:
    """Return the tables of `Protections` that are saved, by their keys in the file."""
    protections = state.protections
    return {
        "refused": protections.retry_after,
        "settled": protections.move_cooldown_until,
        "respite": protections.reclaim_immune_until,
        "stale": protections.stale,
    }


def _plan(state: SchedulerState, plan: Plan) -> SavedPlan:
    holds = _holds(state.index.holds[uid] for uid in plan.members)
    return SavedPlan(plan.unit.key, holds, sorted(plan.victims), list(plan.waiting_pods))


def _reservations(state: SchedulerState) -> Iterator[SavedReservation]:
    """Yield all but those for other schedulers' nominations, which are rebuilt from the pods."""
    for key, each in state.reservations.by_key.items():
        holds = _holds(each.placeholders)
        if isinstance(each, StarvationReservation):
            yield SavedReservation(
                key,
                holds,
                each.expected_at,
                each.claim.value,
                each.starving_at,
                each.victims_due_at,
            )
        elif key not in state.reservations.foreign_nominations:
            yield SavedReservation(key, holds)


def _violations(state: SchedulerState) -> dict[str, dict[str, list[list[str]]]]:
    return {
        key: {
            strategy: [state.index.node_names.names_of(rows) for rows in rules]
            for strategy, rules in policy_state.violations().items()
        }
        for key, policy_state in state.telemetry.policy_states.items()
        if policy_state.evaluated
    }


def _holds(allocations: Iterable[Allocation]) -> list[SavedHold]:
    return [
        SavedHold(
            each.pod.uid.removeprefix(PLACEHOLDER_PREFIX),
            each.node,
            each.state.name.lower(),
            list(each.shared_gpus),
            list(indices_of(each.recorded_gpus)),
        )
        for each in sorted(allocations, key=lambda each: each.sequence)
    ]


def _pending_pods(state: SchedulerState) -> dict[str, SavedPendingPod]:
    return {
        uid: SavedPendingPod(
            each.adopted,
            each.refused_by_berth,
            _names_in(state, each.withheld),
            _names_in(state, each.vouched),
        )
        for uid, each in state.store.pending.items()
        if each.adopted
    }


def _names_in(state: SchedulerState, node_set: bytes) -> list[str]:
    names = state.index.node_names
    return names.names_of(names.all_rows[in_node_set(node_set, names.all_rows)]) if node_set else []


def _units(state: SchedulerState) -> dict[str, SavedUnit]:
    units = {}
    for unit in state.store.units():
        if not (unit.preemption or unit.backoff):
            continue
        saved = units[unit.key] = SavedUnit()
        if record := unit.preemption:
            saved.note, saved.attempts = record.note, record.attempts
            saved.paused_until = state.unix_time(record.paused_until)
        if backoff := unit.backoff:
            saved.backed_off_until = state.unix_time(backoff.until)
            saved.backed_off_for = backoff.refusal.cause
    return units


def _gpu_request(each: GpuRequest, pods: int) -> SavedGpuRequest:
    part = (each.share.millionths, each.share.mebibytes) if each.share else (0, 0)
    return SavedGpuRequest(pods, each.cpu, each.memory, each.gpu_count, *part, list(each.models))


def _metrics(state: SchedulerState, now: float) -> dict[str, SavedMetric]:
    readings = state.telemetry.readings
    polls = (
        (name, readings.as_poll(name, now)) for name in state.telemetry.wanted if name in readings
    )
    return {
        name: SavedMetric(list(nodes), list(values), list(ages), *(error or ("", "")), list(gpus))
        for name, (nodes, values, ages, error, gpus) in polls
    }


def _lending(state: SchedulerState) -> dict[str, dict[str, object]]:
    if state.lending is None:
        return {}
    rows = np.flatnonzero(state.lending.reason.values).astype(np.int32)
    columns = {name: each.values[rows].tolist() for name, each in state.lending.results().items()}
    return {
        node: {name: values[at] for name, values in columns.items()}
        for at, node in enumerate(state.index.node_names.names_of(rows))
    }
