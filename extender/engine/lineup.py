"""Which of a forming gang's members start together, or why none can."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from extender.engine.gangs import Gang, Pending
from extender.engine.state import Engine
from extender.model.gang import Locality
from extender.model.pod import Rank
from extender.model.refusal import Obstacle, Refusal
from extender.placement.cohorts import Shape

_ROLES_SHOWN = 4

_Turn = tuple[bool, tuple[int, int], Rank]


class _Team(NamedTuple):
    core: list[Pending]
    """Just enough to meet the minimums."""
    singles: list[Pending]
    """Any of these could be added."""
    batches: list[list[Pending]]
    """Further subgroups, each followed by its own spare members. Any prefix could be added."""


def unready(engine: Engine, gang: Gang) -> Obstacle | None:
    """Say why there is no point in planning the gang, if that is so."""
    if gang.awaits:
        return gang.awaits
    if obstacle := gang.discord() or unknown_level(engine, gang.localities):
        return obstacle
    _, absent = _roll_call(gang, gang)
    return Obstacle(Refusal.GANG_INCOMPLETE, figures=absent) if absent else None


def is_complete(gang: Gang) -> bool:
    return not _roll_call(gang, gang)[1]


def unknown_level(engine: Engine, localities: Iterable[Locality]) -> Obstacle | None:
    level = engine.planner.unknown_level(localities)
    return Obstacle(Refusal.UNKNOWN_LEVEL, f"no node has the label {level}") if level else None


def lineup(gang: Gang, room: Mapping[Shape, int]) -> list[Pending]:
    """Choose the members of a gang that is ready.

    `room` is what earlier attempts found for some shapes. Members beyond it then come last in
    their subgroup, and smaller subgroups come first.
    """

    def turn(each: Pending) -> tuple[tuple[int, int], Rank]:
        return (each.pod.gang.turn if each.pod.gang else (0, 0), each.pod.rank)

    seen: Counter[object] = Counter()
    turns: dict[str, _Turn] = {}
    for each in sorted(gang.pending.values(), key=turn):
        peers = (each.shape, each.pod.gang and each.pod.gang.groups)
        beyond = each.shape in room and seen[peers] >= room[each.shape]
        seen[peers] += 1
        turns[each.pod.uid] = (beyond, *turn(each))
    return _team(gang, turns, frugal=bool(room)).core


def _roll_call(gang: Gang, top: Gang) -> tuple[int, str]:
    """Return how many pending members could start, and what is absent if the gang cannot."""
    needs, of = gang.needs, "" if gang is top else f" of {gang.name.removeprefix(top.name)[1:]}"
    calls = {child: _roll_call(child, top) for child in gang.children.values()}
    able = len(gang.pending) - sum(
        len(child.pending) - count for child, (count, _) in calls.items()
    )
    absent = [lack for _, lack in calls.values() if lack]
    whole = sum(any(child.needs) and not lack for child, (_, lack) in calls.items())
    if gang.started + able >= needs.pods and whole >= needs.groups:
        return able, ""
    present = {child.terms.name for child in calls}
    empty = ", ".join([role for role in gang.terms.roles if role not in present][:_ROLES_SHOWN])
    empty = empty and f"; no pod yet for {empty}"
    if (here := gang.started + len(gang.pending)) < needs.pods:
        return 0, f"{here} of {needs.pods}{of} are here{empty}"
    return 0, absent[0] if absent else f"{whole} of {needs.groups} subgroups{of} are here{empty}"


def _team(gang: Gang, turns: Mapping[str, _Turn], *, frugal: bool) -> _Team:
    def turn(each: Pending) -> _Turn:
        return turns[each.pod.uid]

    def order(option: tuple[Gang, _Team]) -> tuple[bool, bool, bool, int, _Turn]:
        """A subgroup that is partly running is the first to be completed."""
        child, team = option
        last = max(map(turn, team.core))
        return (not child.terms.late, last[0], not child.running, frugal * len(team.core), last)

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
    missing = max(gang.needs.pods - gang.started - len(core), 0)
    core, singles = core + singles[:missing], singles[missing:]
    while batches and gang.started + len(core) < gang.needs.pods:
        core += batches.pop(0)
    return _Team(core, singles, batches)
