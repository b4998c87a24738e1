"""Placement by load, by what shares a GPU, and by where the data is."""

from collections import Counter

import pytest
from msgspec.structs import replace

from app.dialects.names import ALLOW_BATCH, DATA
from extender.colocation.node_usage import UsagePoll
from extender.model.pod import RefusedBy
from extender.model.refusal import Refusal
from tests.support.builders import (
    HOST,
    SPREAD,
    a_node,
    a_pod,
    label_term,
    node_affinity,
    report,
    share,
)
from tests.support.colocation import ColocationCluster, batch, batches, lending_node, service
from tests.support.engine import EngineHarness

HOT = {
    "a cool node": ((40, 10), service("s", 20), None),
    "hot by CPU": ((70, 10), service("s"), Refusal.NODE_HOT),
    "hot by memory": ((10, 96), service("s", qos="LSR"), Refusal.NODE_HOT),
    "hot with the pod": ((50, 10), service("s", 20), Refusal.NODE_HOT),
    "a pod above the threshold by itself": ((10, 10), service("s", 90), None),
    "the band of services": ((70, 10), service("s", qos="", priority=9500), Refusal.NODE_HOT),
    "a pod of no class": ((70, 10), service("s", gpus=1, qos=""), None),
    "a node's daemon": ((70, 10), service("s", gpus=1, qos="SYSTEM"), None),
}


@pytest.mark.parametrize(("load", "pod", "refusal"), HOT.values(), ids=HOT.keys())
def test_a_latency_critical_pod_keeps_off_hot_nodes(load, pod, refusal):
    assert ColocationCluster(lending_node(gpus=1)).set_load(a=load).run(1).refusals(pod) == {
        "a": refusal
    }


def test_batch_work_keeps_no_service_off_a_node_but_sends_it_to_a_cooler_one():
    cluster = (
        ColocationCluster(lending_node("a"), lending_node("b"), batch("b", 50, on="a"))
        .set_load(b=(30, 10))
        .run(1)
    )

    assert cluster.filter(service("s", 20)).passed == ["b", "a"]


def test_batch_work_that_has_no_series_keeps_no_service_off_a_node():
    cluster = ColocationCluster(lending_node(), batch("b", 50, on="a"))
    nodes = cluster.usage().nodes
    cluster.usage = lambda: UsagePoll(nodes)

    assert cluster.run(1).refusals(service("s", 20)) == {"a": None}


def test_a_new_service_counts_until_a_sample_is_late_enough_to_show_it():
    cluster = ColocationCluster(lending_node(), colocation={"maxAgeSeconds": 60}).run(1)
    cluster.add(service("s", 45, on="a", age=0))
    for cluster.age in range(20):
        cluster.run(1)

    assert cluster.refusals(batch("b")) == {"a": Refusal.NOT_ENOUGH_LENT}


def test_a_burst_is_spread_and_stopped_before_the_readings_show_it():
    cluster = (
        ColocationCluster(lending_node("a"), lending_node("b"))
        .set_load(a=(5, 10), b=(25, 10))
        .run(1)
    )
    cluster.add(*(service(f"s{number}", 10, age=0) for number in range(12)))

    assert Counter(cluster.run(2).running().values()) == {"a": 6, "b": 4}
    assert cluster.refusals(batch("b", 1)) == dict.fromkeys("ab", Refusal.NOT_ENOUGH_LENT)
    assert len(cluster.run(8).running()) == 12, "they have turned out to be idle"


def test_another_schedulers_new_pod_counts_too():
    cluster = ColocationCluster(lending_node()).run(1)

    cluster.add(service("s", 45, on="a", age=0, qos="", schedulerName="default-scheduler"))

    assert cluster.refusals(batch("b")) == {"a": Refusal.NOT_ENOUGH_LENT}


def test_batch_pods_go_to_the_idlest_nodes_and_one_that_overuses_leaves_less():
    cluster = ColocationCluster(
        lending_node("a"), lending_node("b"), batch("hog", 1, on="b")
    ).set_load(a=(20, 10))
    cluster.uses["hog"] = (31, 1)
    cluster.run(1).add(*batches(9))

    assert Counter(cluster.run(3).running().values()) == {"a": 4, "b": 1 + 1}


def test_a_batch_gang_starts_only_if_all_of_it_is_lent_room():
    cluster = (
        ColocationCluster(lending_node("a"), lending_node("b"))
        .run(1)
        .set_load(a=(12, 10), b=(12, 10))
        .run(1)
    )
    cluster.add(*batches(4, 25, gang=("g", 4)))

    assert cluster.run().running() == {}
    assert len(cluster.set_load(a=(10, 10), b=(10, 10)).run().running()) == 4


def test_a_hold_goes_when_its_node_comes_under_pressure():
    cluster = ColocationCluster(lending_node()).run(1)
    assert cluster.filter(batch("b")).passed == ["a"]

    cluster.set_load(a=(90, 10)).tick(1)

    assert cluster.holds == {}


def test_explain_has_the_figures():
    cluster = ColocationCluster(
        lending_node(), lending_node("b", labels={"pool": ""}), batch("b", on="a")
    ).run(1)

    own, other = (each.lending for each in cluster.explain(batch("new")).nodes)

    assert (own.reason.label, other) == ("fixed-margin", None)
    assert own.figures[0] == (20_000, 10_000, None, 0, 50_000, 10_000)


def inference(name="s", allows="false", **details):
    return service(name, annotations=share(0.3) | {ALLOW_BATCH: allows}, **details)


