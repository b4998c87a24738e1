"""Evict the pods of a policy from the nodes that it drains."""

from collections.abc import Iterator, Set

import numpy as np
from msgspec.structs import replace

from extender.engine.dismissals import REHEARSAL_SECONDS, Dismissals, staying_words
from extender.engine.state import Engine
from extender.index.claims import State
from extender.model.node import Node
from extender.model.pod import Pod
from extender.signals.monitor import Monitor


def deschedule(engine: Engine, now: float) -> None:
    """A policy that has news, or a reading that has expired, is judged again first.

    The policies share one rate of evictions, so they take turns.
    """
    for monitor in sorted(engine.telemetry.monitors.values(), key=lambda each: each.evicted_at):
        if not monitor.policy.evicts:
            monitor.spared = ""
        elif monitor.paused_until <= now < monitor.due_at and monitor.judged == monitor.policy:
            monitor.spared = staying_words(_drain(engine, monitor, now))


def _drain(engine: Engine, monitor: Monitor, now: float) -> Set[str]:
    """Return the reasons for which pods stay."""
    rows = np.flatnonzero(monitor.drained & monitor.urgent.values).tolist()
    victims = [pod for row in rows for pod in _victims(engine, monitor, row)]
    if not victims:
        return set()
    round_ = Dismissals(engine, now, "Descheduled")
    for pod in victims:
        ledger = engine.index.ledgers[pod.node]
        found = monitor.found_on.values[ledger.row] or frozenset(ledger.claims)
        why = f"node {pod.node} violates the deschedule rules of policy {monitor.policy.key}"
        if round_.dismiss(pod, found, why) and not round_.rehearsed:
            monitor.places.spent.values[ledger.row] = True
            monitor.found_on.values[ledger.row], monitor.evicted_at = found, now
    if round_.rehearsed:
        monitor.paused_until = now + REHEARSAL_SECONDS
    return round_.reasons


def _victims(engine: Engine, monitor: Monitor, row: int) -> Iterator[Pod]:
    """Those that name the policy, and those of any namespace whose affinity shuns its label."""
    ledger, (key, value) = engine.index.table.ledgers[row], monitor.policy.mark
    node = ledger.node
    is_marked = node is not None and monitor.may_label and node.labels.get(key) == value
    for claim in ledger.claims.values():
        if claim.state is State.BOUND and not claim.leaving:
            named = claim.pod.demand.policy == monitor.policy.key
            if named or (node and is_marked and _shuns(claim.pod, node, key)):
                yield claim.pod


def _shuns(pod: Pod, node: Node, key: str) -> bool:
    constraints = pod.demand.constraints
    if constraints.required is None or constraints.selects(node):
        return False
    others = {name: value for name, value in node.labels.items() if name != key}
    return constraints.selects(replace(node, labels=others))
