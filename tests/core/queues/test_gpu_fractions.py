"""Shares, slices and replicas in queues, and the room that is made for them or from them."""

import pytest

from extender.model.refusal import Refusal
from extender.queues.status import QueueStatuses
from tests.support.builders import a_node, a_queue, bound_sharers, node_with_agent, share
from tests.support.fake_cluster import FakeCluster, job

MIG = "nvidia.com/mig-3g.20gb"


def sharer(queue, name, amount=0.5, gpus=None, **details):
    return job(queue, name, 0, annotations=share(amount, gpus), **details)


def allocated(cluster, queue):
    return QueueStatuses(cluster.state.fair_share).of(queue).allocated["gpu"]


def labelled(gpus, others=None, **labels):
    labels = {f"nvidia.com/gpu.{key.replace('_', '-')}": value for key, value in labels.items()}
    return a_node("a", gpus, labels=labels, others=others)


def asking(resource, number=1):
    return job("q", "p", 0, limits={resource: str(number)})


CHARGES = {
    "a fraction, and not its holder pod": (node_with_agent("a"), sharer("q", "p", 0.25), 250),
    "on several GPUs": (node_with_agent("a"), sharer("q", "p", 0.25, 2), 500),
    "memory, by the GPU that it gets": (node_with_agent("a"), sharer("q", "p", "6Gi"), 250),
    "a replica": (labelled(8, replicas="4"), job("q", "p"), 250),
    "a renamed replica": (
        labelled(0, {"nvidia.com/gpu.shared": "10"}, replicas="10"),
        asking("nvidia.com/gpu.shared"),
        100,
    ),
    "a whole GPU beside renamed replicas": (
        labelled(1, {"nvidia.com/gpu.shared": "10"}, replicas="10"),
        job("q", "p"),
        1000,
    ),
    "MIG, single": (labelled(7, product="A100-SXM4-40GB-MIG-1g.5gb"), job("q", "p", 2), 284),
    "MIG, mixed": (labelled(0, {MIG: "2"}), asking(MIG), 428),
    "an A30 has four slices": (
        labelled(0, {"nvidia.com/mig-2g.12gb": "2"}, product="NVIDIA-A30"),
        asking("nvidia.com/mig-2g.12gb"),
        500,
    ),
    "replicas of a slice": (
        labelled(4, product="A100-MIG-3g.20gb-SHARED", replicas="2"),
        job("q", "p"),
        214,
    ),
}


@pytest.mark.parametrize(("node", "pod", "milli"), CHARGES.values(), ids=CHARGES.keys())
def test_a_queue_is_charged_the_real_share_of_a_gpu(node, pod, milli):
    cluster = FakeCluster(node, a_queue("q"), a_queue("default"), pod).run(2)

    assert (allocated(cluster, "q"), allocated(cluster, "default")) == (milli, 0)


def test_a_limit_of_one_gpu_takes_all_the_shares_that_fit_on_one():
    pods = [sharer("q", f"p{n}", "8Gi") for n in range(4)]
    cluster = FakeCluster(node_with_agent("a"), a_queue("q", limit=1), *pods).run(3)

    assert set(cluster.running()) == {"p0", "p1", "p2"}
    assert cluster.filter(pods[3]).counts == {Refusal.OVER_LIMIT: 1}


def test_a_pod_goes_to_the_kind_of_node_that_its_queue_can_afford():
    small, large = node_with_agent("a", memory_mib=16384), node_with_agent("b", memory_mib=81920)
    sliced = a_node("c", 4, labels={"nvidia.com/gpu.replicas": "4"})
    pods = [sharer("q", "memory", "16Gi"), job("q", "one")]

    cluster = FakeCluster(small, large, sliced, a_queue("q", limit=0.5), *pods).run(3)

    assert cluster.running() == {"memory": "b", "one": "c"}


def test_slices_are_packed_and_mps_is_not_asked_for_two_replicas():
    nodes = [a_node(name, 0, others={MIG: "2"}) for name in "ab"]
    cluster = FakeCluster(
        *nodes, job("", "first", 0, on="b", limits={MIG: "1"}), a_queue("q"), asking(MIG)
    )
    mps = FakeCluster(labelled(8, replicas="4", sharing_strategy="mps"))

    assert cluster.run(2).running()["p"] == "b"
    assert mps.filter(job("", "two", 2)).counts == {Refusal.ONE_REPLICA: 1}


def test_an_urgent_half_takes_exactly_one_victim_and_keeps_the_holder_pod():
    halves = [sharer("", "old", age=500), sharer("", "young", age=5)]
    cluster = FakeCluster(
        node_with_agent("a", 1), *bound_sharers("a", x=halves), sharer("", "urgent", priority=5)
    ).run(20)

    assert cluster.victims() == {"young": "Preempted"}
    assert set(cluster.running()) == {"old", "urgent"}
    assert cluster.pods["urgent"].holder_pod_names == ("x",)


