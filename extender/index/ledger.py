"""One node's claims, their totals, and who has which GPU."""

from collections.abc import Iterator

from msgspec.structs import replace

from extender.index.admission import Admission
from extender.index.cards import Seating, SharedCard, choose_cards, seat
from extender.index.claims import Claim, State
from extender.index.layout import Layout, Taker, Vacancy, lay_out
from extender.index.wirings import UNKNOWN, Wirings
from extender.model.conflicts import HostPort, ports_clash
from extender.model.gpus import GpuKind
from extender.model.node import Node
from extender.model.pod import HOLDER, Demand, Need, Pod
from extender.model.resources import GPU, MILLI_GPU
from extender.model.topology import LinkClass

NO_ROW = -1
_NO_GPUS = GpuKind()
_NOBODY_SHARES = Seating()


class Ledger:
    """Exists while the node does or anything claims it: the two watches are not in step.

    Devices are laid out afresh from the claims on every change. The layout therefore depends on
    what is there and not on the order it came in, and a restarted Berth arrives at the same one.
    """

    def __init__(self, wirings: Wirings) -> None:
        self.node: Node | None = None
        self.row = NO_ROW
        self.wiring = UNKNOWN
        self.kind = _NO_GPUS
        self.capacity: dict[str, int] = {}
        self.claims: dict[str, Claim] = {}
        self.holds: dict[str, Claim] = {}
        self.lifted: dict[str, Claim] = {}
        """Bound pods that a trial has taken out."""
        self.used: dict[str, int] = {}
        self.held: dict[str, int] = {}
        self.layout = Layout()
        self.seating = _NOBODY_SHARES
        self.unsafe = False
        """kubelet might hand out a card that is unhealthy, or shared without a holder."""
        self.ports: dict[str, tuple[HostPort, ...]] = {}
        """By pod UID."""
        self._laid_out: dict[str, Claim] = {}
        self._sharing = 0
        self._unsettled = False
        self._wirings = wirings

    def set_node(self, node: Node | None) -> None:
        for claim in self.claims.values():
            self._count(claim, -1)
        self.node, self.kind = node, node.kind if node else _NO_GPUS
        self.wiring = self._wirings.number(node.topology) if node else UNKNOWN
        self.capacity = dict(node.allocatable) if node else {}
        if milli := sum(self.capacity.get(name, 0) * each for name, each in self.kind.worth):
            self.capacity[MILLI_GPU] = min(milli, 1 << 45)
        for claim in self.claims.values():
            self._count(claim, +1)
        self._lay_out()

    def add(self, claim: Claim) -> None:
        """Call `settle` before the layout is read, as after `remove`."""
        uid, demand = claim.pod.uid, claim.pod.demand
        self._count(claim, +1)
        self.claims[uid] = claim
        self.lifted.pop(uid, None)
        if claim.state is not State.BOUND:
            self.holds[uid] = claim
        if demand.ports:
            self.ports[uid] = demand.ports
        if demand.steps or demand.gpu_steps or demand.share:
            self._laid_out[uid] = claim
            self._follow(claim, +1)

    def remove(self, claim: Claim) -> None:
        self._count(claim, -1)
        del self.claims[claim.pod.uid]
        self.holds.pop(claim.pod.uid, None)
        self.ports.pop(claim.pod.uid, None)
        if self._laid_out.pop(claim.pod.uid, None):
            self._follow(claim, -1)

    def settle(self) -> None:
        if self._unsettled:
            self._lay_out()

    def devices_of(self, uid: str) -> int:
        cards = self.seating.seats.get(uid)
        return sum(card.gpu for card in cards) if cards else self.layout.devices.get(uid, 0)

    def opened_by(self, claim: Claim) -> int:
        """Count the cards that get a holder for this claim."""
        cards = self.seating.seats.get(claim.pod.uid, ())
        return sum(card.holder is None and card.sharers[0] is claim for card in cards)

    def admission(self, demand: Demand, vacancy: Vacancy) -> Admission:
        if self.node and self.node.zones:
            return self._wirings.admission(self.wiring, self.node.zones, *vacancy, demand)
        return Admission(self._wirings.choice(self.wiring, vacancy.gpus, demand.gpu_steps), ())

    def cards_for(self, pod: Pod, seed: str) -> tuple[str, ...]:
        """A hold keeps these. One that slid to another card would take what was cleared there."""
        if (share := pod.demand.share) is None:
            return ()
        cards = [card for card in self.open_cards() if not card.marks & pod.demand.qos.shunned]
        return choose_cards(cards, share.units(self.kind.memory_mib), share.cards, seed)

    def choice_after_holds(self, pod: Pod) -> int:
        if pod.demand.share is None:
            return self.admission(pod.demand, self.layout.free).gpus
        probe = replace(pod, uid="/probe", gpu_uuids=())
        last = Claim(probe, "", State.COLLECTING, 1 << 62, cards=self.cards_for(pod, ""))
        self.add(last)
        self.settle()
        gpus = self.devices_of(last.pod.uid)
        self.remove(last)
        self.settle()
        return gpus

    def link_class(self, devices: int) -> LinkClass | None:
        return self._wirings.link_class(self.wiring, devices)

    def lacks_links(self, claim: Claim) -> bool:
        if not claim.pod.demand.needs_links:
            return False
        link_class = self.link_class(self.layout.devices[claim.pod.uid])
        return link_class is None or link_class < LinkClass.CONNECTED

    def lacks_zone(self, claim: Claim) -> bool:
        """kubelet would fail the pod, or not give it the one zone that it requires."""
        uid, required = claim.pod.uid, claim.pod.demand.numa is Need.REQUIRED
        laid_out = uid in self._laid_out
        return uid in self.layout.rejected or (
            required and laid_out and uid not in self.layout.aligned
        )

    def spare(self, resource: str) -> int:
        """Return what no claim has. It is negative while holds wait for pods to leave."""
        taken = self.used.get(resource, 0) + self.held.get(resource, 0)
        return self.capacity.get(resource, 0) - taken

    def open_cards(self) -> list[SharedCard]:
        """While a hold waits for a card, none takes newcomers: it might never come free."""
        if self.held.get(GPU) and self.spare(GPU) < 0:
            return []
        return [card for card in self.seating.cards if not card.closed]

    def broken_holds(self) -> list[Claim]:
        """Return the planned holds that the node cannot honour. Older ones go first."""
        taken = dict(self.used)
        ports = [port for uid, own in self.ports.items() if uid not in self.holds for port in own]
        broken = []
        for claim in sorted(self.holds.values(), key=_turn):
            demand, opened = claim.pod.demand, self.opened_by(claim)
            requests = demand.requests + HOLDER.requests * opened
            for name, amount in requests:
                taken[name] = taken.get(name, 0) + amount
            if claim.state is State.PLANNED and (
                any(taken[name] > self.capacity.get(name, 0) for name, _ in requests)
                or (self.unsafe and (demand.gpu_steps or opened))
                or (demand.share and self._lacks_seats(claim))
                or self.lacks_links(claim)
                or self.lacks_zone(claim)
                or ports_clash(demand.ports, ports)
            ):
                broken.append(claim)
            ports += demand.ports
        return broken

    def _lacks_seats(self, claim: Claim) -> bool:
        if not (self.node and self.node.can_share and claim.pod.demand.fits_cards_of(self.kind)):
            return True
        for card in self.seating.seats[claim.pod.uid]:
            behind = (
                each.pod.demand.share for each in card.sharers[card.sharers.index(claim) + 1 :]
            )
            room = card.room + sum(each.units(self.kind.memory_mib) for each in behind if each)
            if card.closed or room < 0:
                return True
        return False

    def _count(self, claim: Claim, sign: int) -> None:
        totals, pod = self.used if claim.state is State.BOUND else self.held, claim.pod
        for name, amount in pod.demand.requests:
            _add(totals, name, sign * amount)
        if pod.demand.has_gpus and not pod.is_holder:
            _add(totals, MILLI_GPU, sign * pod.demand.milli_on(self.kind))

    def _count_cards(self, sign: int) -> None:
        """A holder is counted as the pod that it is. This counts the cards that differ."""
        unheld = [card.is_lost for card in self.seating.cards if card.holder is None]
        lost = sum(unheld)
        for name, amount in HOLDER.requests:
            _add(self.used, name, sign * amount * (lost - len(self.seating.vacated)))
            _add(self.held, name, sign * amount * (len(unheld) - lost))

    def _follow(self, claim: Claim, sign: int) -> None:
        demand = claim.pod.demand
        self._sharing += sign * bool(demand.share or claim.pod.is_holder)
        if demand.gpu_steps or demand.share or (self.node and self.node.zones):
            self._unsettled = True
            if self._sharing or self.seating is not _NOBODY_SHARES:
                # Shared cards count in the totals, which are never behind.
                self._lay_out()

    def _lay_out(self) -> None:
        self._unsettled = False
        node, claims = self.node, sorted(self._laid_out.values(), key=_turn)
        lifted = list(self.lifted.values())
        if self._sharing or self.seating is not _NOBODY_SHARES:
            self._count_cards(-1)
            self.seating = seat(node, claims, lifted) if self._sharing else _NOBODY_SHARES
            self._count_cards(+1)
        if node is None:
            self.layout, self.unsafe = Layout(), False
            return
        if self._sharing or node.zones or node.sightings:
            takers = list(self._takers(node, claims))
        else:
            takers = [Taker(c.pod.uid, c.pod.demand, c, c.recorded_gpus) for c in claims]
        lifted += self.seating.vacated
        self.layout = lay_out(node, self._wirings, self.wiring, takers, lifted)
        self.unsafe = bool(node.cards and self.layout.unbound.gpus & node.unhealthy_gpus)
        for card in self.seating.cards:
            card.gpu = self.layout.devices.get(self._key_of(card), 0)
            self.unsafe |= card.is_lost

    def _takers(self, node: Node, claims: list[Claim]) -> Iterator[Taker]:
        held = {card.holder.pod.uid: card for card in self.seating.cards if card.holder}
        for claim in claims:
            pod, recorded = claim.pod, claim.recorded_gpus
            if pod.is_holder:
                if pod.uid not in held:
                    continue
                recorded = held[pod.uid].recorded_gpu
            for card in self.seating.seats.get(pod.uid, ()):
                if card.holder is None and card.sharers[0] is claim:
                    yield Taker(self._key_of(card), HOLDER, claim, card.recorded_gpu)
            if pod.demand.gpu_steps or (node.zones and pod.demand.steps):
                seen = node.sightings and claim.state is State.BOUND
                sighting = node.sightings.get(pod.key) if seen else None
                sighting = None if sighting == claim.outdated else sighting
                yield Taker(pod.uid, pod.demand, claim, recorded, sighting)

    def _key_of(self, card: SharedCard) -> str:
        return card.holder.pod.uid if card.holder else f"card/{card.name}"


def _add(totals: dict[str, int], name: str, amount: int) -> None:
    if total := totals.get(name, 0) + amount:
        totals[name] = total
    else:
        totals.pop(name, None)


def _turn(claim: Claim) -> tuple[int, int, str, str]:
    return (claim.state, claim.sequence, claim.pod.created, claim.pod.uid)
