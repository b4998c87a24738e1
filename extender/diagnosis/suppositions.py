"""Small changes to a job's wishes, or to some nodes, that a trial can suppose."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.diagnosis.findings import Change
from extender.diagnosis.funnel import Funnel
from extender.diagnosis.node_causes import taint_words
from extender.diagnosis.words import level_noun, listed
from extender.eviction.jobs import Job
from extender.index.cluster import Index
from extender.index.load import footprint
from extender.index.table import CAN_SHARE, GPU_COLUMN
from extender.kernels.fit import copies_that_fit
from extender.model.colocation import Qos
from extender.model.constraints import Toleration
from extender.model.node import Node, Taint
from extender.model.pod import Need, Pod
from extender.model.refusal import Refusal
from extender.model.resources import BATCH_RESOURCES, CPU, MEMORY, amounts
from extender.model.telemetry import GPU_HEALTH
from extender.placement.candidates import request_arrays
from extender.placement.matching import CORDON, hard_taints

_SELECTORS_TRIED = 16
"""Each label that is dropped by itself has every node judged again."""
_KUBERNETES_OWN = ("node.kubernetes.io/", "node-role.kubernetes.io/")
"""Such a taint tells of a fault or of the control plane. Tolerating it is no advice to give."""
_TAINTS_TRIED, _SPARE_NODES = 3, 32
_BY_POLICY = (Refusal.READINGS_AWAITED, Refusal.NO_READING, Refusal.POLICY_VIOLATED)
_BY_LENDING = (
    *(Refusal.NO_USAGE, Refusal.UNDER_PRESSURE, Refusal.NOT_ENOUGH_LENT),
    Refusal.REPLICAS_MIXED,
)

Edit = Callable[[Pod], Pod]
_Mend = Callable[[Index, Sequence[str]], AbstractContextManager[None]]


@dataclass(frozen=True)
class Supposition:
    change: Change
    cures: tuple[Refusal, ...] = ()
    """It is worth a try by itself only if some node is lost to one of these. Empty for always."""
    edit: Edit = lambda pod: pod
    mend: _Mend | None = None
    """For a change to the nodes that are its targets. Its text has a `{}` for them."""

    def assumed(self, index: Index) -> AbstractContextManager[None]:
        return self.mend(index, self.change.targets) if self.mend else nullcontext()

    def only_on(self, nodes: Sequence[str]) -> "Supposition":
        return Supposition(self.change._replace(targets=tuple(nodes)), self.cures, mend=self.mend)

    @property
    def told(self) -> Change:
        change = self.change
        nodes = f"node{'s' * (len(change.targets) > 1)} {listed(change.targets)}"
        return change._replace(text=change.text.format(nodes)) if self.mend else change


def suppositions(index: Index, job: Job, funnel: Funnel) -> list[Supposition]:
    """Return those that have any bearing on the job, the least disturbing first."""
    repairs = _repairs(index, funnel, len(job.pods))
    return [*repairs, *_wishes(job), *_constraints(index, funnel), *_classes(job)]


def with_demand(pod: Pod, **fields: object) -> Pod:
    return replace(pod, demand=replace(pod.demand, **fields))


def _wishes(job: Job) -> Iterator[Supposition]:
    demands = {pod.demand for pod in job.pods}
    if any(each.needs_links or each.needs_mesh for each in demands):
        yield Supposition(
            Change("prefer_nvlink", "set berth.dev/nvlink to preferred"),
            (Refusal.LINKS_UNKNOWN, Refusal.NOT_LINKED) * (len(job.pods) == 1),
            partial(with_demand, nvlink=Need.PREFERRED),
        )
    if any(each.numa is Need.REQUIRED for each in demands):
        change = Change("prefer_numa", "set berth.dev/numa to preferred")
        yield Supposition(change, edit=partial(with_demand, numa=Need.PREFERRED))
    localities = (each for pod in job.pods if pod.gang for each in pod.gang.localities)
    for label in sorted({each.required for each in localities} - {""}):
        words = f"prefer one {level_noun(label)}, in place of requiring it"
        yield Supposition(Change("prefer_topology", words, (label,)), edit=partial(_loosen, label))
    if len(job.pods) + len(job.company.placed) > 1 and any(pod.aversions for pod in job.pods):
        change = Change("drop_anti_affinity", "make its pod anti-affinity preferred")
        yield Supposition(change, edit=lambda pod: replace(pod, aversions=()))
    if ports := sorted({str(port.number) for each in demands for port in each.ports}):
        change = Change("drop_host_port", f"do without host port {listed(ports)}", tuple(ports))
        yield Supposition(change, edit=partial(with_demand, ports=()))


def _loosen(label: str, pod: Pod) -> Pod:
    if pod.gang is None:
        return pod
    localities = tuple(
        replace(each, required="", preferred=each.preferred or label)
        if each.required == label
        else each
        for each in pod.gang.localities
    )
    return replace(pod, gang=replace(pod.gang, localities=localities))


def _constraints(index: Index, funnel: Funnel) -> Iterator[Supposition]:
    wishes, unselected = funnel.demand.constraints, (Refusal.NOT_SELECTED,)
    roomy = _with_room(funnel, funnel.rows)
    tainted = (node for row in roomy.tolist() if (node := index.table.nodes[row]) and node.taints)
    found = Counter(
        tuple(t for t in hard_taints(wishes, node) if not t.key.startswith(_KUBERNETES_OWN))
        for node in tainted
    )
    for taints in [each for each, _ in found.most_common() if each][:_TAINTS_TRIED]:
        names = tuple(map(taint_words, taints))
        change = Change("tolerate", f"tolerate the taint {listed(names)}", names)
        yield Supposition(change, (Refusal.TAINTED,), partial(_tolerate, taints))
    if len(wishes.selector) > _SELECTORS_TRIED:
        change = Change("drop_selector", "drop its nodeSelector", tuple(dict(wishes.selector)))
        yield Supposition(change, unselected, partial(_constrain, selector=()))
    else:
        for key, value in wishes.selector:
            change = Change("drop_selector", f"drop {key}={value} from its nodeSelector", (key,))
            yield Supposition(change, unselected, partial(_unselect, key))
    if wishes.required is not None:
        change = Change("drop_node_affinity", "make its node affinity preferred")
        yield Supposition(change, unselected, partial(_constrain, required=None))


def _tolerate(taints: Sequence[Taint], pod: Pod) -> Pod:
    more = (Toleration(each.key, "Equal", each.value, each.effect) for each in taints)
    return _constrain(pod, tolerations=(*pod.demand.constraints.tolerations, *more))


def _unselect(key: str, pod: Pod) -> Pod:
    kept = tuple(each for each in pod.demand.constraints.selector if each[0] != key)
    return _constrain(pod, selector=kept)


def _constrain(pod: Pod, **fields: object) -> Pod:
    return with_demand(pod, constraints=replace(pod.demand.constraints, **fields))


def _classes(job: Job) -> Iterator[Supposition]:
    demands = {pod.demand for pod in job.pods}
    if policy := max(each.policy for each in demands):
        change = Change("drop_policy", f"run it without the telemetry policy {policy}", (policy,))
        yield Supposition(change, _BY_POLICY, partial(with_demand, policy=""))
    if any(each.qos.critical for each in demands):
        change = Change("not_critical", "give it a class that is not latency-critical")
        yield Supposition(change, (Refusal.NODE_HOT,), partial(_with_class, critical=False))
    if any(each.qos.batch for each in demands):
        change = Change("not_batch", "request plain cpu and memory, and not as batch work")
        yield Supposition(change, _BY_LENDING, _not_batch)
    elif any(each.has_gpus and not each.qos.mingles for each in demands):
        change = Change("allow_batch", 'set berth.dev/allow-batch to "true"')
        yield Supposition(change, (Refusal.REPLICAS_MIXED,), partial(_with_class, mingles=True))


def _with_class(pod: Pod, **fields: bool) -> Pod:
    return with_demand(pod, qos=replace(pod.demand.qos, **fields))


def _not_batch(pod: Pod) -> Pod:
    if not pod.demand.qos.batch:
        return pod
    kept = {name: amount for name, amount in pod.demand.requests if name not in BATCH_RESOURCES}
    plain = dict(zip((CPU, MEMORY), footprint(pod.demand).tolist(), strict=True))
    return with_demand(pod, requests=amounts(kept | plain), qos=Qos())


def _repairs(index: Index, funnel: Funnel, members: int) -> Iterator[Supposition]:
    table, rows, demand = index.table, funnel.rows, funnel.demand
    shut = [table.nodes[row] for row in rows[~table.open[rows]].tolist()]
    cordoned = index.directory.rows_of(each.name for each in shut if each and each.cordoned)
    down = index.directory.rows_of(each.name for each in shut if each and each.down)
    mute = rows[(table.traits[rows] & CAN_SHARE == 0) & (table.free[rows, GPU_COLUMN] > 0)]
    health = table.advice.get(GPU_HEALTH) if demand.has_gpus else None
    sick = rows[health.verdicts.values[rows] == Refusal.GPU_SICK] if health else rows[:0]
    mute, unsafe = mute if demand.share else rows[:0], rows[table.unsafe[rows]]
    repairs: list[tuple[str, str, Refusal, NDArray[np.int32], _Mend]] = [
        ("uncordon", "uncordon {}", Refusal.CORDONED, cordoned, partial(_with_nodes, _uncordoned)),
        ("make_ready", "bring back {}", Refusal.TAINTED, down, partial(_with_nodes, _ready)),
        (
            "run_agent",
            "run the agent on {}",
            Refusal.CANNOT_SHARE,
            mute,
            partial(_with_nodes, _watched),
        ),
        (
            "repair_gpus",
            "repair the faulty GPUs of {}",
            Refusal.GPU_UNSAFE,
            unsafe,
            partial(_with_nodes, _sound),
        ),
        ("cure_gpus", "cool or repair the GPUs of {}", Refusal.GPU_SICK, sick, _healthy),
    ]
    for action, words, refusal, found, mend in repairs:
        chosen = _with_room(funnel, found)[: members + _SPARE_NODES]
        if names := tuple(index.directory.names_of(chosen)):
            yield Supposition(Change(action, words, names), (refusal,), mend=mend)


def _with_room(funnel: Funnel, rows: NDArray[np.int32]) -> NDArray[np.int32]:
    """Keep those that are large enough: the roomiest first, and before all those it selects."""
    table, verdicts = funnel.table, np.zeros(len(funnel.table.open), np.uint8)
    verdicts[funnel.rows] = funnel.verdicts
    rows = rows[~np.isin(verdicts[rows], (Refusal.TOO_FEW_GPUS, Refusal.TOO_SMALL))]
    copies = copies_that_fit(rows, table.free, *request_arrays(table, funnel.demand))
    return np.asarray(rows[np.lexsort((-copies, verdicts[rows] == Refusal.NOT_SELECTED))])


@contextmanager
def _with_nodes(mend: Callable[[Node], Node], index: Index, names: Sequence[str]) -> Iterator[None]:
    before = [index.nodes[name] for name in names]
    try:
        for node in before:
            index.put_node(mend(node))
        yield
    finally:
        for node in before:
            index.put_node(node)


@contextmanager
def _healthy(index: Index, names: Sequence[str]) -> Iterator[None]:
    rows, verdicts = index.directory.rows_of(names), index.table.advice[GPU_HEALTH].verdicts.values
    before, verdicts[rows] = verdicts[rows], 0
    index.table.touch(rows)
    try:
        yield
    finally:
        verdicts[rows] = before
        index.table.touch(rows)


def _uncordoned(node: Node) -> Node:
    return replace(
        node, cordoned=False, taints=tuple(t for t in node.taints if t.key != CORDON.key)
    )


def _ready(node: Node) -> Node:
    kept = (
        t for t in node.taints if t.key == CORDON.key or not t.key.startswith(_KUBERNETES_OWN[0])
    )
    return replace(node, down=False, taints=tuple(kept))


def _watched(node: Node) -> Node:
    return replace(node, can_share=node.kind.has_whole_cards)


def _sound(node: Node) -> Node:
    return replace(node, cards=tuple(card._replace(fault="") for card in node.cards))
