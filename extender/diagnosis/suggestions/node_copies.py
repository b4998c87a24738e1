"""Find new nodes that would start a job, by trying it on copies of the nodes that exist.

A *pool* is the nodes of one instance type, in one domain of each level that confines the job. It is
as near as labels come to an autoscaler's node group. The index is left as it was found.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from msgspec.structs import replace

from extender.diagnosis.attempts import NoRoom, shortfall_of
from extender.diagnosis.messages.labels import is_node_level
from extender.index.node_info import NodeInfo
from extender.kernels.fit import copies_that_fit
from extender.model.node import HOSTNAME, Node
from extender.model.pod import Pod, PodShape
from extender.model.resources import CPU, MEMORY, PODS
from extender.model.scale_up import NewNodes
from extender.placement.context import request_arrays
from extender.placement.gang.pod_sets import Peers
from extender.placement.key import PlacementKey, members_of, topology_requests_of
from extender.preemption.preemptor import Preemptor
from extender.state.state import SchedulerState

_INSTANCE_TYPE, _ZONE = "node.kubernetes.io/instance-type", "topology.kubernetes.io/zone"
_POOLS_TRIED = 4

_Labels = tuple[tuple[str, str], ...]


def fits_by_stock_rules(state: SchedulerState, job: Preemptor) -> bool:
    """Say whether the job would have room without Berth's rules, so that no autoscaler acts."""
    pods = [
        (replace(pod, shape=_stock_shape(pod.shape), gang=None), key.withheld)
        for pod, key in job.members
    ]
    members = members_of(state.index, pods)
    with state.index.trial() as trial:
        return state.planner.without_queues().place(members, Peers(), trial) is None


def find_new_nodes(state: SchedulerState, no_room: NoRoom, attempt: int) -> NewNodes | None:
    """Return the fewest nodes of one pool with which the job fits, if there are such nodes.

    The first attempt begins with the pool that has the most room, and each later one with the next.
    """
    job, key = no_room.job, no_room.shortfall.key
    example = job.example(key)
    pools = _pools(state, job, example, key)
    usable = list(_with_templates(state, key.shape, pools))
    start = attempt % max(len(usable), 1)
    for labels, template in (usable[start:] + usable[:start])[:_POOLS_TRIED]:
        if number := _fewest_copies(state, job, template):
            return NewNodes(number, labels, example, _hosts_with_room(state, key.shape, labels))
    return None


def _stock_shape(shape: PodShape) -> PodShape:
    return PodShape(shape.requests, constraints=shape.constraints, ports=shape.ports)


def _confining_levels(pod: Pod, key: PlacementKey) -> set[str]:
    levels = {_ZONE} if key.volumes else set()
    for request in topology_requests_of(pod, key):
        if request.required in request.levels:
            levels.update(request.levels[: request.levels.index(request.required)])
        levels.add(request.required)
    if key.relations:
        own = key.relations.own
        levels.update(term.level for term in own.affinity)
        apart = {each.level for each in own.spread} | {term.level for term in own.anti_affinity}
        levels.update(level for level in apart if not is_node_level(level))
    return levels - {""}


def _pools(
    state: SchedulerState, job: Preemptor, pod: Pod, key: PlacementKey
) -> dict[_Labels, list[NodeInfo]]:
    """Group the nodes that could run the pod. Pools with members of its gang, or room, lead."""
    table, levels = state.index.table, _confining_levels(pod, key)
    if any(map(is_node_level, levels)):
        return {}
    rows = state.planner.eligible_rows(key._replace(shape=_stock_shape(key.shape)))
    rows = rows[copies_that_fit(rows, table.capacity, *request_arrays(table, key.shape)) > 0]
    names, peers = sorted({_INSTANCE_TYPE, *levels}), {node for _, node in job.peers.placed}
    pools, room, anchored = dict[_Labels, list[NodeInfo]](), Counter[_Labels](), set()
    for row, places in zip(rows.tolist(), state.planner.room(key, rows).places, strict=True):
        if node := table.nodes[row]:
            labels = tuple((name, node.labels[name]) for name in names if name in node.labels)
            pools.setdefault(labels, []).append(table.node_infos[row])
            room[labels] += int(places)
            if node.name in peers:
                anchored.add(labels)
    order = sorted(pools, key=lambda labels: (labels not in anchored, -room[labels], labels))
    required = levels - {_ZONE}
    return {labels: pools[labels] for labels in order if required <= dict(labels).keys()}


