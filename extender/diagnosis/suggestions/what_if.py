"""What-ifs: small changes to a job's pods, or to some nodes, that a trial can assume.

`search.py` tries each. A change to pods is made on copies. A change to nodes or volumes is made in
the real index, inside a context manager that always undoes it.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.diagnosis.funnel import CONFINING, Funnel
from extender.diagnosis.messages.nodes import taint_words
from extender.diagnosis.messages.words import level_noun, plural
from extender.diagnosis.result import Actor, Change
from extender.index.cluster import Index
from extender.index.node_load import expected_use
from extender.index.node_table import CAN_SHARE, GPU_COLUMN
from extender.kernels.fit import copies_that_fit
from extender.model.colocation import Qos
from extender.model.constraints import Toleration
from extender.model.gpu_health import withdrawn_uuids
from extender.model.node import Node, Taint
from extender.model.pod import Pod, PodShape, Strictness
from extender.model.refusal import Refusal
from extender.model.resources import BATCH_RESOURCES, CPU, GPU, MEMORY, amounts
from extender.model.telemetry import GPU_HEALTH
from extender.model.text import listed
from extender.placement.context import request_arrays
from extender.placement.node_affinity import CORDON, hard_taints
from extender.preemption.preemptor import Preemptor

_SELECTORS_TRIED = 16
"""A longer nodeSelector is only dropped whole, as each try evaluates every node again."""
_NODE_CONDITION_TAINT = "node.kubernetes.io/"
_KUBERNETES_OWN = (_NODE_CONDITION_TAINT, "node-role.kubernetes.io/")
"""Prefixes of taints that mark a fault or the control plane. Users should not tolerate those."""
_TAINTS_TRIED, _CAUSES_TRIED, _SPARE_NODES = 3, 4, 32
_BY_POLICY = (Refusal.READINGS_AWAITED, Refusal.NO_READING, Refusal.POLICY_VIOLATED)
_BY_LENDING = (
    *(Refusal.NO_USAGE, Refusal.UNDER_PRESSURE, Refusal.NOT_ENOUGH_LENT),
    Refusal.REPLICAS_MIXED,
)

Edit = Callable[[Pod], Pod]
_NodeRepair = Callable[[Index, Sequence[str]], AbstractContextManager[None]]


@dataclass(frozen=True)
class WhatIf:
    """A change, with the means to assume it: an edit of each pod, or a change to the cluster."""

    change: Change
    cures: tuple[Refusal, ...] = ()
    """If there are any, the change is tried alone only when a node has one of these refusals."""
    edit: Edit = lambda pod: pod
    repair: _NodeRepair | None = None
    """Applies to the nodes that are the change's targets. The change's text has a `{}` for them."""
    supply: Callable[[Index], AbstractContextManager[None]] | None = None
    """Gives all nodes something. The targets, and the `{}`, are those that the job would get."""
    checked: bool = True
    """False if the edit only comes close to what the change would do."""

    def assumed(self, index: Index) -> AbstractContextManager[None]:
        if self.supply:
            return self.supply(index)
        return self.repair(index, self.change.targets) if self.repair else nullcontext()

    def only_on(self, nodes: Sequence[str]) -> "WhatIf":
        return WhatIf(self.change._replace(targets=tuple(nodes)), self.cures, repair=self.repair)

    def worded_change(self, placed_on: Collection[str] = ()) -> Change:
        if not (self.repair or self.supply):
            return self.change
        targets = self.change.targets if self.repair else tuple(sorted(placed_on))
        nodes = f"{plural('node', len(targets))} {listed(targets)}"
        return self.change._replace(text=self.change.text.replace("{}", nodes), targets=targets)


def what_ifs(index: Index, job: Preemptor, funnel: Funnel) -> list[WhatIf]:
    """Return the what-ifs that have any bearing on the job, the owner's first."""
    return [
        *_relaxed_requirements(job),
        *_relaxed_node_constraints(index, funnel),
        *_class_changes(job),
        *_node_repairs(index, funnel, len(job.pods)),
    ]


def _with_shape(pod: Pod, **fields: object) -> Pod:
    return replace(pod, shape=replace(pod.shape, **fields))


