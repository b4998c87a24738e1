"""One sentence, with figures, on the refusal that took a pod's last nodes.

`shortage.py` calls this when the funnel ends with no node left.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.diagnosis.funnel import CONFINING, Funnel, column_of, gpu_needs, other_needs
from extender.diagnosis.messages.cluster_rules import PARTICULARS
from extender.diagnosis.messages.words import (
    amount_of,
    counted,
    figure,
    gpus_of,
    level_noun,
    plural,
)
from extender.engine.missing_metrics import policy_states_of
from extender.index.node_load import expected_use
from extender.index.node_table import GPU_COLUMN, MILLI_COLUMN
from extender.model.gpus import MILLION
from extender.model.node import Node, Taint
from extender.model.refusal import Refusal
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, BATCH_RESOURCES, CPU, MEMORY, PODS
from extender.model.text import listed
from extender.placement.node_affinity import hard_taints
from extender.state.state import SchedulerState
from extender.telemetry.status import describe_violations

_NODES_READ = 200
_OF_OTHER_NAMESPACES = (
    ", apart from GPUs that other namespaces use. It may share those only if the driver limits its"
    " GPU memory and theirs"
)
_UNSIZED = "has an unknown size, which the agent or the label nvidia.com/gpu.memory would give"


class _RefusedNodes(NamedTuple):
    """The nodes that a funnel lost to one refusal. There is at least one."""

    state: SchedulerState
    funnel: Funnel
    rows: NDArray[np.int32]
    now: float

    @property
    def sample(self) -> list[Node]:
        return self.all_nodes[:_NODES_READ]

    @property
    def all_nodes(self) -> list[Node]:
        nodes = self.funnel.table.nodes
        return [node for row in self.rows.tolist() if (node := nodes[row])]

    def each(self, predicate: str, *, roomy: bool = True) -> str:
        """Return a sentence that names the nodes and ends with what is true of each."""
        gpus, number = gpus_of(self.funnel.shape), len(self.rows)
        which = "with room for it" if roomy else "that could take it"
        names = listed(self.state.index.node_names.names_of(self.rows))
        who = f"the 1 node {which}" if number == 1 else f"each of the {number} nodes {which}"
        return f"needs {gpus or 'a node'}; {who} ({names}) {predicate}"

    def amounts(self, matrix: NDArray[np.int64], resource: str) -> NDArray[np.int64]:
        """Return each node's amount of a resource in one of the node table's matrices."""
        return column_of(self.funnel.table, matrix, resource, self.rows)

    def scarcest(self, requests: list[tuple[str, int]]) -> tuple[str, int]:
        """Return the request that the most nodes cannot meet, even without their holds."""
        free = self.funnel.table.free_of_bound
        return max(requests, key=lambda each: int((self.amounts(free, each[0]) < each[1]).sum()))

    @property
    def the_best(self) -> str:
        if len(self.rows) == 1:
            return f"the 1 node that would otherwise do ({self.sample[0].name})"
        return f"the best of the {len(self.rows)} nodes that would otherwise do"


def node_refusal_sentence(
    state: SchedulerState, funnel: Funnel, refusal: Refusal, now: float
) -> str:
    refused = _RefusedNodes(state, funnel, funnel.lost_to(refusal), now)
    if refusal in _SENTENCES:
        return _SENTENCES[refusal](refused)
    sentence = refused.each(
        refusal.explanation, roomy=refusal.has_room and refusal is not Refusal.CLAIM_IN_USE
    )
    if refusal in PARTICULARS:
        sentence += f": {PARTICULARS[refusal](state, funnel)}"
    return sentence


def taint_words(taint: Taint) -> str:
    """Format a taint as kubectl does."""
    if taint.value:
        return f"{taint.key}={taint.value}:{taint.effect}"
    return f"{taint.key}:{taint.effect}"


def _beside_gpus(refused: _RefusedNodes) -> str:
    gpus = gpus_of(refused.funnel.shape)
    return f" as well as {gpus}" if gpus else ""


def _too_few_gpus(refused: _RefusedNodes) -> str:
    table, shape = refused.funnel.table, refused.funnel.shape
    sizes = (
        (need, int(refused.amounts(table.capacity, resource).max()))
        for resource, need in gpu_needs(shape)
    )
    most = min(sizes, key=lambda pair: pair[1] - pair[0])[1]
    return f"needs {gpus_of(shape)} on one node; the largest node has {most}"


def _no_devices(refused: _RefusedNodes) -> str:
    claims = refused.funnel.shape.claims
    if claims is None:
        why = "has its GPUs through DRA, and no DeviceClass for them has the"
        return refused.each(f"{why} extendedResourceName nvidia.com/gpu", roomy=False)
    if claims.shared:
        why = f"lacks the devices of the allocated ResourceClaim {claims.shared[0]}"
        return refused.each(f"{why}, or those are not all that it requires", roomy=False)
    return refused.each("has too few DRA devices that its ResourceClaims select", roomy=False)


def _too_small(refused: _RefusedNodes) -> str:
    funnel, beside, short = refused.funnel, _beside_gpus(refused), []
    for resource, need in other_needs(funnel.shape):
        sizes = refused.amounts(funnel.table.capacity, resource)
        if sizes.max() < need:
            such = "node with enough GPUs" if funnel.has(Refusal.TOO_FEW_GPUS) else "node"
            if sizes.any():
                most = f"the largest {such} has {figure(resource, int(sizes.max()))}"
            else:
                most = f"no {such} offers any"
            return f"needs {amount_of(resource, need)}{beside}; {most}"
        if sizes.min() < need:
            short.append(amount_of(resource, need))
    return f"needs {listed(short)}{beside}; no node has all of that"


def _gpus_busy(refused: _RefusedNodes) -> str:
    funnel = refused.funnel
    resource, _ = refused.scarcest(gpu_needs(funnel.shape))
    free = refused.amounts(funnel.free, resource)
    most, total = int(free.max()), int(free.sum())
    elsewhere = funnel.excluded_room_clause()
    best = "the best node"
    if elsewhere or funnel.has(Refusal.TOO_SMALL, *CONFINING):
        best += " that it may use"
    words = f"needs {gpus_of(funnel.shape, 'free')} on one node; {best} has {most}"
    if total > most:
        words += f" ({total} are free in all, on {np.count_nonzero(free)} nodes)"
    return words + elsewhere


def _not_enough_cpu(refused: _RefusedNodes) -> str:
    return _short_of(refused, lambda resource: resource == CPU)


def _not_enough_memory(refused: _RefusedNodes) -> str:
    return _short_of(refused, lambda resource: resource == MEMORY)


def _not_enough_other(refused: _RefusedNodes) -> str:
    with_own_refusal = {CPU, MEMORY, PODS, *dict(gpu_needs(refused.funnel.shape))}
    return _short_of(refused, lambda resource: resource not in with_own_refusal)


def _short_of(refused: _RefusedNodes, is_meant: Callable[[str], bool]) -> str:
    requests = [each for each in refused.funnel.shape.requests if is_meant(each[0])]
    resource, need = refused.scarcest(requests)
    most = figure(resource, int(refused.amounts(refused.funnel.table.free, resource).max()))
    needs = amount_of(resource, need) + _beside_gpus(refused)
    return f"needs {needs}; {refused.the_best} has {most} free"


def _not_enough_lent(refused: _RefusedNodes) -> str:
    table, shape = refused.funnel.table, refused.funnel.shape
    room, need = table.load.room(shape, refused.rows).clip(0), expected_use(shape)
    for at, resource in enumerate(BATCH_RESOURCES):
        if resource in dict(shape.requests):
            room[:, at] = np.minimum(room[:, at], refused.amounts(table.free, resource))
    at = int((room < need).sum(axis=0).argmax())
    resource = (BATCH_CPU, BATCH_MEMORY)[at]
    most = figure(resource, int(room[room[:, at] < need[at], at].max(initial=0)))
    return f"needs {amount_of(resource, int(need[at]))}; {refused.the_best} has {most} left to lend"


def _no_share(refused: _RefusedNodes) -> str:
    table, share = refused.funnel.table, refused.funnel.shape.share
    free = refused.funnel.free[refused.rows]
    rooms = table.shared_free_units[refused.rows].clip(0)
    rooms *= np.arange(rooms.shape[1]) < table.shared_counts[refused.rows, None]
    rooms *= free[:, MILLI_COLUMN, None] > 0
    units = (rooms * ~table.foreign_gpus(refused.funnel.shape, refused.rows)).max(axis=1)
    sizes = np.maximum(table.memory_mib[refused.rows], 1)
    most = f"{int((units // sizes).max()) // 1000 / 1000:g}"
    if share and share.mebibytes:
        most = figure(MEMORY, int(units.max()) // MILLION << 20)
    whole = int(free[:, GPU_COLUMN].max())
    words = (
        f"needs {gpus_of(refused.funnel.shape)}; the best node has {counted(whole, 'whole GPU')}"
        f" free, and the emptiest shared GPU has {most} left"
    )
    return words + _OF_OTHER_NAMESPACES if rooms.max() > units.max() else words


def _gpu_too_small(refused: _RefusedNodes) -> str:
    most = int(refused.funnel.table.memory_mib[refused.rows].max())
    size = f"has {figure(MEMORY, most << 20)}" if most else _UNSIZED
    return f"needs {gpus_of(refused.funnel.shape)}; the largest GPU {size}"


def _not_selected(refused: _RefusedNodes) -> str:
    constraints, nodes = refused.funnel.shape.constraints, refused.all_nodes
    misses = Counter(
        f"{key}={value}"
        for node in nodes
        for key, value in constraints.selector
        if node.labels.get(key) != value
    )
    on_no_node = [label for label, number in misses.items() if number == len(nodes)]
    labels = on_no_node or [f"{key}={value}" for key, value in constraints.selector]
    wanted, large = [], ""
    if misses:
        wanted.append(f"the {plural('label', len(labels))} {listed(labels)}")
    if constraints.required is not None and not on_no_node:
        wanted.append("its required node affinity")
    if refused.funnel.has(Refusal.TOO_FEW_GPUS, Refusal.TOO_SMALL):
        large = " that is large enough"
    return f"needs a node that matches {' and '.join(wanted)}; no node{large} does"


def _tainted(refused: _RefusedNodes) -> str:
    constraints = refused.funnel.shape.constraints
    found = Counter(taint for node in refused.sample for taint in hard_taints(constraints, node))
    taints = listed([taint_words(taint) for taint, _ in found.most_common()])
    return refused.each(f"{Refusal.TAINTED.explanation}: {taints}", roomy=False)


def _held(refused: _RefusedNodes) -> str:
    node_infos = refused.state.index.node_infos
    pods = {
        each.pod.key for node in refused.sample for each in node_infos[node.name].holds.values()
    }
    return refused.each(f"is held for {listed(sorted(pods))}")


def _port_taken(refused: _RefusedNodes) -> str:
    ports = listed([str(each.number) for each in refused.funnel.shape.ports])
    return refused.each(f"has a pod on host port {ports}")


def _violating(predicate: str) -> Callable[[_RefusedNodes], str]:
    def sentence(refused: _RefusedNodes) -> str:
        telemetry, shape = refused.state.telemetry, refused.funnel.shape
        row = int(refused.rows[0])
        violations = [
            violation
            for policy_state in policy_states_of(refused.state, shape)
            for violation in describe_violations(
                policy_state, telemetry.readings_for(policy_state.policy, refused.now), row
            )
        ]
        example = f": on {refused.sample[0].name}, {violations[0]}" if violations else ""
        return refused.each(predicate.format(policy=shape.policy or "for GPU health") + example)

    return sentence


def _cannot_share(refused: _RefusedNodes) -> str:
    causes = (f": on {n.name}, {n.cannot_share}" for n in refused.sample if n.cannot_share)
    if example := next(causes, ""):
        return refused.each(f"cannot share its GPUs{example}", roomy=False)
    return refused.each(Refusal.CANNOT_SHARE.explanation, roomy=False)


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


_SENTENCES: dict[Refusal, Callable[[_RefusedNodes], str]] = {
    Refusal.TOO_FEW_GPUS: _too_few_gpus,
    Refusal.TOO_SMALL: _too_small,
    Refusal.NO_DEVICES: _no_devices,
    Refusal.NOT_SELECTED: _not_selected,
    Refusal.TAINTED: _tainted,
    Refusal.CANNOT_SHARE: _cannot_share,
    Refusal.GPU_TOO_SMALL: _gpu_too_small,
    Refusal.GPUS_BUSY: _gpus_busy,
    Refusal.NOT_ENOUGH_LENT: _not_enough_lent,
    Refusal.NOT_ENOUGH_CPU: _not_enough_cpu,
    Refusal.NOT_ENOUGH_MEMORY: _not_enough_memory,
    Refusal.NOT_ENOUGH_OTHER: _not_enough_other,
    Refusal.NO_SHARE: _no_share,
    Refusal.OTHER_NAMESPACE: _no_share,
    Refusal.HELD: _held,
    Refusal.PORT_TAKEN: _port_taken,
    Refusal.READINGS_AWAITED: _violating("awaits the first readings of the policy {policy}"),
    Refusal.NO_READING: _violating("has no current reading, so the policy {policy} blocks it"),
    Refusal.POLICY_VIOLATED: _violating("violates the policy {policy}"),
    Refusal.GPU_SICK: _violating(Refusal.GPU_SICK.explanation),
    Refusal.NODE_HOT: _node_hot,
    Refusal.OUTSIDE_DOMAIN: _outside_domain,
}
