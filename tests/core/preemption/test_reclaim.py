"""Who is evicted, and for whom."""

import pytest

from tests.support.builders import a_node, a_queue, anti_affinity, paired, report, within
from tests.support.fake_cluster import FakeCluster, budget, gang, job, jobs
from tests.support.preemption import FULL, H100, IMMOVABLE, ONE_NODE, TWO_NODES, X, Y, aged, on
from tests.support.workloads import GrouperHarness, kai_group, kai_topology

SINGLES = [job("x", f"gpu{n}", on="a", using=[n], age=age) for n, age in enumerate((1, 50, 2, 9))]
CASES = {
    "the youngest": ([*ONE_NODE, X, Y, *FULL, job("y", "new", 2)], "a10 a20"),
    "none for more than is owed": ([*ONE_NODE, X, Y, *FULL, job("y", "new", 5)], ""),
    "a fair share without quotas": (
        [*ONE_NODE, a_queue("x"), a_queue("y"), *FULL, *jobs("y", "new", 8)],
        "a10 a20 a30 a40",
    ),
    "whatever the priorities": (
        [*ONE_NODE, X, Y, *aged("x", "a", 9, gpus=8, priority=99), job("y", "new")],
        "a9",
    ),
    "one large pod that has run less than the small ones": (
        [
            *ONE_NODE,
            a_queue("x"),
            Y,
            *aged("x", "a", 30, 31, 32, 33),
            job("x", "big", 4, on="a", age=20),
            job("y", "new", 4),
        ],
        "big",
    ),
    "one small pod, where that is enough": (
        [
            *ONE_NODE,
            X,
            Y,
            *aged("x", "a", 30, 31, 32, 33),
            job("x", "big", 4, on="a", age=20),
            job("y", "new"),
        ],
        "a30",
    ),
    "the lowest priority of the queue": (
        [
            *ONE_NODE,
            X,
            Y,
            job("x", "low", 4, on="a", age=900),
            job("x", "high", 4, on="a", priority=5),
            job("y", "new"),
        ],
        "low",
    ),
    "not what is non-preemptible": (
        [*ONE_NODE, X, Y, job("x", "fixed", 8, on="a", priority=100), job("y", "new")],
        "",
    ),
    "not another scheduler's": (
        [*ONE_NODE, X, Y, job("x", "its", 8, on="a", schedulerName="o"), job("y", "new")],
        "",
    ),
    "not a queue within its quota": (
        [*TWO_NODES, X, Y, a_queue("z", 8), *aged("z", "b", 1, gpus=8), *FULL, job("y", "new")],
        "a10",
    ),
    "nothing where the pod cannot go": (
        [
            *TWO_NODES,
            X,
            Y,
            a_queue("z", 8),
            *aged("z", "b", 1, gpus=8),
            *FULL,
            job("y", "new", **on("b")),
        ],
        "",
    ),
    "a guarantee, though GPUs that it cannot use are idle": (
        [*TWO_NODES, X, Y, *aged("x", "a", 10, 20, gpus=4, **on("a")), job("y", "new", **on("a"))],
        "a10",
    ),
    "a pod without GPUs, for its CPU": (
        [*ONE_NODE, X, Y, job("x", "cpu", 0, cpu="64", on="a"), job("y", "new")],
        "cpu",
    ),
    "a sibling before a cousin": (
        [
            *TWO_NODES,
            *(a_queue("up", 8), a_queue("x", 4, parent="up"), a_queue("y", 4, parent="up")),
            *(a_queue("z", 8), *aged("z", "b", 1, gpus=8), *FULL, job("y", "new")),
        ],
        "a10",
    ),
    "a cousin that borrows, not one within its quota": (
        [
            *ONE_NODE,
            *(a_queue("up", 4), a_queue("x", 2, parent="up"), a_queue("z", 2, parent="up"), Y),
            *(*aged("z", "a", 1, 2), *aged("x", "a", 50, 60, gpus=3), job("y", "new")),
        ],
        "a50",
    ),
    "a sibling, for the parent's limit, beside free GPUs": (
        [
            *TWO_NODES,
            a_queue("up", 8, 8),
            a_queue("x", 4, parent="up"),
            a_queue("y", 4, parent="up"),
            *FULL,
            job("y", "new"),
        ],
        "a10",
    ),
    "a model with a quota, from a queue within its general quota": (
        [
            *(a_node("a", product="H100"), a_node("b", product="A100")),
            *(
                a_queue("x", 8),
                a_queue("y", quotas={H100: 2}),
                *aged("x", "a", 1, 2, gpus=4, **IMMOVABLE),
            ),
            job("y", "new", 2, nodeSelector={"nvidia.com/gpu.product": "H100"}),
        ],
        "a1",
    ),
    "the pair that is linked": (
        [
            paired("a", annotations=report(4, pods={f"gpu{n}": [n] for n in range(4)})),
            *(a_queue("x"), Y, *SINGLES, job("y", "new", 2, nvlink="required")),
        ],
        "gpu2 gpu3",
    ),
    "enough that a pair is linked, if no agent says who has which GPU": (
        [paired("a"), a_queue("x"), Y, *SINGLES, job("y", "new", 2, nvlink="required")],
        "gpu0 gpu2 gpu3",
    ),
    "spare members before any whole job": (
        [
            *ONE_NODE,
            X,
            Y,
            *gang("x", "g", "aaa", 2, size=2, age=900),
            job("x", "young", 2, on="a", age=1),
            job("y", "new", 2),
        ],
        "g-0",
    ),
    "a gang whole, on all its nodes": (
        [*TWO_NODES, a_queue("x"), Y, *gang("x", "g", "ab", 8), job("y", "new")],
        "g-0 g-1",
    ),
    "a lone pod, if the gang has more to lose": (
        [
            *TWO_NODES,
            a_queue("x"),
            Y,
            *gang("x", "g", "aab", 4, age=50),
            job("x", "lone", 4, on="b", age=99),
            job("y", "new"),
        ],
        "lone",
    ),
    "no member of a gang of which one is not to be disrupted": (
        [
            *(*ONE_NODE, a_queue("x"), Y, job("y", "new")),
            job("x", "g-0", 4, on="a", gang=("g", 2)),
            job(
                "x",
                "g-1",
                4,
                on="a",
                gang=("g", 2),
                annotations={"karpenter.sh/do-not-disrupt": "true"},
            ),
        ],
        "",
    ),
    "not within the minimum runtime": (
        [*ONE_NODE, a_queue("x", 4, minRuntime="45s"), Y, *FULL, job("y", "new")],
        "a50",
    ),
    "nor within the parent's": (
        [
            *ONE_NODE,
            a_queue("up", minRuntime="1h"),
            a_queue("x", parent="up"),
            Y,
            *FULL,
            job("y", "new"),
        ],
        "",
    ),
    "but spare members even then": (
        [
            *ONE_NODE,
            a_queue("x", minRuntime="1h"),
            Y,
            *gang("x", "g", "aa", 4, size=1),
            *jobs("y", "new", 8),
        ],
        "g-0",
    ),
    "around a budget": (
        [
            *ONE_NODE,
            X,
            Y,
            budget(1, app="web"),
            *aged("x", "a", 1, 2, gpus=2, labels={"app": "web"}),
            *aged("x", "a", 50, 60, gpus=2),
            job("y", "new", 4),
        ],
        "a1 a50",
    ),
    "none for a pod that never preempts": (
        [*ONE_NODE, X, Y, *FULL, job("y", "new", preemptionPolicy="Never")],
        "",
    ),
    "none before its delay": (
        [
            *ONE_NODE,
            X,
            Y,
            *FULL,
            job("y", "new", annotations={"kai.scheduler/preemption-delay": "1h"}),
        ],
        "",
    ),
    "a lower priority of its own queue": (
        [*ONE_NODE, X, *FULL, job("x", "new", priority=1)],
        "a10",
    ),
    "but not an equal one": ([*ONE_NODE, X, *FULL, job("x", "new")], ""),
    "nor another queue's": (
        [*ONE_NODE, a_queue("x", 8), a_queue("y"), *FULL, job("y", "new", priority=99)],
        "",
    ),
    "its own, for its limit, beside free GPUs": (
        [*TWO_NODES, a_queue("x", 0, 8), *FULL, job("x", "new", 2, priority=1)],
        "a10 a20",
    ),
    "its own on one node, for its limit and room alike": (
        [
            *TWO_NODES,
            a_queue("x", 0, 16),
            *aged("x", "a", 1, 90, gpus=4),
            *aged("x", "b", 2, 80, gpus=4),
            job("x", "new", 8, priority=1),
        ],
        "b2 b80",
    ),
    "its own, for a model's limit": (
        [
            a_node("a", 16, product="H100"),
            a_queue("x", limits={H100: 8}),
            *FULL,
            job("x", "new", priority=1),
        ],
        "a10",
    ),
    "a borrower before its own": (
        [
            *ONE_NODE,
            X,
            Y,
            job("y", "own", 2, on="a", age=1),
            *aged("x", "a", 50, 60, gpus=3),
            job("y", "new", 2, priority=1),
        ],
        "a50",
    ),
    "without queues, by priority, for a gang": (
        [
            *TWO_NODES,
            *aged("", "a", 1, gpus=8, priority=500),
            *aged("", "b", 1, gpus=8),
            *gang("", "new", 2, 8, priority=1000),
        ],
        "a1 b1",
    ),
    "a pod with no queue takes only what is borrowed": (
        [*ONE_NODE, X, *FULL, *jobs("", "new", 6, priority=1000)],
        "a10 a20 a30 a40",
    ),
    "and yields to a guarantee only by priority": (
        [
            *ONE_NODE,
            Y,
            *aged("", "a", 1, gpus=4),
            *aged("", "a", 2, gpus=4, priority=5),
            *jobs("y", "new", 2, 4, priority=1),
        ],
        "a1",
    ),
}


