"""Moving small pods to other nodes, to open one for a large pod."""

import pytest

from tests.support.builders import a_queue
from tests.support.fake_cluster import FakeCluster, budget, job, jobs
from tests.support.preemption import IMMOVABLE, TWO_NODES, X, aged, on

SCATTERED = [*aged("", "a", 10, 20, gpus=2), *aged("", "b", 30, gpus=4)]
MOVES = {
    "the pods with the least work": ([*SCATTERED, job("", "new", 8)], "a10 a20"),
    "none without a controller": (
        [*aged("", "a", 1, bare=True), *aged("", "b", 2, bare=True), job("", "new", 8)],
        "",
    ),
    "none that would not fit elsewhere": (
        [*aged("", "a", 1, **on("a")), *aged("", "b", 2, **on("b")), job("", "new", 8)],
        "",
    ),
    "none of a higher priority": ([*SCATTERED, job("", "new", 8, priority=-1)], ""),
    "none that wants to be spread": (
        [
            *(job("", n, on=n, annotations={"berth.dev/placement": "spread"}) for n in "ab"),
            job("", "new", 8),
        ],
        "",
    ),
    "none for a pod that is no larger": (
        [*aged("", "a", 1, gpus=6), job("", "new", 6, **on("a"))],
        "",
    ),
    "not two replicas of which one may go": (
        [
            budget(1, app="web"),
            *aged("", "a", 1, 2, labels={"app": "web"}),
            *aged("", "b", 3, gpus=2, **IMMOVABLE),
            job("", "new", 8),
        ],
        "",
    ),
}


@pytest.mark.parametrize(("objects", "victims"), MOVES.values(), ids=MOVES.keys())
def test_consolidation_moves(objects, victims):
    cluster = FakeCluster(*TWO_NODES, *objects).run()

    assert cluster.victims() == dict.fromkeys(victims.split(), "Consolidated")
    assert ("new" in cluster.running()) == bool(victims)
    assert {f"{uid}'" for uid in victims.split()} <= cluster.running().keys()
    assert cluster.holds == {}


def test_a_moved_pods_room_is_kept_for_its_replacement_which_is_then_left_in_peace():
    cluster = FakeCluster(*TWO_NODES, *SCATTERED, job("", "new", 8), job("", "rival", 4, **on("c")))
    cluster.run(1)
    cluster.add(job("", "urgent", 4, priority=-5, age=900))
    cluster.run()
    assert (cluster.running()["a10'"], "urgent" in cluster.running()) == ("b", False)

    cluster.delete("new", "urgent", "b30")
    cluster.add(job("", "pin", 1, on="a", **IMMOVABLE), job("", "again", 8))

    assert len(cluster.run().log) == 2
    assert "cool-down" in cluster.explain(cluster.pods["again"]).summary
    assert len(cluster.run(600, step=10).log) == 4


def test_consolidation_can_be_turned_off():
    assert (
        FakeCluster(*TWO_NODES, *SCATTERED, job("", "new", 8), consolidation=False).run().log == []
    )


def test_what_is_borrowed_is_reclaimed_and_the_rest_is_moved():
    pods = [*jobs("x", "a", 6, on="a", age=1), *jobs("x", "b", 6, on="b")]

    cluster = FakeCluster(
        *TWO_NODES, a_queue("x", 8), a_queue("y", 8), *pods, job("y", "new", 8)
    ).run()

    assert sorted(cluster.victims().values()) == ["Consolidated"] * 2 + ["Reclaimed"] * 4
    assert cluster.gpus() == {"x": 8, "y": 8}


def test_a_borrower_on_another_node_makes_way_for_a_pod_that_must_move():
    spread = {("x", "a"): 6, ("z", "a"): 2, ("x", "b"): 2, ("z", "b"): 6}
    pods = [p for (q, node), n in spread.items() for p in jobs(q, q + node, n, on=node)]

    cluster = FakeCluster(
        *TWO_NODES, X, a_queue("z", 4), a_queue("y", 8), *pods, job("y", "new", 8)
    ).run()

    assert (cluster.gpus(), len(cluster.log)) == ({"x": 4, "z": 4, "y": 8}, 10)
