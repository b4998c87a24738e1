"""No order of events and verbs overbooks a device or leaves the index unlike a rebuilt one."""

from collections import Counter
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec.structs import replace

from app.lab.builders import bridged_pairs
from extender.engine import events, gate
from extender.engine.actions import Bind, Wake
from extender.engine.evictions import eviction_failed
from extender.engine.gangs import Door
from extender.engine.holders import mute
from extender.engine.queueing import put_queue
from extender.index.claims import Claim, State
from extender.index.cluster import Index
from extender.kernels.books import MEASURES
from extender.model.gpus import card_units
from extender.model.node import Sighting
from extender.model.pod import Phase, RefusedBy
from extender.model.tenure import Tenure
from extender.model.topology import LinkClass, indices_of, mask_of
from extender.placement.planner import Planner
from extender.queues.registry import Queues
from tests.builders import (
    a_gang,
    a_holder,
    a_node,
    a_pod,
    a_queue,
    a_sharer,
    one_bridge,
    paired,
    pcie,
    pinned,
    watched,
    within,
)
from tests.engine.stage import Stage
from tests.workloads import Seen, kai_group, kai_topology

NAMES = ["a", "b", "c"]
NODE = st.sampled_from(NAMES)
KINDS = st.sampled_from(
    [
        paired,
        pcie,
        lambda name: a_node(name, 4, topology=one_bridge()),
        lambda name: a_node(name, 3, cpu="4", product="T4"),
        lambda name: paired(name, unschedulable=True),
        lambda name: pcie(name, labels={"rack": "1"}),
        lambda name: paired(name, labels={"rack": name}),
        watched,
        watched,
        lambda name: watched(name, 4, node={"topology": bridged_pairs(4)}, dead=[1]),
        lambda name: watched(name, 3, memory_mib=16384, faulty=[2]),
        lambda name: watched(name, 4, policy="single-numa-node"),
        lambda name: a_node(name, 4, labels={"nvidia.com/gpu.replicas": "2"}),
    ]
)
QUEUE = st.sampled_from(["", "default", "q", "r"])
MODEL = "nvidia.com/gpu/T4"
PICK = st.integers(0, 50)
PROMISED = (State.PLANNED, State.CLEARING)
PROBE = a_pod(gpus=2, port=80).demand
SHARES = st.sampled_from([(0.5,), (0.5,), (0.3,), (0.7,), ("8Gi",), ("20Gi",), (0.4, 2)])
IN_A_RACK = {"topologyConstraint": {"topology": "net", "requiredTopologyLevel": "rack"}}
SUBGROUPS = [
    {"name": "x", "minMember": 1},
    {"name": "pairs", "minSubGroup": 1},
    {"name": "y", "parent": "pairs", "minMember": 2, **IN_A_RACK},
    {"name": "z", "parent": "pairs", "minMember": 2},
    {"name": "spare", "minMember": 0},
]
NESTED = Seen(kai_group(subGroups=SUBGROUPS), kai_topology("rack"))


def pick(choices, number):
    choices = list(choices)
    return choices[number % len(choices)]


def meets_minimums(gang, more):
    """Judged afresh from the members, with these counted as started."""
    here = gang.started + len(more & gang.pending.keys())
    whole = [any(each.needs) and meets_minimums(each, more) for each in gang.children.values()]
    return here >= gang.needs.pods and sum(whole) >= gang.needs.groups


def has_pending(machine):
    return machine.pending()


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


