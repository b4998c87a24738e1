"""What co-location has to know of the pods on each node, kept current claim by claim."""

import numpy as np

from extender.index.advice import Column
from extender.index.claims import Claim, State
from extender.index.cluster import Index
from extender.index.load import footprint
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.resources import CPU
from extender.signals.readings import Floats
from extender.signals.residents import is_new


def placed_key(pod: Pod) -> str:
    return f"{pod.node}/{pod.namespace}/{pod.name}"


class Occupants:
    """Counts every scheduler's pods, since all of them load the node."""

    def __init__(self, index: Index) -> None:
        self.borrowers: dict[str, Claim] = {}
        """The bound batch pods, by `placed_key`: metrics give no UIDs."""
        self.exclusive_cpu = index.table.new_column(0, np.int64)
        self._index, self._load = index, index.table.load
        self._arrivals: dict[str, int] = {}
        self._settled_by = index.table.new_column(0, np.float64)

    @property
    def settled_by(self) -> Column[np.float64]:
        return self._settled_by

    def settle(self, unix_times: Floats) -> None:
        """Stop counting the pods that had started by their row's time. The caller touches those."""
        self._settled_by.values, claims, times = unix_times, self._index.claims, unix_times.tolist()
        for uid in [
            uid for uid, row in self._arrivals.items() if not is_new(claims[uid], times[row])
        ]:
            self._load.arriving.values[self._arrivals.pop(uid)] -= footprint(claims[uid].pod.demand)

    def count(self, claim: Claim, node: Node | None, sign: int) -> None:
        pod, load = claim.pod, self._load
        if node is None or pod.is_holder:
            return
        row, demand = self._index.ledgers[claim.node].row, pod.demand
        if node.has_replicas and demand.has_gpus and demand.qos.mark:
            load.replica_users.values[row, int(not demand.qos.batch)] += sign
        if demand.qos.batch:
            load.borrowed.values[row] += sign * footprint(demand)
            if claim.state is State.BOUND and sign > 0:
                self.borrowers[placed_key(pod)] = claim
            elif self.borrowers.get(placed_key(pod)) is claim:
                del self.borrowers[placed_key(pod)]
            return
        if demand.qos.exclusive and CPU in dict(demand.requests):
            self.exclusive_cpu.values[row] += sign * footprint(demand)[0]
        if sign > 0 and is_new(claim, self._settled_by.values[row]):
            self._arrivals[pod.uid] = row
            load.arriving.values[row] += footprint(demand)
        elif self._arrivals.pop(pod.uid, None) is not None:
            load.arriving.values[row] -= footprint(demand)
