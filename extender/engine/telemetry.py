"""Apply policies and readings, and follow what they change: holds break, and waiters may fit."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from extender.engine.actions import Report
from extender.engine.lending import lacks_usage
from extender.engine.state import Engine
from extender.model.pod import Demand, Pod
from extender.model.refusal import Refusal
from extender.model.telemetry import TelemetryPolicy
from extender.placement.rules.telemetry import policies_of
from extender.signals.monitor import Monitor
from extender.signals.readings import Poll
from extender.signals.summaries import breaches_of


def put_policy(engine: Engine, policy: TelemetryPolicy, emptied: Sequence[str] = ()) -> None:
    """A new one refuses every node until it has readings, so its pods' holds go."""
    is_new = policy.key not in engine.telemetry.monitors
    engine.telemetry.put_policy(policy, emptied)
    for node in sorted({hold.node for hold in engine.index.holds.values()} if is_new else ()):
        engine.drop_broken_plans(node)


def remove_policy(engine: Engine, key: str) -> None:
    engine.telemetry.remove_policy(key)
    engine.backlog.room_appeared()


def put_poll(engine: Engine, metric: str, poll: Poll, asked_at: float, now: float) -> None:
    engine.telemetry.put_poll(metric, poll, asked_at)
    review_policies(engine, now)


def review_policies(engine: Engine, now: float) -> None:
    """Call again soon while `engine.telemetry.has_due`."""
    index = engine.index
    for monitor, closed, opened in engine.telemetry.judge_due(now):
        for name in index.directory.names_of(np.array(closed, np.int32)):
            engine.drop_broken_plans(name)
        verdicts = monitor.advice.verdicts.values
        _report_sick(engine, monitor, [r for r in closed if verdicts[r] == Refusal.GPU_SICK], now)
        if opened:
            engine.stirred = True
            engine.backlog.room_appeared()


def monitors_of(engine: Engine, demand: Demand) -> Iterator[Monitor]:
    """GPU health and the pod's own policy, where they apply and exist."""
    return filter(None, map(engine.telemetry.monitors.get, policies_of(demand)))


def is_blinded(engine: Engine, pods: Iterable[Pod]) -> bool:
    """Say whether a pod might be placed but for an outage. Nothing is evicted over that."""
    return any(
        lacks_usage(engine, demand)
        or any(_blinds(engine, monitor, demand) for monitor in monitors_of(engine, demand))
        for demand in ({pod.demand for pod in pods} if engine.index.table.advice else ())
    )


def _blinds(engine: Engine, monitor: Monitor, demand: Demand) -> bool:
    """With no reading left at all, no room could be made for the pod either."""
    if monitor.judged is None:
        return True
    rows = engine.index.directory.all_rows
    blind = rows[monitor.blind.values[rows]]
    if not len(blind):
        return False
    would_fit = engine.planner.rank(demand, blind).verdicts == Refusal.NO_READING
    return bool(would_fit.any() or monitor.unknown.values[rows].all())


def policy_warning(engine: Engine, pod: Pod) -> str:
    """Say if the pod's policy is missing or invalid. As under TAS, that does not stop the pod."""
    monitor = engine.telemetry.monitors.get(key := pod.demand.policy)
    if monitor is None:
        return key and f"its telemetry policy {key} does not exist or cannot be listed"
    fault = monitor.policy.fault
    return fault and f"part of its telemetry policy {key} is not used: {fault}"


def _report_sick(engine: Engine, monitor: Monitor, rows: list[int], now: float) -> None:
    readings = engine.telemetry.readings_for(monitor.policy, now) if rows else {}
    for row in rows:
        if node := engine.index.table.nodes[row]:
            message = f"it takes no new GPU pods: {'; '.join(breaches_of(monitor, readings, row))}"
            engine.outbox.append(Report(node, "SickNode", message, series=node.name))
