"""Nodes whose agent throttles batch pods: what they lend, and when they still evict."""

import pytest
from msgspec.structs import replace

from extender.engine.events import remove_pod
from extender.model.colocation import LendingReason
from extender.model.refusal import Refusal
from tests.support.colocation import (
    ColocationCluster,
    LaggingMetricsCluster,
    agent,
    batch,
    batches,
    lending_node,
    service,
)


def web(cpu=100, memory=100, name="web"):
    return service(name, cpu, memory=f"{memory}Gi", on="a")


def ceiling(cluster):
    return cluster.state.index.nodes["a"].cpu_ceiling / 1000


LENT = {
    "all is requested": ([web()], {}, (50, 55), 65),
    "a fifth is not": ([web(80, 80)], {}, (57, 61), 72),
    "services cap what is lent": ([web(10, 10)], {}, (60, 75), 75),
    "no services": ([], {}, (85, 75), 100),
    "a lower cap": ([web(10, 10)], {"cpu": {"maxPercent": 70}}, (55, 75), 70),
    "a cap below the threshold": ([web(10, 10)], {"cpu": {"maxPercent": 50}}, (50, 75), 65),
    "turned off": ([], {"useUnrequested": False}, (50, 55), 65),
}


@pytest.mark.parametrize(("pods", "pool", "lent", "cores"), LENT.values(), ids=LENT.keys())
def test_what_nobody_has_requested_is_lent_as_well(pods, pool, lent, cores):
    cluster = ColocationCluster(lending_node(), agent(), *pods, pool=pool).run(2)

    assert (cluster.lent(), ceiling(cluster)) == (("agent", *lent), cores)


@pytest.mark.parametrize(
    "details",
    [{"namespace": "tenant"}, {"ready": "False"}, {"deletionTimestamp": "2026-01-01T00:00:00Z"}],
)
def test_a_node_lends_by_the_cautious_rule_unless_berths_own_agent_is_ready(details):
    cluster = ColocationCluster(lending_node(), agent(**details)).run(2)

    assert (cluster.lent(), ceiling(cluster)) == (("fixed-margin", 50, 55), 0)


def test_memory_that_could_not_be_taken_back_is_lent_only_by_the_cautious_rule():
    cluster = ColocationCluster(lending_node(), agent())
    measured = cluster.usage
    cluster.usage = lambda: measured()._replace(includes_cache=True)

    assert cluster.run(2).lent() == ("agent", 85, 55)


@pytest.mark.parametrize("kind", [ColocationCluster, LaggingMetricsCluster])
def test_a_rising_tide_throttles_and_evicts_only_what_stays_starved(kind):
    cluster = kind(lending_node(), agent(), web(), *batches(5)).run(20)
    assert len(cluster.running()) == 7

    assert cluster.set_load(a=(50, 10)).run(700, step=2).victims() == {}, "they get 30%"
    assert cluster.refusals(batch("new")) == {"a": Refusal.NOT_ENOUGH_LENT}
    assert "leave batch pods 30% of their CPU requests" in cluster.diagnose(batch("b0")).notes[-1]
    assert cluster.set_load(a=(55, 10)).run(590, step=2).victims() == {}, "not for long enough"
    assert list(cluster.run(700, step=2).victims().values()) == ["GivenBack"] * 3
    assert "stay throttled to 20% of the CPU that they request" in cluster.log[0].message
    assert ceiling(cluster) == 65

    assert len(cluster.set_load(a=(5, 10)).run(60).running()) == 7


@pytest.mark.parametrize(
    ("cores", "victims"),
    [([1.7] * 5, 0), ([9.5, 0, 0, 0, 0], 0), ([0.01] + [10] * 5, 4)],
    ids=["all are idle", "one has all that it wants", "one is idle"],
)
def test_a_pod_that_wants_no_more_is_not_starved(cores, victims):
    pods, settings = batches(len(cores), on="a"), {"starvedSeconds": 5}
    cluster = ColocationCluster(lending_node(), agent(), web(), *pods, colocation=settings)
    cluster.uses = {pod.name: (own, 1) for pod, own in zip(pods, cores, strict=True)}

    evicted = cluster.set_load(a=(55, 10)).run(60).victims()

    assert len(evicted) == victims
    assert "b0" not in evicted


