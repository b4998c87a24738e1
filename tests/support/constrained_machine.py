"""The state machine of `state_machine.py`, with volumes, pod affinity and spread."""

from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule
from msgspec.structs import replace

from app.lab.builders import DRIVER, HOST, ZONE, attachment_manifest
from extender.engine import events
from extender.engine.lifecycle import drop_misplaced_plans
from extender.index.cluster import Index
from extender.index.pod_counts import Presence
from extender.index.storage.attachments import NO_LIMIT
from extender.model.pod import RefusedBy
from extender.model.preemption import PreemptionTraits
from tests.support import constraints
from tests.support.builders import a_pod, storage
from tests.support.constraints import ONE_POD, apart, app, near, spread, using
from tests.support.scheduler_reference import Reference, on_node, reaches
from tests.support.state_machine import KINDS, NAMES, NODE, PICK, QUEUE, ClusterStateMachine, pick

APPS, LEVELS = ("web", "db"), (HOST, ZONE)
APP = st.sampled_from(APPS)
PLACES = [(ZONE, "east"), (ZONE, "west"), (HOST, "a"), (HOST, "b")]
RULES = [each(level, name) for each in (near, apart, spread) for level in LEVELS for name in APPS]
BOUND_CLAIMS = {"one": ONE_POD, "many": "ReadWriteMany", "more": "ReadWriteMany"}
CLAIMS = st.sampled_from([None, None, None, "own", "own", "late", *BOUND_CLAIMS])
STORAGE = [
    *(
        each
        for name, mode in BOUND_CLAIMS.items()
        for place in (None, *PLACES)
        for each in constraints.bound_claim(name, place, mode=mode)
    ),
    *(each for n in "012" for at in PLACES for each in constraints.static_volume(f"free-{n}", at)),
    *(each for name in NAMES for limit in (1, 2) for each in constraints.attach_limit(name, limit)),
    *constraints.static_claim("late"),
    *storage(attachment_manifest("many", "a")),
]
SELECTORS = [a_pod(**near(HOST, name)).inter_pod.affinity[0].selector for name in APPS]


def cluster_rule_inputs(index):
    """Return the pod counts and the storage, by node name. Which volume is assumed may differ."""
    names, store = index.node_names.names, index.storage

    def by_name(counts):
        return {names[row]: count for row, count in counts.items()}

    owners = index.pod_counts.owners.items()
    free = {
        name: {each.name for pool in store.free_volumes.values() for each in pool.reachable(row)}
        for name, row in ((name, index.node_infos[name].row) for name in index.nodes)
    }
    assumed = {each.name for each in store.assumed.values()}
    attached = store.attachments.of(DRIVER) if store.limited_drivers else None
    return {
        "matching": [by_name(index.pod_counts.matching(s, p)) for s in SELECTORS for p in Presence],
        "owners": {
            (selector, level): by_name(rows)
            for selector, levels in owners
            for level, rows in levels.items()
            if rows
        },
        "users": {
            claim: {uid: names[row] for uid, row in users.items()}
            for claim, users in store.users.items()
        },
        "unbound": {
            name: volumes | {v for v in assumed if reaches(store.volumes[v].topology, node)}
            for name, volumes in free.items()
            for node in [index.nodes[name]]
        },
        "attached": {
            name: [each[row] for each in attached]
            for name in index.nodes
            for row in [index.node_infos[name].row]
            if attached and attached.limit[row] != NO_LIMIT
        },
    }


