"""Whether pods that are put back beside new holds break those holds' cluster rules.

A search removes more victims, or lesser holds, than it may need, and puts them back one by one.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from extender.index.cluster import Index
from extender.index.pod_counts import Presence
from extender.model.inter_pod import InterPodConstraints, PodSelector
from extender.model.pod import Pod
from extender.placement.key import Member, PlacementKey
from extender.placement.planner import Planner


class HoldCheck:
    """The cluster rules of some pods that have just been given their holds."""

    def __init__(self, planner: Planner, index: Index, members: Iterable[Member]) -> None:
        self._planner, self._index = planner, index
        held = [(pod, _with_volumes_taken(key)) for pod, key in members if key.has_cluster_rules]
        # Affinity and spread were met in the order of placement, which holds do not show.
        overtaken = {hold.pod.uid for hold in planner.misplaced(held)}
        self._members: list[Member] = []
        self._unchecked = set(_met_by_each_other(index, [key for _, key in held]))
        """The selectors of the affinity and spread that cannot be checked again."""
        for pod, key in held:
            if key.relations and pod.uid in overtaken:
                self._unchecked.update(key.relations.own.enabling_selectors())
                own = InterPodConstraints(anti_affinity=key.relations.own.anti_affinity)
                self._members.append((pod, key._replace(relations=replace(key.relations, own=own))))
            else:
                self._members.append((pod, key))

    def is_broken_by(self, returned: Iterable[Pod]) -> bool:
        """Say whether a hold is out of place, now that these pods are back in the index."""
        if not self._members:
            return False
        counts, holds = self._index.pod_counts, self._index.holds
        if any(counts.matches(each, pod) for pod in returned for each in self._unchecked):
            return True
        return bool(self._planner.misplaced(each for each in self._members if each[0].uid in holds))


def _met_by_each_other(index: Index, keys: Sequence[PlacementKey]) -> Iterator[PodSelector]:
    """Yield the selectors of the affinity that several holds meet only through each other.

    They would still seem to meet it with a matching pod back elsewhere, which they must follow.
    """
    related = [key.relations for key in keys if key.relations]
    for term in {each.own.affinity[0] for each in related if each.is_self_affine}:
        matching = index.pod_counts.matching(term.selector, Presence.LEAVING)
        own = sum(term.selector in each.matched for each in related)
        if own > 1 and index.domains.level(term.level).totals(matching).sum() <= own:
            yield term.selector


def _with_volumes_taken(key: PlacementKey) -> PlacementKey:
    """Leave out the unbound claims. The hold has assumed their volumes, which are free no more."""
    return key._replace(volumes=replace(key.volumes, unbound=())) if key.volumes else key
