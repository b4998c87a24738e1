"""A Hypothesis state machine that sends the engine events and verbs in any order.

Each rule is something that a user, kube-scheduler, kubelet or the API server may do. After each
step, the checks in `invariants.py` run. Where a rule takes `delivered`, False leaves the pod's
watch event in a queue, so that Berth acts on stale data until a later step delivers it.
"""

from itertools import count

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule
from msgspec.structs import replace

from app.simulate.builders import bridged_pairs
from extender.engine import events
from extender.engine.devices.holder_pods import suspend_sharing
from extender.engine.evict.evictor import eviction_failed
from extender.engine.queue_events import put_queue
from extender.engine.verbs import bind as bind_verb
from extender.index.allocations import AllocationState
from extender.model.gpu_links import indices_of, mask_of
from extender.model.node import ObservedDevices
from extender.model.pod import PodPhase, RefusedBy
from extender.model.preemption import PreemptionTraits
from tests.support.builders import (
    a_gang,
    a_holder_pod,
    a_node,
    a_pod,
    a_queue,
    a_sharer,
    guaranteed_pod,
    node_with_agent,
    one_bridge,
    paired,
    pcie,
    within,
)
from tests.support.invariants import InvariantChecks
from tests.support.workloads import GrouperHarness, kai_group, kai_topology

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
        node_with_agent,
        node_with_agent,
        lambda name: node_with_agent(name, 4, node={"topology": bridged_pairs(4)}, dead=[1]),
        lambda name: node_with_agent(name, 3, memory_mib=16384, faulty=[2]),
        lambda name: node_with_agent(name, 4, policy="single-numa-node"),
        lambda name: a_node(name, 4, labels={"nvidia.com/gpu.replicas": "2"}),
    ]
)
QUEUE = st.sampled_from(["", "default", "q", "r"])
MODEL = "nvidia.com/gpu/T4"
PICK = st.integers(0, 50)
SHARES = st.sampled_from([(0.5,), (0.5,), (0.3,), (0.7,), ("8Gi",), ("20Gi",), (0.4, 2)])
IN_A_RACK = {"topologyConstraint": {"topology": "net", "requiredTopologyLevel": "rack"}}
SUBGROUPS = [
    {"name": "x", "minMember": 1},
    {"name": "pairs", "minSubGroup": 1},
    {"name": "y", "parent": "pairs", "minMember": 2, **IN_A_RACK},
    {"name": "z", "parent": "pairs", "minMember": 2},
    {"name": "spare", "minMember": 0},
]
NESTED = GrouperHarness(kai_group(subGroups=SUBGROUPS), kai_topology("rack"))


def pick(choices, number):
    choices = list(choices)
    return choices[number % len(choices)]


def has_pending(machine):
    return machine.pending()


