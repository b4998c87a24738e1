"""The one index. Each event changes one ledger and one row; nothing is ever rebuilt or copied."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from extender.index.claims import Claim, State
from extender.index.directory import Directory
from extender.index.domains import Domains
from extender.index.ledger import NO_ROW, Ledger
from extender.index.mix import Mix
from extender.index.table import Table
from extender.index.whereabouts import Whereabouts
from extender.index.wirings import Wirings
from extender.model.gpus import GpuKind
from extender.model.node import Node
from extender.model.pod import Pod

Follower = Callable[[Claim, Node | None, int], None]
"""Is told of each claim as it comes (+1) and goes (-1), in trials too."""


class Index:
    def __init__(self, rack_labels: Iterable[str] = ()) -> None:
        self.table = Table()
        self.domains = Domains(self.table)
        self.whereabouts = Whereabouts(self.table, self.domains, rack_labels)
        self.wirings = Wirings()
        self.mix = Mix(self.table)
        self.nodes: dict[str, Node] = {}
        self.ledgers: dict[str, Ledger] = {}
        self.claims: dict[str, Claim] = {}
        """Bound pods and holds by UID. A pod has at most one claim."""
        self.holds: dict[str, Claim] = {}
        self.followers: list[Follower] = []
        self.kinds: Counter[GpuKind] = Counter()
        """How many nodes there are of each."""
        self.on_new_kinds: Callable[[], None] = lambda: None
        self.sharing: set[str] = set()
        """The nodes that have shared cards."""
        self.untended: set[str] = set()
        """Those of them with a holder that is idle, leaving or lost."""
        self._directory: Directory | None = None
        self._unsettled: dict[str, Ledger] | None = None
        self.last_sequence = 0

    @property
    def directory(self) -> Directory:
        """Built on first use after a node comes or goes, so a list of nodes builds it once."""
        if self._directory is None:
            self._directory = Directory([node.name if node else "" for node in self.table.nodes])
        return self._directory

    def put_node(self, node: Node) -> None:
        ledger = self._ledger(node.name)
        self._count_kinds(ledger.node, node)
        with self._recounting(ledger):
            if ledger.row == NO_ROW:
                ledger.row = self.table.claim_row()
                self._directory = None
            self.nodes[node.name] = node
            ledger.set_node(node)
            self.table.write_node(ledger, node)
        self._note_cards(node.name, ledger)

    def remove_node(self, name: str) -> None:
        if self.nodes.pop(name, None) is None:
            return
        ledger = self.ledgers[name]
        self._count_kinds(ledger.node, None)
        with self._recounting(ledger):
            self.table.release_row(ledger.row)
            self._directory = None
            ledger.row = NO_ROW
            ledger.set_node(None)
        self._publish(name, ledger)

    def prune(self) -> None:
        """Drop the resources, kinds of GPU and topologies that no node has any more."""
        table = self.table
        table.keep_columns(set[str]().union(*(node.allocatable for node in self.nodes.values())))
        if numbers := table.keep_kinds(self.kinds):
            self.mix.renumber(numbers)
        self.wirings.keep({ledger.wiring for ledger in table.ledgers.values()})

    def put(self, claim: Claim) -> Claim | None:
        """Set a pod's claim and return the one it had."""
        previous = self._take(claim.pod.uid)
        if previous and previous.node != claim.node:
            self._publish(previous.node, self.ledgers[previous.node])
        self.claims[claim.pod.uid] = claim
        if claim.state is not State.BOUND:
            self.holds[claim.pod.uid] = claim
        ledger = self._ledger(claim.node)
        ledger.add(claim)
        self._tell(claim, ledger, +1)
        self._publish(claim.node, ledger)
        return previous

    def release(self, uid: str) -> Claim | None:
        if claim := self._take(uid):
            self._publish(claim.node, self.ledgers[claim.node])
        return claim

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Lay each node out once, at the end. Till then, read only claims, totals and the books."""
        outer, self._unsettled = self._unsettled, {}
        try:
            yield
        finally:
            unsettled, self._unsettled = self._unsettled, outer
            for name, ledger in unsettled.items():
                self._publish(name, ledger)

    def new_hold(self, pod: Pod, node: str, state: State) -> Claim:
        self.last_sequence += 1
        cards: tuple[str, ...] = ()
        if pod.demand.share and node in self.ledgers:
            cards = self.ledgers[node].cards_for(pod, f"{pod.uid} {node} {self.last_sequence}")
        return Claim(pod, node, state, self.last_sequence, cards=cards)

    def devices_of(self, claim: Claim) -> int:
        return self.ledgers[claim.node].devices_of(claim.pod.uid)

    @contextmanager
    def trial(self) -> Iterator["Trial"]:
        """Change claims tentatively. All is undone at the end unless the trial was committed."""
        trial = Trial(self)
        try:
            yield trial
        finally:
            trial.undo()

    def _take(self, uid: str) -> Claim | None:
        claim = self.claims.pop(uid, None)
        if claim is not None:
            self.holds.pop(uid, None)
            ledger = self.ledgers[claim.node]
            ledger.remove(claim)
            self._tell(claim, ledger, -1)
        return claim

    def _count_kinds(self, old: Node | None, new: Node | None) -> None:
        if old and new and old.kind == new.kind:
            return
        before = set(self.kinds)
        self.kinds += Counter([new.kind] if new else [])
        self.kinds -= Counter([old.kind] if old else [])
        if self.kinds.keys() != before:
            self.on_new_kinds()

    def _tell(self, claim: Claim, ledger: Ledger, sign: int) -> None:
        if claim.pod.demand.data and ledger.node:
            self.whereabouts.count_worker(ledger.row, claim.pod.demand.data, sign)
        for follower in self.followers:
            follower(claim, ledger.node, sign)

    @contextmanager
    def _recounting(self, ledger: Ledger) -> Iterator[None]:
        """To followers, a node's claims leave before it changes and come back after."""
        self._tell_all(ledger, -1)
        yield
        self._tell_all(ledger, +1)

    def _tell_all(self, ledger: Ledger, sign: int) -> None:
        if ledger.node:
            self.whereabouts.count_holder(ledger.row, ledger.node.holdings, sign)
        for claim in ledger.claims.values():
            self._tell(claim, ledger, sign)

    def _ledger(self, name: str) -> Ledger:
        if name not in self.ledgers:
            self.ledgers[name] = Ledger(self.wirings)
        return self.ledgers[name]

    def _note_cards(self, name: str, ledger: Ledger) -> None:
        if (cards := ledger.seating.cards) or name in self.sharing:
            (self.sharing.add if cards else self.sharing.discard)(name)
            untended = any(card.needs_tending for card in cards)
            (self.untended.add if untended else self.untended.discard)(name)

    def _publish(self, name: str, ledger: Ledger) -> None:
        if self._unsettled is not None:
            # Searches measure their effort by the version.
            self.table.version += 1
            self._unsettled[name] = ledger
            return
        ledger.settle()
        self._note_cards(name, ledger)
        if ledger.node is not None:
            self.table.write_usage(ledger)
        elif not ledger.claims:
            del self.ledgers[name]


class Trial:
    """Changes the real index and remembers how to change it back."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self.batch = index.batch
        self._before: list[tuple[str, Claim | None]] = []

    def put(self, claim: Claim) -> None:
        self._before.append((claim.pod.uid, self._index.put(claim)))

    def hold(self, pod: Pod, node: str) -> None:
        self.put(self._index.new_hold(pod, node, State.PLANNED))

    def lift(self, uid: str) -> None:
        """Take a pod's claim out, if it has one."""
        if claim := self._take_out(uid):
            self._before.append((uid, claim))

    def commit(self) -> None:
        self._before.clear()

    def checkpoint(self) -> int:
        return len(self._before)

    def undo(self, checkpoint: int = 0) -> None:
        if len(self._before) <= checkpoint:
            return
        with self._index.batch():
            while len(self._before) > checkpoint:
                uid, claim = self._before.pop()
                if claim is None:
                    self._take_out(uid)
                else:
                    self._index.put(claim)

    def _take_out(self, uid: str) -> Claim | None:
        """A bound pod is remembered by its ledger, as it is only ever out for a while."""
        claim = self._index.claims.get(uid)
        if claim and claim.state is State.BOUND:
            self._index.ledgers[claim.node].lifted[uid] = claim
        return self._index.release(uid)
