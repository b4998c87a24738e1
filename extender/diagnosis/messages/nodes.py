"""One sentence, with figures, on the rule that took a pod's last nodes."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.diagnosis.funnel import Funnel, column_of, gpu_needs, other_needs
from extender.diagnosis.messages.words import (
    amount_of,
    counted,
    figure,
    gpus_of,
    level_noun,
    listed,
)
from extender.engine.telemetry_events import policy_states_of
from extender.index.node_load import expected_use
from extender.index.node_table import GPU_COLUMN
from extender.model.gpus import MILLION
from extender.model.node import Node, Taint
from extender.model.refusal import Refusal
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, BATCH_RESOURCES, CPU, MEMORY, PODS
from extender.placement.node_affinity import hard_taints
from extender.state.state import SchedulerState
from extender.telemetry.status import describe_violations

_NODES_READ = 200
_UNSIZED = "has an unknown size, which the agent or the label nvidia.com/gpu.memory would give"


class _RefusedNodes(NamedTuple):
    engine: SchedulerState
    funnel: Funnel
    rows: NDArray[np.int32]
    """Those that were lost."""
    now: float

    @property
    def sample(self) -> list[Node]:
        return self.all_nodes[:_NODES_READ]

    @property
    def all_nodes(self) -> list[Node]:
        nodes = self.funnel.table.nodes
        return [node for row in self.rows.tolist() if (node := nodes[row])]

    def each(self, predicate: str, *, roomy: bool = True) -> str:
        """Say that these nodes would have done, but for something that is true of each."""
        gpus, number = gpus_of(self.funnel.demand), len(self.rows)
        which = "with room for it" if roomy else "that could take it"
        names = listed(self.engine.index.node_names.names_of(self.rows))
        who = f"the 1 node {which}" if number == 1 else f"each of the {number} nodes {which}"
        return f"needs {gpus or 'a node'}; {who} ({names}) {predicate}"

    def most_free(self, resource: str) -> str:
        table = self.funnel.table
        most = figure(resource, int(column_of(table, table.free, resource, self.rows).max()))
        return f"{self.the_best} has {most} free"

    @property
    def the_best(self) -> str:
        if len(self.rows) == 1:
            return f"the 1 node that would otherwise do ({self.sample[0].name})"
        return f"the best of the {len(self.rows)} nodes that would otherwise do"


def node_refusal_sentence(
    state: SchedulerState, funnel: Funnel, refusal: Refusal, now: float
) -> str:
    return _SENTENCES[refusal](_RefusedNodes(state, funnel, funnel.lost_to(refusal), now))


def taint_words(taint: Taint) -> str:
    return f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"


def _too_few_gpus(refused: _RefusedNodes) -> str:
    table, shape = refused.funnel.table, refused.funnel.demand
    sizes = (
        (need, int(column_of(table, table.capacity, resource, refused.rows).max()))
        for resource, need in gpu_needs(shape)
    )
    most = min(sizes, key=lambda pair: pair[1] - pair[0])[1]
    return f"needs {gpus_of(shape)} on one node; the largest node has {most}"


def _too_small(refused: _RefusedNodes) -> str:
    table, shape, short = refused.funnel.table, refused.funnel.demand, []
    beside = gpus_of(shape) and f" beside {gpus_of(shape)}"
    for resource, need in other_needs(shape):
        sizes = column_of(table, table.capacity, resource, refused.rows)
        if sizes.max() < need:
            such = "node" + " with enough GPUs" * refused.funnel.has(Refusal.TOO_FEW_GPUS)
            most = f"the largest {such} has {figure(resource, int(sizes.max()))}"
            most = most if sizes.any() else f"no {such} offers any"
            return f"needs {amount_of(resource, need)}{beside}; {most}"
        short += [amount_of(resource, need)] * bool(sizes.min() < need)
    return f"needs {listed(short)}{beside}; none of the {len(refused.rows)} nodes has all of that"


def _gpus_busy(refused: _RefusedNodes) -> str:
    table, shape = refused.funnel.table, refused.funnel.demand
    resource, _ = max(
        gpu_needs(shape),
        key=lambda each: int(
            (column_of(table, table.free_of_bound, each[0], refused.rows) < each[1]).sum()
        ),
    )
    most = int(column_of(table, table.free, resource, refused.rows).max())
    elsewhere = refused.funnel.excluded_room_clause()
    best = "the best node" + " that it may use" * bool(
        elsewhere or refused.funnel.has(Refusal.TOO_SMALL)
    )
    words = f"needs {gpus_of(shape, 'free')} on one node; {best} has {most}"
    total = int(column_of(table, table.free, resource, refused.rows).sum())
    words += f", of {total} that are free on {len(refused.rows)} nodes" * (total > most)
    return words + elsewhere


def _short_of(*resources: str) -> Callable[[_RefusedNodes], str]:
    """Without resources, any that has no refusal of its own."""

    def sentence(refused: _RefusedNodes) -> str:
        table, shape = refused.funnel.table, refused.funnel.demand
        named = {CPU, MEMORY, PODS, *(name for name, _ in gpu_needs(shape))}
        asked = [r for r in shape.requests if r[0] in resources or not (resources or r[0] in named)]
        resource, need = max(
            asked,
            key=lambda r: int(
                (column_of(table, table.free_of_bound, r[0], refused.rows) < r[1]).sum()
            ),
        )
        beside = gpus_of(shape) and f" beside {gpus_of(shape)}"
        return f"needs {amount_of(resource, need)}{beside}; {refused.most_free(resource)}"

    return sentence


def _not_enough_lent(refused: _RefusedNodes) -> str:
    table, shape = refused.funnel.table, refused.funnel.demand
    room, need = table.load.room(refused.rows).clip(0), expected_use(shape)
    for at, resource in enumerate(BATCH_RESOURCES):
        if resource in dict(shape.requests):
            room[:, at] = np.minimum(
                room[:, at], column_of(table, table.free, resource, refused.rows)
            )
    at = int((room < need).sum(axis=0).argmax())
    resource = (BATCH_CPU, BATCH_MEMORY)[at]
    most = figure(resource, int(room[room[:, at] < need[at], at].max(initial=0)))
    return f"needs {amount_of(resource, int(need[at]))}; {refused.the_best} has {most} left to lend"


def _no_share(refused: _RefusedNodes) -> str:
    table, share = refused.funnel.table, refused.funnel.demand.share
    last = np.maximum(table.shared_counts[refused.rows] - 1, 0)
    units = table.shared_free_units[refused.rows, last].clip(0) * (
        table.shared_counts[refused.rows] > 0
    )
    sizes = np.maximum(table.memory_mib[refused.rows], 1)
    most = f"{int((units // sizes).max()) // 1000 / 1000:g}"
    if share and share.mebibytes:
        most = figure(MEMORY, int(units.max()) // MILLION << 20)
    whole = int(table.free[refused.rows, GPU_COLUMN].max())
    return (
        f"needs {gpus_of(refused.funnel.demand)}; the best node has {counted(whole, 'whole GPU')}"
        f" free, and the emptiest shared GPU has {most} left"
    )


def _gpu_too_small(refused: _RefusedNodes) -> str:
    most = int(refused.funnel.table.memory_mib[refused.rows].max())
    size = f"has {figure(MEMORY, most << 20)}" if most else _UNSIZED
    return f"needs {gpus_of(refused.funnel.demand)}; the largest GPU {size}"


def _not_selected(refused: _RefusedNodes) -> str:
    constraints, nodes = refused.funnel.demand.constraints, refused.all_nodes
    misses = Counter(
        f"{key}={value}"
        for node in nodes
        for key, value in constraints.selector
        if node.labels.get(key) != value
    )
    fatal = [label for label, number in misses.items() if number == len(nodes)]
    labels = fatal or [f"{key}={value}" for key, value in constraints.selector]
    wanted = [f"the label{'s' * (len(labels) > 1)} {listed(labels)}"] * bool(misses)
    wanted += ["its required node affinity"] * (constraints.required is not None and not fatal)
    large = " that are large enough" * refused.funnel.has(Refusal.TOO_FEW_GPUS, Refusal.TOO_SMALL)
    return f"needs a node that matches {' and '.join(wanted)}; 0 of {len(refused.rows)}{large} do"


def _tainted(refused: _RefusedNodes) -> str:
    constraints = refused.funnel.demand.constraints
    found = Counter(taint for node in refused.sample for taint in hard_taints(constraints, node))
    taints = listed([taint_words(taint) for taint, _ in found.most_common()])
    return refused.each(f"has a taint that it does not tolerate: {taints}", roomy=False)


def _held(refused: _RefusedNodes) -> str:
    node_infos = refused.engine.index.node_infos
    holders = {
        each.pod.key for node in refused.sample for each in node_infos[node.name].holds.values()
    }
    return refused.each(f"is held for {listed(sorted(holders))}")


def _port_taken(refused: _RefusedNodes) -> str:
    ports = listed([str(each.number) for each in refused.funnel.demand.ports])
    return refused.each(f"has a pod on host port {ports}")


def _violating(predicate: str) -> Callable[[_RefusedNodes], str]:
    def sentence(refused: _RefusedNodes) -> str:
        telemetry, row, shape = (
            refused.engine.telemetry,
            int(refused.rows[0]),
            refused.funnel.demand,
        )
        breaches = [
            breach
            for policy_state in policy_states_of(refused.engine, shape)
            for breach in describe_violations(
                policy_state, telemetry.readings_for(policy_state.policy, refused.now), row
            )
        ]
        example = f": on {refused.sample[0].name}, {breaches[0]}" if breaches else ""
        return refused.each(predicate.format(policy=shape.policy or "for GPU health") + example)

    return sentence


def _node_hot(refused: _RefusedNodes) -> str:
    load, rows = refused.funnel.table.load, refused.rows
    used = (load.service.values[rows] + load.arriving.values[rows]) / load.size.values[rows].clip(1)
    return refused.each(
        f"is too loaded for a latency-critical pod, at {used.max(1).min():.0%} or more"
    )


def _outside_domain(refused: _RefusedNodes) -> str:
    gang = refused.funnel.pod.gang
    levels = [each.required for each in gang.topology_requests if each.required] if gang else []
    return refused.each(f"is outside the {level_noun(levels[-1])} that its gang needs")


def _plain(predicate: str, *, roomy: bool = True) -> Callable[[_RefusedNodes], str]:
    return lambda refused: refused.each(predicate, roomy=roomy)


_SENTENCES: dict[Refusal, Callable[[_RefusedNodes], str]] = {
    Refusal.TOO_FEW_GPUS: _too_few_gpus,
    Refusal.TOO_SMALL: _too_small,
    Refusal.NOT_SELECTED: _not_selected,
    Refusal.CORDONED: _plain("is cordoned", roomy=False),
    Refusal.TAINTED: _tainted,
    Refusal.CANNOT_SHARE: _plain("lacks a working Berth agent, or whole GPUs", roomy=False),
    Refusal.GPU_TOO_SMALL: _gpu_too_small,
    Refusal.NO_USAGE: _plain("lends nothing, as its use is not known", roomy=False),
    Refusal.UNDER_PRESSURE: _plain("lends nothing until its load has fallen", roomy=False),
    Refusal.GPUS_BUSY: _gpus_busy,
    Refusal.NOT_ENOUGH_LENT: _not_enough_lent,
    Refusal.NOT_ENOUGH_CPU: _short_of(CPU),
    Refusal.NOT_ENOUGH_MEMORY: _short_of(MEMORY),
    Refusal.NOT_ENOUGH_OTHER: _short_of(),
    Refusal.TOO_MANY_PODS: _plain("has as many pods as kubelet allows"),
    Refusal.NO_SHARE: _no_share,
    Refusal.HELD: _held,
    Refusal.GPU_UNSAFE: _plain("might hand out a GPU that is unhealthy or has lost its holder"),
    Refusal.ONE_REPLICA: _plain("shares its GPUs by MPS, which allows a pod 1 replica"),
    Refusal.REPLICAS_MIXED: _plain("might put batch work and a service on the same GPU"),
    Refusal.PORT_TAKEN: _port_taken,
    Refusal.NUMA_REJECTED: _plain("has a Topology Manager that would reject the pod"),
    Refusal.NUMA_UNKNOWN: _plain("has no known NUMA zones, and the pod requires one"),
    Refusal.NOT_ALIGNED: _plain("has no single NUMA zone with that room"),
    Refusal.LINKS_UNKNOWN: _plain("has no known GPU topology"),
    Refusal.NOT_LINKED: _plain("would give it GPUs that NVLink does not connect"),
    Refusal.READINGS_AWAITED: _violating("awaits the first readings of the policy {policy}"),
    Refusal.NO_READING: _violating("has no current reading, so the policy {policy} blocks it"),
    Refusal.POLICY_VIOLATED: _violating("violates the policy {policy}"),
    Refusal.GPU_SICK: _violating("has a sick GPU"),
    Refusal.NODE_HOT: _node_hot,
    Refusal.OUTSIDE_DOMAIN: _outside_domain,
    Refusal.ANTI_AFFINITY: _plain("is ruled out by anti-affinity among its own pods"),
    Refusal.MODEL_USED_UP: _plain("has a model of GPU that its queue may have no more of"),
    Refusal.PLANNED_ELSEWHERE: _plain("was withheld by kube-scheduler"),
}