@pytest.mark.parametrize(("objects", "victims"), CASES.values(), ids=CASES.keys())
def test_the_victims_are(objects, victims):
    cluster = FakeCluster(*objects).run(4)

    assert sorted(cluster.victims()) == victims.split()
    assert any(uid.startswith("new") for uid in cluster.run(4).running()) == bool(victims)
    assert len(cluster.log) == len(victims.split())


def test_one_eviction_the_room_is_held_and_then_nothing_for_ten_minutes():
    queues = (a_queue("q1", 3), a_queue("q2", 5))
    pods = (job("q1", "big", 4, on="a"), job("q2", "small", on="a"), job("q2", "new", 4, age=0))
    cluster = FakeCluster(a_node("a", 5), *queues, *pods).run(1)
    assert cluster.holds == {"new": "a"}

    cluster.run(600, step=2)

    assert cluster.victims() == {"big": "Reclaimed"}
    assert (
        cluster.log[0].message
        == "Queue q1 has borrowed what is owed to pod default/new of Queue q2"
    )
    assert set(cluster.running()) == {"small", "new"}


def racks(*names):
    return [a_node(name, 4, labels={"rack": name[0]}) for name in names]


def test_a_gang_reclaims_the_one_rack_that_costs_least():
    ages = {"a1": 1, "a2": 900, "b1": 50, "b2": 60, "c1": 2}
    pods = [job("x", node, 4, on=node, age=age) for node, age in ages.items()]
    members = gang("y", "new", 2, 4, annotations=within("rack"))

    cluster = FakeCluster(*racks(*ages), a_queue("x", 12), a_queue("y", 8), *pods, *members).run()

    assert sorted(cluster.victims()) == ["b1", "b2"]
    assert {cluster.running()[each.uid] for each in members} == {"b1", "b2"}


