"""Nominated nodes, which Berth writes only in a large cluster."""

from app.simulate.builders import node_manifest, pod_manifest
from extender.engine.allocate.nomination import SMALL_CLUSTER
from tests.support.e2e.waiting import wait_for

NODES = [node_manifest(f"node-{number:03}") for number in range(SMALL_CLUSTER + 1)]


def nominated(install):
    pods = install.cluster.pods().items()
    return {name: node for name, pod in pods if (node := pod["status"].get("nominatedNodeName"))}


def test_a_backlog_is_nominated_and_packed_as_ever(install):
    install.cluster.create_all(pod_manifest(f"pod-{number:02}") for number in range(64))

    install.start(*NODES)

    bound = wait_for(
        lambda: len(found := install.bound()) == 64 and found, "the backlog to be bound"
    )
    assert set(bound.values()) == {f"node-{number:03}" for number in range(8)}
    assert install.metric("berth_writes_total", kind="wake", result="ok") > 0
    assert install.metric("berth_writes_total", result="failed") == 0


def test_an_autoscaler_sees_a_nomination_only_while_the_pod_holds(install):
    """No kube-scheduler runs, so the holds are never used."""
    install.cluster.create_all(NODES)
    install.cleanup.callback(
        install.stop_berth, install.lab.start_berth(install.port, {"holdSeconds": 2})
    )

    install.create(*(pod_manifest(f"job-{n}", 8, gang=("job", 2)) for n in range(2)))
    install.create(pod_manifest("too-large", 9))

    wait_for(lambda: nominated(install).keys() == {"job-0", "job-1"}, "the nominations")
    wait_for(lambda: not nominated(install), "their withdrawal")
