"""Who has which GPU and what of each NUMA zone: as observed, else as recorded, else predicted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.index.claims import Claim, State
from extender.index.tallies import account_for
from extender.index.wirings import Wirings
from extender.model.node import Node, Sighting
from extender.model.numa import Grid
from extender.model.pod import Demand


class Taker(NamedTuple):
    """A pod as kubelet sees it. A card that has no holder yet stands in for one."""

    key: str
    demand: Demand
    claim: Claim
    recorded_gpus: int
    sighting: Sighting | None = None


class Vacancy(NamedTuple):
    gpus: int = 0
    zones: Grid = ()


@dataclass(slots=True)
class Layout:
    devices: dict[str, int] = field(default_factory=dict)
    """Mask of GPUs by taker. Short of the request if the node is overbooked."""
    unbound: Vacancy = field(default_factory=Vacancy)
    """What the next pod to be bound would find. kubelet knows nothing of holds."""
    free: Vacancy = field(default_factory=Vacancy)
    rejected: set[str] = field(default_factory=set)
    """Takers that the Topology Manager would fail."""
    aligned: set[str] = field(default_factory=set)


def lay_out(
    node: Node, wirings: Wirings, wiring: int, takers: Sequence[Taker], lifted: Sequence[Claim]
) -> Layout:
    """`takers` are in the order in which kubelet sees them."""
    layout = Layout()
    devices, free = layout.devices, _give_known_devices(node, takers, layout.devices)
    zones, settled = _free_in_zones(node, takers, lifted)
    layout.unbound = Vacancy(free, zones)
    for key, demand, claim, _, _ in takers:
        if node.zones and key not in settled:
            pool = devices.get(key, free)
            gpus, zones, admitted, aligned = wirings.admission(
                wiring, node.zones, pool, zones, demand
            )
            if not admitted:
                layout.rejected.add(key)
            if aligned:
                layout.aligned.add(key)
        elif key in devices:
            continue
        else:
            gpus = wirings.choice(wiring, free, demand.gpu_steps)
        if demand.gpu_steps and key not in devices:
            devices[key] = gpus
            free ^= gpus
        if claim.state <= State.BINDING:
            layout.unbound = Vacancy(free, zones)
    layout.free = Vacancy(free, zones)
    return layout


def _give_known_devices(node: Node, takers: Sequence[Taker], devices: dict[str, int]) -> int:
    """Return the GPUs that are left. A pod may still have a card that has since failed."""
    offered = node.offered_gpus
    left = (1 << len(node.cards)) - 1 if node.cards else offered
    seen = [(each, each.sighting.gpus) for each in takers if each.sighting and each.sighting.gpus]
    for taker, gpus in seen + [(each, each.recorded_gpus) for each in takers if each.recorded_gpus]:
        fits = gpus & left == gpus and gpus.bit_count() == taker.demand.gpus
        if fits and taker.key not in devices:
            devices[taker.key] = gpus
            left ^= gpus
    return left & offered


def _free_in_zones(
    node: Node, takers: Sequence[Taker], lifted: Sequence[Claim]
) -> tuple[Grid, set[str]]:
    """Return what the observed pods leave, and who those are."""
    if node.zones is None:
        return (), set()
    if node.tally:
        bound = {
            each.claim.pod.uid: each.claim for each in takers if each.key == each.claim.pod.uid
        }
        return account_for(node.zones, node.tally, list(bound.values()), lifted)
    seen = {each.key: each.sighting.pinned for each in takers if each.sighting}
    free = [list(line) for line in node.zones.allocatable]
    for pinned in seen.values():
        for line, taken in zip(free, pinned, strict=False):
            line[:] = (max(room - amount, 0) for room, amount in zip(line, taken, strict=True))
    return tuple(map(tuple, free)), set(seen)