def test_a_replacement_reclaims_only_in_the_rack_of_its_gang():
    members = gang("y", "g", ["a1", ""], 4, annotations=within("rack"))
    pods = [job("x", "old", 4, on="a2", age=900), job("x", "young", 4, on="b1", age=1)]

    cluster = FakeCluster(*racks("a1", "a2", "b1"), X, a_queue("y", 8), *members, *pods).run()

    assert list(cluster.victims()) == ["old"]


def test_each_segment_gets_a_rack():
    pair = {
        "minMember": 2,
        "topologyConstraint": {"topology": "net", "requiredTopologyLevel": "rack"},
    }
    subgroups = [{"name": name, **pair} for name in ("one", "two")]
    seen = GrouperHarness(kai_group(queue="y", subGroups=subgroups), kai_topology("rack"))
    ages = {"a1": 1, "a2": 900, "b1": 2, "b2": 60, "c1": 3, "c2": 70}
    pods = [job("x", node, 4, on=node, age=age) for node, age in ages.items()]
    members = [*seen.members("one", 2, 4), *seen.members("two", 2, 4)]

    cluster = FakeCluster(*racks(*ages), a_queue("x", 8), a_queue("y", 16), *pods, *members).run()

    assert sorted(cluster.victims()) == ["b1", "b2", "c1", "c2"]
    assert cluster.gpus() == {"x": 8, "y": 16}


def test_members_that_repel_each_other_get_a_node_each():
    apart = {"labels": {"app": "g"}, "affinity": anti_affinity(app="g")}
    pods = [*FULL, *aged("x", "b", 500, gpus=8)]

    cluster = FakeCluster(*TWO_NODES, X, Y, *pods, *gang("y", "new", 2, **apart)).run()

    assert sorted(cluster.victims()) == ["a10", "b500"]


def test_a_spare_subgroup_goes_whole_and_the_gang_stays():
    subgroups = [{"name": name, "minMember": 2} for name in ("one", "two")]
    seen = GrouperHarness(kai_group(queue="x", minSubGroup=1, subGroups=subgroups))
    members = [*seen.members("one", 2, 2, on="a"), *seen.members("two", 2, 2, on="a")]

    cluster = FakeCluster(*ONE_NODE, X, Y, *members, job("y", "new")).run()

    assert sorted(cluster.victims()) == ["one-0", "one-1"]


