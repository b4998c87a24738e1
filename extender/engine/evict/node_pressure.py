"""Evict batch pods from the nodes whose services want their capacity back."""

from functools import partial

import numpy as np

from extender.colocation.pressure import PressureVictims
from extender.engine.colocation_events import pause_if_overrun
from extender.engine.evict.node_drain import REHEARSAL_SECONDS, NodeDrain, staying_words
from extender.model.colocation import LendingReason
from extender.model.node import Node
from extender.state.actions import RecordEvent
from extender.state.node_pressure import PressureState
from extender.state.state import SchedulerState

_RETRY_SECONDS = 5
_HEAD_START_SECONDS = 60
"""Of a node that is short of memory, whose lack kills."""
_NODES_PER_TURN = 16
_OVERRUN = "; the pod uses far more than it requests"


def relieve_node_pressure(state: SchedulerState, now: float) -> None:
    """The nodes share one rate of evictions, so they take turns."""
    lending, table, strains = state.lending, state.index.table, state.node_pressure
    if lending is None or now >= lending.due_at:
        return
    reason, pressed, due_at = (
        lending.reason.values,
        lending.under_pressure.values,
        strains.due_at.values,
    )
    strains.by_row.values[
        (reason != LendingReason.PRESSURE) & (reason != LendingReason.UNMEASURED)
    ] = None
    rows = np.flatnonzero(pressed.any(axis=1) & table.load.borrowed.values.any(axis=1))
    rows = rows[due_at[rows] <= now]
    turns = due_at[rows] - _HEAD_START_SECONDS * pressed[rows, 1]
    for row in rows[np.argsort(turns, kind="stable")][:_NODES_PER_TURN].tolist():
        node_info, round_ = (
            table.node_infos[row],
            NodeDrain(state, now, "GivenBack", batch_only=True),
        )
        pressure = strains.by_row.values[row] or PressureState(frozenset(node_info.allocations))
        strains.by_row.values[row] = pressure
        if node_info.node and (pressure_victims := PressureVictims(lending, node_info)).is_needed:
            _relieve(state, node_info.node, pressure_victims, pressure, round_, now)
        retry_seconds = min(_RETRY_SECONDS, lending.config.average_seconds)
        due_at[row] = now + (REHEARSAL_SECONDS if round_.rehearsed else retry_seconds)
        if round_.halted:
            break


def _relieve(
    state: SchedulerState,
    node: Node,
    pressure_victims: PressureVictims,
    pressure: PressureState,
    round_: NodeDrain,
    now: float,
) -> None:
    why = f"node {node.name} needs back what it lent: {pressure_victims.message}"
    pressure_victims.consider(partial(round_.party_of, found=pressure.found))
    while not round_.halted and (victim := pressure_victims.next_victim()):
        if round_.dismiss(victim.pod, pressure.found, why + _OVERRUN * victim.overruns):
            pressure_victims.count_as_gone(victim)
            if victim.overruns and not round_.rehearsed:
                state.node_pressure.note_overrun(victim.pod.traits.owner, now)
                for pending in state.store.pending.values():
                    pause_if_overrun(state, pending.pod, now)
    note = staying_words(round_.reasons) if pressure_victims.is_needed else ""
    if note and note != pressure.note:
        message = f"it is under pressure, but {note}"
        state.outbox.append(RecordEvent(node, "PressureNotRelieved", message, series=node.name))
    pressure.note = note
