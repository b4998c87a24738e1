"""One sentence, with figures, on the rule that took a pod's last nodes."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.diagnosis.funnel import Funnel, column_of, gpu_needs, other_needs
from extender.diagnosis.words import amount_of, counted, figure, gpus_of, level_noun, listed
from extender.engine.state import Engine
from extender.engine.telemetry import monitors_of
from extender.index.load import footprint
from extender.index.table import GPU_COLUMN
from extender.model.gpus import MILLION
from extender.model.node import Node, Taint
from extender.model.refusal import Refusal
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, BATCH_RESOURCES, CPU, MEMORY, PODS
from extender.placement.matching import hard_taints
from extender.signals.summaries import breaches_of

_NODES_READ = 200
_UNSIZED = "has an unknown size, which the agent or the label nvidia.com/gpu.memory would give"


class _Case(NamedTuple):
    engine: Engine
    funnel: Funnel
    rows: NDArray[np.int32]
    """Those that were lost."""
    now: float

    @property
    def nodes(self) -> list[Node]:
        return self.every_node[:_NODES_READ]

    @property
    def every_node(self) -> list[Node]:
        nodes = self.funnel.table.nodes
        return [node for row in self.rows.tolist() if (node := nodes[row])]

    def each(self, predicate: str, *, roomy: bool = True) -> str:
        """Say that these nodes would have done, but for something that is true of each."""
        gpus, number = gpus_of(self.funnel.demand), len(self.rows)
        which = "with room for it" if roomy else "that could take it"
        names = listed(self.engine.index.directory.names_of(self.rows))
        who = f"the 1 node {which}" if number == 1 else f"each of the {number} nodes {which}"
        return f"needs {gpus or 'a node'}; {who} ({names}) {predicate}"

    def best(self, resource: str) -> str:
        table = self.funnel.table
        most = figure(resource, int(column_of(table, table.free, resource, self.rows).max()))
        return f"{self.the_best} has {most} free"

    @property
    def the_best(self) -> str:
        if len(self.rows) == 1:
            return f"the 1 node that would otherwise do ({self.nodes[0].name})"
        return f"the best of the {len(self.rows)} nodes that would otherwise do"


def node_cause(engine: Engine, funnel: Funnel, refusal: Refusal, now: float) -> str:
    return _SENTENCES[refusal](_Case(engine, funnel, funnel.lost_to(refusal), now))


def taint_words(taint: Taint) -> str:
    return f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"


def _too_few_gpus(case: _Case) -> str:
    table, demand = case.funnel.table, case.funnel.demand
    sizes = (
        (need, int(column_of(table, table.capacity, resource, case.rows).max()))
        for resource, need in gpu_needs(demand)
    )
    most = min(sizes, key=lambda pair: pair[1] - pair[0])[1]
    return f"needs {gpus_of(demand)} on one node; the largest node has {most}"


def _too_small(case: _Case) -> str:
    table, demand, short = case.funnel.table, case.funnel.demand, []
    beside = gpus_of(demand) and f" beside {gpus_of(demand)}"
    for resource, need in other_needs(demand):
        sizes = column_of(table, table.capacity, resource, case.rows)
        if sizes.max() < need:
            such = "node" + " with enough GPUs" * case.funnel.has(Refusal.TOO_FEW_GPUS)
            most = f"the largest {such} has {figure(resource, int(sizes.max()))}"
            most = most if sizes.any() else f"no {such} offers any"
            return f"needs {amount_of(resource, need)}{beside}; {most}"
        short += [amount_of(resource, need)] * bool(sizes.min() < need)
    return f"needs {listed(short)}{beside}; none of the {len(case.rows)} nodes has all of that"


def _gpus_busy(case: _Case) -> str:
    table, demand = case.funnel.table, case.funnel.demand
    resource, _ = max(
        gpu_needs(demand),
        key=lambda each: int((column_of(table, table.unused, each[0], case.rows) < each[1]).sum()),
    )
    most = int(column_of(table, table.free, resource, case.rows).max())
    elsewhere = case.funnel.room_out_of_reach()
    best = "the best node" + " that it may use" * bool(
        elsewhere or case.funnel.has(Refusal.TOO_SMALL)
    )
    words = f"needs {gpus_of(demand, 'free')} on one node; {best} has {most}"
    total = int(column_of(table, table.free, resource, case.rows).sum())
    words += f", of {total} that are free on {len(case.rows)} nodes" * (total > most)
    return words + elsewhere


def _short_of(*resources: str) -> Callable[[_Case], str]:
    """Without resources, any that has no refusal of its own."""

    def sentence(case: _Case) -> str:
        table, demand = case.funnel.table, case.funnel.demand
        named = {CPU, MEMORY, PODS, *(name for name, _ in gpu_needs(demand))}
        asked = [
            r for r in demand.requests if r[0] in resources or not (resources or r[0] in named)
        ]
        resource, need = max(
            asked,
            key=lambda r: int((column_of(table, table.unused, r[0], case.rows) < r[1]).sum()),
        )
        beside = gpus_of(demand) and f" beside {gpus_of(demand)}"
        return f"needs {amount_of(resource, need)}{beside}; {case.best(resource)}"

    return sentence


def _not_enough_lent(case: _Case) -> str:
    table, demand = case.funnel.table, case.funnel.demand
    room, need = table.load.room(case.rows).clip(0), footprint(demand)
    for at, resource in enumerate(BATCH_RESOURCES):
        if resource in dict(demand.requests):
            room[:, at] = np.minimum(room[:, at], column_of(table, table.free, resource, case.rows))
    at = int((room < need).sum(axis=0).argmax())
    resource = (BATCH_CPU, BATCH_MEMORY)[at]
    most = figure(resource, int(room[room[:, at] < need[at], at].max(initial=0)))
    return f"needs {amount_of(resource, int(need[at]))}; {case.the_best} has {most} left to lend"


def _no_share(case: _Case) -> str:
    table, share = case.funnel.table, case.funnel.demand.share
    last = np.maximum(table.card_counts[case.rows] - 1, 0)
    units = table.card_rooms[case.rows, last].clip(0) * (table.card_counts[case.rows] > 0)
    sizes = np.maximum(table.memory_mib[case.rows], 1)
    most = f"{int((units // sizes).max()) // 1000 / 1000:g}"
    if share and share.mebibytes:
        most = figure(MEMORY, int(units.max()) // MILLION << 20)
    whole = int(table.free[case.rows, GPU_COLUMN].max())
    return (
        f"needs {gpus_of(case.funnel.demand)}; the best node has {counted(whole, 'whole GPU')}"
        f" free, and the emptiest shared GPU has {most} left"
    )


def _gpu_too_small(case: _Case) -> str:
    most = int(case.funnel.table.memory_mib[case.rows].max())
    size = f"has {figure(MEMORY, most << 20)}" if most else _UNSIZED
    return f"needs {gpus_of(case.funnel.demand)}; the largest GPU {size}"


def _not_selected(case: _Case) -> str:
    wishes, nodes = case.funnel.demand.constraints, case.every_node
    misses = Counter(
        f"{key}={value}"
        for node in nodes
        for key, value in wishes.selector
        if node.labels.get(key) != value
    )
    fatal = [label for label, number in misses.items() if number == len(nodes)]
    labels = fatal or [f"{key}={value}" for key, value in wishes.selector]
    wanted = [f"the label{'s' * (len(labels) > 1)} {listed(labels)}"] * bool(misses)
    wanted += ["its required node affinity"] * (wishes.required is not None and not fatal)
    large = " that are large enough" * case.funnel.has(Refusal.TOO_FEW_GPUS, Refusal.TOO_SMALL)
    return f"needs a node that matches {' and '.join(wanted)}; 0 of {len(case.rows)}{large} do"


def _tainted(case: _Case) -> str:
    wishes = case.funnel.demand.constraints
    found = Counter(taint for node in case.nodes for taint in hard_taints(wishes, node))
    taints = listed([taint_words(taint) for taint, _ in found.most_common()])
    return case.each(f"has a taint that it does not tolerate: {taints}", roomy=False)


def _held(case: _Case) -> str:
    ledgers = case.engine.index.ledgers
    holders = {each.pod.key for node in case.nodes for each in ledgers[node.name].holds.values()}
    return case.each(f"is held for {listed(sorted(holders))}")


def _port_taken(case: _Case) -> str:
    ports = listed([str(each.number) for each in case.funnel.demand.ports])
    return case.each(f"has a pod on host port {ports}")


def _breached(predicate: str) -> Callable[[_Case], str]:
    def sentence(case: _Case) -> str:
        telemetry, row, demand = case.engine.telemetry, int(case.rows[0]), case.funnel.demand
        breaches = [
            breach
            for monitor in monitors_of(case.engine, demand)
            for breach in breaches_of(
                monitor, telemetry.readings_for(monitor.policy, case.now), row
            )
        ]
        example = f": on {case.nodes[0].name}, {breaches[0]}" if breaches else ""
        return case.each(predicate.format(policy=demand.policy or "for GPU health") + example)

    return sentence


def _node_hot(case: _Case) -> str:
    load, rows = case.funnel.table.load, case.rows
    used = (load.service.values[rows] + load.arriving.values[rows]) / load.size.values[rows].clip(1)
    return case.each(
        f"is too loaded for a latency-critical pod, at {used.max(1).min():.0%} or more"
    )


def _outside_domain(case: _Case) -> str:
    gang = case.funnel.pod.gang
    levels = [each.required for each in gang.localities if each.required] if gang else []
    return case.each(f"is outside the {level_noun(levels[-1])} that its gang needs")


def _plain(predicate: str, *, roomy: bool = True) -> Callable[[_Case], str]:
    return lambda case: case.each(predicate, roomy=roomy)


_SENTENCES: dict[Refusal, Callable[[_Case], str]] = {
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
    Refusal.READINGS_AWAITED: _breached("awaits the first readings of the policy {policy}"),
    Refusal.NO_READING: _breached("has no current reading, so the policy {policy} blocks it"),
    Refusal.POLICY_VIOLATED: _breached("violates the policy {policy}"),
    Refusal.GPU_SICK: _breached("has a sick GPU"),
    Refusal.NODE_HOT: _node_hot,
    Refusal.OUTSIDE_DOMAIN: _outside_domain,
    Refusal.ANTI_AFFINITY: _plain("is ruled out by anti-affinity among its own pods"),
    Refusal.MODEL_USED_UP: _plain("has a model of GPU that its queue may have no more of"),
    Refusal.PLANNED_ELSEWHERE: _plain("was withheld by kube-scheduler"),
}