def test_nobody_slips_into_a_gpu_that_is_being_cleared():
    pods = [sharer("", "stays", 0.3, priority=9), sharer("", "victim", 0.4)]
    cluster = FakeCluster(
        node_with_agent("a", 1), *bound_sharers("a", x=pods), sharer("", "urgent", 0.6, priority=5)
    )
    while not cluster.victims():
        cluster.run(1)

    assert not cluster.filter(sharer("", "small", 0.3)).any_passed
    assert "urgent" in cluster.run().running()


def test_a_whole_gpu_is_reclaimed_from_one_shared_gpu_and_is_held_until_the_holder_pod_has_gone():
    x, y = (
        [sharer("x", f"{gpu}{age}", age=age) for age in ages]
        for gpu, ages in (("x", (1, 90)), ("y", (2, 300)))
    )
    queues = [a_queue("x", 1), a_queue("y", 1)]
    cluster = FakeCluster(
        node_with_agent("a"), *queues, *bound_sharers("a", x=x, y=y), job("y", "entitled")
    ).run(20)

    assert cluster.victims() == {"x1": "Reclaimed", "x90": "Reclaimed"}
    assert set(cluster.running()) == {"y2", "y300", "entitled"}


def test_a_share_reclaims_from_a_whole_gpu():
    queues = [a_queue("x"), a_queue("y", 0.5)]
    cluster = FakeCluster(
        node_with_agent("a", 1), *queues, job("x", "whole", on="a"), sharer("y", "entitled")
    ).run(20)

    assert cluster.victims() == {"whole": "Reclaimed"}
    assert set(cluster.running()) == {"entitled"}


def test_no_victim_is_sought_while_a_holder_pod_is_leaving_anyway():
    objects = [
        node_with_agent("a"),
        *bound_sharers("a", x=[sharer("", "done")]),
        job("", "bystander", on="a"),
    ]
    cluster = FakeCluster(*objects, job("", "urgent", priority=5))
    cluster.delete("done")

    assert set(cluster.run().running()) == {"bystander", "urgent"}
    assert not cluster.victims()


@pytest.mark.parametrize("nodes", [("a", "a"), ("a", "b")], ids=["one node", "two nodes"])
def test_two_half_used_gpus_are_consolidated_for_a_whole_pod(nodes):
    agents = [node_with_agent(name, nodes.count(name)) for name in set(nodes)]
    gpus = {"x": [sharer("", "old", age=500)], "y": [sharer("", "young", age=5)]}
    if len(agents) == 1:
        running = bound_sharers("a", **gpus)
    else:
        running = [*bound_sharers("a", x=gpus["x"]), *bound_sharers("b", y=gpus["y"])]

    cluster = FakeCluster(*agents, *running, job("", "whole")).run(20)

    assert cluster.victims() == {"young": "Consolidated"}
    assert set(cluster.running()) == {"old", "young'", "whole"}


def test_a_whole_gpu_does_not_starve_behind_a_stream_of_shares():
    cluster = FakeCluster(
        node_with_agent("a", 1),
        *bound_sharers("a", x=[sharer("", "p0", 0.3)]),
        starvation_seconds=5,
    )
    cluster.add(job("", "whole", age=0))
    for number in range(1, 10):
        cluster.add(sharer("", f"p{number}", 0.3, age=0))
        cluster.run(2)
        cluster.ends |= dict.fromkeys(
            cluster.running() - cluster.ends.keys() - {"whole"}, cluster.unix_time + 3
        )

    assert "whole" in cluster.running()
    assert not cluster.victims()


def test_a_starving_sharer_does_not_get_the_gpu_that_was_cleared_for_another():
    running, starving = (
        bound_sharers("a", x=[sharer("", "runs")]),
        sharer("", "starving", 0.7, age=400),
    )
    cluster = FakeCluster(node_with_agent("a", 1), *running, starving, starvation_seconds=300).run(
        3
    )
    assert "starving" in cluster.state.reservations.starving

    cluster.add(job("", "urgent", priority=9, age=0))

    assert set(cluster.run(90).running()) == {"urgent"}
    assert cluster.victims() == {"runs": "Preempted"}


def test_a_hold_stays_on_its_gpu_when_a_fuller_one_gets_room():
    gpus = {"x": [sharer("", "full", 0.9)], "y": [sharer("", "half")]}
    cluster, pod = (
        FakeCluster(node_with_agent("a"), *bound_sharers("a", **gpus)),
        sharer("", "p", 0.3),
    )
    cluster.filter(pod)

    cluster.delete("full")

    assert cluster.state.index.holds["p"].shared_gpus == ("y",)
    assert cluster.deleted_holder_pods() == {"x"}
