"""Room that another scheduler has freed for a pod of its own, and named in `nominatedNodeName`.

A kube-scheduler keeps room only for the pods that it has nominated itself. Without a reservation,
a victim's replacement would take the room and be preempted again, time after time.
"""

from msgspec.structs import replace

from extender.engine.gangs import Pending
from extender.engine.reservations import ForeignNomination
from extender.engine.state import Engine
from extender.eviction.jobs import ghost_of
from extender.index.claims import State

_BIND_SECONDS = 90
"""How long the other scheduler has to bind its pod once the victims have gone."""


def follow_foreign_nomination(engine: Engine, pending: Pending, now: float) -> None:
    """Make, move or end the pod's reservation, so that it is on the pod's nominated node."""
    pod = pending.pod
    node = "" if pending.ours else pod.nominated_node
    if old := engine.reservations.foreign_nominations.get(pod.uid):
        if old.ghosts[0].node == node:
            return
        engine.end_reservation(pod.uid)
    if node:
        # Berth counts a GPU fraction only for the pods that it binds.
        ghost = replace(ghost_of(pod), demand=replace(pod.demand, share=None))
        hold = engine.index.new_hold(ghost, node, State.STANDBY)
        engine.reservations.add(pod.uid, ForeignNomination([hold], now + _BIND_SECONDS))


def extend_foreign_nominations(engine: Engine, now: float) -> None:
    """Keep each reservation while pods are leaving its node, however long their grace period."""
    for reservation in engine.reservations.foreign_nominations.values():
        claims = engine.index.ledgers[reservation.ghosts[0].node].claims
        if any(claim.leaving for claim in claims.values()):
            reservation.until = now + _BIND_SECONDS
