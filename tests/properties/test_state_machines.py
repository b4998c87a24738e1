"""No order of events and verbs overbooks a device or leaves the index unlike a rebuilt one."""

import math
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule
from msgspec.structs import replace

from extender.engine.metric_events import put_policy, put_poll, remove_policy
from extender.index.allocations import AllocationState
from extender.placement.planner import Planner
from extender.telemetry.readings import Poll
from extender.telemetry.recent_pods import is_recent
from tests.support import telemetry
from tests.support.constrained_machine import ConstrainedStateMachine
from tests.support.invariants import HELD_FOR_A_PLAN, ranking_summary
from tests.support.profiles import scaled
from tests.support.state_machine import NODE, ClusterStateMachine

KEY = "default/p"
POLICY = telemetry.a_policy(
    scheduleonmetric=[telemetry.rule("heat", "<")],
    dontschedule=[telemetry.rule("heat", ">", 70, clearTarget=50)],
    deschedule=telemetry.evicting(telemetry.rule("heat", ">", 80), maxNodes=2),
)
HEAT = st.sampled_from([10, 20, 60, 75, 90, math.nan])


class TelemetryStateMachine(ClusterStateMachine):
    """The same machine, with a telemetry policy over half of its pods."""

    def change(self, uid, pod, delivered):
        if pod and not pod.is_holder_pod and uid[-1] in "02468":
            pod = replace(pod, shape=replace(pod.shape, policy=KEY), managed=True)
        super().change(uid, pod, delivered)

    @rule(heat=st.dictionaries(NODE, HEAT), blocks=st.booleans(), then_cycle=st.booleans())
    def poll(self, heat, blocks, then_cycle):
        put_policy(self.state, replace(POLICY, unknown_blocks=blocks))
        poll = Poll(list(heat), list(heat.values()), [0] * len(heat))
        put_poll(self.state, "heat", poll, self.harness.now, self.harness.now)
        if then_cycle:
            self.harness.tick(1)

    @rule()
    def delete_the_policy(self):
        remove_policy(self.state, KEY)

    @invariant()
    def nothing_is_held_on_a_blocked_node(self):
        index = self.state.index
        for hold in index.holds.values():
            if hold.state in HELD_FOR_A_PLAN and (
                policy_columns := index.table.policy_columns.get(hold.pod.shape.policy)
            ):
                verdict = policy_columns.verdicts.values[index.node_infos[hold.node].row]
                assert not verdict

    @invariant()
    def cached_rankings_equal_fresh_ones(self):
        index, shape = self.state.index, telemetry.policy_pod().shape
        kept, fresh = (
            ranking_summary(index, planner.rank(shape, index.node_names.all_rows))
            for planner in (self.state.planner, Planner(index))
        )
        assert kept == fresh

    @invariant()
    def recent_pods_equal_a_recount(self):
        index, recent_pods = self.state.index, self.state.telemetry.recent_pods
        allocations = [each for each in index.allocations.values() if each.node in index.nodes]
        new = Counter(
            index.node_infos[each.node].row
            for each in allocations
            if each.pod.managed
            and not each.pod.is_holder_pod
            and is_recent(each, recent_pods._settled_by)
        )
        under_policy = Counter(
            index.node_infos[each.node].row
            for each in allocations
            if each.state is AllocationState.BOUND and each.pod.shape.policy
        )
        assert Counter(dict(enumerate(index.table.recent_pods.values.tolist()))) == new
        assert recent_pods.pods_by_policy.get(KEY, {}) == under_policy


class CopyingStateMachine(ClusterStateMachine):
    """The same machine, in which every search runs on a copy, and its answer comes late."""

    def __init__(self):
        super().__init__(search_effort_in_place=0)
        self.harness.answers_late = True

    def collect_actions(self):
        self.harness.begin_searches()
        super().collect_actions()

    @precondition(lambda machine: machine.harness.search_answers)
    @rule(fails=st.sampled_from([False, False, False, True]))
    def finish_the_search(self, fails):
        self.harness.finish_search(fails=fails)


TestAnyOrder = ClusterStateMachine.TestCase
TestAnyOrder.settings = settings(max_examples=scaled(200), stateful_step_count=60)

TestWithCopies = CopyingStateMachine.TestCase
TestWithCopies.settings = settings(max_examples=scaled(60), stateful_step_count=60)

TestWithConstraints = ConstrainedStateMachine.TestCase
TestWithConstraints.settings = settings(max_examples=scaled(60), stateful_step_count=60)

TestWithTelemetry = TelemetryStateMachine.TestCase
TestWithTelemetry.settings = settings(max_examples=scaled(80), stateful_step_count=60)