class ClusterStateMachine(InvariantChecks):
    """The rules, over a cluster of up to three nodes."""

    def __init__(self, **config):
        super().__init__(**config)
        self.numbers = count()

    def pending(self):
        return [pod for pod in self.pods.values() if not (pod.node or pod.has_queue_gate)]

    def change(self, uid, pod, delivered):
        """Store the pod in the API server, or delete it if `pod` is None."""
        if pod is None:
            del self.pods[uid]
        else:
            self.pods[uid] = pod
        self.unseen_events.append((uid, pod))
        while delivered and self.unseen_events:
            self.deliver_one_event()

    @initialize(kinds=st.tuples(KINDS, KINDS))
    def start(self, kinds):
        for name, kind in zip(NAMES, kinds, strict=False):
            self.put_node(name, kind)

    @rule(name=NODE, kind=KINDS)
    def put_node(self, name, kind):
        self.nodes[name] = kind(name)
        self.harness.add(self.nodes[name])

    @rule(
        name=QUEUE.filter(bool),
        quota=st.integers(0, 6),
        limit=st.sampled_from([None, None, 3]),
        more=st.sampled_from([None, {}, {}, {}, {"parent": "q"}, {"limits": {MODEL: 2}}]),
    )
    def put_or_delete_a_queue(self, name, quota, limit, more):
        put_queue(self.state, name, None if more is None else a_queue(name, quota, limit, **more))

    @rule(name=NODE)
    def remove_node(self, name):
        self.nodes.pop(name, None)
        events.remove_node(self.state, name)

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
        delivered=st.booleans(),
    )
    def create_pods(
        self,
        gpus,
        nvlink,
        gang,
        copies,
        priority,
        controller,
        details,
        queue,
        refused_by,
        delivered,
    ):
        traits = PreemptionTraits(queue, owner=controller, movable=bool(controller))
        state = {"controller": controller, "traits": traits, "refused_by": refused_by, "since": 990}
        for _ in range(copies):
            name = f"p{next(self.numbers)}"
            pod = a_pod(name, gpus, nvlink=nvlink, gang=gang, priority=priority, **details)
            self.change(name, replace(pod, **state), delivered)

    @rule(
        amount=SHARES,
        copies=st.integers(1, 4),
        gang=st.sampled_from([None, None, None, ("g", 2)]),
        priority=st.sampled_from([0, 0, 1]),
        queue=QUEUE,
        gated=st.sampled_from([False, False, True]),
        at_once=st.booleans(),
    )
    def create_sharers(self, amount, copies, gang, priority, queue, gated, at_once):
        traits = PreemptionTraits(queue, owner="one", movable=True)
        for _ in range(copies):
            pod = a_sharer(f"p{next(self.numbers)}", *amount, gang=gang, priority=priority)
            pod = replace(pod, traits=traits, has_queue_gate=gated, since=990)
            self.change(pod.uid, pod, delivered=True)
            if at_once and not gated and (passed := self.harness.filter(pod).passed):
                self.bind(pod, passed[0])
                while self.bindings:
                    self.finish_a_binding(0, accepted=True, delivered=True)

    @rule(
        cpu=st.sampled_from([2, 6]),
        gpus=st.integers(0, 2),
        queue=QUEUE,
        gated=st.booleans(),
    )
    def create_a_guaranteed_pod(self, cpu, gpus, queue, gated):
        pod = guaranteed_pod(cpu, gpus, f"p{next(self.numbers)}")
        self.change(
            pod.uid,
            replace(pod, traits=PreemptionTraits(queue), has_queue_gate=gated),
            delivered=True,
        )

    @precondition(lambda self: self.gate_removals)
    @rule(delivered=st.booleans())
    def remove_a_scheduling_gate(self, delivered):
        if (pod := self.pods.get(self.gate_removals.pop(0))) and pod.has_queue_gate:
            self.change(pod.uid, replace(pod, has_queue_gate=False), delivered)

    @precondition(lambda self: self.holder_pod_deletions)
    @rule(gone=st.booleans(), delivered=st.booleans())
    def delete_a_holder_pod(self, gone, delivered):
        if holder_pod := self.pods.get(self.holder_pod_deletions.pop(0)):
            self.change(
                holder_pod.uid, None if gone else replace(holder_pod, terminating=True), delivered
            )

    @rule(name=NODE, order=st.permutations(range(4)))
    def the_agent_sees_other_devices(self, name, order):
        node = self.nodes.get(name)
        if node and node.gpu_devices:
            free, seen = [gpu for gpu in order if gpu < len(node.gpu_devices)], {}
            for pod in self.pods.values():
                if pod.node == name and 0 < pod.shape.gpus <= len(free):
                    seen[pod.key] = ObservedDevices(
                        mask_of(free.pop() for _ in range(pod.shape.gpus))
                    )
            self.nodes[name] = replace(node, observed=seen)
            self.harness.add(self.nodes[name])

    @rule(name=NODE)
    def the_agent_is_silent(self, name):
        suspend_sharing(self.state, name, self.harness.now)

    @rule(
        leaves=st.lists(st.sampled_from(["x", "y", "y", "z", "z", "spare"]), max_size=6),
        gpus=st.integers(0, 1),
        delivered=st.booleans(),
    )
    def create_members_of_subgroups(self, leaves, gpus, delivered):
        for leaf in leaves:
            name = f"p{next(self.numbers)}"
            self.change(
                name, replace(NESTED.members(leaf, 1, gpus)[0], uid=name, name=name), delivered
            )

    @rule(
        node=NODE, gpus=st.integers(0, 3), using=st.sets(st.integers(0, 4)), delivered=st.booleans()
    )
    def another_scheduler_binds(self, node, gpus, using, delivered):
        name = f"p{next(self.numbers)}"
        self.change(name, a_pod(name, gpus, on=node, using=using, schedulerName="other"), delivered)

    @rule(node=NODE, gpus=st.integers(0, 3), priority=st.integers(0, 2), delivered=st.booleans())
    def another_scheduler_nominates(self, node, gpus, priority, delivered):
        pod = a_pod(f"p{next(self.numbers)}", gpus, priority=priority, schedulerName="other")
        self.change(pod.uid, replace(pod, nominated_node=node), delivered)

    @rule(node=NODE, sizes=st.lists(st.integers(1, 2), max_size=3), queue=QUEUE)
    def pods_of_berths_are_running(self, node, sizes, queue):
        for gpus in sizes:
            pod = a_pod(f"p{next(self.numbers)}", gpus, on=node)
            traits = PreemptionTraits(queue, owner="one", movable=True)
            self.change(pod.uid, replace(pod, traits=traits), delivered=True)

    @precondition(lambda self: self.evictions)
    @rule(number=PICK, accepted=st.sampled_from([True, True, False]), delivered=st.booleans())
    def finish_an_eviction(self, number, accepted, delivered):
        uid = self.evictions.pop(number % len(self.evictions))
        if not accepted:
            eviction_failed(self.state, uid, self.harness.now, refused=True)
        elif uid in self.pods:
            self.change(uid, None, delivered)

    @precondition(lambda self: self.pods)
    @rule(
        number=PICK,
        change=st.sampled_from(
            [
                None,
                None,
                {"terminating": True},
                {"phase": PodPhase.SUCCEEDED},
                {"refused_by": RefusedBy.SCHEDULER},
                {"refused_by": RefusedBy.BERTH},
                {"gang": None},
                {"error": "bad"},
            ]
        ),
        delivered=st.booleans(),
    )
    def change_or_delete_a_pod(self, number, change, delivered):
        pod = pick(self.pods.values(), number)
        pod_now = change and replace(pod, **change)
        ended = (
            pod_now and not pod.node and (pod_now.terminating or pod_now.phase != PodPhase.ACTIVE)
        )
        self.change(pod.uid, None if ended else pod_now, delivered)

    @precondition(has_pending)
    @rule(number=PICK, node=NODE)
    def somebody_binds_a_pod_by_hand(self, number, node):
        pod = pick(self.pending(), number)
        unshared = replace(pod.shape, share=None)
        self.change(
            pod.uid, replace(pod, node=node, shape=unshared, has_queue_gate=False), delivered=False
        )

    @precondition(lambda self: self.unseen_events)
    @rule()
    def deliver_one_event(self):
        uid, pod = self.unseen_events.pop(0)
        if pod is None:
            self.seen.pop(uid, None)
            self.harness.delete(uid)
        else:
            self.seen[uid] = pod
            self.harness.add(pod)
        self.collect_actions()

    @precondition(has_pending)
    @rule(number=PICK, withheld=st.sets(NODE, max_size=1), then_bind=st.booleans())
    def filter(self, number, withheld, then_bind):
        pod = pick(self.pending(), number)
        offered = [name for name in NAMES if name not in withheld]
        passed = self.harness.filter(pod, offered).passed
        assert set(passed or ()) <= set(offered)
        if passed and then_bind:
            self.bind(pod, passed[0])

    @precondition(has_pending)
    @rule(number=PICK, node=NODE)
    def bind_anywhere(self, number, node):
        self.bind(pick(self.pending(), number), node)

    @rule(gpus=st.integers(0, 2), priority=st.integers(0, 2))
    def one_member_of_a_new_gang_reaches_bind(self, gpus, priority):
        members = a_gang(f"gang{next(self.numbers)}", 2, gpus, priority=priority)
        for pod in members:
            self.change(pod.uid, pod, delivered=True)
        if passed := self.harness.filter(members[0]).passed:
            self.bind(members[0], passed[0])

    @precondition(lambda self: self.state.plans.by_member)
    @rule(number=PICK, absent=st.integers(0, 1))
    def bind_a_plan(self, number, absent):
        members = sorted(pick(list(self.state.plans), number).members)
        for hold in [self.state.index.holds[uid] for uid in members[absent:]]:
            self.bind(hold.pod, hold.node)

    def bind(self, pod, node):
        self.collect_actions()
        self.open_binds.add(pod.uid)
        self.harness.bind(pod, node)
        self.collect_actions()

    @precondition(lambda self: self.open_binds)
    @rule(number=PICK)
    def kube_scheduler_abandons_a_bind(self, number):
        uid = pick(sorted(self.open_binds), number)
        self.open_binds.remove(uid)
        bind_verb.cancel_bind(self.state, uid)

    @precondition(lambda self: self.bindings)
    @rule(number=PICK, accepted=st.sampled_from([True, True, False]), delivered=st.booleans())
    def finish_a_binding(self, number, accepted, delivered):
        binding = self.bindings.pop(number % len(self.bindings))
        pod = self.pods.get(binding.pod.uid)
        for name in binding.holder_pods:
            if name not in self.pods and not self.state.store.is_deleted(name):
                self.change(
                    name, a_holder_pod(name, binding.node, since=int(self.harness.now)), delivered
                )
        if accepted and pod and not pod.node:
            records = {"recorded_gpus": binding.gpus, "holder_pod_names": binding.holder_pods}
            uuids = (f"GPU-{index}" for index in indices_of(binding.gpus))
            records["gpu_uuids"] = tuple(uuids) if binding.holder_pods else ()
            self.change(pod.uid, replace(pod, node=binding.node, **records), delivered)
            bind_verb.bind_succeeded(self.state, pod.uid)
        else:
            bind_verb.bind_failed(
                self.state, binding.pod.uid, "no", self.harness.now, penalize=True
            )

    @precondition(has_pending)
    @rule(number=PICK, node=NODE)
    def preempt(self, number, node):
        pod, allocations = pick(self.pending(), number), dict(self.state.index.allocations)
        lesser = [
            uid
            for uid, c in allocations.items()
            if c.node == node and c.pod.priority < pod.priority
        ]
        for uid in self.harness.preempt(pod, **{node: lesser}).get(node, ()):
            assert allocations[uid].state is AllocationState.BOUND

    @precondition(has_pending)
    @rule(number=PICK)
    def reading_changes_nothing(self, number):
        pod, before = pick(self.pending(), number), dict(self.state.index.allocations)
        self.harness.prioritize(pod)
        self.harness.explain(pod)
        assert self.state.index.allocations == before

    @rule(seconds=st.sampled_from([0, 0, 3, 31, 200]))
    def time_passes(self, seconds):
        self.harness.tick(seconds)
