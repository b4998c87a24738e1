"""The engine's state machine, with a policy whose readings change under half of its pods."""

import math
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule
from msgspec.structs import replace

from extender.engine.metric_events import put_policy, put_poll, remove_policy
from extender.index.allocations import AllocationState
from extender.placement.planner import Planner
from extender.telemetry.readings import Poll
from extender.telemetry.recent_pods import is_recent
from tests.properties import test_state_machine as plain
from tests.support import telemetry as plant
from tests.support.invariants import HELD_FOR_A_PLAN, summary
from tests.support.profiles import scaled

KEY = "default/p"
POLICY = plant.a_policy(
    scheduleonmetric=[plant.rule("heat", "<")],
    dontschedule=[plant.rule("heat", ">", 70, clearTarget=50)],
    deschedule=plant.evicting(plant.rule("heat", ">", 80), maxNodes=2),
)
HEAT = st.sampled_from([10, 20, 60, 75, 90, math.nan])


class TelemetryStateMachine(plain.ClusterStateMachine):
    def change(self, uid, pod, heard):
        if pod and not pod.is_holder_pod and uid[-1] in "02468":
            pod = replace(pod, shape=replace(pod.shape, policy=KEY), managed=True)
        super().change(uid, pod, heard)

    @rule(heat=st.dictionaries(plain.NODE, HEAT), blocks=st.booleans(), then_pass=st.booleans())
    def poll(self, heat, blocks, then_pass):
        put_policy(self.engine, replace(POLICY, unknown_blocks=blocks))
        poll = Poll(list(heat), list(heat.values()), [0] * len(heat))
        put_poll(self.engine, "heat", poll, self.harness.now, self.harness.now)
        if then_pass:
            self.harness.tick(1)

    @rule()
    def delete_the_policy(self):
        remove_policy(self.engine, KEY)

    @invariant()
    def nothing_is_promised_on_a_blocked_node(self):
        index = self.engine.index
        for hold in index.holds.values():
            if hold.state in HELD_FOR_A_PLAN and (
                policy_columns := index.table.policy_columns.get(hold.pod.shape.policy)
            ):
                verdict = policy_columns.verdicts.values[index.node_infos[hold.node].row]
                assert not verdict

    @invariant()
    def kept_standings_equal_fresh_ones(self):
        index, shape = self.engine.index, plant.policy_pod().shape
        kept, fresh = (
            summary(index, planner.rank(shape, index.node_names.all_rows))
            for planner in (self.engine.planner, Planner(index))
        )
        assert kept == fresh

    @invariant()
    def residents_are_counted_as_afresh(self):
        index, residents = self.engine.index, self.engine.telemetry.recent_pods
        allocations = [each for each in index.allocations.values() if each.node in index.nodes]
        new = Counter(
            index.node_infos[each.node].row
            for each in allocations
            if each.pod.managed
            and not each.pod.is_holder_pod
            and is_recent(each, residents._settled_by)
        )
        subjects = Counter(
            index.node_infos[each.node].row
            for each in allocations
            if each.state is AllocationState.BOUND and each.pod.shape.policy
        )
        assert Counter(dict(enumerate(index.table.recent_pods.values.tolist()))) == new
        assert residents.pods_by_policy.get(KEY, {}) == subjects


TestWithTelemetry = TelemetryStateMachine.TestCase
TestWithTelemetry.settings = settings(max_examples=scaled(80), stateful_step_count=60)