def _with_templates(
    state: SchedulerState, shape: PodShape, pools: dict[_Labels, list[NodeInfo]]
) -> Iterator[tuple[_Labels, Node]]:
    """Yield each pool with the worst node that it may add, unless the shape cannot use that one."""
    room: dict[object, int] = {}
    for labels, node_infos in pools.items():
        by_hardware = {_hardware(each.node): (each.node, each) for each in node_infos if each.node}
        for hardware in by_hardware.keys() - room.keys():
            with _copies(state, _template(*by_hardware[hardware])) as set_number:
                names = set_number(1)
                rows = state.index.node_names.rows_of(names)
                room[hardware] = state.planner.room(PlacementKey(shape), rows).total
        if room[worst := min(by_hardware, key=room.__getitem__)]:
            yield labels, _template(*by_hardware[worst])


def _hardware(node: Node) -> object:
    numa = node.zones and (node.zones.policy, node.zones.cpu, node.zones.gpu_masks)
    return (
        node.kind,
        node.gpus,
        node.gpu_links,
        node.all_to_all_nvlink,
        numa,
        node.dra and node.dra.layout,
    )


def _template(node: Node, node_info: NodeInfo) -> Node:
    """Return the node as it would be when new: healthy, and with only its DaemonSets' pods."""
    allocatable, pods = dict(node.allocatable), (a.pod for a in node_info.allocations.values())
    daemons = (pod for pod in pods if pod.traits.per_node and not pod.is_holder_pod)
    for name, amount in (request for pod in daemons for request in pod.shape.requests):
        if name in (CPU, MEMORY, PODS):
            allocatable[name] = max(allocatable.get(name, 0) - amount, 0)
    devices = tuple(gpu._replace(error="") for gpu in node.gpu_devices)
    return replace(
        node,
        allocatable=allocatable,
        gpu_devices=devices,
        dra=node.dra and replace(node.dra, claims={}),
        observed={},
        zone_availability=None,
    )


@contextmanager
def _copies(state: SchedulerState, template: Node) -> Iterator[Callable[[int], list[str]]]:
    """Yield a function that sets how many copies the index has, and returns their names."""
    names: list[str] = []

    def set_number(number: int) -> list[str]:
        while len(names) > number:
            state.index.remove_node(names.pop())
        while len(names) < number:
            names.append(name := f"new node {len(names)}")
            labels = template.labels | {HOSTNAME: name}
            state.index.put_node(replace(template, name=name, uid=name, labels=labels))
        return names

    try:
        yield set_number
    finally:
        set_number(0)


def _fewest_copies(state: SchedulerState, job: Preemptor, template: Node) -> int:
    """Return 0 if no number will do. Small numbers go first, as a trial that fails costs little."""
    with _copies(state, template) as set_number:

        @cache
        def fits(number: int) -> bool:
            set_number(number)
            return shortfall_of(state, job) is None

        doublings = (1 << power for power in range((len(job.pods) - 1).bit_length() + 1))
        enough = next(filter(fits, doublings), 0)
        return enough and bisect_left(range(enough), True, lo=enough // 2 + 1, key=fits)


def _hosts_with_room(state: SchedulerState, shape: PodShape, labels: _Labels) -> tuple[str, ...]:
    table, rows = state.index.table, state.index.node_names.all_rows
    room = copies_that_fit(rows, table.free_of_bound, *request_arrays(table, shape))
    nodes = filter(None, (table.nodes[row] for row in rows[room > 0].tolist()))
    inside = (node for node in nodes if dict(labels).items() <= node.labels.items())
    return tuple(sorted(node.labels.get(HOSTNAME, node.name) for node in inside))
