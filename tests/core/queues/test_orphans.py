"""Pods with no Queue, or with one that is gone or broken: they borrow, or shrink the supply."""

import pytest
from msgspec.structs import replace

from extender.engine.cycle import run_cycle
from extender.engine.queue_events import put_queue
from extender.queues.orphans import GRACE_SECONDS
from extender.queues.status import QueueStatuses
from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import FakeCluster, gang, job, jobs

INVALID = replace(a_queue("q"), error="it is wrong")
ORPHANS = {
    "no Queue": ("", [], "it is in no Queue", "in no Queue, as there is no Queue default"),
    "gone": ("q", [], "its Queue q does not exist", "in Queue q, which does not exist"),
    "invalid": ("q", [INVALID], "its Queue q is not ready", "in Queue q, which is not ready"),
    "no parent": (
        "q",
        [a_queue("q", 8, parent="gone")],
        "its Queue q is not ready",
        "in Queue q, which is not ready",
    ),
    "an invalid parent": (
        "child",
        [INVALID, a_queue("child", 8, parent="q")],
        "its Queue child is not ready",
        "in Queue child, which is not ready",
    ),
}
each_kind = pytest.mark.parametrize(
    ("name", "queues", "why", "where"), ORPHANS.values(), ids=ORPHANS
)
KEEP = {"karpenter.sh/do-not-disrupt": "true"}
SETTLED = GRACE_SECONDS + 5


def status(cluster, name="team"):
    return QueueStatuses(cluster.state.fair_share).of(name)


@each_kind
@pytest.mark.parametrize("quota", [4, 0], ids=["within the quota", "within the fair share"])
def test_a_queue_reclaims_from_them_whatever_the_priorities(name, queues, why, where, quota):
    orphans = jobs(name, "old", 8, on="a", priority=99)
    cluster = FakeCluster(a_node("a"), a_queue("team", quota), *queues, *orphans)
    cluster.add(job("team", "owed", 4))
    assert cluster.run(GRACE_SECONDS - 1).victims() == {}

    assert "owed" in cluster.run().run(200, step=20).running()

    assert [each.reason for each in cluster.log] == ["Reclaimed"] * 4
    assert cluster.log[0].message.startswith(f"{why}, so it borrows what is owed to pod")
    assert status(cluster).short_supply is None
    spared = cluster.pods[min(cluster.running().keys() - {"owed"})]
    assert "any Queue may reclaim" in cluster.diagnose(spared).notes[0]


@each_kind
def test_those_that_are_not_preemptible_shrink_the_supply(name, queues, why, where):
    orphans = [job(name, "stays", 5, on="a", priority=100), job(name, "goes", 2, on="a")]
    cluster = FakeCluster(a_node("a"), a_queue("team", 2), *queues, *orphans)

    cluster.add(*jobs("team", "new", 8))

    assert cluster.run(SETTLED).gpus() == {name: 5, "team": 3}
    assert status(cluster).fair_share["gpu"] == 3000
    assert status(cluster).short_supply.message.endswith(f": non-preemptible pods {where}")
    cluster.delete("stays")
    assert status(cluster).short_supply is None


@pytest.mark.parametrize(
    ("priority", "words"), [(100, "preemptible, with no Queue"), (0, "10 s for their Queue")]
)
def test_a_job_within_its_quota_is_told_of_them(priority, words):
    stays = job("", "stays", 8, on="a", priority=priority)
    cluster = FakeCluster(a_node("a"), a_queue("team", 4), stays, job("team", "owed")).run(3)

    assert words in cluster.explain(cluster.pods["owed"]).summary


@pytest.mark.parametrize(
    ("pod", "named"),
    [
        (job("", "theirs", on="a", schedulerName="other"), True),
        (job("", "no GPUs", 0, on="a", schedulerName="other"), False),
        (job("", "no quota of CPU", 0, on="a", priority=100), False),
        (job("team", "charged", on="a", schedulerName="other"), False),
    ],
)
def test_the_status_names_only_pods_that_keep_what_quotas_are_for(pod, named):
    cluster = FakeCluster(a_node("a"), a_queue("team", 4), pod).run(SETTLED)

    assert bool(status(cluster).short_supply) == named


def test_a_broken_child_borrows_from_its_sibling():
    queues = [a_queue("org", 8), a_queue("team", 4, parent="org"), replace(INVALID, parent="org")]
    cluster = FakeCluster(a_node("a"), *queues, *jobs("q", "old", 8, on="a"))

    cluster.add(*jobs("team", "new", 6))

    assert cluster.run(SETTLED).gpus() == {"q": 2, "team": 6}


def test_nothing_goes_while_a_tree_is_applied_piece_by_piece_or_a_queue_is_replaced():
    cluster = FakeCluster(a_node("a"), *jobs("q", "old", 8, on="a"), job("team", "new", 4)).run(60)

    pieces = [a_queue("team", 0), a_queue("q", 8, parent="org"), a_queue("more"), a_queue("org", 8)]
    for queue in pieces:
        cluster.add(queue)
        cluster.run(GRACE_SECONDS - 2)
    for queue in (None, pieces[1]) * 2:
        put_queue(cluster.state, "q", queue)
        cluster.run(GRACE_SECONDS - 2)

    assert cluster.victims() == {}


def test_the_grace_runs_only_while_the_watches_are_live():
    cluster = FakeCluster(a_node("a"), a_queue("team", 4), job("q", "old", 8, on="a")).run(2)
    cluster.now += 60
    run_cycle(cluster.state, cluster.now, watches_live=False)

    cluster.add(job("team", "owed"))

    assert cluster.run(GRACE_SECONDS - 1).victims() == {}
    assert cluster.run().victims() == {"old": "Reclaimed"}


def test_freed_room_goes_to_a_queue_that_would_only_reclaim_it():
    cluster = FakeCluster(a_node("a"), a_queue("team"), job("team", "first", 8, on="a"))
    cluster.add(job("", "older", 8, priority=50), job("team", "newer", 8))
    cluster.run(SETTLED).delete("first")

    assert (cluster.run().running().keys(), cluster.victims()) == ({"newer"}, {})


def test_a_gang_that_preempted_as_non_preemptible_is_not_reclaimed_in_return():
    members = gang("", "g", 3, 4, size=2, priority=50)
    members[2] = gang("", "g", 3, 4, size=2, priority=50, annotations=KEEP)[2]
    cluster = FakeCluster(a_node("a"), a_queue("team"), job("team", "low", 8, on="a"), *members)

    assert cluster.run(SETTLED).run(200, step=20).victims() == {"low": "Preempted"}
