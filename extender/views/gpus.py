"""Where the cluster's GPUs are: in all, by model and by node."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.diagnosis.gpu_summary import summarize_gpus
from extender.diagnosis.node_gpus import GpuUser, GpuView, counted_devices, gpu_views
from extender.index.cluster import Index
from extender.model.gpu_health import UnhealthyGpu
from extender.model.gpus import exact_milli
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.resources import CPU, MEMORY
from extender.preemption.running_pods import QUEUE, ROW
from extender.state.state import SchedulerState
from extender.telemetry.gpu_health import nodes_without_reading, unhealthy_gpus


class GpuTotals(NamedTuple):
    """The GPUs of a set of nodes."""

    nodes: int
    """How many of the nodes have GPUs."""
    milli: dict[str, int]
    """Thousandths of a GPU in each state, by the names of `GpuSummary`'s fields."""


class GpuReport:
    """The state of every GPU, counted once. It is valid only until the next event."""

    def __init__(self, state: SchedulerState, now: float) -> None:
        self._state, self._index = state, state.index
        charged, scale = summarize_gpus(state.index)._asdict(), _exact_scale(state.index)
        self._by_state: dict[str, NDArray[np.float64]] = {k: v * scale for k, v in charged.items()}
        self._unix_time = state.unix_time(now)
        self._has_gpus = np.sum(list(self._by_state.values()), axis=0) > 0
        self.unhealthy = unhealthy_gpus(state.telemetry, state.index, now)
        self.without_reading = dict.fromkeys(nodes_without_reading(state.telemetry, state.index))
        """The names of the GPU nodes that GPU health cannot judge, in order."""
        self._unhealthy_on: dict[str, list[UnhealthyGpu]] = {}
        for each in self.unhealthy:
            self._unhealthy_on.setdefault(each.node, []).append(each)
            self._has_gpus[state.index.node_infos[each.node].row] = True

    def totals(self) -> GpuTotals:
        return self._totals(np.ones(len(self._has_gpus), np.bool_))

    def totals_by_model(self) -> dict[str, GpuTotals]:
        """Return them in the order of the models' names. A node without one counts as `unknown`."""
        table, kinds = self._index.table, dict[str, list[int]]()
        for kind, number in table.kind_numbers.items():
            kinds.setdefault(kind.model or "unknown", []).append(number)
        totals = {model: self._totals(np.isin(table.kind, kinds[model])) for model in sorted(kinds)}
        return {model: each for model, each in totals.items() if each.nodes}

    def nodes(self, queue: str | None = None, having: str | None = None) -> list[Node]:
        """Return the nodes that have GPUs, in the order of their names.

        `queue` keeps those on which that queue, or one below it, has GPUs. `having` keeps those
        with GPUs in that state.
        """
        rows = self._index.node_names.all_rows
        rows = rows[self._has_gpus[rows]]
        if queue is not None:
            rows = rows[np.isin(rows, self._rows_used_by(queue))]
        if having is not None:
            rows = rows[self._by_state[having][rows] > 0]
        return [self._index.nodes[name] for name in self._index.node_names.names_of(rows)]

    def milli_on(self, node: Node) -> dict[str, int]:
        """Return the node's thousandths of a GPU in each state."""
        row = self._index.node_infos[node.name].row
        return {name: round(column[row]) for name, column in self._by_state.items()}

    def gpus_on(self, node: Node) -> list[GpuView]:
        return gpu_views(node, self._index.node_infos[node.name], self.unhealthy_on(node))

    def idle_since_on(self, node: Node) -> dict[int, float]:
        """Return by index the Unix time since which each allocated GPU has been idle."""
        found: dict[int, float] = {}
        for _, idleness in self._state.gpu_activities.idle_pods(node.name, self._unix_time):
            for (number, _), since, _ in idleness.gpus:
                if number is not None:
                    found[number] = min(since, found.get(number, since))
        return found

    def pods_without_gpus_on(self, node: Node) -> list[Pod]:
        """Return those that could strand its GPUs, by their largest part of its CPU or memory."""

        def size(pod: Pod) -> float:
            requests = dict(pod.shape.requests)
            return max(
                requests.get(k, 0) / max(node.allocatable.get(k, 0), 1) for k in (CPU, MEMORY)
            )

        pods = (each.pod for each in self._index.node_infos[node.name].allocations.values())
        return sorted((p for p in pods if p.node and not p.shape.has_gpus), key=size, reverse=True)

    def unhealthy_on(self, node: Node) -> list[UnhealthyGpu]:
        return self._unhealthy_on.get(node.name, [])

    def has_lost_holder_pod(self, node: Node) -> bool:
        return any(gpu.lost_holder_pod for gpu in self._index.node_infos[node.name].shared.gpus)

    def counted_devices_on(self, node: Node) -> list[tuple[GpuUser, str, int]]:
        """Return the user, resource and number of the node's MIG slices and claimed GPUs."""
        return counted_devices(self._index.node_infos[node.name])

    def _totals(self, chosen: NDArray[np.bool_]) -> GpuTotals:
        milli = {name: round(column[chosen].sum()) for name, column in self._by_state.items()}
        return GpuTotals(int(np.count_nonzero(self._has_gpus[chosen])), milli)

    def _rows_used_by(self, queue: str) -> NDArray[np.int64]:
        queue_node, running = self._state.queues.tree.by_name.get(queue), self._state.running_pods
        if queue_node is None:
            return np.zeros(0, np.int64)
        below = np.isin(running.facts[:, QUEUE], [each.row for each in queue_node.subtree()])
        return running.facts[below & running.with_gpus(), ROW]


def _exact_scale(index: Index) -> NDArray[np.float64]:
    """Return by row what makes the thousandths of a node's slices add up to whole GPUs."""
    scale = np.ones(len(index.table.open))
    inexact = {k for k in index.kinds if any(exact_milli(n) != n for _, n in k.milli_by_resource)}
    for node in (each for each in index.nodes.values() if each.kind in inexact) if inexact else ():
        units = [(node.allocatable.get(k, 0), milli) for k, milli in node.kind.milli_by_resource]
        if charged := sum(number * milli for number, milli in units):
            exact = sum(number * exact_milli(milli) for number, milli in units)
            scale[index.node_infos[node.name].row] = exact / charged
    return scale
