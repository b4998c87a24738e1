"""Notes that name the unhealthy GPUs that pods have, or that a waiting job could otherwise use."""

from collections.abc import Iterable, Iterator, Sequence

from extender.diagnosis.funnel import CONFINING, Funnel
from extender.model.gpu_health import UnhealthyGpu
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.state.state import SchedulerState
from extender.telemetry.gpu_health import unhealthy_gpus

_SHOWN = 3
_FOR_HEALTH = (Refusal.GPU_UNSAFE, Refusal.GPU_SICK)
_RULED_OUT = (Refusal.TOO_SMALL, Refusal.NOT_SELECTED, *CONFINING)


def gpus_in_use_notes(state: SchedulerState, pods: Iterable[Pod], now: float) -> list[str]:
    """Name the unhealthy GPUs of these pods, and of the other members of their gangs."""
    by_node: dict[str, list[UnhealthyGpu]] = {}
    for each in unhealthy_gpus(state.telemetry, state.index, now):
        by_node.setdefault(each.node, []).append(each)
    if not by_node:
        return []
    every = {pod.uid: pod for pod in pods}
    gangs = {id(gang): gang for pod in every.values() if (gang := state.store.gang_of(pod))}
    for gang in gangs.values():
        every |= gang.running
    users = (pod for pod in every.values() if pod.node in by_node and pod.shape.has_gpus)
    return _first_few(
        sorted(note for pod in users for note in _uses(state, pod, by_node[pod.node]))
    )


def gpus_lacking_notes(state: SchedulerState, funnel: Funnel, now: float) -> list[str]:
    """Name the unhealthy GPUs of the nodes that a pod may use, first those that get it refused."""
    index, shape = state.index, funnel.shape
    if not (shape.has_gpus and (found := unhealthy_gpus(state.telemetry, index, now))):
        return []
    verdicts = dict(zip(index.node_names.names_of(funnel.rows), funnel.verdicts, strict=True))

    def matters(gpu: UnhealthyGpu) -> bool:
        node, verdict = index.nodes[gpu.node], verdicts[gpu.node]
        if verdict in _RULED_OUT or not shape.constraints.selects(node):
            return False
        installed = len(node.gpu_devices) or node.gpus + node.withdrawn_gpus
        return verdict != Refusal.TOO_FEW_GPUS or 0 < shape.gpu_count <= installed

    found.sort(key=lambda each: verdicts[each.node] not in _FOR_HEALTH)
    return _first_few([str(each) for each in found if matters(each)])


def _uses(state: SchedulerState, pod: Pod, unhealthy: Sequence[UnhealthyGpu]) -> Iterator[str]:
    """Yield a note for each GPU that the pod has or, if the agent has not seen which, may have."""
    if pod.uid not in state.index.allocations:
        return
    node = state.index.nodes[pod.node]
    is_seen = bool(node.gpu_devices) and (pod.key in node.observed or bool(pod.shape.share))
    own = state.index.node_infos[pod.node].devices_of(pod.uid)
    for each in unhealthy:
        if not is_seen or each.gpu.number is None:
            yield f"{each}; pod {pod.key} may have it"
        elif own >> each.gpu.number & 1:
            yield f"{each}; pod {pod.key} has it"


def _first_few(notes: list[str]) -> list[str]:
    if len(notes) <= _SHOWN + 1:
        return notes
    more = f"and {len(notes) - _SHOWN} more such notes; berth status lists every unhealthy GPU"
    return [*notes[:_SHOWN], more]