def _with_inter_pod(pod: Pod, **fields: object) -> Pod:
    return replace(pod, inter_pod=pod.inter_pod and replace(pod.inter_pod, **fields))


def _relaxed_requirements(job: Preemptor) -> Iterator[WhatIf]:
    shapes = {pod.shape for pod in job.pods}
    if any(each.needs_links or each.needs_all_to_all for each in shapes):
        yield WhatIf(
            Change("prefer_nvlink", "set berth.dev/nvlink to preferred"),
            (Refusal.LINKS_UNKNOWN, Refusal.NOT_LINKED, Refusal.LINKS_UNCERTAIN)
            if len(job.pods) == 1
            else (),
            partial(_with_shape, nvlink=Strictness.PREFERRED),
        )
    if any(each.numa is Strictness.REQUIRED for each in shapes):
        change = Change("prefer_numa", "set berth.dev/numa to preferred")
        yield WhatIf(change, edit=partial(_with_shape, numa=Strictness.PREFERRED))
    topology_requests = (
        each for pod in job.pods if pod.gang for each in pod.gang.topology_requests
    )
    for label in sorted({each.required for each in topology_requests} - {""}):
        words = f"prefer one {level_noun(label)}, in place of requiring it"
        yield WhatIf(Change("prefer_topology", words, (label,)), edit=partial(_prefer_level, label))
    yield from _relaxed_inter_pod(job)
    if ports := sorted({str(port.number) for each in shapes for port in each.ports}):
        change = Change("drop_host_port", f"do without host port {listed(ports)}", tuple(ports))
        yield WhatIf(change, edit=partial(_with_shape, ports=()))


def _relaxed_inter_pod(job: Preemptor) -> Iterator[WhatIf]:
    constraints = {pod.inter_pod for pod in job.pods if pod.inter_pod}
    if any(each.spread for each in constraints):
        words = "set whenUnsatisfiable to ScheduleAnyway in its spread constraints"
        yield WhatIf(Change("drop_spread", words), edit=partial(_with_inter_pod, spread=()))
    if any(each.anti_affinity for each in constraints):
        change = Change("drop_anti_affinity", "make its pod anti-affinity preferred")
        yield WhatIf(change, edit=partial(_with_inter_pod, anti_affinity=()))
    if any(each.affinity for each in constraints):
        change = Change("drop_pod_affinity", "make its pod affinity preferred")
        yield WhatIf(change, edit=partial(_with_inter_pod, affinity=()))


def _prefer_level(label: str, pod: Pod) -> Pod:
    if pod.gang is None:
        return pod
    topology_requests = tuple(
        replace(each, required="", preferred=each.preferred or label)
        if each.required == label
        else each
        for each in pod.gang.topology_requests
    )
    return replace(pod, gang=replace(pod.gang, topology_requests=topology_requests))


def _relaxed_node_constraints(index: Index, funnel: Funnel) -> Iterator[WhatIf]:
    constraints, unselected = funnel.shape.constraints, (Refusal.NOT_SELECTED,)
    roomy = _with_room(funnel, funnel.rows)
    tainted = (node for row in roomy.tolist() if (node := index.table.nodes[row]) and node.taints)
    found = Counter(
        tuple(t for t in hard_taints(constraints, node) if not t.key.startswith(_KUBERNETES_OWN))
        for node in tainted
    )
    for taints in [each for each, _ in found.most_common() if each][:_TAINTS_TRIED]:
        names = tuple(map(taint_words, taints))
        change = Change("tolerate", f"tolerate the taint {listed(names)}", names)
        yield WhatIf(change, (Refusal.TAINTED,), partial(_tolerate, taints))
    if len(constraints.selector) > _SELECTORS_TRIED:
        change = Change("drop_selector", "drop its nodeSelector", tuple(dict(constraints.selector)))
        yield WhatIf(change, unselected, partial(_constrain, selector=()))
    else:
        for key, value in constraints.selector:
            change = Change("drop_selector", f"drop {key}={value} from its nodeSelector", (key,))
            yield WhatIf(change, unselected, partial(_unselect, key))
    if constraints.required is not None:
        change = Change("drop_node_affinity", "make its node affinity preferred")
        yield WhatIf(change, unselected, partial(_constrain, required=None))


