"""One node's claims, their totals, and who has which GPU."""

from extender.index.claims import Claim, State
from extender.index.wirings import UNKNOWN, Wirings
from extender.model.conflicts import HostPort, ports_clash
from extender.model.node import Node
from extender.model.pod import Demand
from extender.model.topology import LinkClass

NO_ROW = -1


class Ledger:
    """Exists while the node does or anything claims it: the two watches are not in step.

    Devices are laid out afresh from the claims on every change. The layout therefore depends on
    what is there and not on the order it came in, and a restarted Berth arrives at the same one.
    """

    def __init__(self, wirings: Wirings) -> None:
        self.node: Node | None = None
        self.row = NO_ROW
        self.wiring = UNKNOWN
        self.claims: dict[str, Claim] = {}
        self.holds: dict[str, Claim] = {}
        self.used: dict[str, int] = {}
        self.held: dict[str, int] = {}
        self.devices: dict[str, int] = {}
        """Mask of GPUs by pod UID. Short of the request if the node is overbooked."""
        self.free_gpus = 0
        self.ports: dict[str, tuple[HostPort, ...]] = {}
        """By pod UID."""
        self._unbound_gpus = 0
        self._gpu_claims: dict[str, Claim] = {}
        self._wirings = wirings

    def set_node(self, node: Node | None) -> None:
        self.node = node
        self.wiring = self._wirings.number(node.topology) if node else UNKNOWN
        self._lay_out()

    def add(self, claim: Claim) -> None:
        self._count(claim, +1)
        self.claims[claim.pod.uid] = claim
        if claim.state is not State.BOUND:
            self.holds[claim.pod.uid] = claim
        if claim.pod.demand.ports:
            self.ports[claim.pod.uid] = claim.pod.demand.ports
        if claim.pod.demand.gpu_steps:
            self._gpu_claims[claim.pod.uid] = claim
            self._lay_out()

    def remove(self, claim: Claim) -> None:
        self._count(claim, -1)
        del self.claims[claim.pod.uid]
        self.holds.pop(claim.pod.uid, None)
        self.ports.pop(claim.pod.uid, None)
        if self._gpu_claims.pop(claim.pod.uid, None):
            self._lay_out()

    def next_choice(self, demand: Demand) -> int:
        """Return the GPUs that a pod bound now would get. kubelet knows nothing of holds."""
        return self._wirings.choice(self.wiring, self._unbound_gpus, demand.gpu_steps)

    def choice_after_holds(self, demand: Demand) -> int:
        return self._wirings.choice(self.wiring, self.free_gpus, demand.gpu_steps)

    def link_class(self, devices: int) -> LinkClass | None:
        return self._wirings.link_class(self.wiring, devices)

    def lacks_links(self, claim: Claim) -> bool:
        if not claim.pod.demand.needs_links:
            return False
        link_class = self.link_class(self.devices[claim.pod.uid])
        return link_class is None or link_class < LinkClass.CONNECTED

    def spare(self, resource: str) -> int:
        """Return what no claim has. It is negative while holds wait for pods to leave."""
        allocatable = self.node.allocatable.get(resource, 0) if self.node else 0
        return allocatable - self.used.get(resource, 0) - self.held.get(resource, 0)

    def broken_holds(self) -> list[Claim]:
        """Return the planned holds that lack room, ports or required links. Older ones go first."""
        allocatable = self.node.allocatable if self.node else {}
        taken = dict(self.used)
        ports = [port for uid, own in self.ports.items() if uid not in self.holds for port in own]
        broken = []
        for claim in sorted(self.holds.values(), key=_turn):
            requests = claim.pod.demand.requests
            for name, amount in requests:
                taken[name] = taken.get(name, 0) + amount
            if claim.state is State.PLANNED and (
                any(taken[name] > allocatable.get(name, 0) for name, _ in requests)
                or self.lacks_links(claim)
                or ports_clash(claim.pod.demand.ports, ports)
            ):
                broken.append(claim)
            ports += claim.pod.demand.ports
        return broken

    def _count(self, claim: Claim, sign: int) -> None:
        totals = self.used if claim.state is State.BOUND else self.held
        for name, amount in claim.pod.demand.requests:
            totals[name] = totals.get(name, 0) + sign * amount
            if not totals[name]:
                del totals[name]

    def _lay_out(self) -> None:
        """Give out recorded devices first, then predict the rest in the order kubelet sees them."""
        free = (1 << self.node.gpus) - 1 if self.node else 0
        self.devices = devices = {}
        claims = sorted(self._gpu_claims.values(), key=_turn)
        for claim in claims:
            recorded = claim.recorded_gpus
            if recorded & free == recorded and recorded.bit_count() == claim.pod.demand.gpus:
                devices[claim.pod.uid] = recorded
                free ^= recorded
        self._unbound_gpus = free
        for claim in claims:
            if claim.pod.uid not in devices:
                chosen = self._wirings.choice(self.wiring, free, claim.pod.demand.gpu_steps)
                devices[claim.pod.uid] = chosen
                free ^= chosen
                if claim.state <= State.BINDING:
                    self._unbound_gpus = free
        self.free_gpus = free


def _turn(claim: Claim) -> tuple[int, int, str, str]:
    return (claim.state, claim.sequence, claim.pod.created, claim.pod.uid)