class ConstrainedStateMachine(ClusterStateMachine):
    """The same machine, in which nodes have zones, and storage and labels come and go."""

    def __init__(self):
        super().__init__()
        self.storage, self.zones = {}, {"a": "east", "b": "west", "c": "east"}
        self.vouched = set()
        """Each pod's UID, with each node that kube-scheduler has offered or proposed for it."""
        self._watch_the_verbs()

    def _watch_the_verbs(self):
        filter_, preempt = self.harness.filter, self.harness.preempt

        def noting_filter(pod, names=None):
            self.vouched.update((pod.uid, name) for name in names or self.nodes)
            return filter_(pod, names)

        def noting_preempt(pod, **victims_by_node):
            self.vouched.update((pod.uid, name) for name in victims_by_node)
            return preempt(pod, **victims_by_node)

        self.harness.filter, self.harness.preempt = noting_filter, noting_preempt

    def store(self, *records):
        for each in records:
            self.storage[type(each), each.name] = each
            self.harness.add(each)

    @initialize(records=st.lists(st.sampled_from(STORAGE), max_size=6))
    def start_with_storage(self, records):
        for name, mode in BOUND_CLAIMS.items():
            self.store(*constraints.bound_claim(name, mode=mode))
        self.store(*constraints.STATIC, *constraints.static_volume("free-0", PLACES[0]), *records)

    @rule(name=NODE, kind=KINDS)
    def put_node(self, name, kind):
        node = kind(name)
        self.nodes[name] = replace(node, labels=node.labels | {ZONE: self.zones[name]})
        self.harness.add(self.nodes[name])

    @rule(name=NODE, zone=st.sampled_from(["east", "west"]))
    def move_a_node_to_a_zone(self, name, zone):
        self.zones[name] = zone
        if node := self.nodes.get(name):
            self.put_node(name, lambda _: node)

    @rule(records=st.lists(st.sampled_from(STORAGE), min_size=1, max_size=3))
    def put_storage(self, records):
        self.store(*records)

    @rule(number=PICK)
    def delete_storage(self, number):
        if keys := [key for key, each in self.storage.items() if each not in constraints.STATIC]:
            events.put_storage(self.state, self.storage.pop(pick(keys, number)), present=False)

    @precondition(lambda self: self.pods)
    @rule(number=PICK, name=APP, delivered=st.booleans())
    def relabel_a_pod(self, number, name, delivered):
        pod = pick(self.pods.values(), number)
        self.change(pod.uid, replace(pod, labels=pod.labels | {"app": name}), delivered)

    @rule(
        roles=st.lists(
            st.tuples(APP, st.sampled_from([{}, {}, {}, *RULES]), CLAIMS, st.integers(0, 2)),
            min_size=1,
            max_size=3,
        ),
        kind=st.sampled_from(["lone", "gang", "gang", "unevaluated", *NAMES[:2]]),
        priority=st.sampled_from([1, 2, 3]),
        queue=st.one_of(st.just(""), QUEUE),
        then_cycle=st.booleans(),
    )
    def create_constrained_pods(self, roles, kind, priority, queue, then_cycle):
        """Create waiting pods, or if `kind` names a node, running ones."""
        gang = (f"gang{next(self.numbers)}", len(roles)) if kind == "gang" else None
        traits = PreemptionTraits(queue, owner="one", movable=True)
        state = {"traits": traits, "since": 990, "refused_by": RefusedBy.BERTH}
        if kind in NAMES:
            state, priority = {"traits": traits, "node": kind}, 0
        elif kind == "unevaluated":
            state["unevaluated"] = "a disk of its own"
        for label, fields, claim, gpus in roles:
            name = f"p{next(self.numbers)}"
            if claim == "own":
                self.store(*constraints.static_claim(name))
            volumes = using(name if claim == "own" else claim) if claim else {}
            pod = a_pod(name, gpus, gang=gang, priority=priority, **app(label), **fields, **volumes)
            self.change(name, replace(pod, **state), delivered=True)
        if then_cycle:
            self.harness.tick(1)

    @invariant()
    def pod_counts_and_storage_equal_ones_rebuilt_from_scratch(self):
        index, fresh = self.state.index, Index()
        for each in reversed(self.storage.values()):
            fresh.storage.put(each)
        for allocation in index.allocations.values():
            fresh.put(allocation)
        for node in index.nodes.values():
            fresh.put_node(node)
        assert cluster_rule_inputs(index) == cluster_rule_inputs(fresh)

    @invariant()
    def no_free_volume_is_assumed_twice_or_for_nobody(self):
        store = self.state.index.storage
        assumed = Counter(each.name for each in store.assumed.values())
        assert set(assumed.values()) <= {1}
        assert store.assumed.keys() <= store.users.keys()
        assert all(store.volumes[each.name] == each for each in store.assumed.values())
        for name in self.nodes:
            row = self.state.index.node_infos[name].row
            free = store.free_volumes["static"].reachable(row)
            assert assumed.keys().isdisjoint(each.name for each in free)

    @invariant()
    def nothing_is_evicted_for_an_unevaluated_pod_off_its_vouched_nodes(self):
        for plan in self.state.plans.clearing:
            for hold in map(self.state.index.holds.get, plan.members):
                assert not hold.pod.unevaluated or (hold.pod.uid, hold.node) in self.vouched

    @precondition(lambda self: self.state.plans.by_member)
    @rule()
    def after_a_review_no_planned_hold_breaks_a_rule(self):
        """Check the holds that kube-scheduler has yet to use, against pods that surely count."""
        state, reference = self.state, Reference(*self.nodes.values(), *self.storage.values())
        drop_misplaced_plans(state)
        allocations = state.index.allocations.values()
        for plan in (plan for plan in state.plans if not plan.victims):
            holds = sorted(map(state.index.holds.get, plan.members), key=lambda h: h.sequence)
            for at, hold in enumerate(holds):
                if hold.pod.uid in plan.passed or hold.pod.uid in plan.waiting_pods:
                    continue
                others = [
                    replace(each.pod, node=each.node, terminating=each.leaving)
                    for each in allocations
                    if each is not hold and not each.is_placeholder and each.node in self.nodes
                ]
                later = {each.pod.uid for each in holds[at:]}
                earlier = [each for each in others if each.uid not in later]
                pod = on_node(hold.pod, hold.node)
                for check in reference.cluster_filters():
                    assert check(pod, others) or check(pod, earlier), check.__name__
                given = (state.index.storage.assumed.get(ref.name) for ref in pod.volume_claims)
                for claim, volume in zip(reference.claims_of(pod), given, strict=True):
                    assert claim.volume or reaches(volume.topology, self.nodes[hold.node])