class AnyOrder(RuleBasedStateMachine):
    """`nodes` and `pods` are the API server's truth. Berth hears of pods late, but in order."""

    def __init__(self):
        super().__init__()
        self.stage = Stage(network_levels=("rack",), starvation_seconds=30)
        self.engine = self.stage.engine
        self.nodes, self.pods, self.seen = {}, {}, {}
        self.unseen_events, self.writes, self.evictions = [], [], []
        self.releases, self.openings = [], []
        self.at_gate = set()
        self.numbers = count()

    def pending(self):
        return [pod for pod in self.pods.values() if not (pod.node or pod.at_gate)]

    def change(self, uid, pod, heard):
        if pod is None:
            del self.pods[uid]
        else:
            self.pods[uid] = pod
        self.unseen_events.append((uid, pod))
        while heard and self.unseen_events:
            self.hear_one_event()

    @initialize(kinds=st.tuples(KINDS, KINDS))
    def start(self, kinds):
        for name, kind in zip(NAMES, kinds, strict=False):
            self.put_node(name, kind)

    @rule(name=NODE, kind=KINDS)
    def put_node(self, name, kind):
        self.nodes[name] = kind(name)
        self.stage.add(self.nodes[name])

    @rule(
        name=QUEUE.filter(bool),
        quota=st.integers(0, 6),
        limit=st.sampled_from([None, None, 3]),
        more=st.sampled_from([None, {}, {}, {}, {"parent": "q"}, {"limits": {MODEL: 2}}]),
    )
    def put_or_delete_a_queue(self, name, quota, limit, more):
        put_queue(self.engine, name, None if more is None else a_queue(name, quota, limit, **more))

    @rule(name=NODE)
    def remove_node(self, name):
        self.nodes.pop(name, None)
        events.remove_node(self.engine, name)

    @rule(
        gpus=st.sampled_from([0, 1, 1, 2, 2, 3]),
        nvlink=st.sampled_from([None, None, "required"]),
        gang=st.sampled_from([None, None, ("g", 2), ("h", 3)]),
        copies=st.integers(1, 3),
        priority=st.sampled_from([0, 0, 1, 2, 100]),
        controller=st.sampled_from(["", "one", "other"]),
        details=st.sampled_from([{}, {}, {}, {"port": 80}, {"annotations": within("rack")}]),
        queue=QUEUE,
        refused_by=st.sampled_from(RefusedBy),
        heard=st.booleans(),
    )
    def create_pods(
        self, gpus, nvlink, gang, copies, priority, controller, details, queue, refused_by, heard
    ):
        tenure = Tenure(queue, owner=controller, movable=bool(controller))
        state = {"controller": controller, "tenure": tenure, "refused_by": refused_by, "since": 990}
        for _ in range(copies):
            name = f"p{next(self.numbers)}"
            pod = a_pod(name, gpus, nvlink=nvlink, gang=gang, priority=priority, **details)
            self.change(name, replace(pod, **state), heard)

    @rule(
        amount=SHARES,
        copies=st.integers(1, 4),
        gang=st.sampled_from([None, None, None, ("g", 2)]),
        priority=st.sampled_from([0, 0, 1]),
        queue=QUEUE,
        at_gate=st.sampled_from([False, False, True]),
        at_once=st.booleans(),
    )
    def create_sharers(self, amount, copies, gang, priority, queue, at_gate, at_once):
        tenure = Tenure(queue, owner="one", movable=True)
        for _ in range(copies):
            pod = a_sharer(f"p{next(self.numbers)}", *amount, gang=gang, priority=priority)
            pod = replace(pod, tenure=tenure, at_gate=at_gate, since=990)
            self.change(pod.uid, pod, heard=True)
            if at_once and not at_gate and (passed := self.stage.filter(pod).passed):
                self.arrive(pod, passed[0])
                while self.writes:
                    self.finish_a_write(0, accepted=True, heard=True)

    @rule(cpu=st.sampled_from([2, 6]), gpus=st.integers(0, 2), queue=QUEUE, at_gate=st.booleans())
    def create_a_guaranteed_pod(self, cpu, gpus, queue, at_gate):
        pod = pinned(cpu, gpus, f"p{next(self.numbers)}")
        self.change(pod.uid, replace(pod, tenure=Tenure(queue), at_gate=at_gate), heard=True)

    @precondition(lambda self: self.openings)
    @rule(heard=st.booleans())
    def open_a_gate(self, heard):
        if (pod := self.pods.get(self.openings.pop(0))) and pod.at_gate:
            self.change(pod.uid, replace(pod, at_gate=False), heard)

    @precondition(lambda self: self.releases)
    @rule(gone=st.booleans(), heard=st.booleans())
    def delete_a_holder(self, gone, heard):
        if holder := self.pods.get(self.releases.pop(0)):
            self.change(holder.uid, None if gone else replace(holder, terminating=True), heard)

    @rule(name=NODE, order=st.permutations(range(4)))
    def the_agent_sees_other_devices(self, name, order):
        node = self.nodes.get(name)
        if node and node.cards:
            free, seen = [gpu for gpu in order if gpu < len(node.cards)], {}
            for pod in self.pods.values():
                if pod.node == name and 0 < pod.demand.gpus <= len(free):
                    seen[pod.key] = Sighting(mask_of(free.pop() for _ in range(pod.demand.gpus)))
            self.nodes[name] = replace(node, sightings=seen)
            self.stage.add(self.nodes[name])

    @rule(name=NODE)
    def the_agent_is_silent(self, name):
        mute(self.engine, name, self.stage.now)

    @rule(
        leaves=st.lists(st.sampled_from(["x", "y", "y", "z", "z", "spare"]), max_size=6),
        gpus=st.integers(0, 1),
        heard=st.booleans(),
    )
    def create_members_of_subgroups(self, leaves, gpus, heard):
        for leaf in leaves:
            name = f"p{next(self.numbers)}"
            self.change(name, replace(NESTED.members(leaf, 1, gpus)[0], uid=name, name=name), heard)

    @rule(node=NODE, gpus=st.integers(0, 3), using=st.sets(st.integers(0, 4)), heard=st.booleans())
    def another_scheduler_binds(self, node, gpus, using, heard):
        name = f"p{next(self.numbers)}"
        self.change(name, a_pod(name, gpus, on=node, using=using, schedulerName="other"), heard)

    @rule(node=NODE, sizes=st.lists(st.integers(1, 2), max_size=3), queue=QUEUE)
    def pods_of_berths_are_running(self, node, sizes, queue):
        for gpus in sizes:
            pod = a_pod(f"p{next(self.numbers)}", gpus, on=node)
            tenure = Tenure(queue, owner="one", movable=True)
            self.change(pod.uid, replace(pod, tenure=tenure), heard=True)

    @precondition(lambda self: self.evictions)
    @rule(number=PICK, accepted=st.sampled_from([True, True, False]), heard=st.booleans())
    def finish_an_eviction(self, number, accepted, heard):
        uid = self.evictions.pop(number % len(self.evictions))
        if not accepted:
            eviction_failed(self.engine, uid, self.stage.now, refused=True)
        elif uid in self.pods:
            self.change(uid, None, heard)

    @precondition(lambda self: self.pods)
    @rule(
        number=PICK,
        change=st.sampled_from(
            [
                None,
                None,
                {"terminating": True},
                {"phase": Phase.SUCCEEDED},
                {"refused_by": RefusedBy.SCHEDULER},
                {"refused_by": RefusedBy.BERTH},
                {"gang": None},
                {"fault": "bad"},
            ]
        ),
        heard=st.booleans(),
    )
    def change_or_delete_a_pod(self, number, change, heard):
        pod = pick(self.pods.values(), number)
        pod_now = change and replace(pod, **change)
        ended = pod_now and not pod.node and (pod_now.terminating or pod_now.phase != Phase.ACTIVE)
        self.change(pod.uid, None if ended else pod_now, heard)

    @precondition(has_pending)
    @rule(number=PICK, node=NODE)
    def somebody_binds_a_pod_by_hand(self, number, node):
        pod = pick(self.pending(), number)
        unshared = replace(pod.demand, share=None)
        self.change(pod.uid, replace(pod, node=node, demand=unshared, at_gate=False), heard=False)

    @precondition(lambda self: self.unseen_events)
    @rule()
    def hear_one_event(self):
        uid, pod = self.unseen_events.pop(0)
        if pod is None:
            self.seen.pop(uid, None)
            self.stage.delete(uid)
        else:
            self.seen[uid] = pod
            self.stage.add(pod)
        self.collect_actions()

    @rule()
    def relist(self):
        self.unseen_events.clear()
        self.seen = dict(self.pods)
        for pod in self.pods.values():
            self.stage.add(pod)
            self.collect_actions()
        events.keep_only_pods(self.engine, self.pods.keys(), self.stage.now, self.stage.now)

    @precondition(has_pending)
    @rule(number=PICK, withheld=st.sets(NODE, max_size=1), then_bind=st.booleans())
    def filter(self, number, withheld, then_bind):
        pod = pick(self.pending(), number)
        offered = [name for name in NAMES if name not in withheld]
        passed = self.stage.filter(pod, offered).passed
        assert set(passed or ()) <= set(offered)
        if passed and then_bind:
            self.arrive(pod, passed[0])

    @precondition(has_pending)
    @rule(number=PICK, node=NODE)
    def bind_anywhere(self, number, node):
        self.arrive(pick(self.pending(), number), node)

    @rule(gpus=st.integers(0, 2), priority=st.integers(0, 2))
    def a_new_gang_comes_half_way(self, gpus, priority):
        members = a_gang(f"gang{next(self.numbers)}", 2, gpus, priority=priority)
        for pod in members:
            self.change(pod.uid, pod, heard=True)
        if passed := self.stage.filter(members[0]).passed:
            self.arrive(members[0], passed[0])

    @precondition(lambda self: self.engine.plans.by_key)
    @rule(number=PICK, absent=st.integers(0, 1))
    def bind_a_plan(self, number, absent):
        members = sorted(pick(self.engine.plans.by_key.values(), number).members)
        for hold in [self.engine.index.holds[uid] for uid in members[absent:]]:
            self.arrive(hold.pod, hold.node)

    def arrive(self, pod, node):
        self.collect_actions()
        self.at_gate.add(pod.uid)
        self.stage.arrive(pod, node)
        self.collect_actions()

    @precondition(lambda self: self.at_gate)
    @rule(number=PICK)
    def hang_up(self, number):
        uid = pick(sorted(self.at_gate), number)
        self.at_gate.remove(uid)
        gate.withdraw(self.engine, uid)

    @precondition(lambda self: self.writes)
    @rule(number=PICK, accepted=st.sampled_from([True, True, False]), heard=st.booleans())
    def finish_a_write(self, number, accepted, heard):
        binding = self.writes.pop(number % len(self.writes))
        pod = self.pods.get(binding.pod.uid)
        for name in binding.holders:
            if name not in self.pods and not self.engine.roster.is_deleted(name):
                self.change(name, a_holder(name, binding.node, since=int(self.stage.now)), heard)
        if accepted and pod and not pod.node:
            records = {"recorded_gpus": binding.gpus, "holders": binding.holders}
            uuids = (f"GPU-{index}" for index in indices_of(binding.gpus))
            records["gpu_uuids"] = tuple(uuids) if binding.holders else ()
            self.change(pod.uid, replace(pod, node=binding.node, **records), heard)
            gate.bind_succeeded(self.engine, pod.uid)
        else:
            gate.bind_failed(self.engine, binding.pod.uid, "no", self.stage.now, back_off=True)

    @precondition(has_pending)
    @rule(number=PICK, node=NODE)
    def preempt(self, number, node):
        pod, claims = pick(self.pending(), number), dict(self.engine.index.claims)
        lesser = [
            uid for uid, c in claims.items() if c.node == node and c.pod.priority < pod.priority
        ]
        for uid in self.stage.preempt(pod, **{node: lesser}).get(node, ()):
            assert claims[uid].state is State.BOUND

    @precondition(has_pending)
    @rule(number=PICK)
    def reading_changes_nothing(self, number):
        pod, before = pick(self.pending(), number), dict(self.engine.index.claims)
        self.stage.prioritize(pod)
        self.stage.explain(pod)
        assert self.engine.index.claims == before

    @rule(seconds=st.sampled_from([0, 0, 3, 31, 200]))
    def time_passes(self, seconds):
        self.stage.tick(seconds)

    def collect_actions(self):
        """Judge each Binding at the moment that it is asked for."""
        for bind in self.stage.take(Bind):
            for pod, node, gpus, holders, *_ in bind.bindings:
                (self.check_sharer if pod.demand.share else self.check_binding)(pod, node, gpus)
                assert len(set(holders)) == (pod.demand.share.cards if pod.demand.share else 0)
            self.writes += bind.bindings
        for uid, (pod, reason, _) in self.stage.evictions().items():
            assert not pod.is_holder
            if reason == "HolderLost":
                assert pod.holders
            elif reason == "GangBelowMinimum":
                assert any(gang.lacking for gang in self.engine.roster.groups_of(pod))
            else:
                assert pod.scheduler == "berth" or pod.recorded_gpus
                assert not (pod.is_firm and self.engine.queues.account_of(pod))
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
            assert sum(masks) & offered == offered
            assert sum(mask.bit_count() for mask in masks) == sum(masks).bit_count()
            for uid, hold in ledger.holds.items():
                if hold.state is State.PLANNED:
                    demand = hold.pod.demand
                    wanted = demand.gpus + ledger.opened_by(hold)
                    assert ledger.devices_of(uid).bit_count() >= wanted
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
        index, rebuilt = self.engine.index, Index()
        queues = Queues(rebuilt, {"berth"})
        for hold in index.holds.values():
            rebuilt.put(hold)
        for pod in reversed(self.seen.values()):
            if pod.node and pod.phase is Phase.ACTIVE:
                leaving = pod.terminating or pod.uid in self.engine.docket.guards.doomed
                leaving |= pod.uid in self.engine.releases
                bound = Claim(pod, pod.node, State.BOUND, 0, pod.recorded_gpus, leaving)
                kept = index.claims[pod.uid]
                history = {"sequence": kept.sequence, "outdated": kept.outdated}
                rebuilt.put(replace(bound, cards=pod.holders, **history))
        for name in sorted(self.nodes, reverse=True):
            muted = {"can_share": False} if name in self.engine.muted else {}
            rebuilt.put_node(replace(self.nodes[name], **muted))
        expected = contents(rebuilt)
        kept = self.engine.planner.rank(PROBE, index.directory.all_rows)
        assert index.claims == rebuilt.claims
        assert contents(index) == expected
        assert summary(index, kept) == expected["ranking"]
        self.check_books(queues)

    def check_books(self, rebuilt):
        engine = self.engine
        for name, queue in engine.queues.by_name.items():
            rebuilt.put(name, queue)
        pending = [each for each in engine.roster.pending.values() if not each.pod.fault]
        waiting = [replace(each.pod, at_gate=each.door is Door.SHUT) for each in pending]
        waiting += [
            each.pod for owner in engine.docket.departed.values() for each in owner.values()
        ]
        for number, pod in enumerate(waiting):
            rebuilt.note_waiting(number, pod)
        assert figures(engine.queues) == figures(rebuilt)
        assert {each.pod.uid for each in engine.tenants.claims.values()} == {
            uid
            for uid, each in engine.index.claims.items()
            if each.state is State.BOUND
            and each.node in self.nodes
            and (each.leaving if each.pod.is_holder else rebuilt.books.is_ours(each.pod))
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


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(max_examples=200, stateful_step_count=60)
