"""Evict batch pods from the nodes whose services want their capacity back."""

from typing import NamedTuple

import numpy as np

from extender.engine.actions import Report
from extender.engine.dismissals import REHEARSAL_SECONDS, Dismissals, staying_words
from extender.engine.state import Engine
from extender.engine.strains import Strain
from extender.index.claims import State
from extender.index.ledger import Ledger
from extender.index.load import footprint
from extender.model.colocation import Footing
from extender.model.node import Node
from extender.model.pod import Pod
from extender.signals.lending import Lending
from extender.signals.readings import Floats

_NAMES = ("CPU", "memory")
_RETRY_SECONDS = 5
_HEAD_START_SECONDS = 60
"""Of a node that is short of memory, whose lack kills."""
_NODES_PER_TURN = 16


class _Borrower(NamedTuple):
    pod: Pod
    use: Floats
    """Of the resources that are short, and 0 of the other."""
    overruns: bool
    """It exceeds its request by more than the gap between lending and evicting."""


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
        if ledger.node:
            relieved = _relieve(engine, lending, ledger, strain, round_, now)
            _note(engine, ledger.node, strain, "" if relieved else staying_words(round_.reasons))
        retry_seconds = min(_RETRY_SECONDS, lending.terms.average_seconds)
        due_at[row] = now + (REHEARSAL_SECONDS if round_.rehearsed else retry_seconds)
        if round_.halted:
            break


def _relieve(
    engine: Engine, lending: Lending, ledger: Ledger, strain: Strain, round_: Dismissals, now: float
) -> bool:
    """Above the share for evicting, free what it takes to get back to that for lending.

    Pods that are leaving or have left count as gone, whatever the reading still shows of them. Say
    whether the node is then at least below the former.
    """
    row, gauges = ledger.row, lending.gauges
    size, total = gauges.size.values[row], gauges.total.values[row]
    lend, evict = lending.lend.values[row] * size, lending.evict.values[row] * size
    claims = (each for each in ledger.claims.values() if each.state is State.BOUND)
    pods = [each.pod for each in claims if each.pod.demand.qos.batch and not each.leaving]
    uses = [gauges.borrowings.use_of(pod) for pod in pods]
    used = np.minimum(gauges.least_service.values[row] + sum(uses), total)
    short = lending.pressed.values[row] & (used > evict)
    if not short.any():
        return True
    at, borrowers = int(short[1]), []
    for pod, use in zip(pods, uses, strict=True):
        if round_.party_of(pod, strain.found):
            overruns = (short & (use - footprint(pod.demand) > evict - lend)).any()
            borrowers.append(_Borrower(pod, use * short, bool(overruns)))
    for victim in _choose(borrowers, (used - lend) * short, at):
        why = (
            f"node {victim.pod.node} needs back what it lent: its {_NAMES[at]} is at"
            f" {total[at] / size[at]:.0%}, above the {evict[at] / size[at]:.0%} allowed"
        ) + victim.overruns * "; the pod uses far more than it requests"
        if not (short & (used > lend)).any():
            break
        going = [p for p in round_.dismiss(victim.pod, strain.found, why) if p.uid in ledger.claims]
        used -= sum(map(gauges.borrowings.use_of, going))
        if going and victim.overruns and not round_.rehearsed:
            engine.strains.note_overrun(victim.pod, lending.terms.cooldown_seconds, now)
    return not (short & (used > evict)).any()


def _choose(borrowers: list[_Borrower], need: Floats, at: int) -> list[_Borrower]:
    """Take them in order until that is enough, and then spare those that are not needed."""

    def turn(each: _Borrower) -> tuple[float, ...]:
        pod = each.pod
        return not each.overruns, pod.priority, pod.tenure.seniority, -each.use[at], -pod.since

    chosen = []
    for each in sorted(borrowers, key=turn):
        if (need > 0).any():
            chosen.append(each)
            need = need - each.use
    for place in reversed(range(len(chosen))):
        if (need + chosen[place].use <= 0).all():
            need = need + chosen.pop(place).use
    return chosen


def _note(engine: Engine, node: Node, strain: Strain, note: str) -> None:
    if note and note != strain.note:
        message = f"it is under pressure, but {note}"
        engine.outbox.append(Report(node, "PressureNotRelieved", message, series=node.name))
    strain.note = note
