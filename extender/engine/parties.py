"""Who else must go if one member of a gang does."""

from collections.abc import Set

from extender.engine.roster import Roster
from extender.eviction.law import Party
from extender.index.cluster import Index
from extender.model.pod import Pod


def party_of(roster: Roster, index: Index, pod: Pod, lost: Set[str]) -> Party | None:
    """A spare member goes alone, a spare subgroup whole, and else the whole gang."""
    groups = roster.groups_of(pod)
    if not groups:
        return Party([pod], since=pod.since)
    gang = groups[0]
    if gang.awaits:
        return None
    going, fallen = {pod.uid: pod}, None
    for group in reversed(groups):
        if not group.stands_without(going.keys() | (gang.running.keys() & lost)):
            going |= {uid: each for uid, each in group.running.items() if uid not in lost}
            fallen = group
    if fallen is None:
        return Party([pod], core=False)
    if not fallen.pending.keys().isdisjoint(index.holds.keys()):
        return None
    # It has run since it last reached its minimum.
    starts = sorted(each.since for each in fallen.running.values())
    since = starts[min(max(fallen.needs.pods, 1), len(starts)) - 1]
    return Party(list(going.values()), True, fallen is gang or not any(gang.needs), since)
