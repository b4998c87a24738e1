"""Every way to place a job's pods under their volume, affinity and spread, found by trying all."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations_with_replacement

from app.lab.chaos.objects import Node, Pod


def placements(
    pod: Pod, count: int, nodes: Mapping[str, Node], places: Mapping[str, int], bound: Sequence[Pod]
) -> Iterator[tuple[str, ...]]:
    """Yield the nodes of so many more pods like this one. `places` is each node's room for them."""
    bound = [each for each in bound if each.node in nodes]
    barred = {each.node for each in bound if each.avoids(pod) or pod.avoids(each)}
    usable = [
        name
        for name, node in nodes.items()
        if places[name] > 0 and name not in barred and pod.volume_zone in ("", node.zone)
    ]
    own = [each for each in bound if each.labels.get("job") == pod.labels.get("job")]
    occupied = {nodes[each.node].zone for each in own}
    staying = Counter(nodes[each.node].zone for each in own if not each.leaving)
    zones = {node.zone for node in nodes.values()}
    for chosen in combinations_with_replacement(usable, count):
        added = Counter(nodes[name].zone for name in chosen)
        if any(chosen.count(name) > (1 if pod.avoids(pod) else places[name]) for name in chosen):
            continue
        if pod.in_one_zone and not (added.keys() <= occupied if occupied else len(added) == 1):
            continue
        lowest = min(staying[zone] + added[zone] for zone in zones)
        if not (pod.spreads and any(staying[zone] + added[zone] > lowest + 1 for zone in added)):
            yield chosen
