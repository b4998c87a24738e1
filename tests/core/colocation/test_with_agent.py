"""Nodes whose agent throttles batch pods: what they lend, and when they still evict."""

import pytest

from extender.engine.events import remove_pod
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
    assert cluster.set_load(a=(55, 10)).run(590, step=2).victims() == {}, "not for long enough"
    assert list(cluster.run(700, step=2).victims().values()) == ["GivenBack"] * 3
    assert "stay throttled to 20% of the CPU that they request" in cluster.log[0].message
    assert ceiling(cluster) == 65

    assert len(cluster.set_load(a=(5, 10)).run(60).running()) == 7


def test_idle_pods_are_not_starved():
    pods = batches(5, on="a")
    cluster = ColocationCluster(
        lending_node(), agent(), web(), *pods, colocation={"starvedSeconds": 5}
    )
    cluster.uses = {pod.name: (1, 1) for pod in pods}

    assert cluster.set_load(a=(55, 10)).run(60).victims() == {}


@pytest.mark.parametrize(("throttles", "victims"), [(True, 0), (False, 3)])
def test_what_the_agent_fails_to_throttle_is_evicted(throttles, victims):
    cluster = ColocationCluster(lending_node(), agent(), web(), *batches(5, on="a"))
    cluster.throttles = throttles

    assert len(cluster.set_load(a=(40, 10)).run(60).victims()) == victims


@pytest.mark.parametrize(("away", "victims"), [(3, 0), (20, 3)])
def test_the_cautious_rule_returns_only_if_the_agent_stays_away(away, victims):
    cluster = ColocationCluster(lending_node(), agent(), *batches(8)).run(5)

    remove_pod(cluster.state, agent().uid, cluster.now)
    cluster.run(away).add(agent(uid="next"))

    assert len(cluster.run(10).victims()) == victims


def test_a_new_service_gets_its_cpu_and_memory_without_waiting_for_a_reading():
    pods = batches(7, memory=10)
    cluster = ColocationCluster(lending_node(), agent(), *pods, colocation={"pressureSeconds": 300})
    assert (len(cluster.run(5).running()), ceiling(cluster)) == (8, 100)

    cluster.add(service("web", 80, memory="30Gi", on="a", age=-5))
    cluster.now += 1
    cluster.tick()

    assert ceiling(cluster) == 72
    assert len(cluster.evictions()) == 2
