"""Berth keeps off the room that another scheduler has freed for a pod of its own."""

import pytest
from msgspec.structs import replace

from tests.support.builders import a_node, a_pod, a_queue
from tests.support.fake_cluster import FakeCluster, gang, job

NOMINEE = replace(a_pod("theirs", priority=5, schedulerName="other"), nominated_node="a")


class TwoSchedulers(FakeCluster):
    """A cluster whose other scheduler binds nothing unless the test does."""

    def _schedule(self, pod):
        if pod.scheduler != "other":
            super()._schedule(pod)


@pytest.mark.parametrize(("priority", "starts"), [(0, False), (5, False), (6, True)])
@pytest.mark.parametrize("as_gang", [False, True])
def test_only_a_higher_priority_takes_the_room(priority, starts, as_gang):
    ours = gang("", "g", 2, priority=priority) if as_gang else [job("", "p", 2, priority=priority)]

    cluster = TwoSchedulers(a_node("a", 2), NOMINEE, *ours).run()

    assert bool(cluster.running()) == starts


ENDINGS = {
    "it is deleted": lambda cluster: cluster.delete("theirs"),
    "it loses the nomination": lambda cluster: cluster.add(replace(NOMINEE, nominated_node="")),
    "it gets another node": lambda cluster: cluster.add(replace(NOMINEE, nominated_node="b")),
    "it is bound elsewhere": lambda cluster: cluster.add(
        replace(NOMINEE, nominated_node="", node="b")
    ),
    "its scheduler has stopped": lambda cluster: cluster.run(90, step=10),
}


@pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS)
def test_the_room_is_free_again_when(end):
    cluster = TwoSchedulers(a_node("a", 2), a_node("b", 1), NOMINEE, job("", "ours", 2)).run()
    assert not cluster.running()

    end(cluster)

    assert cluster.run().running()["ours"] == "a"


def test_the_room_is_kept_through_a_long_grace_period():
    cluster = TwoSchedulers(a_node("a", 1), NOMINEE, job("", "replacement"))
    cluster.add(
        replace(job("", "victim", on="a"), terminating=True, gone_by=cluster.unix_time + 600)
    )

    cluster.run(640, step=20)

    assert "victim" not in cluster.pods
    assert not cluster.running()
    assert not cluster.log


def test_the_hold_uses_no_queues_limit():
    cluster = TwoSchedulers(
        a_node("a", 2), a_queue("default", 0, limit=1), NOMINEE, job("", "ours")
    ).run()

    assert cluster.running() == {"ours": "a"}
    assert "theirs" in cluster.state.reservations.foreign_nominations
