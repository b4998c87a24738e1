"""What must hold after each step of the state machine in `test_any_order`."""

import pickle
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from msgspec.structs import replace

from extender.engine import events
from extender.engine.actions import Bind, Wake
from extender.engine.gangs import Door
from extender.index.claims import Claim, State
from extender.index.cluster import Index
from extender.index.mix import Outlook
from extender.kernels.books import MEASURES
from extender.model.gpus import card_units
from extender.model.pod import Phase
from extender.model.topology import LinkClass, indices_of, mask_of
from extender.placement.planner import Planner
from extender.queues.registry import Queues
from tests.builders import a_pod
from tests.engine.stage import Stage

PROMISED = (State.PLANNED, State.CLEARING)
PROBE = a_pod(gpus=2, port=80).demand


def meets_minimums(gang, more):
    """Judged afresh from the members, with these counted as started."""
    here = gang.started + len(more & gang.pending.keys())
    whole = [any(each.needs) and meets_minimums(each, more) for each in gang.children.values()]
    return here >= gang.needs.pods and sum(whole) >= gang.needs.groups


def contents(index):
    """All that placement can read, by node name."""
    table = index.table
    ranking = Planner(index).rank(PROBE, index.directory.all_rows)
    found = {"ranking": summary(index, ranking)}
    for name, ledger in index.ledgers.items():
        found[name] = [ledger.node, ledger.used, ledger.held, ledger.layout, ledger.unsafe]
        found[name] += [(card.name, card.room, card.gpu) for card in ledger.seating.cards]
        found[name] += [ledger.lifted, name in index.sharing, name in index.untended]
        if ledger.node:
            for resource, column in sorted(table.columns.items()):
                levels = [
                    level[ledger.row, column]
                    for level in (table.capacity, table.unused, table.free)
                ]
                found[name] += [(resource, *levels)] * any(levels)
            found[name].append(table.free_gpus[ledger.row])
            found[name].append(list(table.card_rooms[ledger.row, : table.card_counts[ledger.row]]))
    return found


def figures(queues):
    books = queues.tree and queues.books
    return {
        (queue, resource): amounts
        for queue, row in books.rows.items()
        for resource, at in books.resources.items()
        if any(amounts := books.sheet[:MEASURES, at, row].tolist())
    }


def summary(index, ranking):
    best = ranking.best()
    names = index.directory.names_of(ranking.rows[best])
    return names, [ranking.parts(at) for at in best], ranking.verdicts.tolist()


class Facts(NamedTuple):
    """All that an index and its books are rebuilt from, in the order in which it is put in."""

    claims: tuple
    nodes: tuple
    queues: tuple
    waiting: tuple
    outlook: bytes
    """What was learnt from the pods that came and went, which no list shows."""

    def __hash__(self):
        """Records that hold a dict have no hash, so this takes some of their fields."""
        claims = [(each.pod.uid, each.pod.demand, each.node, each.state) for each in self.claims]
        nodes = [(each.name, each.kind, each.topology) for each in self.nodes]
        waiting = [(each.uid, each.demand) for each in self.waiting]
        return hash((*claims, *nodes, *waiting, len(self.queues)))


@lru_cache(maxsize=512)
def rebuild(facts):
    """Return claims, contents, figures and whose pods are ours. Many steps come to equal facts."""
    index = Index()
    queues = Queues(index, {"berth"})
    for claim in facts.claims:
        index.put(claim)
    for node in facts.nodes:
        index.put_node(node)
    premiums, *others = pickle.loads(facts.outlook)
    by_number = np.array([premiums[kind] for kind in index.table.kind_numbers])
    outlook = Outlook(by_number, *others)
    index.mix.outlook = lambda: outlook
    found = contents(index)
    for name, queue in facts.queues:
        queues.put(name, queue)
    for number, pod in enumerate(facts.waiting):
        queues.note_waiting(number, pod)
    ours = {uid for uid, each in index.claims.items() if queues.books.is_ours(each.pod)}
    return index.claims, found, figures(queues), ours


