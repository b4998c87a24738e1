"""What Berth would have done with a pod that another scheduler has just bound."""

from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from extender.diagnosis.dry_run import dry_run, like
from extender.engine.journal import Deed
from extender.engine.state import Engine
from extender.model.pod import Pod


class Agreement(StrEnum):
    SAME = "same node"
    OTHER = "other node"
    WAIT = "wait"


class Opinion(NamedTuple):
    agreement: Agreement
    node: str
    message: str


def second_opinion(engine: Engine, uid: str, node: str, now: float) -> Opinion | None:
    """Ask before the index is told of the Binding. The opinion goes into the journal."""
    pending = engine.roster.pending.get(uid)
    if not (engine.synced and pending and pending.ours and pending.pod.managed):
        return None
    own, why = _choice(engine, pending.pod, now)
    agreement = Agreement.SAME if own == node else Agreement.OTHER if own else Agreement.WAIT
    message = f"{pending.pod.scheduler} chose {node}" + (f"; with Berth it {why}" if why else "")
    deed = Deed.SHADOWED if own else Deed.DELAYED
    engine.journal.note(engine.unix_time(now), deed, replace(pending.pod, node=own), "", message)
    return Opinion(agreement, own, message)


def _choice(engine: Engine, pod: Pod, now: float) -> tuple[str, str]:
    """Return the node, or else why the pod would wait."""
    if hold := engine.index.holds.get(pod.uid):
        return hold.node, ""
    alone = engine.roster.unstarted_gang_of(pod) is None
    forecast = dry_run(engine, like(replace(pod, gang=None) if alone else pod, ours=True), now)
    if forecast.diagnosis or not forecast.spots:
        return "", forecast.as_diagnosis().sentence
    return forecast.spots[0].node, ""
