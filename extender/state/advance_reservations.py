"""The Reservation objects with their nodes, and the nodes that they close to a pod."""

from dataclasses import dataclass

import numpy as np

from extender.model.advance_reservation import AdvanceReservation, ReservationStatus
from extender.model.pod import Pod
from extender.placement.node_set import updated_node_set
from extender.preemption.protections import Protections
from extender.queues.registry import Queues
from extender.queues.run_time_limits import runtime_in, shortest


@dataclass(eq=False, slots=True)
class ReservedNodes:
    """One Reservation, and the nodes that it has."""

    spec: AdvanceReservation
    nodes: tuple[str, ...] = ()
    status: ReservationStatus | None = None
    """None until it has been reviewed."""
    is_edited: bool = False
    """It would rather have its old nodes, but must be met in full, like a new one."""
    choose_at: float = 0
    """If it lacks nodes: the Unix time of the next search for some."""
    evict_at: float = 0


class AdvanceReservations:
    """Every Reservation by name. It is the index's `NodeWindows`."""

    def __init__(self, queues: Queues, protections: Protections) -> None:
        self.by_name: dict[str, ReservedNodes] = {}
        self.unix_time = 0.0
        """As of the last review. Placement has no clock of its own."""
        self.in_force: list[ReservedNodes] = []
        """Those that have nodes and have not ended, as of the last review."""
        self._queues, self._protections, self._index = queues, protections, queues.index
        self._sets: dict[tuple[ReservedNodes, ...], bytes] = {}
        self._node_names: object = None

    def set_in_force(self, in_force: list[ReservedNodes]) -> None:
        self.in_force, self._sets = in_force, {}
        self._index.node_windows = self if in_force else None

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
        if pod.traits.do_not_disrupt_seconds or pod.traits.peer_do_not_disrupt_key:
            return False
        if self._protections.budgets_of([pod]) and not pod.node:
            return False
        return not pod.non_preemptible or self._ends_in_time(spec, pod)

    def _admits(self, spec: AdvanceReservation, pod: Pod) -> bool:
        is_ahead = self.unix_time < spec.start
        return self.is_for(spec, pod) or (is_ahead and self.will_leave(spec, pod))

    def _ends_in_time(self, spec: AdvanceReservation, pod: Pod) -> bool:
        queue_node = None if pod.node else self._queues.queue_node_of(pod)
        stated = shortest(runtime_in(queue_node, pod), pod.traits.deadline_seconds)
        return bool(stated) and self._end_of(pod, stated) <= max(spec.start, self.unix_time)

    def _end_of(self, pod: Pod, seconds: int) -> float:
        return (pod.since if pod.node else self.unix_time) + seconds

    def _node_set(self, reservations: list[ReservedNodes]) -> bytes:
        if self._node_names is not self._index.node_names:
            self._node_names, self._sets = self._index.node_names, {}
        if (key := tuple(reservations)) not in self._sets:
            rows = self._index.node_names.offer([n for each in key for n in each.nodes]).rows
            self._sets[key] = updated_node_set(b"", add=rows, remove=np.zeros(0, np.int32))
        return self._sets[key]