def _tolerate(taints: Sequence[Taint], pod: Pod) -> Pod:
    more = (Toleration(each.key, "Equal", each.value, each.effect) for each in taints)
    return _constrain(pod, tolerations=(*pod.shape.constraints.tolerations, *more))


def _unselect(key: str, pod: Pod) -> Pod:
    kept = tuple(each for each in pod.shape.constraints.selector if each[0] != key)
    return _constrain(pod, selector=kept)


def _constrain(pod: Pod, **fields: object) -> Pod:
    return _with_shape(pod, constraints=replace(pod.shape.constraints, **fields))


def _class_changes(job: Preemptor) -> Iterator[WhatIf]:
    shapes = {pod.shape for pod in job.pods}
    if policy := max(each.policy for each in shapes):
        change = Change("drop_policy", f"run it without the telemetry policy {policy}", (policy,))
        yield WhatIf(change, _BY_POLICY, partial(_with_shape, policy=""))
    if any(each.qos.critical for each in shapes):
        change = Change("not_critical", "give it a class that is not latency-critical")
        yield WhatIf(change, (Refusal.NODE_HOT,), partial(_with_class, critical=False))
    if any(each.qos.batch for each in shapes):
        change = Change("not_batch", "request plain cpu and memory, and not as batch work")
        yield WhatIf(change, _BY_LENDING, _not_batch)
    elif any(each.has_gpus and not each.qos.shares_with_batch for each in shapes):
        change = Change("allow_batch", 'set berth.dev/allow-batch to "true"')
        yield WhatIf(
            change, (Refusal.REPLICAS_MIXED,), partial(_with_class, shares_with_batch=True)
        )


def _with_class(pod: Pod, **fields: bool) -> Pod:
    return _with_shape(pod, qos=replace(pod.shape.qos, **fields))


def _not_batch(pod: Pod) -> Pod:
    if not pod.shape.qos.batch:
        return pod
    kept = {name: amount for name, amount in pod.shape.requests if name not in BATCH_RESOURCES}
    plain = dict(zip((CPU, MEMORY), expected_use(pod.shape).tolist(), strict=True))
    return _with_shape(pod, requests=amounts(kept | plain), qos=Qos())


def _node_repairs(index: Index, funnel: Funnel, members: int) -> Iterator[WhatIf]:
    table, rows, shape = index.table, funnel.rows, funnel.shape

    def repair(
        action: str, words: str, refusal: Refusal, found: NDArray[np.int32], how: _NodeRepair
    ) -> Iterator[WhatIf]:
        chosen = _with_room(funnel, found)[: members + _SPARE_NODES]
        if names := tuple(index.node_names.names_of(chosen)):
            yield WhatIf(Change(action, words, names, by=Actor.OPERATOR), (refusal,), repair=how)

    closed = [node for row in rows[~table.open[rows]].tolist() if (node := table.nodes[row])]
    cordoned = index.node_names.rows_of(each.name for each in closed if each.cordoned)
    yield from repair("uncordon", "uncordon {}", Refusal.CORDONED, cordoned, _uncordon)
    down = index.node_names.rows_of(each.name for each in closed if each.down)
    yield from repair("make_ready", "bring back {}", Refusal.TAINTED, down, _make_ready)
    if shape.share:
        idle = rows[(table.flags[rows] & CAN_SHARE == 0) & (funnel.free[rows, GPU_COLUMN] > 0)]
        for cause, found in _by_cannot_share(index, idle):
            action = "allow_sharing" if cause else "run_agent"
            words = f"let {{}} share GPUs ({cause})" if cause else "run the agent on {}"
            yield from repair(action, words, Refusal.CANNOT_SHARE, found, _allow_sharing)
    unsafe, words = rows[table.unsafe[rows]], "repair the faulty GPUs of {}"
    yield from repair("repair_gpus", words, Refusal.GPU_UNSAFE, unsafe, _repair_gpus)
    short = [name for name in sorted(index.degraded_nodes) if _lacks_gpus(index.nodes[name], shape)]
    if names := tuple(short[: members + _SPARE_NODES]):
        change = Change("repair_gpus", "repair the withdrawn GPUs of {}", names, by=Actor.OPERATOR)
        yield WhatIf(change, repair=_offer_gpus)
    if shape.has_gpus and (health := table.policy_columns.get(GPU_HEALTH)):
        sick = rows[health.verdicts.values[rows] == Refusal.GPU_SICK]
        words = "cool or repair the GPUs of {}"
        yield from repair("cure_gpus", words, Refusal.GPU_SICK, sick, _with_healthy_gpus)


