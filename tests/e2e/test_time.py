"""Backfill, overruns, start estimates and Reservations, behind the real kube-scheduler."""

import json
import time

import pytest

from app.dialects.decoding.times import unix_time
from app.lab.fake_nodes.kubelets import RUN_SECONDS
from app.simulate.builders import node_manifest, queue_manifest, reservation_manifest
from tests.support.e2e.queues import (
    JOBS,
    QUEUE,
    a_job,
    add_queues,
    events,
    install_queues,
    pod_in,
    until_running,
)
from tests.support.e2e.reservations import RESERVATIONS, install_reservations, until_status
from tests.support.e2e.waiting import wait_for

SETTINGS = {"starvationSeconds": 1}
RUNTIME = "berth.dev/runtime"
RUN_TIMES = "/api/v1/namespaces/kube-system/configmaps/berth-run-times"


@pytest.fixture(scope="module", autouse=True)
def crds(lab):
    install_queues(lab.cluster)
    install_reservations(lab.cluster)


@pytest.fixture
def install(shared_install):
    return shared_install


def timed_job(name, pods, runtime, **details):
    job = a_job(name, pods, **details)
    job["metadata"]["annotations"][RUNTIME] = runtime
    return job


def restart(install):
    install.stop_berth(install.berth)
    install.restart_berth()


def test_a_short_job_backfills_and_is_evicted_only_once_its_overrun_is_in_the_way(install):
    install.add_nodes(node_manifest("a", 4))
    install.create_temporary(timed_job("blocker", 1, "1h"))
    until_running(install, blocker=1)
    install.create_temporary(a_job("big", 4, gang=True))
    wait_for(lambda: events(install, "Starving"), "the gang to reserve")

    install.create_temporary(timed_job("long", 1, "2h"), timed_job("short", 1, "1s"))

    until_running(install, blocker=1, short=1)
    [pod] = [p for name, p in install.cluster.pods().items() if name.startswith("short")]
    assert pod["metadata"]["annotations"]["berth.dev/recorded-runtime"] == "1s"
    wait_for(lambda: time.time() > unix_time(pod["status"]["startTime"]) + 3, "its time to pass")
    assert install.evicted() == 0

    install.cluster.call("DELETE", f"{JOBS}/blocker", propagationPolicy="Background")

    until_running(install, big=4)
    [message] = wait_for(lambda: events(install, "Overrun"), "the Event")
    assert "longer than its stated 1s, and its room lets gang default/Job/big" in message
    assert "failed" not in install.cluster.call("GET", f"{JOBS}/short")["status"]


def test_a_waiting_job_is_told_when_it_will_start_and_does(install):
    install.add_nodes(node_manifest("a", 1))
    # A waiting pod's Event is reviewed every five seconds, and the first may precede the estimate.
    install.create(pod_in("", "first", annotations={RUNTIME: "21s", RUN_SECONDS: "20"}))
    install.running("first")
    install.create(pod_in("", "next"))
    install.refused("next", "")

    start = wait_for(
        lambda: install.http.get("/explain/default/next").json().get("start"), "a range"
    )
    assert "stated run times" in start["basis"]
    wait_for(lambda: "Expected to start at about" in install.event("next", "Waiting"), "the Event")

    install.running("next")
    started = unix_time(install.cluster.pods()["next"]["status"]["startTime"])
    assert unix_time(start["earliest"]) <= started <= unix_time(start["latest"])
    wait_for(lambda: install.metric("berth_start_estimates_total", result="held"), "the metric")


def test_what_berth_has_learnt_survives_a_restart(install):
    def learnt(record):
        return [each for each in record.get("classes", ()) if each["word"] == "lesson"]

    def stored():
        return learnt(
            json.loads(install.cluster.call("GET", RUN_TIMES).get("data", {}).get("v1", "{}"))
        )

    install.add_nodes(node_manifest("a", 1))
    install.create(pod_in("", "lesson-1", annotations={RUN_SECONDS: "0"}))
    classes = wait_for(stored, "the run time to be stored")

    restart(install)

    def known():
        return learnt(install.http.get("/snapshot").json()["memory"].get("runTimes", {}))

    assert wait_for(known, "the run time to be read") == classes


def test_a_queue_gets_its_nodes_at_the_start_across_a_restart_and_a_failed_node(install):
    install.add_nodes(*(node_manifest(name, 2) for name in "ab"))
    add_queues(install, queue_manifest("x", 4), queue_manifest("team"))
    install.create_temporary(a_job("sweep", 4, labels={QUEUE: "x"}))
    until_running(install, sweep=4)
    later = time.time() + 3600
    install.create_temporary(reservation_manifest("demo", later, later + 60, 2, queue="team"))
    until_status(install, "demo", phase="Pending", nodes=["a"], reason="Ready")
    install.create_temporary(reservation_manifest("more", later, later + 60, 4, queue="x"))
    until_status(install, "more", phase="Refused", reason="Overlaps")
    assert install.event("more", "Overlaps") == "Reservation demo has a at that time"

    for is_cordoned in (True, False):
        install.cluster.call("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": is_cordoned}})
        until_status(install, "demo", nodes=["b"])
    restart(install)
    soon = reservation_manifest("demo", time.time() + 1, later)["spec"]
    install.cluster.call("PATCH", f"{RESERVATIONS}/demo", {"spec": soon})

    assert until_running(install, sweep=2) == [("sweep", "a")] * 2
    install.create_temporary(a_job("show", 2, gang=True, labels={QUEUE: "team"}))
    assert until_running(install, sweep=2, show=2)[:2] == [("show", "b")] * 2
    until_status(install, "demo", phase="Active", nodes=["b"])
    assert "failed" not in install.cluster.call("GET", f"{JOBS}/sweep")["status"]


def test_maintenance_empties_its_nodes_and_gives_them_back(install):
    install.add_nodes(node_manifest("a", 2, labels={"pool": "old"}))
    now = time.time()
    repair = reservation_manifest("repair", now + 4, now + 7, nodeSelector={"pool": "old"})
    install.create_temporary(repair)
    until_status(install, "repair", nodes=["a"])

    install.create_temporary(a_job("sweep", 1))
    install.create(pod_in("", "kept", annotations={"karpenter.sh/do-not-disrupt": "true"}))

    until_running(install, sweep=1)
    install.refused("kept", "node is reserved")
    [message] = wait_for(lambda: events(install, "Reserved"), "the eviction")
    assert "Reservation repair has node a for maintenance" in message
    wait_for(lambda: not install.bound(), "the node to be empty")
    until_running(install, sweep=1, kept=1)
    assert time.time() >= unix_time(repair["spec"]["end"])
    until_status(install, "repair", phase="Ended", nodes=[])


def test_the_api_server_refuses_a_reservation_that_ends_before_it_starts(install):
    reply = install.cluster.http.post(RESERVATIONS, json=reservation_manifest("odd", 2e9, 2e9 - 1))

    assert (reply.status_code, "end must be after start" in reply.text) == (422, True)
