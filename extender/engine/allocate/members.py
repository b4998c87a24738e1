"""Which of a forming gang's members start together, or why none can."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from extender.model.gang import TopologyRequest
from extender.model.pod import Rank
from extender.model.refusal import PodRefusal, Refusal
from extender.placement.key import PlacementKey
from extender.state.gangs import Gang
from extender.state.pods import QueuedPod
from extender.state.state import SchedulerState

_ROLES_SHOWN = 4

_Turn = tuple[bool, tuple[int, int], Rank]


class _Team(NamedTuple):
    core: list[QueuedPod]
    """Just enough to meet the minimums."""
    singles: list[QueuedPod]
    """Any of these could be added."""
    batches: list[list[QueuedPod]]
    """Further subgroups, each followed by its own spare members. Any prefix could be added."""


def unready_reason(state: SchedulerState, gang: Gang) -> PodRefusal | None:
    """Say why there is no point in planning the gang, if that is so."""
    if gang.awaits:
        return gang.awaits
    if pod_refusal := gang.conflict() or unknown_level(state, gang.topology_requests):
        return pod_refusal
    _, absent = _roll_call(gang, gang)
    return PodRefusal(Refusal.GANG_INCOMPLETE, figures=absent) if absent else None


def is_complete(gang: Gang) -> bool:
    return not _roll_call(gang, gang)[1]


def unknown_level(
    state: SchedulerState, topology_requests: Iterable[TopologyRequest]
) -> PodRefusal | None:
    level = state.planner.unknown_level(topology_requests)
    return PodRefusal(Refusal.UNKNOWN_LEVEL, f"no node has the label {level}") if level else None


def select_members(gang: Gang, room: Mapping[PlacementKey, int]) -> list[QueuedPod]:
    """Choose the members of a gang that is ready.

    `room` is what earlier attempts found for some shapes. Members beyond it then come last in
    their subgroup, and smaller subgroups come first.
    """

    def turn(each: QueuedPod) -> tuple[tuple[int, int], Rank]:
        return (each.pod.gang.start_order if each.pod.gang else (0, 0), each.pod.rank)

    seen: Counter[object] = Counter()
    turns: dict[str, _Turn] = {}
    for each in sorted(gang.pending.values(), key=turn):
        peers = (each.placement_key, each.pod.gang and each.pod.gang.groups)
        beyond = each.placement_key in room and seen[peers] >= room[each.placement_key]
        seen[peers] += 1
        turns[each.pod.uid] = (beyond, *turn(each))
    return _team(gang, turns, frugal=bool(room)).core


def _roll_call(gang: Gang, top: Gang) -> tuple[int, str]:
    """Return how many pending members could start, and what is absent if the gang cannot."""
    needs, of = (
        gang.min_available,
        "" if gang is top else f" of {gang.name.removeprefix(top.name)[1:]}",
    )
    calls = {child: _roll_call(child, top) for child in gang.children.values()}
    able = len(gang.pending) - sum(
        len(child.pending) - count for child, (count, _) in calls.items()
    )
    absent = [lack for _, lack in calls.values() if lack]
    whole = sum(any(child.min_available) and not lack for child, (_, lack) in calls.items())
    if gang.started + able >= needs.pods and whole >= needs.groups:
        return able, ""
    present = {child.spec.name for child in calls}
    empty = ", ".join([role for role in gang.spec.roles if role not in present][:_ROLES_SHOWN])
    empty = empty and f"; no pod yet for {empty}"
    if (here := gang.started + len(gang.pending)) < needs.pods:
        return 0, f"{here} of {needs.pods}{of} are here{empty}"
    return 0, absent[0] if absent else f"{whole} of {needs.groups} subgroups{of} are here{empty}"


def _team(gang: Gang, turns: Mapping[str, _Turn], *, frugal: bool) -> _Team:
    def turn(each: QueuedPod) -> _Turn:
        return turns[each.pod.uid]

    def order(option: tuple[Gang, _Team]) -> tuple[bool, bool, bool, int, _Turn]:
        """A subgroup that is partly running is the first to be completed."""
        child, team = option
        last = max(map(turn, team.core))
        return (not child.spec.late, last[0], not child.running, frugal * len(team.core), last)

    ready = (each for each in gang.children.values() if is_complete(each))
    teams = [(each, _team(each, turns, frugal=frugal)) for each in ready]
    options = sorted((option for option in teams if option[1].core), key=order)
    joined = [team for _, team in teams if not team.core]
    joined += [team for _, team in options[: gang.missing_groups]]
    nested = {uid for child in gang.children.values() for uid in child.pending}
    singles = [each for uid, each in gang.pending.items() if uid not in nested]
    singles = sorted(singles + [each for team in joined for each in team.singles], key=turn)
    batches = [batch for team in joined for batch in team.batches]
    for _, team in options[gang.missing_groups :]:
        batches += [team.core, *([each] for each in team.singles), *team.batches]

    core = [each for team in joined for each in team.core]
    missing = max(gang.min_available.pods - gang.started - len(core), 0)
    core, singles = core + singles[:missing], singles[missing:]
    while batches and gang.started + len(core) < gang.min_available.pods:
        core += batches.pop(0)
    return _Team(core, singles, batches)
