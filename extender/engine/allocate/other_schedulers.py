"""Room that another scheduler has freed for a pod of its own, and named in `nominatedNodeName`.

A kube-scheduler keeps room only for the pods that it has nominated itself. Without a reservation,
a victim's replacement would take the room and be preempted again, time after time.
"""

from msgspec.structs import replace

from extender.engine.lifecycle import end_reservation
from extender.index.allocations import AllocationState
from extender.preemption.preemptor import placeholder_for
from extender.state.pods import PendingPod
from extender.state.reservations import ForeignNomination
from extender.state.state import SchedulerState

_BIND_SECONDS = 90
"""How long the other scheduler has to bind its pod once the victims have gone."""


def follow_foreign_nomination(state: SchedulerState, pending: PendingPod, now: float) -> None:
    """Make, move or end the pod's reservation, so that it is on the pod's nominated node."""
    pod = pending.pod
    node = "" if pending.adopted else pod.nominated_node
    if old := state.reservations.foreign_nominations.get(pod.uid):
        if old.placeholders[0].node == node:
            return
        end_reservation(state, pod.uid)
    if node:
        # Berth counts a GPU fraction only for the pods that it binds.
        placeholder = replace(placeholder_for(pod), shape=replace(pod.shape, share=None))
        hold = state.index.new_hold(placeholder, node, AllocationState.STANDBY)
        state.reservations.add(pod.uid, ForeignNomination([hold], now + _BIND_SECONDS))


def extend_foreign_nominations(state: SchedulerState, now: float) -> None:
    """Keep each reservation while pods are leaving its node, however long their grace period."""
    for reservation in state.reservations.foreign_nominations.values():
        allocations = state.index.node_infos[reservation.placeholders[0].node].allocations
        if any(allocation.leaving for allocation in allocations.values()):
            reservation.until = now + _BIND_SECONDS
