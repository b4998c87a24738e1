"""Evict batch pods from the nodes whose services need back the capacity that was lent."""

from functools import partial

import numpy as np

from extender.colocation.pressure import PressureVictims
from extender.engine.evict.causes import NODE_PRESSURE
from extender.engine.evict.eviction_round import DRY_RUN_SECONDS, EvictionRound
from extender.engine.lifecycle import set_backoff
from extender.model.colocation import LendingReason
from extender.model.node import Node
from extender.model.refusal import PodRefusal, Refusal
from extender.state.node_pressure import PressureState
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState
from extender.state.units import Backoff

_RETRY_SECONDS = 5
_MEMORY_HEAD_START_SECONDS = 60
"""A node that is short of memory goes first, as a lack of memory kills pods."""
_NODES_PER_CYCLE = 16
_OVERUSED = PodRefusal(
    Refusal.BACKED_OFF, "a pod of its controller used far more than it requested"
)


def relieve_node_pressure(state: SchedulerState, now: float) -> None:
    """Relieve the nodes that are due. They share one rate limit, so they take turns."""
    lending, table, spells = state.lending, state.index.table, state.node_pressure.by_row.values
    if lending is None or now >= lending.due_at:
        return
    reason, pressed = lending.reason.values, lending.pressure.under_pressure.values
    spells[(reason != LendingReason.PRESSURE) & (reason != LendingReason.UNMEASURED)] = None
    rows = np.flatnonzero(pressed.any(axis=1) & table.load.borrowed.values.any(axis=1))
    due_at = state.node_pressure.due_at.values
    rows = rows[due_at[rows] <= now]
    order = due_at[rows] - _MEMORY_HEAD_START_SECONDS * pressed[rows, 1]
    for row in rows[np.argsort(order, kind="stable")][:_NODES_PER_CYCLE].tolist():
        node_info, round_ = table.node_infos[row], EvictionRound(state, NODE_PRESSURE, now)
        spells[row] = spells[row] or PressureState(frozenset(node_info.allocations))
        if node_info.node and (victims := PressureVictims(lending, node_info)).is_needed:
            _relieve(state, node_info.node, victims, spells[row], round_, now)
        retry_seconds = min(_RETRY_SECONDS, lending.config.average_seconds)
        due_at[row] = now + (DRY_RUN_SECONDS if round_.dry_run_victims else retry_seconds)
        if round_.halted:
            break


def back_off_if_overusing(state: SchedulerState, pending: PendingPod, now: float) -> None:
    """Delay a lone batch pod whose controller overloaded a node. A gang may have services."""
    backoff = state.node_pressure.backoffs.get(pending.pod.traits.owner)
    is_recent = backoff and now < backoff.until and pending.pod.shape.qos.batch
    if backoff and is_recent and state.store.unit_of(pending) is pending:
        set_backoff(state, pending, Backoff(backoff.until, 0, _OVERUSED))


def _relieve(
    state: SchedulerState,
    node: Node,
    victims: PressureVictims,
    spell: PressureState,
    round_: EvictionRound,
    now: float,
) -> None:
    why = f"node {node.name} needs back what it lent: {victims.message}"
    victims.consider(partial(round_.victims_with, present=spell.present))
    while not round_.halted and (victim := victims.next_victim()):
        overuse = "; the pod uses far more than it requests" if victim.overuses else ""
        if round_.evict(victim.pod, why + overuse, spell.present):
            victims.count_as_gone(victim)
            if victim.overuses and not round_.dry_run_victims:
                state.node_pressure.note_overuse(victim.pod.traits.owner, now)
                for pending in state.store.pending.values():
                    back_off_if_overusing(state, pending, now)
    note = round_.why_pods_stay if victims.is_needed else ""
    if note and note != spell.note:
        state.warn(node, "PressureNotRelieved", f"it is under pressure, but {note}", node.name)
    spell.note = note