@pytest.mark.parametrize("loads", [(30, 85), (20, 90), (1, 97)])
def test_bursts_of_the_services_are_not_taken_for_a_failure_to_throttle(loads):
    cluster = LaggingMetricsCluster(lending_node(), agent(), web(), *batches(6, on="a")).run(2)

    for load in loads * 20:
        cluster.set_load(a=(load, 10)).run(3)

    assert cluster.victims() == {}


def test_only_the_pods_that_cannot_be_throttled_are_evicted_for_cpu():
    meshed = batch("meshed", 20, on="a", sidecar="100m", priority=5999)
    cluster = ColocationCluster(lending_node(), agent(), web(99), meshed, *batches(2, on="a"))

    assert cluster.set_load(a=(40, 10)).run(20).victims() == {}
    assert cluster.set_load(a=(55, 10)).run(4).victims() == {"meshed": "GivenBack"}
    assert len(cluster.run(60).victims()) == 1


@pytest.mark.parametrize(("load", "victims"), [(10, 1), (35, 0)])
def test_no_pod_preempts_where_many_throttled_ones_would_have_to_go(load, victims):
    cluster = ColocationCluster(lending_node(), agent(), web(), *batches(10, 5)).run(5)

    cluster.set_load(a=(load, 10)).run(3).add(batch("urgent", 5, priority=5001))

    assert len(cluster.run(60).victims()) == victims


@pytest.mark.parametrize(("throttles", "victims"), [(True, 0), (False, 3)])
def test_what_the_agent_fails_to_throttle_is_evicted(throttles, victims):
    cluster = ColocationCluster(lending_node(), agent(), web(), *batches(5, on="a"))
    cluster.throttles = throttles

    assert len(cluster.set_load(a=(40, 10)).run(60).victims()) == victims
    assert all("throttling does not bring it down" in each.message for each in cluster.log)


@pytest.mark.parametrize(("away", "victims"), [(3, 0), (20, 3)])
def test_the_cautious_rule_returns_only_if_the_agent_stays_away(away, victims):
    cluster = ColocationCluster(lending_node(), agent(), *batches(8)).run(5)

    remove_pod(cluster.state, agent().uid, cluster.now)
    cluster.run(away).add(agent(uid="next"))

    assert len(cluster.run(10).victims()) == victims


def test_the_agents_grace_outlasts_a_restart_of_berth():
    node = replace(lending_node(), lending_reason=LendingReason.AGENT, cpu_ceiling=100_000)
    cluster = ColocationCluster(node, agent(ready="False"), *batches(7, memory=10, on="a"))

    assert cluster.run(4).victims() == {}
    assert len(cluster.run(10).victims()) == 2


def beside_70_gib_of_batch_pods(memory):
    """Bind a service to a node whose memory is at 80%, and let a second pass with no reading."""
    pods = batches(7, memory=10)
    cluster = ColocationCluster(lending_node(), agent(), *pods, colocation={"pressureSeconds": 300})
    assert (len(cluster.run(5).running()), ceiling(cluster)) == (8, 100)
    cluster.add(service("web", 80, memory=f"{memory}Gi", on="a", age=-5))
    cluster.now += 1
    cluster.tick()
    return cluster


@pytest.mark.parametrize(("memory", "victims"), [(10, 0), (25, 2), (60, 6), (100, 7)])
def test_a_new_service_gets_its_cpu_and_memory_without_waiting_for_a_reading(memory, victims):
    cluster = beside_70_gib_of_batch_pods(memory)

    assert (ceiling(cluster), len(cluster.evictions())) == (72, victims)


def test_its_memory_counts_once_as_it_shows_in_the_readings():
    assert beside_70_gib_of_batch_pods(8).set_load(a=(10, 18)).run(30).victims() == {}
