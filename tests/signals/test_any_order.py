"""The engine's state machine, with a policy whose readings change under half of its pods."""

import math
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule
from msgspec.structs import replace

from extender.engine.telemetry import put_policy, put_poll, remove_policy
from extender.index.claims import State
from extender.placement.planner import Planner
from extender.signals.readings import Poll
from extender.signals.residents import is_new
from tests.engine import test_any_order as plain
from tests.engine.invariants import PROMISED, summary
from tests.signals import plant

KEY = "default/p"
POLICY = plant.a_policy(
    scheduleonmetric=[plant.rule("heat", "<")],
    dontschedule=[plant.rule("heat", ">", 70, clearTarget=50)],
    deschedule=plant.evicting(plant.rule("heat", ">", 80), maxNodes=2),
)
HEAT = st.sampled_from([10, 20, 60, 75, 90, math.nan])


class WithTelemetry(plain.AnyOrder):
    def change(self, uid, pod, heard):
        if pod and not pod.is_holder and uid[-1] in "02468":
            pod = replace(pod, demand=replace(pod.demand, policy=KEY), managed=True)
        super().change(uid, pod, heard)

    @rule(heat=st.dictionaries(plain.NODE, HEAT), blocks=st.booleans(), then_pass=st.booleans())
    def poll(self, heat, blocks, then_pass):
        put_policy(self.engine, replace(POLICY, unknown_blocks=blocks))
        poll = Poll(list(heat), list(heat.values()), [0] * len(heat))
        put_poll(self.engine, "heat", poll, self.stage.now, self.stage.now)
        if then_pass:
            self.stage.tick(1)

    @rule()
    def delete_the_policy(self):
        remove_policy(self.engine, KEY)

    @invariant()
    def nothing_is_promised_on_a_blocked_node(self):
        index = self.engine.index
        for hold in index.holds.values():
            if hold.state in PROMISED and (
                advice := index.table.advice.get(hold.pod.demand.policy)
            ):
                verdict = advice.verdicts.values[index.ledgers[hold.node].row]
                assert not verdict

    @invariant()
    def kept_standings_equal_fresh_ones(self):
        index, demand = self.engine.index, plant.subject().demand
        kept, fresh = (
            summary(index, planner.rank(demand, index.directory.all_rows))
            for planner in (self.engine.planner, Planner(index))
        )
        assert kept == fresh

    @invariant()
    def residents_are_counted_as_afresh(self):
        index, residents = self.engine.index, self.engine.telemetry.residents
        claims = [each for each in index.claims.values() if each.node in index.nodes]
        new = Counter(
            index.ledgers[each.node].row
            for each in claims
            if each.pod.managed and not each.pod.is_holder and is_new(each, residents._settled_by)
        )
        subjects = Counter(
            index.ledgers[each.node].row
            for each in claims
            if each.state is State.BOUND and each.pod.demand.policy
        )
        assert Counter(dict(enumerate(index.table.arrivals.values.tolist()))) == new
        assert residents.subjects.get(KEY, {}) == subjects


TestWithTelemetry = WithTelemetry.TestCase
TestWithTelemetry.settings = settings(max_examples=80, stateful_step_count=60)
