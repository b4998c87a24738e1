"""The Reservation objects with their nodes, and the nodes that they close to a pod."""

from dataclasses import dataclass

import numpy as np

from extender.model.advance_reservation import AdvanceReservation, ReservationStatus
from extender.model.pod import Pod
from extender.placement.node_set import updated_node_set
from extender.preemption.protections import Protections
from extender.queues.registry import Queues
from extender.queues.run_time_limits import stated_in


@dataclass(eq=False, slots=True)
class ReservedNodes:
    """One Reservation, and the nodes that it has."""

    spec: AdvanceReservation
    nodes: tuple[str, ...] = ()
    status: ReservationStatus | None = None
    """None until it has been reviewed."""
    is_edited: bool = False
    """It would rather have its old nodes, but must be met in full, like a new one."""
    search_at: float = 0
    """The Unix time from which it may look for further nodes."""
    queue_seen_at: float = 0
    """A Queue that is being replaced is missing for a moment, which changes nothing."""
    evict_at: float = 0
    why_pods_stay: str = ""
    """What kept the last round of evictions from clearing its nodes."""


class AdvanceReservations:
    """Every Reservation by name. It is the index's `NodeWindows`."""

    def __init__(self, queues: Queues, protections: Protections) -> None:
        self.by_name: dict[str, ReservedNodes] = {}
        self.unix_time = 0.0
        """As of the last review. Placement has no clock of its own."""
        self.may_evict = True
        self.in_force: list[ReservedNodes] = []
        """Those that have nodes and have not ended, as of the last review."""
        self._queues, self._protections, self._index = queues, protections, queues.index
        self._sets: dict[tuple[ReservedNodes, ...], bytes] = {}
        self._node_names: object = None
        self._nodes: list[tuple[ReservedNodes, tuple[str, ...]]] = []

    def set_in_force(self, in_force: list[ReservedNodes]) -> bool:
        """Say whether these, or their nodes, differ from the last."""
        nodes = [(each, each.nodes) for each in in_force]
        if has_changed := nodes != self._nodes:
            self.in_force, self._nodes, self._sets = in_force, nodes, {}
            self._index.node_windows = self if in_force else None
        return has_changed

    def closing(self, pod: Pod) -> list[ReservedNodes]:
        """Return the reservations whose nodes a pod may not start on now."""
        return [each for each in self.in_force if not self._admits(each.spec, pod)]

    def closed_to(self, pod: Pod) -> bytes:
        return self._node_set(self.closing(pod))

    def avoided_by(self, pod: Pod) -> bytes:
        """Return the nodes that a pod uses only if no other has room.

        Those are all but its Queue's own, or else those from which it would be evicted.
        """
        others = [each for each in self.in_force if not self.is_for(each.spec, pod)]
        own = [e for e in self.in_force if e not in others and e.spec.start <= self.unix_time]
        if own and pod.shape.has_gpus:
            names = self._index.node_names
            rows = names.offer([node for each in own for node in each.nodes]).rows
            return updated_node_set(b"", add=names.all_rows, remove=rows)
        return self._node_set([each for each in others if not self._ends_in_time(each.spec, pod)])

    def is_for(self, spec: AdvanceReservation, pod: Pod) -> bool:
        """Say whether a pod may stay during a reservation: it is of its Queue, or of its node."""
        queue_node = self._queues.queue_node_of(pod) if spec.queue else None
        path = queue_node.path() if queue_node else ()
        return pod.traits.per_node or any(each.queue.name == spec.queue for each in path)

    def will_leave(self, spec: AdvanceReservation, pod: Pod) -> bool:
        """Say whether a pod, waiting or bound, will have ended by the start, or can be evicted."""
        if (
            pod.traits.deadline_seconds
            and self._end_of(pod, pod.traits.deadline_seconds) <= spec.start
        ):
            return True
        traits = pod.traits
        if not self.may_evict or traits.do_not_disrupt_seconds or traits.peer_do_not_disrupt_key:
            return False
        if self._protections.budgets_of([pod]) and not pod.node:
            return False
        return not pod.non_preemptible or self._ends_in_time(spec, pod)

    def _admits(self, spec: AdvanceReservation, pod: Pod) -> bool:
        if (is_for := self.is_for(spec, pod)) or self.unix_time >= spec.start:
            return is_for
        if self.will_leave(spec, pod):
            return True
        # A service that could not start anywhere would be down until the maintenance has ended.
        is_drained = pod.traits.long_running and not spec.queue
        return is_drained or (self.unix_time < spec.notice_at and not self._stated_seconds(pod))

    def _ends_in_time(self, spec: AdvanceReservation, pod: Pod) -> bool:
        stated = self._stated_seconds(pod)
        return bool(stated) and self._end_of(pod, stated) <= max(spec.start, self.unix_time)

    def _stated_seconds(self, pod: Pod) -> int:
        return stated_in(self._queues.queue_node_of(pod), pod)

    def _end_of(self, pod: Pod, seconds: int) -> float:
        return (pod.since if pod.node else self.unix_time) + seconds

    def _node_set(self, reservations: list[ReservedNodes]) -> bytes:
        if self._node_names is not self._index.node_names:
            self._node_names, self._sets = self._index.node_names, {}
        if (key := tuple(reservations)) not in self._sets:
            rows = self._index.node_names.offer([n for each in key for n in each.nodes]).rows
            self._sets[key] = updated_node_set(b"", add=rows, remove=np.zeros(0, np.int32))
        return self._sets[key]
