"""Counts of what the scheduler tracks, for `/metrics`."""

from collections import Counter
from typing import NamedTuple

from extender.engine.devices.observed import excess_of
from extender.index.allocations import AllocationState
from extender.index.node_info import NodeInfo
from extender.state.gangs import Gang
from extender.state.state import SchedulerState
from extender.state.waits import EstimateOutcome

_GANG_STATES = ("waiting", "planned", "running")


class SchedulerCounts(NamedTuple):
    """How many objects are in each state at one moment."""

    holds: dict[AllocationState, int]
    gangs: dict[str, int]
    nodes: int
    pods: int
    invalid_nodes: int
    invalid_pods: int
    prediction_hits: int
    """Pods that got the predicted GPUs, since the start."""
    prediction_misses: int
    shared_gpus: int
    faulty_gpus: int
    exceeded_shares: int
    estimates: dict[str, int]
    """Jobs that have started since Berth did, by how their first estimate turned out."""


def count(state: SchedulerState) -> SchedulerCounts:
    index, store = state.index, state.store
    holds = Counter(hold.state for hold in index.holds.values())
    gangs = Counter(_gang_state(gang) for gang in store.gangs.values())
    nodes, sharing = index.nodes.values(), [index.node_infos[name] for name in index.sharing_nodes]
    return SchedulerCounts(
        holds={each: holds[each] for each in AllocationState if each is not AllocationState.BOUND},
        gangs={each: gangs[each] for each in _GANG_STATES},
        nodes=len(nodes),
        pods=len(store.pods),
        invalid_nodes=sum(1 for node in nodes if node.error),
        invalid_pods=len(store.invalid),
        prediction_hits=state.devices.hits,
        prediction_misses=state.devices.misses,
        shared_gpus=sum(1 for each in sharing for gpu in each.shared.gpus if gpu.holder_pod),
        faulty_gpus=sum(1 for node in nodes for gpu in node.gpu_devices if gpu.error),
        exceeded_shares=sum(map(_exceeded_shares, sharing)),
        estimates={each.value: state.waits.outcomes[each] for each in EstimateOutcome},
    )


def _gang_state(gang: Gang) -> str | None:
    """Return None for another scheduler's gang, and a subgroup that does not start by itself."""
    if gang.plan:
        return "planned"
    if gang.starts_together:
        return "waiting" if gang.is_adopted else None
    return "running" if gang.running and not gang.parent else None


def _exceeded_shares(node_info: NodeInfo) -> int:
    node, allocations = node_info.node, node_info.allocations
    if node is None:
        return 0
    measured = node.memory_used_mib.keys() & allocations.keys()
    return sum(1 for uid in measured if excess_of(node, allocations[uid].pod))