def test_nothing_goes_for_a_gang_that_would_still_not_fit():
    cluster = FakeCluster(
        *TWO_NODES, a_queue("x"), a_queue("y", 16), *FULL, *gang("y", "new", 2, 8)
    )
    cluster.add(job("x", "fixed", on="b", priority=100))

    assert (cluster.run().log, cluster.planned) == ([], {})


def test_a_candidate_beyond_the_first_searchs_effort_is_found_by_a_later_one():
    nodes = [a_node(f"n{number:03}") for number in range(150)]
    protected = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}
    pods = [
        pod for node in nodes[:-1] for pod in jobs("x", node.name, 8, on=node.name, **protected)
    ]
    old = job("x", "old", 8, on=nodes[-1].name, age=9000)

    cluster = FakeCluster(*nodes, X, Y, *pods, old, job("y", "new")).run(12)

    assert list(cluster.victims()) == ["old"]


def test_room_that_was_reclaimed_goes_to_its_preemptor_and_to_nobody_else():
    nodes = [a_node("a", 4, product="H100"), a_node("b", 4, product="A100")]
    pods = [job("x", "victim", 4, on="a"), job("y", "other", 4, on="b", priority=100)]
    waiting = [job("y", "new", 4, **on("a")), job("", "no-queue", 4, priority=10)]

    cluster = FakeCluster(*nodes, X, a_queue("y", quotas={H100: 4}), *pods, *waiting).run(
        200, step=5
    )

    assert (list(cluster.victims()), cluster.running()["new"]) == (["victim"], "a")


def test_a_pod_does_not_preempt_its_queue_into_being_reclaimed():
    pinned = on("a")
    pods = [job("x", "low", on="a", **pinned), job("x", "high", 4, priority=1), job("y", "owed", 4)]

    cluster = FakeCluster(
        a_node("a", 4), a_node("b", 1), a_queue("x", 1), a_queue("y", priority=200), *pods
    )

    assert cluster.run(200, step=5).log == []
    assert cluster.preempt(pods[1], a=["low"]) == {}


def test_spare_members_preempt_too_once_their_gang_has_started():
    cluster = FakeCluster(
        *ONE_NODE, *aged("", "a", 1, 2, 3, 4, gpus=2), *gang("", "new", 4, 2, size=2, priority=1)
    )

    assert len(cluster.run(12).log) == 4


def test_no_victim_is_left_with_a_better_entitlement_than_the_preemptor():
    """`small` would be within its quota again, reclaim, and let `large` borrow the rest."""
    pods = [job("x", "small", 1, on="a", age=1), job("x", "large", 2, on="a"), job("y", "new", 3)]
    unusable = a_node("b", 1, taints=[{"key": "k", "effect": "NoSchedule"}])

    cluster = FakeCluster(
        a_node("a", 3), unusable, a_queue("x", 1), a_queue("y", priority=200), *pods
    )

    assert cluster.run(30).log == []


def test_an_elastic_gang_loses_its_last_members_and_keeps_rank_zero():
    nodes = [a_node(f"n{number:02}", 1) for number in range(12)]
    members = [
        job(
            "x",
            f"g{n}",
            on=node.name,
            gang=("g", 9),
            labels={"apps.kubernetes.io/pod-index": str(n)},
        )
        for n, node in enumerate(nodes)
    ]

    cluster = FakeCluster(*nodes, X, Y, *members, *jobs("y", "new", 2)).run()

    assert list(cluster.victims()) == ["g11", "g10"]


def test_a_node_is_cleared_only_if_the_preemptors_anti_affinity_then_holds():
    noisy = {"labels": {"app": "noisy"}}
    pods = [*jobs("x", "a", 8, on="a", age=1, **noisy), job("x", "b", on="b", **noisy)]
    preemptor = job("y", "new", 2, affinity=anti_affinity(app="noisy"))

    cluster = FakeCluster(
        *TWO_NODES, a_queue("x", 10), Y, *pods, *aged("x", "b", *range(50, 57)), preemptor
    )

    assert sorted(cluster.run().victims()) == ["b", "b50"]


def test_a_guarantee_takes_from_the_borrower_however_many_younger_pods_are_within_their_share():
    nodes = [a_node(f"n{number:02}", 1) for number in range(22)]
    young = [job("z", node.name, on=node.name, age=1) for node in nodes[:10]]
    old = [job("x", node.name, on=node.name) for node in nodes[10:]]

    cluster = FakeCluster(
        *nodes, a_queue("x"), a_queue("z"), Y, *young, *old, job("y", "new")
    ).run()

    assert list(cluster.victims()) == ["n10"]
