"""What must hold after each step of the state machine in `state_machine.py`."""

import pickle
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from msgspec.structs import replace

from extender.engine import events
from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Index
from extender.index.workload_mix import FragmentationModel
from extender.kernels.queue_usage import MEASURES
from extender.model.gpu_links import LinkClass, indices_of, mask_of
from extender.model.gpus import gpu_units
from extender.model.pod import PodPhase
from extender.placement.planner import Planner
from extender.queues.registry import Queues
from extender.state.actions import Bind, Wake
from extender.state.pods import GateState
from extender.state.reservations import subgroup_key
from extender.state.units import UnitPhase
from tests.support.builders import a_pod
from tests.support.engine import EngineHarness

HELD_FOR_A_PLAN = (AllocationState.PLANNED, AllocationState.CLEARING)
PROBE = a_pod(gpus=2, port=80).shape


def meets_minimums(gang, more):
    """Return whether the gang would meet every minimum if the pods in `more` started too."""
    here = gang.started + len(more & gang.pending.keys())
    whole = [
        any(each.min_available) and meets_minimums(each, more) for each in gang.children.values()
    ]
    return here >= gang.min_available.pods and sum(whole) >= gang.min_available.groups


def index_contents(index):
    """Return all that placement can read, by node name."""
    table = index.table
    ranking = Planner(index).rank(PROBE, index.node_names.all_rows)
    found = {"ranking": ranking_summary(index, ranking)}
    for name, node_info in index.node_infos.items():
        found[name] = [
            node_info.node,
            node_info.used,
            node_info.held,
            node_info.assignment,
            node_info.unsafe,
        ]
        found[name] += [(gpu.name, gpu.free_units, gpu.device) for gpu in node_info.shared.gpus]
        found[name] += [
            node_info.removed_in_trial,
            name in index.sharing_nodes,
            name in index.nodes_to_repair,
        ]
        if node_info.node:
            for resource, column in sorted(table.columns.items()):
                levels = [
                    level[node_info.row, column]
                    for level in (table.capacity, table.free_of_bound, table.free)
                ]
                if any(levels):
                    found[name].append((resource, *levels))
            found[name].append(table.free_gpus[node_info.row])
            found[name].append(
                list(table.shared_free_units[node_info.row, : table.shared_counts[node_info.row]])
            )
    return found


def queue_usage(queues):
    usage = queues.tree and queues.usage
    return {
        (queue, resource): amounts
        for queue, row in usage.rows.items()
        for resource, at in usage.resources.items()
        if any(amounts := usage.matrix[:MEASURES, at, row].tolist())
    }


def ranking_summary(index, ranking):
    best = ranking.best()
    names = index.node_names.names_of(ranking.rows[best])
    return names, [ranking.scores(at) for at in best], ranking.verdicts.tolist()


class RebuildInputs(NamedTuple):
    """All that an index and the queues' usage are rebuilt from, in the order of insertion."""

    allocations: tuple
    nodes: tuple
    queues: tuple
    waiting: tuple
    fragmentation_model: bytes
    """The pickled model. It was learnt from past pods, so no list of objects gives it."""

    def __hash__(self):
        """Hash some of the records' fields, as a record that holds a dict has no hash."""
        allocations = [
            (each.pod.uid, each.pod.shape, each.node, each.state) for each in self.allocations
        ]
        nodes = [(each.name, each.kind, each.gpu_links) for each in self.nodes]
        waiting = [(each.uid, each.shape) for each in self.waiting]
        return hash((*allocations, *nodes, *waiting, len(self.queues)))


@lru_cache(maxsize=512)
def rebuild(inputs):
    """Return a fresh index's allocations and contents, the queues' usage, and Berth's own pods.

    It is cached because many steps change none of the inputs.
    """
    index = Index()
    queues = Queues(index, {"berth"})
    for allocation in inputs.allocations:
        index.put(allocation)
    for node in inputs.nodes:
        index.put_node(node)
    premiums, *others = pickle.loads(inputs.fragmentation_model)
    by_number = np.array([premiums[kind] for kind in index.table.kind_numbers])
    model = FragmentationModel(by_number, *others)
    index.workload_mix.model = lambda: model
    found = index_contents(index)
    for name, queue in inputs.queues:
        queues.put(name, queue)
    for number, pod in enumerate(inputs.waiting):
        queues.note_waiting(number, pod)
    ours = {uid for uid, each in index.allocations.items() if queues.usage.is_ours(each.pod)}
    return index.allocations, found, queue_usage(queues), ours


