"""The subsets of nodes that are worth trying for one topology group, closest first.

`GangSearch` asks for them and tries each in turn. They come from the sums in `NodeCapacity`, which
can overrate room, so a subset is a suggestion and only a trial proves it.

Levels are numbered by *height*, from the narrowest (a rack, say) upwards. The top one is the level
that the group requires. If it requires none, all nodes count as one required domain. An *anchor* is
the node of a member that is placed already.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.network_domains import NO_DOMAIN
from extender.kernels.domains import fewest_domains, totals_by_domain
from extender.placement.evaluator import TopologyLevels
from extender.placement.gang.node_capacity import NodeCapacity

_DOMAINS_PER_LEVEL = 3


class NodeSubset(NamedTuple):
    """Some nodes, all of one required domain."""

    rows: NDArray[np.int32]
    required_domain: int


class _Partition(NamedTuple):
    """The nodes with room, by their domain at one level. Domains are in the nodes' order."""

    domain: NDArray[np.int64]
    """By node. The other arrays are by domain."""
    first: NDArray[np.int64]
    labelled: NDArray[np.bool_]
    anchored: NDArray[np.bool_]
    """Has members that are placed already."""
    anchored_count: int
    """How many domains have such members, whether or not they have room."""

    def totals(self, room: NDArray[np.int64]) -> NDArray[np.int64]:
        return totals_by_domain(self.domain, room, len(self.first))


class NodeSubsets:
    """The choices of nodes for one topology group."""

    def __init__(
        self, topology: TopologyLevels, capacity: NodeCapacity, anchors: Sequence[int], growth: int
    ) -> None:
        """`anchors` are the rows of placed members, and `growth` is how many more may follow."""
        self._preferred = topology.preferred
        required_domains = (
            topology.levels[-1][capacity.rows] if topology.required else np.ones_like(capacity.rows)
        )
        self._levels = [
            _partition(level[capacity.rows], required_domains, level[list(anchors)])
            for level in topology.levels
        ]
        if not topology.required:
            self._levels.append(
                _partition(required_domains, required_domains, np.zeros(0, np.int64))
            )
        self._required = self._levels[-1]
        self._required_room = self._required.totals(capacity.room)
        grows = capacity.step > 0
        surplus = self._required_room - capacity.need
        spare = (surplus[:, grows] // capacity.step[grows]).min(axis=1)
        possible = spare[(self._required_room >= capacity.need).all(axis=1)].max(initial=0)
        self._want = capacity.need + capacity.step * min(growth, int(possible))
        # Being closer than was asked for is not worth worse links, or nodes that are not preferred.
        asked = self._levels[-1 if topology.preferred is None else topology.preferred]
        can_be_good = self._fits(asked, asked.totals(capacity.good_room)).any()
        self._capacity = capacity._replace(room=capacity.good_room) if can_be_good else capacity

    def closest(self, *, widen: bool) -> Iterator[NodeSubset]:
        """Yield subsets from the narrowest level up to the preferred, or if `widen` the top."""
        top = len(self._levels) - 1 if widen or self._preferred is None else self._preferred
        for height, level in enumerate(self._levels[: top + 1]):
            for domain in self._fitting(height)[:_DOMAINS_PER_LEVEL].tolist():
                required_domain = int(self._required.domain[level.first[domain]])
                for inside in self._narrowings(level.domain == domain, height):
                    yield NodeSubset(self._capacity.rows[inside], required_domain)

    def required_domains(self) -> list[int]:
        """Return the required domains that may have enough room, or else the one with the most."""
        share = (self._required_room / self._capacity.need).min(axis=1)
        order: list[int] = np.argsort(-share, kind="stable").tolist()
        return order[: max(int(np.count_nonzero(share >= 1)), 1)]

    def rows_of(self, required_domain: int) -> NDArray[np.int32]:
        return self._capacity.rows.compress(self._required.domain == required_domain)

    def _fitting(self, height: int) -> NDArray[np.int64]:
        """Return the domains that fit, ordered by good room, narrower ones spanned, then size."""
        level, capacity = self._levels[height], self._capacity
        room = level.totals(capacity.room)
        poorer = (level.totals(capacity.good_room) < self._want).any(axis=1)
        order = np.lexsort((room[:, 0], self._spans(height), poorer))
        return np.asarray(order[self._fits(level, room)[order]])

    def _fits(self, level: _Partition, room: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Mark the domains that could take the whole group, its placed members included."""
        fits: NDArray[np.bool_] = level.labelled & (room >= self._want).all(axis=1)
        if level.anchored_count and level is not self._required:
            fits &= level.anchored & (level.anchored_count == 1)
        return fits

    def _spans(self, height: int) -> NDArray[np.int64]:
        """Count, for each domain, the narrower ones that the main members would need."""
        level = self._levels[height]
        if not height:
            return np.zeros(len(level.first), np.int64)
        preferred = height if self._preferred is None else self._preferred
        below = self._levels[min(preferred, height - 1)]
        room, parent = below.totals(self._capacity.room)[:, 0], level.domain[below.first]
        order = np.lexsort((-room, parent))
        room, parent = room[order], parent[order]
        before = np.cumsum(room) - room
        before -= before[np.searchsorted(parent, parent)]
        return np.bincount(parent[before < self._want[0]], minlength=len(level.first))

    def _narrowings(self, inside: NDArray[np.bool_], height: int) -> Iterator[NDArray[np.bool_]]:
        """Yield the fewest nodes of a domain that may do, then some more, and then all of them."""
        capacity, last = self._capacity, np.zeros_like(inside)
        for slack in (0, 1, max(int(self._want[0]) // 4, 2)):
            want = self._want + slack * capacity.step
            is_good = (capacity.good_room[inside].sum(axis=0) >= want).all()
            nodes = self._narrowed(
                inside, height, capacity.good_room if is_good else capacity.room, want
            )
            if (nodes != last).any():
                yield (last := nodes)
        if (inside != last).any():
            yield inside

    def _narrowed(
        self,
        inside: NDArray[np.bool_],
        height: int,
        room: NDArray[np.int64],
        want: NDArray[np.int64],
    ) -> NDArray[np.bool_]:
        """Keep the fewest domains of each level in turn. Unlabelled nodes are a last resort."""
        for lower in reversed(range(height)):
            level = self._levels[lower]
            totals = level.totals(room * inside[:, None])
            # Above the level that matters, a roomy domain leaves more to choose from.
            tight = lower <= (self._preferred or 0)
            taken = fewest_domains(totals * level.labelled[:, None], want, level.anchored, tight)
            inside = inside & fewest_domains(totals, want, taken, tight)[level.domain]
        return inside


def _partition(
    numbers: NDArray[np.integer], required_domains: NDArray[np.integer], anchors: NDArray[np.int64]
) -> _Partition:
    """Group nodes by domain. Levels need not nest, so one that spans required domains is split."""
    pairs = numbers.astype(np.int64) << 32 | required_domains
    _, first, inverse = np.unique(pairs, return_index=True, return_inverse=True)
    domain = np.argsort(np.argsort(first))[inverse]
    first = np.sort(first)
    anchor_domains = np.unique(anchors[anchors != NO_DOMAIN])
    anchored = np.isin(numbers[first], anchor_domains)
    return _Partition(domain, first, numbers[first] != NO_DOMAIN, anchored, len(anchor_domains))
