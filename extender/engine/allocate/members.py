"""Which of a gang's pending members start together, or why none can."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from extender.engine.allocate.expected_members import later_pods
from extender.model.gang import TopologyRequest
from extender.model.pod import Pod, Rank
from extender.model.refusal import PodRefusal, Refusal
from extender.placement.gang.pod_sets import shape_size
from extender.placement.key import PlacementKey
from extender.preemption.preemptor import PLACEHOLDER_PREFIX
from extender.state.gangs import Gang
from extender.state.pods import PendingPod
from extender.state.reservations import subgroup_key
from extender.state.resource_quotas import shortage_words
from extender.state.state import SchedulerState

_ROLES_SHOWN = 4

_Order = tuple[bool, tuple[int, int], Rank]
"""Lower starts first: whether it is unwired or beyond the room found, its start order, its rank."""


class _Selection(NamedTuple):
    core: list[PendingPod]
    """Just enough to meet the minimums."""
    singles: list[PendingPod]
    """Any of these could be added."""
    batches: list[list[PendingPod]]
    """Further subgroups, each followed by its own spare members. Any prefix could be added."""


class _Count(NamedTuple):
    able: int
    """How many pending members could start."""
    missing: str = ""
    """What the group lacks, if it cannot reach its minimum."""


def gang_refusal(state: SchedulerState, gang: Gang) -> PodRefusal:
    """Return why a gang has no holds, going by the last attempt to plan it."""
    return unready_reason(state, gang) or gang.last_refusal or PodRefusal(Refusal.GANG_QUEUED)


def unready_reason(state: SchedulerState, gang: Gang) -> PodRefusal | None:
    """Return why the gang cannot start whatever room there is, or None if it could."""
    refusal = gang.blocked_by or gang.conflict() or unknown_level(state, gang.topology_requests)
    if refusal is None and (missing := _count_members(gang, gang).missing):
        quotas = state.resource_quotas
        if quotas.by_namespace and (short := quotas.lacking(uncreated_members(state, gang))):
            missing += f"; {shortage_words(short)}"
        return PodRefusal(Refusal.GANG_INCOMPLETE, figures=missing)
    failure = state.start_failures.by_gang.get(gang.root.name)
    return refusal or (failure.refusal if failure else None)


def later_stages_refusal(state: SchedulerState, later: Sequence[Pod]) -> PodRefusal | None:
    """Refuse a first stage if a ResourceQuota would not let the pods of the others be created."""
    if not (later and later[0].namespace in state.resource_quotas.by_namespace):
        return None
    own, kept = {subgroup_key(pod) for pod in later}, state.reservations.for_members.items()
    promised = (one.pod for key, each in kept if key not in own for one in each.placeholders)
    needed = state.resource_quotas.charge(later)
    short = state.resource_quotas.lacking([*later, *promised])
    words = shortage_words(each for each in short if each in needed and not each[0].has_scopes)
    return PodRefusal(Refusal.GANG_INCOMPLETE, figures=words) if words else None


def uncreated_members(state: SchedulerState, gang: Gang) -> list[Pod]:
    """Return stand-ins for the pods that a gang needs, and that do not exist yet.

    Where nothing says more, they are taken to be like its largest member.
    """
    if gang.running and (kept := state.reservations.of_gang(gang.root.name)):
        expected = [one.pod for each in kept.values() for one in each.placeholders]
        is_replaced = (
            pod.uid.removeprefix(PLACEHOLDER_PREFIX) not in state.index.allocations
            for pod in expected
        )
        return list(compress(expected, is_replaced))[len(gang.pending) :]
    if not (waiting := [each.pod for each in gang.pending.values()]):
        return []
    missing = max(gang.min_available.pods - gang.started - len(waiting), int(not is_complete(gang)))
    largest = max(
        {pod.shape: pod for pod in waiting}.values(), key=lambda pod: shape_size(pod.shape)
    )
    return [largest] * missing + later_pods(state, waiting)


def is_complete(gang: Gang) -> bool:
    return not _count_members(gang, gang).missing


def unknown_level(state: SchedulerState, requests: Iterable[TopologyRequest]) -> PodRefusal | None:
    level = state.planner.unknown_level(requests)
    return PodRefusal(Refusal.UNKNOWN_LEVEL, f"no node has the label {level}") if level else None


def is_gang_being_evicted(state: SchedulerState, pod: Pod) -> bool:
    """Say whether evictions that the watch has yet to show will end a group that the pod is in."""
    evicted = state.protections.pending_evictions.keys()
    return bool(evicted) and any(
        not (evicted.isdisjoint(group.running.keys()) or group.meets_minimum_without(evicted))
        for group in state.store.groups_of(pod)
    )


def start_order(pod: Pod) -> tuple[int, int]:
    return pod.gang.start_order if pod.gang else (0, 0)


def select_members(
    gang: Gang, room: Mapping[PlacementKey, int], key_of: Callable[[PendingPod], PlacementKey]
) -> list[PendingPod]:
    """Choose the members with which a complete gang starts.

    `room` is how many pods of some shapes earlier attempts found room for. Members beyond that
    then come last in their subgroup, and smaller subgroups come first.
    """
    seen: Counter[object] = Counter()
    orders: dict[str, _Order] = {}
    for each in sorted(
        gang.pending.values(), key=lambda each: (start_order(each.pod), each.pod.rank)
    ):
        key = key_of(each) if room else None
        peers = (key, each.pod.gang and each.pod.gang.groups)
        beyond = key is not None and key in room and seen[peers] >= room[key]
        seen[peers] += 1
        orders[each.key] = (
            beyond or bool(each.pod.gpu_env_error),
            start_order(each.pod),
            each.pod.rank,
        )
    return _select(gang, lambda each: orders[each.key], smallest_first=bool(room)).core


def _count_members(gang: Gang, top: Gang) -> _Count:
    pods, groups = gang.min_available
    counts = {child: _count_members(child, top) for child in gang.children.values()}
    able = len(gang.pending) - sum(len(child.pending) - n.able for child, n in counts.items())
    whole = sum(child.has_minimum and not n.missing for child, n in counts.items())
    if gang.started + able >= pods and whole >= groups:
        return _Count(able)
    of = "" if gang is top else f" of {gang.name.removeprefix(top.name)[1:]}"
    present = {child.spec.name for child in counts}
    roles = ", ".join([role for role in gang.spec.roles if role not in present][:_ROLES_SHOWN])
    empty = f"; no pod yet for {roles}" if roles else ""
    if (here := gang.started + len(gang.pending)) < pods:
        return _Count(0, f"{here} of {pods}{of} are here{empty}")
    inner = next((n.missing for n in counts.values() if n.missing), "")
    return _Count(0, inner or f"{whole} of {groups} subgroups{of} are here{empty}")


def _select(gang: Gang, order: Callable[[PendingPod], _Order], smallest_first: bool) -> _Selection:
    def subgroup_order(option: tuple[Gang, _Selection]) -> tuple[bool, bool, bool, int, _Order]:
        """A subgroup that is partly running is the first to be completed."""
        child, selection = option
        last, size = max(map(order, selection.core)), len(selection.core) if smallest_first else 0
        return (not child.spec.late, last[0], not child.running, size, last)

    complete = (each for each in gang.children.values() if is_complete(each))
    inner = [(each, _select(each, order, smallest_first)) for each in complete]
    options = sorted((option for option in inner if option[1].core), key=subgroup_order)
    joined = [selection for _, selection in inner if not selection.core]
    joined += [selection for _, selection in options[: gang.missing_groups]]
    nested = {uid for child in gang.children.values() for uid in child.pending}
    singles = [each for uid, each in gang.pending.items() if uid not in nested]
    singles = sorted(singles + [pod for each in joined for pod in each.singles], key=order)
    batches = [batch for each in joined for batch in each.batches]
    for _, spare in options[gang.missing_groups :]:
        batches += [spare.core, *([each] for each in spare.singles), *spare.batches]
    core = [pod for each in joined for pod in each.core]
    missing = max(gang.min_available.pods - gang.started - len(core), 0)
    core, singles = core + singles[:missing], singles[missing:]
    while batches and gang.started + len(core) < gang.min_available.pods:
        core += batches.pop(0)
    return _Selection(core, singles, batches)