class InvariantChecks(RuleBasedStateMachine):
    """The machine's state and invariants.

    `nodes` and `pods` are what the API server has, and `seen` the pods as Berth knows them. Pod
    events reach Berth late, but in order. The lists hold the writes that Berth has asked for and
    that a rule has yet to finish, and `open_binds` the pods whose `/bind` call has no reply yet.
    """

    def __init__(self, **config):
        super().__init__()
        self.harness = EngineHarness(topology_levels=("rack",), starvation_seconds=30, **config)
        self.state = self.harness.state
        self.nodes, self.pods, self.seen = {}, {}, {}
        self.unseen_events, self.bindings, self.evictions = [], [], []
        self.holder_pod_deletions, self.gate_removals = [], []
        self.open_binds = set()

    @rule()
    def relist(self):
        self.unseen_events.clear()
        self.seen = dict(self.pods)
        for pod in self.pods.values():
            self.harness.add(pod)
            self.collect_actions()
        events.keep_only_pods(self.state, self.pods.keys(), self.harness.now, self.harness.now)

    def collect_actions(self):
        """Take the engine's actions, checking each at the moment that it is asked for."""
        for bind in self.harness.take(Bind):
            for pod, node, gpus, holder_pods, *_ in bind.bindings:
                (self.check_sharer if pod.shape.share else self.check_binding)(pod, node, gpus)
                assert len(set(holder_pods)) == (
                    pod.shape.share.gpu_count if pod.shape.share else 0
                )
            self.bindings += bind.bindings
        for uid, (pod, reason, _) in self.harness.evictions().items():
            self.check_victim(pod, reason)
            self.evictions.append(uid)
        for uid in self.harness.deleted_holder_pods():
            allocations = self.state.index.allocations
            sharers = [
                each for each in allocations.values() if each.state <= AllocationState.CLEARING
            ]
            for each in sharers if uid in allocations else ():
                # A bound sharer's holder pod goes only if kubelet has given it another GPU.
                seen = self.nodes[each.node].observed if each.node in self.nodes else {}
                assert uid not in each.shared_gpus or (
                    each.pod.gpu_uuids and f"kube-system/{uid}" in seen
                )
            self.holder_pod_deletions.append(uid)
        for wake in self.harness.take(Wake):
            if wake.pod.has_queue_gate and (pending := self.state.store.pending.get(wake.pod.uid)):
                assert pending.gate is not GateState.CLOSED
                self.gate_removals.append(wake.pod.uid)
        self.open_binds -= self.harness.answers().keys()
        self.state.outbox.clear()

    def check_victim(self, pod, reason):
        assert not pod.is_holder_pod
        if reason == "HolderLost":
            assert pod.holder_pod_names
        elif reason == "Descheduled":
            assert pod.scheduler == "berth" or pod.recorded_gpus
            assert pod.shape.policy or pod.gang
        elif reason == "GangBelowMinimum":
            assert any(gang.below_minimum for gang in self.state.store.groups_of(pod))
        else:
            assert pod.scheduler == "berth" or pod.recorded_gpus
            assert not (pod.non_preemptible and self.state.queues.queue_node_of(pod))

    def check_sharer(self, pod, node, _gpus):
        """Check by a recount that a sharer overbooks neither its GPUs nor the node."""
        index = self.state.index
        if (hold := index.holds.get(pod.uid)) is None:
            return
        fixed = [
            c
            for c in index.allocations.values()
            if c.node == node and c.state <= AllocationState.BINDING
        ]
        memory_mib = self.nodes[node].kind.memory_mib
        for name in hold.shared_gpus:
            # Where kubelet has moved the holder pod, its earlier sharers are still on the old GPU.
            seen = self.nodes[node].observed.get(f"kube-system/{name}")
            uuid = seen and f"GPU-{indices_of(seen.gpus)[0]}"
            shares = [
                each.pod.shape.share
                for each in fixed
                if name in each.shared_gpus
                and (not (uuid and each.pod.gpu_uuids) or uuid in each.pod.gpu_uuids)
            ]
            assert sum(each.units(memory_mib) for each in shares) <= gpu_units(memory_mib)
            assert not (name in index.allocations and index.allocations[name].leaving)
        others = {name for each in fixed if each is not hold for name in each.shared_gpus}
        unheld = {name for each in fixed for name in each.shared_gpus} - index.allocations.keys()
        if unheld.intersection(hold.shared_gpus) - others:
            assert len(unheld) + sum(each.pod.shape.gpus for each in fixed) <= self.nodes[node].gpus

    def check_binding(self, pod, node, gpus):
        index = self.state.index
        assert pod.uid in self.open_binds
        assert gpus.bit_count() == pod.shape.gpus
        if pod.uid not in index.holds or not pod.managed:
            return
        node_info = index.node_infos[node]
        assert node_info.devices_of(pod.uid) == gpus
        assert not gpus & self.nodes[node].unhealthy_gpus
        assert pod.uid not in node_info.assignment.rejected
        fixed = [
            c
            for c in index.allocations.values()
            if c.node == node and c.state <= AllocationState.BINDING
        ]
        for resource, _ in pod.shape.requests:
            taken = sum(
                dict(allocation.pod.shape.requests).get(resource, 0) for allocation in fixed
            )
            assert taken <= self.nodes[node].allocatable[resource]
        if pod.shape.needs_links:
            assert node_info.link_class(gpus) >= LinkClass.CONNECTED

    @invariant()
    def the_backlog_equals_a_recount(self):
        backlog, holds = self.state.backlog, self.state.index.holds
        assert backlog._kinds.keys() <= self.state.store.pending.keys()
        assert backlog.waiting == len(backlog._kinds.keys() - holds.keys())

    @invariant()
    def open_binds_are_exactly_those_still_due_an_answer(self):
        self.collect_actions()
        for plan in self.state.plans:
            assert plan.waiting_pods.keys() <= self.open_binds
        for uid in self.open_binds:
            plan = self.state.plans.by_member.get(uid)
            assert (
                uid in plan.waiting_pods if plan else any(w.pod.uid == uid for w in self.bindings)
            )

    @invariant()
    def no_device_is_given_twice_and_every_planned_hold_has_its_gpus(self):
        for node_info in self.state.index.node_infos.values():
            node, assignment = node_info.node, node_info.assignment
            masks = [*assignment.devices.values(), assignment.free.gpus]
            offered = node.offered_gpus if node else 0
            # A pod may still have a GPU that kubelet has stopped offering.
            gpus = enumerate(node.gpu_devices if node else ())
            withdrawn = mask_of(index for index, gpu in gpus if not gpu.offered)
            assert sum(masks) & ~withdrawn == offered
            assert not node_info.assignment.free.gpus & withdrawn
            assert sum(mask.bit_count() for mask in masks) == sum(masks).bit_count()
            for uid, hold in node_info.holds.items():
                if hold.state is AllocationState.PLANNED:
                    shape = hold.pod.shape
                    wanted = shape.share.gpu_count if shape.share else shape.gpus
                    assert node_info.devices_of(uid).bit_count() == wanted
                    for gpu in node_info.shared.by_sharer.get(uid, ()):
                        due = [
                            each for each in gpu.sharers if each.state <= AllocationState.PLANNED
                        ]
                        size = node_info.kind.memory_mib
                        units = sum(each.pod.shape.share.units(size) for each in due)
                        assert units <= gpu_units(size)

    def teardown(self):
        """Check that every holder pod pod is deleted once the sharers are gone."""
        self.relist()
        for pod in list(self.state.store.pods.values()):
            if not pod.is_holder_pod:
                self.harness.delete(pod.uid)
        for _ in range(2):
            self.harness.tick(200)
        staying = {uid for uid, pod in self.state.store.pods.items() if not pod.terminating}
        assert staying <= self.state.devices.holder_pod_deletions.keys()

    @invariant()
    def the_index_equals_one_rebuilt_from_scratch(self):
        index = self.state.index
        allocations, expected, usage, ours = rebuild(self.rebuild_inputs())
        kept = self.state.planner.rank(PROBE, index.node_names.all_rows)
        assert index.allocations == allocations
        assert index_contents(index) == expected
        assert ranking_summary(index, kept) == expected["ranking"]
        assert queue_usage(self.state.queues) == usage
        self.check_running_pods(ours)

    def rebuild_inputs(self):
        state, nodes = self.state, []
        allocations = list(state.index.holds.values())
        for pod in reversed(self.seen.values()):
            if pod.node and pod.phase is PodPhase.ACTIVE:
                leaving = pod.terminating or pod.uid in state.protections.pending_evictions
                leaving |= pod.uid in state.devices.holder_pod_deletions
                bound = Allocation(
                    pod, pod.node, AllocationState.BOUND, 0, pod.recorded_gpus, leaving
                )
                kept = state.index.allocations[pod.uid]
                history = {"sequence": kept.sequence, "stale_observation": kept.stale_observation}
                allocations.append(replace(bound, shared_gpus=pod.holder_pod_names, **history))
        for name in sorted(self.nodes, reverse=True):
            suspended = {"can_share": False} if name in state.devices.sharing_suspended else {}
            nodes.append(replace(self.nodes[name], **suspended))
        pending = [
            each
            for each in state.store.pending.values()
            if not each.pod.error and (each.adopted or each.pod.scheduler != "other")
        ]
        waiting = [
            replace(each.pod, has_queue_gate=each.gate is GateState.CLOSED) for each in pending
        ]
        waiting += [
            each.pod for owner in state.evictions.replacements.values() for each in owner.values()
        ]
        expected = (
            e for each in state.reservations.for_members.values() for e in each.placeholders
        )
        waiting += [replace(each.pod, has_queue_gate=True) for each in expected]
        premiums, *others = state.index.workload_mix.model()
        by_kind = dict(zip(state.index.table.kind_numbers, premiums.tolist(), strict=True))
        listed = map(tuple, (allocations, nodes, state.queues.by_name.items(), waiting))
        return RebuildInputs(*listed, pickle.dumps((by_kind, *others)))

    def check_running_pods(self, ours):
        state = self.state
        assert {each.pod.uid for each in state.running_pods.allocations.values()} == {
            uid
            for uid, each in state.index.allocations.items()
            if each.state is AllocationState.BOUND
            and each.node in self.nodes
            and (each.leaving if each.pod.is_holder_pod else uid in ours)
        }

    @invariant()
    def every_placeholder_has_a_reservation_and_every_reservation_an_owner(self):
        state = self.state
        placeholders = {
            g.pod.uid for each in state.reservations.by_key.values() for g in each.placeholders
        }
        assert placeholders == {
            uid for uid, h in state.index.holds.items() if h.state > AllocationState.CLEARING
        }
        replaced = {uid for by_uid in state.evictions.replacements.values() for uid in by_uid}
        units = state.store.pending.keys() | state.store.gangs.keys()
        subgroups = {subgroup_key(each.example) for each in state.reservations.for_members.values()}
        assert state.reservations.by_key.keys() <= units | replaced | subgroups

    @invariant()
    def nothing_refers_to_a_unit_that_has_gone(self):
        state, timers = self.state, self.state.timers
        queue, units = state.scheduling_queue, set(state.store.units())
        assert not any(unit.removed for unit in units)
        assert {*timers.backoff, *timers.queue_check, *timers.ungate, *queue.newcomers} <= units
        assert set(queue) == {unit for unit in units if unit.phase is UnitPhase.QUEUED}
        assert set(state.plans) == {unit.plan for unit in units if unit.plan}
        assert set(state.plans.clearing) == {plan for plan in state.plans if plan.victims}

    @invariant()
    def holds_belong_to_plans_and_a_gangs_are_all_or_none(self):
        plans, store = self.state.plans, self.state.store
        planned = {uid for uid, h in self.state.index.holds.items() if h.state in HELD_FOR_A_PLAN}
        assert planned == plans.by_member.keys() <= store.pending.keys()
        for plan, members in Counter(plans.by_member.values()).items():
            assert not plan.unit.in_queue
            gang, uids = store.gangs.get(plan.unit.key), plan.members
            assert meets_minimums(gang, uids) if gang else members == 1
            assert not (gang and any(meets_minimums(gang, uids - {uid}) for uid in uids))

    @invariant()
    def a_plan_keeps_to_its_required_domains(self):
        for plan in self.state.plans:
            racks = {}
            for hold in (self.state.index.holds[uid] for uid in plan.members):
                for topology_request in hold.pod.gang.topology_requests if hold.pod.gang else ():
                    rack = self.nodes[hold.node].labels["rack"]
                    assert racks.setdefault(topology_request.scope, rack) == rack

    @invariant()
    def no_gang_that_could_start_is_forgotten(self):
        state = self.state
        for gang in state.store.gangs.values():
            if gang.is_adopted and gang.starts_together and gang.pending:
                assert gang.in_queue or gang.pending.keys() & state.index.holds.keys()
            assert not (gang.starts_together and gang.running) or gang.staleness

    @invariant()
    def a_member_holds_alone_only_beside_others_that_run_or_are_being_bound(self):
        holds = self.state.index.holds
        for gang in self.state.store.gangs.values():
            if gang.starts_together and any(each.plan for each in gang.pending.values()):
                states = {holds[uid].state for uid in gang.pending if uid in holds}
                assert gang.running or AllocationState.BINDING in states
