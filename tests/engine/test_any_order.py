"""No order of events and verbs overbooks a device or leaves the index unlike a rebuilt one."""

from collections import Counter
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec.structs import replace

from extender.engine import events, gate
from extender.engine.actions import Bind
from extender.engine.evictions import eviction_failed
from extender.engine.queueing import put_queue
from extender.index.claims import Claim, State
from extender.index.cluster import Index
from extender.kernels.books import MEASURES
from extender.model.pod import Phase, RefusedBy
from extender.model.tenure import Tenure
from extender.model.topology import LinkClass
from extender.placement.planner import Planner
from extender.queues.registry import Queues
from tests.builders import a_gang, a_node, a_pod, a_queue, one_bridge, paired, pcie, within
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
    ]
)
QUEUE = st.sampled_from(["", "default", "q", "r"])
MODEL = "nvidia.com/gpu/T4"
PICK = st.integers(0, 50)
PROMISED = (State.PLANNED, State.CLEARING)
PROBE = a_pod(gpus=2, port=80).demand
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
        found[name] = [ledger.node, ledger.used, ledger.held, ledger.devices, ledger.free_gpus]
        if ledger.node:
            for resource, column in sorted(table.columns.items()):
                levels = [
                    level[ledger.row, column]
                    for level in (table.capacity, table.unused, table.free)
                ]
                found[name] += [(resource, *levels)] * any(levels)
            found[name].append(table.free_gpus[ledger.row])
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
        self.at_gate = set()
        self.numbers = count()

    def pending(self):
        return [pod for pod in self.pods.values() if not pod.node]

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
        self.change(pod.uid, replace(pod, node=node), heard=False)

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
        if accepted and pod and not pod.node:
            self.change(pod.uid, replace(pod, node=binding.node, recorded_gpus=binding.gpus), heard)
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
            for pod, node, gpus, *_ in bind.bindings:
                self.check_binding(pod, node, gpus)
            self.writes += bind.bindings
        for uid, (pod, reason, _) in self.stage.evictions().items():
            if reason == "GangBelowMinimum":
                assert any(gang.lacking for gang in self.engine.roster.groups_of(pod))
            else:
                assert pod.scheduler == "berth" or pod.recorded_gpus
                assert not (pod.is_firm and self.engine.queues.account_of(pod))
            self.evictions.append(uid)
        self.at_gate -= self.stage.answers().keys()
        self.engine.outbox.clear()

    def check_binding(self, pod, node, gpus):
        index = self.engine.index
        assert pod.uid in self.at_gate
        assert gpus.bit_count() == pod.demand.gpus
        if pod.uid not in index.holds or not pod.managed:
            return
        ledger = index.ledgers[node]
        assert ledger.devices.get(pod.uid, 0) == gpus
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
            masks = [*ledger.devices.values(), ledger.free_gpus]
            gpus = ledger.node.gpus if ledger.node else 0
            assert sum(masks) == (1 << gpus) - 1
            assert sum(mask.bit_count() for mask in masks) == gpus
            for uid, hold in ledger.holds.items():
                if hold.state is State.PLANNED:
                    assert ledger.devices.get(uid, 0).bit_count() == hold.pod.demand.gpus

    @invariant()
    def the_index_equals_one_rebuilt_from_scratch(self):
        index, rebuilt = self.engine.index, Index()
        queues = Queues(rebuilt, {"berth"})
        for hold in index.holds.values():
            rebuilt.put(hold)
        for pod in reversed(self.seen.values()):
            if pod.node and pod.phase is Phase.ACTIVE:
                leaving = pod.terminating or pod.uid in self.engine.docket.guards.doomed
                rebuilt.put(Claim(pod, pod.node, State.BOUND, 0, pod.recorded_gpus, leaving))
        for name in sorted(self.nodes, reverse=True):
            rebuilt.put_node(self.nodes[name])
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
        waiting = [each.pod for each in engine.roster.pending.values() if not each.pod.fault]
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
            and rebuilt.books.is_ours(each.pod)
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
