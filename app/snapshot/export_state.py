"""Write down what the engine knows beyond the cluster's objects."""

from collections.abc import Iterable

import numpy as np

from app.runtime.runtime import Runtime
from app.snapshot.format import (
    Memory,
    SavedDecision,
    SavedGpuRequest,
    SavedHold,
    SavedMetric,
    SavedPlacementReason,
    SavedPlan,
    SavedQueuedPod,
    SavedReservation,
    SavedUnit,
)
from extender.index.allocations import Allocation, AllocationState
from extender.index.workload_mix import GpuRequest
from extender.model.gpu_links import indices_of
from extender.placement.node_set import in_node_set
from extender.preemption.preemptor import PLACEHOLDER_PREFIX
from extender.state.state import SchedulerState

GUARDS = ("refused", "settled", "respite", "stale")


def export_state(runtime: Runtime) -> Memory:
    state, now, catalog = runtime.engine, runtime.now(), runtime.reader.grouper.catalog
    index, evictions, journal = state.index, state.evictions, state.journal
    return Memory(
        taken_at=state.unix_time(now),
        assumes_agents=runtime.reader.holder_namespace is None,
        listed=sorted(map(str, catalog.listed)),
        unreadable={str(kind): why for kind, why in catalog.unreadable.items()},
        miswired={
            uid: pod.gpu_env_error for uid, pod in state.store.pods.items() if pod.gpu_env_error
        },
        waiters=_waiters(state),
        plans=[
            SavedPlan(
                plan.unit.key,
                _holds(map(index.holds.__getitem__, plan.members)),
                sorted(plan.victims),
                list(plan.waiting_pods),
            )
            for plan in state.plans
        ],
        binding=_holds(
            each for each in index.holds.values() if each.state is AllocationState.BINDING
        ),
        reservations=[
            SavedReservation(key, _holds(each.placeholders), getattr(each, "expected_at", 0))
            for key, each in state.reservations.by_key.items()
            if key not in state.reservations.foreign_nominations  # Rebuilt from the pods.
        ],
        cases=_cases(state),
        doomed=list(state.protections.pending_evictions),
        guards={name: dict(getattr(state.protections, name)) for name in GUARDS},
        throttled_until=state.unix_time(evictions.throttled_until),
        choices={
            uid: SavedPlacementReason(**each._asdict())
            for uid, each in journal.placement_reasons.items()
        },
        journal=[
            SavedDecision(**e._asdict()) for e in (*journal.bindings, *journal.evictions.values())
        ],
        mix=[_appetite(each, pods) for each, pods in index.workload_mix.fitted_requests().items()],
        mix_since=[
            _appetite(each, pods) for each, pods in index.workload_mix.requests_since_fit().items()
        ],
        usage={
            name: parts
            for name in state.queues.by_name
            if (parts := state.past_usage.applied(name))
        },
        metrics=_metrics(state, now),
        violations={
            key: {
                part: [index.node_names.names_of(rows) for rows in rules]
                for part, rules in policy_state.violations().items()
            }
            for key, policy_state in state.telemetry.policy_states.items()
            if policy_state.evaluated
        },
        lending=_lending(state),
    )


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


def _waiters(state: SchedulerState) -> dict[str, SavedQueuedPod]:
    node_names = state.index.node_names
    rows, saved = node_names.all_rows, {}
    for uid, each in state.store.pending.items():
        avoided = (
            node_names.names_of(rows[in_node_set(each.withheld, rows)]) if each.withheld else []
        )
        if each.adopted:
            saved[uid] = SavedQueuedPod(each.adopted, each.refused_by_berth, avoided)
    return saved


def _cases(state: SchedulerState) -> dict[str, SavedUnit]:
    cases = {}
    for unit in state.store.units():
        if not (unit.preemption or unit.backoff):
            continue
        saved = cases[unit.key] = SavedUnit()
        if record := unit.preemption:
            saved.note, saved.strikes = record.note, record.attempts
            saved.paused_until = state.unix_time(record.paused_until)
        if backoff := unit.backoff:
            saved.backed_off_until = state.unix_time(backoff.until)
            saved.backed_off_for = backoff.refusal.cause
    return cases


def _appetite(each: GpuRequest, pods: int) -> SavedGpuRequest:
    part = (each.share.millionths, each.share.mebibytes) if each.share else (0, 0)
    return SavedGpuRequest(pods, each.cpu, each.memory, each.gpu_count, *part, list(each.models))


def _metrics(state: SchedulerState, now: float) -> dict[str, SavedMetric]:
    readings = state.telemetry.readings
    polls = (
        (name, readings.as_poll(name, now)) for name in state.telemetry.wanted if name in readings
    )
    return {
        name: SavedMetric(list(nodes), list(values), list(ages), *(error or ("", "")))
        for name, (nodes, values, ages, error) in polls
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
