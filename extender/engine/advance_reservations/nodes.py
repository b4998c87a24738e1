"""Choose a Reservation's nodes, and find the pods that are in its way there.

Until its start, a Reservation that goes by GPUs moves to wherever it can be met. From then on it
has evicted pods, so it leaves only a node that has failed, and none if it is for maintenance.
"""

from collections.abc import Iterable, Iterator, Sequence

from extender.engine.ownership import comes_through_berth
from extender.index.allocations import AllocationState
from extender.model.advance_reservation import AdvanceReservation
from extender.model.node import Node
from extender.model.pod import Pod
from extender.preemption.wait_for_completion import end_of
from extender.state.advance_reservations import ReservedNodes
from extender.state.state import SchedulerState


def choose_nodes(state: SchedulerState, each: ReservedNodes, *, searches: bool) -> list[str]:
    """Return the nodes that it can have. Unless it `searches`, it adds none until one fails."""
    spec, rivals = each.spec, rivals_of(state, each)
    if not spec.gpus:
        nodes = state.index.nodes.values()
        return [node.name for node in nodes if spec.selects(node) and node.name not in rivals]
    return _choose_by_gpus(state, each, rivals, searches=searches)


def move_rivals_aside(state: SchedulerState, own: ReservedNodes) -> bool:
    """Give it nodes of Reservations that have yet to start, if those can have other clear ones."""
    advance = state.advance_reservations
    movable = [
        each
        for each in _conflicting(state, own)
        if each.nodes and each.spec.gpus and advance.unix_time < each.spec.start
    ]
    before = {each: each.nodes for each in (own, *movable)}
    for each in movable:
        each.nodes = ()
    own.nodes = tuple(choose_nodes(state, own, searches=True))
    for each in movable:
        each.nodes = tuple(node for node in before[each] if node not in own.nodes)

    def finds_others(each: ReservedNodes) -> bool:
        each.nodes = tuple(choose_nodes(state, each, searches=True))
        added = set(each.nodes).difference(before[each])
        is_met = gpus_of(state, each.nodes) >= each.spec.gpus
        return is_met and not any(staying_pods(state, each.spec, added))

    displaced = [each for each in movable if each.nodes != before[each]]
    has_all = gpus_of(state, own.nodes) >= own.spec.gpus > 0 or not taken_nodes(state, own)
    if displaced and has_all and all(map(finds_others, displaced)):
        return True
    for each, nodes in before.items():
        each.nodes = nodes
    return False


def rivals_of(state: SchedulerState, own: ReservedNodes) -> dict[str, str]:
    """Return the nodes that other reservations have at the same time, with their names.

    One that was just edited, or read from its status, gives way to those that are settled or older.
    """

    def precedence(each: ReservedNodes) -> tuple[bool, int, str]:
        return not (each.status and each.nodes), each.spec.created, each.spec.name

    own_nodes = set(own.nodes)
    return {
        node: each.spec.name
        for each in _conflicting(state, own)
        for node in each.nodes
        if node not in own_nodes or precedence(each) < precedence(own)
    }


def taken_nodes(state: SchedulerState, own: ReservedNodes) -> dict[str, str]:
    """Return those of the rivals' nodes that it could use."""
    spec, nodes = own.spec, state.index.nodes
    return {
        name: rival
        for name, rival in rivals_of(state, own).items()
        if name in nodes and spec.selects(nodes[name])
        if not spec.gpus or _can_serve(spec, nodes[name])
    }


def gpus_of(state: SchedulerState, names: Iterable[str]) -> int:
    return sum(node.gpus for node in map(state.index.nodes.get, names) if node)


def pods_in_the_way(
    state: SchedulerState, spec: AdvanceReservation, nodes: Iterable[str]
) -> Iterator[Pod]:
    """Yield the pods on these nodes that may not stay. A Queue needs only the GPUs cleared."""
    advance, index = state.advance_reservations, state.index
    present = (index.node_infos[name] for name in nodes if name in index.nodes)
    for allocation in (each for node_info in present for each in node_info.allocations.values()):
        pod = allocation.pod
        if allocation.state is not AllocationState.BOUND or allocation.leaving or pod.is_holder_pod:
            continue
        if (pod.shape.has_gpus or not spec.queue) and not advance.is_for(spec, pod):
            yield pod


def staying_pods(
    state: SchedulerState, spec: AdvanceReservation, nodes: Iterable[str]
) -> Iterator[Pod]:
    """Yield the pods in the way that will not have ended, and that Berth may not evict."""
    advance, protections = state.advance_reservations, state.protections
    for pod in pods_in_the_way(state, spec, nodes):
        is_ours = comes_through_berth(state, pod)
        is_budgeted = any(not each.allowed for each in protections.budgets_of([pod]))
        if is_budgeted or not (is_ours and advance.will_leave(spec, pod)):
            yield pod


def _conflicting(state: SchedulerState, own: ReservedNodes) -> Iterator[ReservedNodes]:
    others = state.advance_reservations.by_name.values()
    return (each for each in others if each is not own and each.spec.conflicts_with(own.spec))


def _choose_by_gpus(
    state: SchedulerState, each: ReservedNodes, rivals: dict[str, str], *, searches: bool
) -> list[str]:
    """Keep the nodes that still serve, and add those on which the least work would be lost."""
    spec, nodes, own = each.spec, state.index.nodes, set(each.nodes)
    has_started = spec.start <= state.advance_reservations.unix_time

    def cost(node: Node) -> tuple[bool, bool, int, float, int, str]:
        pods = pods_in_the_way(state, spec, [node.name])
        lost = sum(pod.shape.milli for pod in pods if (end_of(pod) or spec.end) > spec.start)
        is_new, is_blocked = node.name not in own, any(staying_pods(state, spec, [node.name]))
        first, second = (is_new, is_blocked) if has_started else (is_blocked, is_new)
        taints = sum(taint.effect != "PreferNoSchedule" for taint in node.taints)
        return first, second, taints if spec.queue else 0, lost / node.gpus, -node.gpus, node.name

    def usable(names: Sequence[str]) -> list[Node]:
        present = (nodes[name] for name in names if name in nodes and name not in rivals)
        return [node for node in present if _can_serve(spec, node)]

    candidates = usable(each.nodes)
    is_met = sum(node.gpus for node in candidates) >= spec.gpus
    may_stay = is_met and (has_started or not any(staying_pods(state, spec, each.nodes)))
    if not may_stay and (searches or len(candidates) < len(each.nodes)):
        candidates = usable(list(nodes))
    chosen, lacking = [], spec.gpus
    for node in sorted(candidates, key=cost):
        if lacking > 0:
            chosen.append(node.name)
            lacking -= node.gpus
    return chosen


def _can_serve(spec: AdvanceReservation, node: Node) -> bool:
    """A node for maintenance is expected to be cordoned, and to go down."""
    is_working = not (node.down or node.cordoned or node.unhealthy_gpus)
    return bool(node.gpus) and spec.selects(node) and (is_working or not spec.queue)