TRAINING = batch("b", annotations=share(0.3))
SHARING = {
    "batch work keeps off a service's GPU": (inference(), TRAINING, 2),
    "a service keeps off a batch pod's GPU": (TRAINING, inference(), 2),
    "whatever the service's class": (inference(qos=""), TRAINING, 2),
    "unless the service allows it": (inference(allows="true"), TRAINING, 1),
    "services share": (inference(), inference("t", "true"), 1),
    "batch pods share": (TRAINING, batch("c", annotations=share(0.3)), 1),
}


@pytest.mark.parametrize(("first", "second", "gpus"), SHARING.values(), ids=SHARING.keys())
def test_who_shares_a_gpu(first, second, gpus):
    cluster = ColocationCluster(lending_node(gpus=2, annotations=report(2))).run(1)

    assert len({tuple(cluster.schedule(pod)[1]) for pod in (first, second)}) == gpus


def test_a_service_takes_the_last_gpu_back_from_batch_sharers():
    cluster = ColocationCluster(lending_node(gpus=1, annotations=report(1)), TRAINING).run()
    assert cluster.running() == {"b": "a"}

    cluster.add(inference())

    assert cluster.run(30).running() == {"s": "a"}
    assert cluster.refusals(cluster.pods["b'"]) == {"a": Refusal.NO_SHARE}


def test_on_time_sliced_gpus_batch_pods_and_services_keep_to_different_nodes():
    nodes = [lending_node(name, 8, {"nvidia.com/gpu.replicas": "4"}) for name in "ab"]
    cluster = ColocationCluster(
        *nodes, service("s", gpus=1, on="a"), batch("b", gpus=1, on="b")
    ).run(1)

    assert cluster.refusals(batch("c", gpus=1)) == {"a": Refusal.REPLICAS_MIXED, "b": None}
    assert cluster.refusals(batch("cpu")) == {"a": None, "b": None}
    cluster.add(batch("d", gpus=1, on="b"), service("t", gpus=1, nodeSelector={HOST: "b"}))
    assert cluster.run(20).running() == {"s": "a", "t": "b"}


FLUID = "fluid.io/s-default-set"


def racked(name, rack, labels=(), **details):
    return a_node(name, labels={"rack": rack, "zone": "z", **dict(labels)}, **details)


def reading(data, name="pod", annotations=(), **details):
    return a_pod(name, annotations={DATA: data, **dict(annotations)}, **details)


HOLDING = racked("a", "1", annotations={DATA: "other, set"})
CACHING, BARE = racked("a", "1", {FLUID: "true"}), racked("a", "1")
WORKER = reading("set/1", "worker", on="a")
BY_FLUID = node_affinity(preferred=label_term(FLUID, "In", "true"))
NEARNESS = {
    "a node that holds it": ([HOLDING], reading("set"), (3, 1, 0)),
    "or the whole of its partition": ([HOLDING], reading("set/1"), (3, 1, 0)),
    "but no namesake": ([HOLDING], reading("settings"), (0, 0, 0)),
    "a label on both": ([racked("a", "1", {DATA: "set"})], a_pod(labels={DATA: "set"}), (3, 1, 0)),
    "a pod at work on it": ([BARE, WORKER], reading("set/1"), (2, 1, 0)),
    "but not on another partition": ([BARE, WORKER], reading("set/2"), (0, 0, 0)),
    "nor for a pod that spreads": ([BARE, WORKER], reading("set/1", annotations=SPREAD), (0, 0, 0)),
    "each dataset counts": ([HOLDING], reading("set,other"), (6, 2, 0)),
    "Fluid's cache": ([CACHING], reading("set"), (3, 1, 0)),
    "but not twice": ([CACHING], reading("set", affinity=BY_FLUID), (0, 0, 0)),
}


@pytest.mark.parametrize(("objects", "pod", "parts"), NEARNESS.values(), ids=NEARNESS.keys())
def test_a_pod_prefers_its_data_and_then_the_rack(objects, pod, parts):
    harness = EngineHarness(
        *objects, racked("b", "1"), racked("c", "2"), rack_labels=("zone", "rack")
    )

    found = {each.node: each.parts["data"] for each in harness.explain(pod).nodes}

    assert found == dict(zip("abc", parts, strict=True))


def test_a_burst_gathers_by_partition_overflows_into_the_rack_and_forgets_what_has_gone():
    nodes = [racked(name, rack) for name, rack in zip("abcd", "1212", strict=True)]
    harness = EngineHarness(*nodes, a_pod("filler", 4, on="a"), rack_labels=("rack",))
    harness.add(reading("x", "first", gpus=2, on="b"))

    placed = [harness.schedule(reading("x", f"p{number}", gpus=2))[0] for number in range(5)]
    assert placed == list("bbbdd")

    harness.delete("first", *(f"p{number}" for number in range(5)))
    assert harness.filter(reading("x", "later", gpus=2)).passed[0] == "a"
    harness.add(replace(nodes[3], local_data=("x",)))
    assert harness.filter(reading("x", "later", gpus=2)).passed[0] == "d"


def test_waiting_pods_that_differ_only_in_their_data_keep_their_order_and_their_own_nodes():
    nodes = [racked(name, name, gpus=1, annotations={DATA: name}) for name in "ab"]
    harness = EngineHarness(*nodes, *(a_pod(f"on-{name}", on=name) for name in "ab"))
    for turn, data in enumerate("bac"):
        harness.add(pod := reading(data, f"reads-{data}", created=turn))
        assert not harness.filter(pod).any_passed
        harness.add(replace(pod, refused_by=RefusedBy.BERTH))

    harness.delete("on-a", "on-b")
    harness.tick()

    assert harness.holds == {"reads-b": "b", "reads-a": "a"}
