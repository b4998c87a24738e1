"""Every row of the table of causes gets the safeguards that it states, and the common ones."""

import pytest
from msgspec.structs import replace

from extender.engine.evict import causes
from extender.engine.evict.evictor import EvictionResult, evict
from extender.model.preemption import DisruptionBudget
from extender.state.actions import Evict, Eviction
from extender.state.config import EvictionMode
from tests.support.builders import a_node
from tests.support.fake_cluster import FakeCluster, job

CAUSES = {name: row for name, row in vars(causes).items() if isinstance(row, causes.EvictionCause)}

pytestmark = pytest.mark.parametrize("cause", CAUSES.values(), ids=CAUSES.keys())


def victim(name="victim", *, batch=True, **details):
    pod = job("", name, on="a", **details)
    return replace(pod, shape=replace(pod.shape, qos=replace(pod.shape.qos, batch=batch)))


def cluster_of(*objects, **config):
    cluster = FakeCluster(a_node("a"), *objects, **config)
    cluster.tick()
    return cluster


def ask(cluster, cause, *names):
    evictions = [Eviction(cluster.pods[name], cause.reason, "why") for name in names or ["victim"]]
    return evict(cluster.state, cause, evictions, cluster.now)


def denied_if(condition):
    return EvictionResult.DENIED if condition else EvictionResult.GRANTED


def test_granted_victims_count_as_leaving_and_are_evicted_by_berth_or_kube_scheduler(cause):
    cluster = cluster_of(victim("x"), victim("y"))

    assert ask(cluster, cause, "x", "y") is EvictionResult.GRANTED

    assert all(cluster.state.index.allocations[uid].leaving for uid in "xy")
    expected = [] if cause.deleted_by_scheduler else [cause.all_or_none]
    assert [each.together for each in cluster.take(Evict)] == expected


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (EvictionMode.DISABLED, EvictionResult.DENIED),
        (EvictionMode.DRY_RUN, EvictionResult.DRY_RUN),
    ],
)
def test_the_mode_holds(cause, mode, expected):
    cluster = cluster_of(victim(), evictions=mode)

    assert ask(cluster, cause) is expected
    assert (cluster.evicted(), cluster.state.protections.pending_evictions) == (set(), {})
    assert ask(cluster, cause) is (EvictionResult.NOT_NOW if cause.pause_after_denial else expected)


def test_the_rate_limit_holds(cause):
    cluster = cluster_of(victim("x"), victim("y"), evictions_per_minute=1)

    results = [ask(cluster, cause, name) for name in "xy"]

    assert results == [EvictionResult.GRANTED, EvictionResult.THROTTLED]


def test_one_do_not_disrupt_annotation_denies_the_whole_set(cause):
    cluster = cluster_of(victim("x"), victim("y", traits={"do_not_disrupt_seconds": 1e9}))

    assert ask(cluster, cause, "x", "y") is EvictionResult.DENIED


def test_berth_evicts_nothing_while_a_watch_is_not_live(cause):
    cluster = cluster_of(victim())
    cluster.state.watches_live = False

    ask(cluster, cause)

    assert not cluster.evicted()


def test_a_checked_victim_is_berths_valid_and_within_its_budget(cause):
    foreign = replace(victim("foreign"), scheduler="other", recorded_gpus=0)
    invalid = replace(victim("invalid"), error="bad")
    cluster = cluster_of(foreign, invalid)
    budgeted = cluster_of(victim(), DisruptionBudget("b", "default", "b", (), 0))

    results = {ask(cluster, cause, "foreign"), ask(cluster, cause, "invalid"), ask(budgeted, cause)}

    assert results == {denied_if(cause.check_victims)}


def test_a_cause_for_batch_work_spares_services(cause):
    assert ask(cluster_of(victim(batch=False)), cause) is denied_if(cause.batch_only)


def test_a_pod_that_would_be_lost_goes_only_for_a_cause_that_says_so(cause):
    assert ask(cluster_of(victim(bare=True)), cause) is denied_if(cause.only_if_replaced)
