"""Why a pod is on its node, for `/explain`, `/status` and the `Placed` Event."""

from collections.abc import Iterator, Sequence

import numpy as np

from extender.diagnosis.messages.words import counted, level_noun, plural
from extender.index.allocations import Allocation, AllocationState
from extender.model.gpu_links import format_mask
from extender.model.gpus import MemoryLimiter
from extender.model.pod import Pod
from extender.model.preemption import Admission
from extender.model.text import listed
from extender.state.journal import PlacementReason
from extender.state.state import SchedulerState

_ADVANTAGES = {
    "soft_taints": "fewer PreferNoSchedule taints",
    "node_affinity": "a better match for its preferred node affinity",
    "links": "better links between its GPUs",
    "numa": "room in one NUMA zone",
    "near_nics": "NICs closer to its GPUs",
    "data": "its data closer by",
    "telemetry": "a better reading for its telemetry policy",
    "keep_links": "no large NVLink set to break into",
    "fragmentation": "less to lose in GPUs that later pods can use",
    "spare_gpus": "fewer GPUs for it to strand",
    "load": "a lower load",
    "shared_cards": "room on a GPU that is shared already",
    "pack_cards": "a tighter fit on a shared GPU",
    "spare_links": "a smaller NVLink set to break into",
    "pack": "a tighter fit",
    "in_use": "pods already, so an empty node stays empty",
    "spread": "more room to spare",
    "link_strength": "stronger links",
}
_ENFORCEMENT = {
    MemoryLimiter.DRIVER: "its share of the GPU's memory is enforced by the driver",
    MemoryLimiter.HAMI_CORE: "its share is limited by HAMi-core, which a process can get round",
    MemoryLimiter.NONE: "its share is not enforced",
}


def placed_words(
    state: SchedulerState, allocation: Allocation, *, recorded_only: bool = False
) -> str:
    """Name a pod's node and GPUs, and give the reason: "a, GPUs 0,1: it was the only node ..."."""
    words = allocation.node
    if gpus := state.index.devices_of(allocation):
        words += f", {plural('GPU', gpus.bit_count())} {format_mask(gpus)}"
    reason = placement_reason(state, allocation.pod, allocation.node, recorded_only=recorded_only)
    words = f"{words}: {reason}" if reason else words
    if allocation.pod.shape.share and allocation.state is AllocationState.BOUND:
        words += f"; {_ENFORCEMENT[allocation.pod.memory_limiter]}"
    return words


def charge_notes(state: SchedulerState, allocation: Allocation) -> Iterator[str]:
    """Say where a bound pod's Queue treats it otherwise than its labels and annotations suggest."""
    pod, queues = allocation.pod, state.queues
    if not queues.by_name:
        return
    if allocation.abandoned:
        yield "it is overdue on a node that is down or gone, so it counts against no Queue"
    elif pod.uid in state.admissions.unprotected:
        is_surge = pod.traits.admission is Admission.SURGE
        admitted = "a rollout's surge" if is_surge else "preemptible"
        yield f"it was admitted as {admitted}, and can be reclaimed until it fits within a quota"
    elif queues.is_orphan(pod) and queues.usage.is_ours(pod) and not pod.resists_reclaim:
        yield "it has no Queue that is ready, so any Queue may reclaim from it"


def placement_reason(
    state: SchedulerState, pod: Pod, node: str, *, recorded_only: bool = False
) -> str:
    """Say why the pod is on this node, going by what the journal recorded at the time.

    Without a record, as after a restart, the nodes are ranked as they are now. `recorded_only`
    skips that work, and the result is then empty.
    """
    record, gang = state.journal.placement_reasons.get(pod.uid), state.store.gang_of(pod)
    if record and record.victims:
        whom = "its gang" if pod.gang and not pod.gang.is_trivial else "it"
        return f"{counted(record.victims, 'pod')} left to make room for {whom}"
    if pod.is_holder_pod:
        return "it keeps a shared GPU out of kubelet's pool"
    if not (record or state.queues.usage.is_ours(pod)):
        return f"the scheduler {pod.scheduler} put it there, not Berth"
    if record is None and gang and pod.gang and not pod.gang.is_trivial:
        holds = state.index.holds
        held = (holds[uid].node for uid in gang.pending if uid in holds)
        nodes = [*(each.node for each in gang.running.values()), *held]
        return _gang_reason(state, pod, nodes) if nodes else "its gang was planned as a whole"
    if record and record.node != node:
        return f"kube-scheduler's own scores put it before {record.node}, Berth's first choice"
    if record:
        return _recorded_reason(record)
    if not pod.managed:
        return "it asks nothing of Berth, so kube-scheduler chose the node"
    return "" if recorded_only else f"Berth has no record of why; {_current_rank(state, pod, node)}"


def _recorded_reason(record: PlacementReason) -> str:
    if not record.rival:
        return "it was the only node that fitted"
    best = f"it was the best of {record.fitting} nodes that fitted"
    if not record.score:
        return f"{best}, level with {record.rival} on every score and first by name"
    return f"{best}; against {record.rival}, the next, it had {_advantage(record.score)}"


def _current_rank(state: SchedulerState, pod: Pod, node: str) -> str:
    node_names = state.index.node_names
    with state.index.trial() as trial:
        trial.remove(pod.uid)
        ranking = state.rank_nodes(pod, node_names.all_rows)
        order = ranking.best()
    names = node_names.names_of(ranking.rows[order])
    if node not in names:
        return "as the cluster is now, it would not be put there"
    rank = f"as the cluster is now, the node ranks {names.index(node) + 1} of {len(names)} that fit"
    if names[0] == node and len(names) > 1 and (score := ranking.deciding_score(*order[:2])):
        return f"{rank}; against {names[1]}, the next, it has {_advantage(score)}"
    return rank


def _advantage(score: str) -> str:
    return _ADVANTAGES.get(score, f"a better {score} score")


def _gang_reason(state: SchedulerState, pod: Pod, nodes: Sequence[str]) -> str:
    """Name the gang's nodes, and the narrowest topology domain that has them all."""
    distinct = sorted(set(nodes) & state.index.nodes.keys())
    words = f"its gang was planned as a whole: {counted(len(nodes), 'pod')} on {listed(distinct)}"
    if len(distinct) < 2:
        return words
    requests = pod.gang.topology_requests if pod.gang else ()
    named = (label for each in requests for label in each.named_levels)
    rows, shared = state.index.node_names.rows_of(distinct), []
    for label in dict.fromkeys((*named, *state.config.topology_levels)):
        level = state.index.domains.level(label)
        if len(domains := np.unique(level.domains[rows])) == 1 and domains[0]:
            shared.append((level.nodes_per_domain, label))
    if not shared:
        return words
    label = min(shared)[1]
    return f"{words}, all in {level_noun(label)} {state.index.nodes[distinct[0]].labels[label]}"