class CheckedCluster(RuleBasedStateMachine):
    """`nodes` and `pods` are the API server's truth. Berth hears of pods late, but in order."""

    def __init__(self):
        super().__init__()
        self.stage = Stage(network_levels=("rack",), starvation_seconds=30)
        self.engine = self.stage.engine
        self.nodes, self.pods, self.seen = {}, {}, {}
        self.unseen_events, self.writes, self.evictions = [], [], []
        self.releases, self.openings = [], []
        self.at_gate = set()

    @rule()
    def relist(self):
        self.unseen_events.clear()
        self.seen = dict(self.pods)
        for pod in self.pods.values():
            self.stage.add(pod)
            self.collect_actions()
        events.keep_only_pods(self.engine, self.pods.keys(), self.stage.now, self.stage.now)

    def collect_actions(self):
        """Judge each Binding at the moment that it is asked for."""
        for bind in self.stage.take(Bind):
            for pod, node, gpus, holders, *_ in bind.bindings:
                (self.check_sharer if pod.demand.share else self.check_binding)(pod, node, gpus)
                assert len(set(holders)) == (pod.demand.share.cards if pod.demand.share else 0)
            self.writes += bind.bindings
        for uid, (pod, reason, _) in self.stage.evictions().items():
            self.check_victim(pod, reason)
            self.evictions.append(uid)
        for uid in self.stage.released():
            claims = self.engine.index.claims
            sharers = [each for each in claims.values() if each.state <= State.CLEARING]
            for each in sharers if uid in claims else ():
                # A bound sharer's holder goes only if kubelet has given it another card.
                seen = self.nodes[each.node].sightings if each.node in self.nodes else {}
                assert uid not in each.cards or (
                    each.pod.gpu_uuids and f"kube-system/{uid}" in seen
                )
            self.releases.append(uid)
        for wake in self.stage.take(Wake):
            if wake.pod.at_gate and (pending := self.engine.roster.pending.get(wake.pod.uid)):
                assert pending.door is not Door.SHUT
                self.openings.append(wake.pod.uid)
        self.at_gate -= self.stage.answers().keys()
        self.engine.outbox.clear()

    def check_victim(self, pod, reason):
        assert not pod.is_holder
        if reason == "HolderLost":
            assert pod.holders
        elif reason == "Descheduled":
            assert pod.scheduler == "berth" or pod.recorded_gpus
            assert pod.demand.policy or pod.gang
        elif reason == "GangBelowMinimum":
            assert any(gang.lacking for gang in self.engine.roster.groups_of(pod))
        else:
            assert pod.scheduler == "berth" or pod.recorded_gpus
            assert not (pod.is_firm and self.engine.queues.account_of(pod))

    def check_sharer(self, pod, node, _gpus):
        """Counted afresh from the claims: each card, and the GPUs and holders of the node."""
        index = self.engine.index
        if (hold := index.holds.get(pod.uid)) is None:
            return
        fixed = [c for c in index.claims.values() if c.node == node and c.state <= State.BINDING]
        memory_mib = self.nodes[node].kind.memory_mib
        for name in hold.cards:
            # Where kubelet has moved the holder, its earlier sharers are still on the old card.
            seen = self.nodes[node].sightings.get(f"kube-system/{name}")
            uuid = seen and f"GPU-{indices_of(seen.gpus)[0]}"
            shares = [
                each.pod.demand.share
                for each in fixed
                if name in each.cards
                and (not (uuid and each.pod.gpu_uuids) or uuid in each.pod.gpu_uuids)
            ]
            assert sum(each.units(memory_mib) for each in shares) <= card_units(memory_mib)
            assert not (name in index.claims and index.claims[name].leaving)
        others = {name for each in fixed if each is not hold for name in each.cards}
        unheld = {name for each in fixed for name in each.cards} - index.claims.keys()
        if unheld.intersection(hold.cards) - others:
            assert (
                len(unheld) + sum(each.pod.demand.gpus for each in fixed) <= self.nodes[node].gpus
            )

    def check_binding(self, pod, node, gpus):
        index = self.engine.index
        assert pod.uid in self.at_gate
        assert gpus.bit_count() == pod.demand.gpus
        if pod.uid not in index.holds or not pod.managed:
            return
        ledger = index.ledgers[node]
        assert ledger.devices_of(pod.uid) == gpus
        assert not gpus & self.nodes[node].unhealthy_gpus
        assert pod.uid not in ledger.layout.rejected
        fixed = [c for c in index.claims.values() if c.node == node and c.state <= State.BINDING]
        for resource, _ in pod.demand.requests:
            taken = sum(dict(claim.pod.demand.requests).get(resource, 0) for claim in fixed)
            assert taken <= self.nodes[node].allocatable[resource]
        if pod.demand.needs_links:
            assert ledger.link_class(gpus) >= LinkClass.CONNECTED

    @invariant()
    def open_binds_are_exactly_those_still_due_an_answer(self):
        self.collect_actions()
        for plan in self.engine.plans.by_key.values():
            assert plan.arrived.keys() <= self.at_gate
        for uid in self.at_gate:
            plan = self.engine.plans.by_member.get(uid)
            assert uid in plan.arrived if plan else any(w.pod.uid == uid for w in self.writes)

    @invariant()
    def no_device_is_given_twice_and_no_promise_is_short(self):
        for ledger in self.engine.index.ledgers.values():
            masks, node = [*ledger.layout.devices.values(), ledger.layout.free.gpus], ledger.node
            offered = node.offered_gpus if node else 0
            # A pod may still have a card that kubelet has stopped offering.
            cards = enumerate(node.cards if node else ())
            withdrawn = mask_of(index for index, card in cards if not card.offered)
            assert sum(masks) & ~withdrawn == offered
            assert not ledger.layout.free.gpus & withdrawn
            assert sum(mask.bit_count() for mask in masks) == sum(masks).bit_count()
            for uid, hold in ledger.holds.items():
                if hold.state is State.PLANNED:
                    demand = hold.pod.demand
                    wanted = demand.share.cards if demand.share else demand.gpus
                    assert ledger.devices_of(uid).bit_count() == wanted
                    for card in ledger.seating.seats.get(uid, ()):
                        due = [each for each in card.sharers if each.state <= State.PLANNED]
                        size = ledger.kind.memory_mib
                        assert sum(each.pod.demand.share.units(size) for each in due) <= card_units(
                            size
                        )

    def teardown(self):
        """Once the sharers are gone, every holder is asked to go."""
        self.relist()
        for pod in list(self.engine.roster.pods.values()):
            if not pod.is_holder:
                self.stage.delete(pod.uid)
        for _ in range(2):
            self.stage.tick(200)
        staying = {uid for uid, pod in self.engine.roster.pods.items() if not pod.terminating}
        assert staying <= self.engine.releases.keys()

    @invariant()
    def the_index_equals_one_rebuilt_from_scratch(self):
        index = self.engine.index
        claims, expected, books, ours = rebuild(self.facts())
        kept = self.engine.planner.rank(PROBE, index.directory.all_rows)
        assert index.claims == claims
        assert contents(index) == expected
        assert summary(index, kept) == expected["ranking"]
        assert figures(self.engine.queues) == books
        self.check_tenants(ours)

    def facts(self):
        engine, nodes = self.engine, []
        claims = list(engine.index.holds.values())
        for pod in reversed(self.seen.values()):
            if pod.node and pod.phase is Phase.ACTIVE:
                leaving = pod.terminating or pod.uid in engine.docket.guards.doomed
                leaving |= pod.uid in engine.releases
                bound = Claim(pod, pod.node, State.BOUND, 0, pod.recorded_gpus, leaving)
                kept = engine.index.claims[pod.uid]
                history = {"sequence": kept.sequence, "outdated": kept.outdated}
                claims.append(replace(bound, cards=pod.holders, **history))
        for name in sorted(self.nodes, reverse=True):
            muted = {"can_share": False} if name in engine.muted else {}
            nodes.append(replace(self.nodes[name], **muted))
        pending = [
            each
            for each in engine.roster.pending.values()
            if not each.pod.fault and (each.ours or each.pod.scheduler != "other")
        ]
        waiting = [replace(each.pod, at_gate=each.door is Door.SHUT) for each in pending]
        waiting += [
            each.pod for owner in engine.docket.departed.values() for each in owner.values()
        ]
        premiums, *others = engine.index.mix.outlook()
        by_kind = dict(zip(engine.index.table.kind_numbers, premiums.tolist(), strict=True))
        listed = map(tuple, (claims, nodes, engine.queues.by_name.items(), waiting))
        return Facts(*listed, pickle.dumps((by_kind, *others)))

    def check_tenants(self, ours):
        engine = self.engine
        assert {each.pod.uid for each in engine.tenants.claims.values()} == {
            uid
            for uid, each in engine.index.claims.items()
            if each.state is State.BOUND
            and each.node in self.nodes
            and (each.leaving if each.pod.is_holder else uid in ours)
        }

    @invariant()
    def reservations_own_the_other_holds_and_belong_to_somebody(self):
        engine = self.engine
        ghosts = {g.pod.uid for each in engine.reservations.by_key.values() for g in each.ghosts}
        assert ghosts == {uid for uid, h in engine.index.holds.items() if h.state > State.CLEARING}
        departed = {uid for by_uid in engine.docket.departed.values() for uid in by_uid}
        waiters = engine.roster.pending.keys() | engine.roster.gangs.keys()
        assert engine.reservations.by_key.keys() <= waiters | departed
        assert engine.docket.cases.keys() <= waiters

    @invariant()
    def holds_belong_to_plans_and_a_gangs_are_all_or_none(self):
        plans, roster = self.engine.plans, self.engine.roster
        promised = {uid for uid, h in self.engine.index.holds.items() if h.state in PROMISED}
        assert promised == plans.by_member.keys() <= roster.pending.keys()
        for key, members in Counter(plan.key for plan in plans.by_member.values()).items():
            assert key not in self.engine.backlog
            gang, uids = roster.gangs.get(key), plans.by_key[key].members
            assert meets_minimums(gang, uids) if gang else members == 1
            assert not (gang and any(meets_minimums(gang, uids - {uid}) for uid in uids))

    @invariant()
    def a_plan_keeps_to_its_required_domains(self):
        for plan in self.engine.plans.by_key.values():
            racks = {}
            for hold in (self.engine.index.holds[uid] for uid in plan.members):
                for locality in hold.pod.gang.localities if hold.pod.gang else ():
                    rack = self.nodes[hold.node].labels["rack"]
                    assert racks.setdefault(locality.scope, rack) == rack

    @invariant()
    def no_gang_that_could_start_is_forgotten(self):
        engine = self.engine
        for key, gang in engine.roster.gangs.items():
            if gang.ours and gang.forming and gang.pending:
                assert key in engine.backlog or gang.pending.keys() & engine.index.holds.keys()
            assert not (gang.forming and gang.running) or key in engine.vigils

    @invariant()
    def a_member_holds_alone_only_beside_others_that_run_or_are_being_bound(self):
        holds = self.engine.index.holds
        for gang in self.engine.roster.gangs.values():
            if gang.forming and gang.pending.keys() & self.engine.plans.by_key.keys():
                states = {holds[uid].state for uid in gang.pending if uid in holds}
                assert gang.running or State.BINDING in states
