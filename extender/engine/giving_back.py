"""Evict batch pods from the nodes whose services want their capacity back."""

from functools import partial

import numpy as np

from extender.engine.actions import Report
from extender.engine.dismissals import REHEARSAL_SECONDS, Dismissals, staying_words
from extender.engine.lending import pause_if_overrun
from extender.engine.state import Engine
from extender.engine.strains import Strain
from extender.model.colocation import Footing
from extender.model.node import Node
from extender.signals.relief import Relief

_RETRY_SECONDS = 5
_HEAD_START_SECONDS = 60
"""Of a node that is short of memory, whose lack kills."""
_NODES_PER_TURN = 16
_OVERRUN = "; the pod uses far more than it requests"


def give_back(engine: Engine, now: float) -> None:
    """The nodes share one rate of evictions, so they take turns."""
    lending, table, strains = engine.lending, engine.index.table, engine.strains
    if lending is None or now >= lending.due_at:
        return
    footing, pressed, due_at = lending.footing.values, lending.pressed.values, strains.due_at.values
    strains.by_row.values[(footing != Footing.PRESSURE) & (footing != Footing.UNMEASURED)] = None
    rows = np.flatnonzero(pressed.any(axis=1) & table.load.borrowed.values.any(axis=1))
    rows = rows[due_at[rows] <= now]
    turns = due_at[rows] - _HEAD_START_SECONDS * pressed[rows, 1]
    for row in rows[np.argsort(turns, kind="stable")][:_NODES_PER_TURN].tolist():
        ledger, round_ = table.ledgers[row], Dismissals(engine, now, "GivenBack", batch_only=True)
        strain = strains.by_row.values[row] or Strain(frozenset(ledger.claims))
        strains.by_row.values[row] = strain
        if ledger.node and (relief := Relief(lending, ledger)).is_needed:
            _relieve(engine, ledger.node, relief, strain, round_, now)
        retry_seconds = min(_RETRY_SECONDS, lending.terms.average_seconds)
        due_at[row] = now + (REHEARSAL_SECONDS if round_.rehearsed else retry_seconds)
        if round_.halted:
            break


def _relieve(
    engine: Engine, node: Node, relief: Relief, strain: Strain, round_: Dismissals, now: float
) -> None:
    why = f"node {node.name} needs back what it lent: {relief.words}"
    relief.consider(partial(round_.party_of, found=strain.found))
    while not round_.halted and (victim := relief.next_victim()):
        if round_.dismiss(victim.pod, strain.found, why + _OVERRUN * victim.overruns):
            relief.count_as_gone(victim)
            if victim.overruns and not round_.rehearsed:
                engine.strains.note_overrun(victim.pod.tenure.owner, now)
                for pending in engine.roster.pending.values():
                    pause_if_overrun(engine, pending.pod, now)
    note = staying_words(round_.reasons) if relief.is_needed else ""
    if note and note != strain.note:
        message = f"it is under pressure, but {note}"
        engine.outbox.append(Report(node, "PressureNotRelieved", message, series=node.name))
    strain.note = note