def _by_cannot_share(
    index: Index, rows: NDArray[np.int32]
) -> Iterator[tuple[str, NDArray[np.int32]]]:
    """Group nodes by why their agents refuse sharers, if they do. The largest group is first."""
    groups: dict[str, list[str]] = {}
    for name in index.node_names.names_of(rows):
        groups.setdefault(index.nodes[name].cannot_share, []).append(name)
    for cause in sorted(groups, key=lambda each: -len(groups[each]))[:_CAUSES_TRIED]:
        yield cause, index.node_names.rows_of(groups[cause])


def _lacks_gpus(node: Node, shape: PodShape) -> bool:
    """Say whether the node could take the pod, if kubelet had not withdrawn GPUs."""
    is_large = 0 < shape.gpu_count <= len(node.gpu_devices) - node.excluded_gpus
    has_withdrawn = len(withdrawn_uuids(node)) > node.excluded_gpus
    return is_large and has_withdrawn and shape.constraints.selects(node)


def _with_room(funnel: Funnel, rows: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return the rows that are large enough: those that the pod may use first, then by room."""
    table, verdicts = funnel.table, np.zeros(len(funnel.table.open), np.uint8)
    verdicts[funnel.rows] = funnel.verdicts
    rows = rows[~np.isin(verdicts[rows], (Refusal.TOO_FEW_GPUS, Refusal.TOO_SMALL))]
    copies = copies_that_fit(rows, table.free, *request_arrays(table, funnel.shape))
    is_ruled_out = np.isin(verdicts[rows], (Refusal.NOT_SELECTED, *CONFINING))
    return np.asarray(rows[np.lexsort((-copies, is_ruled_out))])


def _node_repair(edit: Callable[[Node], Node]) -> _NodeRepair:
    """Turn an edit of one node into a repair, which lasts as long as its `with` block."""

    @contextmanager
    def repair(index: Index, names: Sequence[str]) -> Iterator[None]:
        before = [index.nodes[name] for name in names]
        try:
            for node in before:
                index.put_node(edit(node))
            yield
        finally:
            for node in before:
                index.put_node(node)

    return repair


@contextmanager
def _with_healthy_gpus(index: Index, names: Sequence[str]) -> Iterator[None]:
    rows = index.node_names.rows_of(names)
    verdicts = index.table.policy_columns[GPU_HEALTH].verdicts.values
    before, verdicts[rows] = verdicts[rows], 0
    index.table.touch(rows)
    try:
        yield
    finally:
        verdicts[rows] = before
        index.table.touch(rows)


@_node_repair
def _uncordon(node: Node) -> Node:
    return replace(
        node, cordoned=False, taints=tuple(t for t in node.taints if t.key != CORDON.key)
    )


@_node_repair
def _make_ready(node: Node) -> Node:
    kept = (
        t for t in node.taints if t.key == CORDON.key or not t.key.startswith(_NODE_CONDITION_TAINT)
    )
    return replace(node, down=False, taints=tuple(kept))


@_node_repair
def _allow_sharing(node: Node) -> Node:
    return replace(node, can_share=node.kind.has_whole_gpus)


@_node_repair
def _repair_gpus(node: Node) -> Node:
    return replace(node, gpu_devices=tuple(gpu._replace(error="") for gpu in node.gpu_devices))


@_node_repair
def _offer_gpus(node: Node) -> Node:
    """Offer as many GPUs as the node's capacity has. Which ones are excluded is a guess."""
    gpus, capacity = list(node.gpu_devices), len(node.gpu_devices) - node.excluded_gpus
    for number in [n for n, gpu in enumerate(gpus) if not gpu.offered][node.excluded_gpus :]:
        gpus[number] = gpus[number]._replace(offered=True, error="")
    return replace(node, gpu_devices=tuple(gpus), allocatable=node.allocatable | {GPU: capacity})
