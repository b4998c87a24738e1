"""Two replicas under the chart's account and flags, of which one acts."""

import json
import re
import signal
import time
from contextlib import closing

import httpx
import pytest

from app.dialects.decoding.times import timestamp
from app.lab.control_plane.replicas import LEASE, LabReplica
from app.lab.fake_nodes.kubelets import RUN_SECONDS
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest, reservation_manifest
from tests.support.builders import share
from tests.support.e2e.chart import ChartRbac, file_of, flags_of
from tests.support.e2e.gangs import TWO_NODES, leave_waiting_in_bind
from tests.support.e2e.installation import metric_at
from tests.support.e2e.pod_times import pod_times
from tests.support.e2e.queues import JOBS, QUEUE, a_job, install_queues, pod_in, until_running
from tests.support.e2e.reservations import RESERVATIONS, install_reservations, until_status
from tests.support.e2e.status_access import bearer
from tests.support.e2e.waiting import wait_for
from tests.support.in_process import run_command

ADDRESSES = {"replica-a": "127.0.0.1", "replica-b": "127.0.0.2"}


def replicas(install, *nodes, **settings):
    install.cluster.create_all(nodes)
    install.install_chart({"webhook.enabled": False}, **settings)
    install.cleanup.callback(install.cluster.http.delete, LEASE)
    account = ChartRbac(install.lab).client
    both = []
    for name, address in ADDRESSES.items():
        flags = [f for f in flags_of(install.chart, None, address) if not f.startswith("--port")]
        replica = LabReplica(
            install.lab, name, file_of(install.chart, "berth.yaml"), flags, account
        )
        install.cleanup.enter_context(closing(replica)).start_berth()
        install.cleanup.callback(install.stop_berth, replica.berth)
        both.append(replica)
    return both


def elect(install, replica):
    replica.start_scheduler()
    install.cleanup.callback(replica.scheduler.kill)


def until_it_leads(replica):
    wait_for(lambda: metric_at(replica.url, "berth_leader"), f"{replica.name} to lead")


def filtered(replica, pod):
    body = {"Pod": pod, "NodeNames": ["n"]}
    return httpx.post(f"{replica.url}/filter", json=body, trust_env=False).json()


def test_the_standby_writes_nothing_forwards_status_requests_and_takes_over_a_gang(install):
    first, second = replicas(install, *TWO_NODES)
    own = pod_manifest(first.name, 0, schedulerName="none")
    install.create(own | {"metadata": {"name": first.name, "namespace": "kube-system"}})
    address = {"status": {"podIP": ADDRESSES[first.name]}}
    install.cluster.call(
        "PATCH", f"/api/v1/namespaces/kube-system/pods/{first.name}/status", address
    )
    elect(install, first)
    until_it_leads(first)
    elect(install, second)
    install.http.base_url = f"http://{ADDRESSES[second.name]}:{install.status_port}"

    install.create(pod_manifest("job-0", 4, gang=("job", 2)), pod_manifest("faulty", nvlink="yes"))

    install.refused("job-0", "waiting for more members")
    install.until_explained("job-0", "waiting for more members")
    assert install.event("faulty", "InvalidPod")
    assert install.http.get("/readyz").text.startswith(
        "ok: Berth is standing by, as replica-a holds"
    )
    remote = {"X-Forwarded-For": "192.0.2.1"}
    assert install.http.get("/readyz", headers=remote).text == "ok\n"
    assert install.http.get("/status", headers=remote).status_code == 401
    assert (
        "job"
        in install.http.get("/status", headers=remote | bearer(install)).json()["waiting"][0][
            "name"
        ]
    )
    for replica in (first, second):
        assert sum("tokenreviews" in path for path in replica.proxy.requests) == 1
    assert (install.metric("berth_leader"), install.metric("berth_writes_total")) == (0, 0)

    first.scheduler.kill()
    first.berth.kill()
    install.create(pod_manifest("job-1", 4, gang=("job", 2)))

    assert {node for node, _ in install.running("job-0", "job-1")} == {"a", "b"}
    assert install.metric("berth_writes_total", kind="binding", result="ok") == 2


def test_the_standby_takes_over_a_reservation_with_the_nodes_that_it_had(install):
    install_reservations(install.cluster)
    first, second = replicas(install, node_manifest("b", 2))
    elect(install, first)
    until_it_leads(first)
    elect(install, second)
    later = time.time() + 3600
    install.create_temporary(reservation_manifest("repair", later, later + 60, 2))
    until_status(install, "repair", phase="Pending", nodes=["b"])
    install.create_temporary(a_job("sweep", 2))
    until_running(install, sweep=2)
    # Picking anew would take this node, on which no work is lost.
    install.cluster.create(node_manifest("a", 2))
    wait_for(lambda: metric_at(second.url, "berth_objects", kind="node") == 2, "the new node")

    first.scheduler.kill()
    first.berth.kill()
    now = reservation_manifest("repair", time.time(), later)["spec"]
    install.cluster.call("PATCH", f"{RESERVATIONS}/repair", {"spec": now})

    until_status(install, "repair", phase="Active", nodes=["b"])
    wait_for(lambda: list(install.bound().values()) == ["a", "a"], "the job to move")


def test_usage_is_what_the_pods_times_add_up_to_across_an_eviction_and_a_failover(install):
    def stored_until():
        reply = install.cluster.http.get("/api/v1/namespaces/kube-system/configmaps/berth-usage")
        return json.loads(reply.json()["data"]["v1"])["countedUntil"] if reply.is_success else 0

    install_queues(install.cluster)
    install.create_temporary(queue_manifest("paying", 8), queue_manifest("borrowing"))
    first, second = replicas(install, node_manifest("n"))
    elect(install, first)
    until_it_leads(first)
    elect(install, second)
    times = install.cleanup.enter_context(pod_times(install.lab))
    loan = a_job("loan", 6, gang=True)
    loan["spec"]["template"]["metadata"]["labels"][QUEUE] = "borrowing"
    install.create_temporary(loan)
    install.create(pod_in("paying", "half", 0, annotations=share(0.5)))
    install.create(pod_in("paying", "brief", annotations={RUN_SECONDS: "2"}))
    until_running(install, loan=6, half=1)
    began = time.time()
    wait_for(lambda: time.time() >= began + 1, "a run that the pods' whole seconds can show")
    install.create(pod_in("paying", "owed", 4))
    until_running(install, owed=1, half=1)
    wait_for(lambda: stored_until() > began, "a record that has a part of these runs")

    first.scheduler.stop()
    first.berth.kill()
    install.delete("half")
    until_it_leads(second)
    install.delete("owed")
    until_running(install, loan=6)
    install.cluster.call("DELETE", f"{JOBS}/loan", propagationPolicy="Background")
    wait_for(lambda: len(times.ended) == 15, "every run to end")

    def reported():
        options = ("--json", f"--from={timestamp(began - 60)[:10]}", f"--url={second.url}")
        report = json.loads(run_command("usage", *options))
        assert all(gap["end"] <= timestamp(began) for gap in report["gaps"])
        return {row["key"]["queue"]: row for row in report["rows"]}

    paying, borrowing = (reported()[name] for name in ("paying", "borrowing"))
    expected = [times.gpu_hours(name) for name in ("paying", "borrowing")]
    print("reported", paying, borrowing, "read", expected)
    assert [paying["guaranteed"], borrowing["borrowed"]] == pytest.approx(expected, rel=0.01)
    assert (paying["borrowed"], paying["lost"], borrowing["guaranteed"]) == (0, 0, 0)
    assert borrowing["lost"] == pytest.approx(times.gpu_hours("borrowing", first=6), rel=0.02)
    assert borrowing["lost"] > 0
    answer = run_command("explain", "job/loan", f"--url={second.url}")
    assert re.search(r"Reclaimed.*default/owed", answer, re.DOTALL)


def test_a_replica_that_leads_again_serves_nothing_until_it_has_caught_up(install):
    first, second = replicas(install, node_manifest("n", 1))
    elect(install, first)
    until_it_leads(first)
    elect(install, second)
    first.proxy.silent = True
    first.berth.send(signal.SIGSTOP)
    first.scheduler.stop()
    install.create(pod_manifest("p", 0, annotations=share(0.6)))
    install.running("p")

    second.scheduler.stop()
    first.proxy.statuses["/pods?limit"] = 500
    elect(install, first)
    first.berth.send(signal.SIGCONT)
    first.berth.wait_for_log("deposed")
    late = install.cluster.create(pod_manifest("q", 0, annotations=share(0.6)))

    assert re.search("standing by|taking over", filtered(first, late)["Error"])
    first.proxy.silent, first.proxy.statuses = False, {}
    install.refused("q", "no GPU has room for the share")
    assert install.bound() == {"p": "n"}


def test_a_deposed_berth_fails_its_held_bind_and_sends_no_more_writes(install):
    proxy = install.behind_proxy()
    install.start(*TWO_NODES)
    leave_waiting_in_bind(install)
    # It would otherwise take the Lease back, or exit.
    install.scheduler.send(signal.SIGSTOP)

    taken = {"holderIdentity": "other_1", "leaseTransitions": 1, "leaseDurationSeconds": 3600}
    install.cluster.call("PATCH", LEASE, {"spec": taken})

    install.berth.wait_for_log('"cause": "Berth is standing by, as other holds the Lease')
    proxy.requests.clear()
    pod = install.cluster.create(pod_manifest("next", 0, nvlink="yes"))
    pods = len(install.cluster.call("GET", "/api/v1/pods")["items"])
    wait_for(lambda: install.metric("berth_objects", kind="pod") == pods, "the pod to be seen")
    named = {"PodName": "next", "PodNamespace": "default", "PodUID": pod["metadata"]["uid"]}
    assert "standing by" in install.http.post("/bind", json=named | {"Node": "a"}).json()["Error"]
    assert not [path for path in proxy.requests if "/namespaces/default/" in path]
    assert install.bound() == {}


def test_a_rotated_token_serves_for_bindings_evictions_and_the_lease(install):
    proxy = install.behind_proxy()
    install.start(node_manifest("n", 2), gangGraceSeconds=0)

    proxy.token = "second"
    install.token_file.write_text("second")
    proxy.cut_watches()
    install.create(*(pod_manifest(f"job-{n}", gang=("job", 2)) for n in range(2)))
    install.running("job-0", "job-1")
    install.delete("job-0")
    install.create(pod_manifest("next", 2))

    assert install.event("job-1", "GangBelowMinimum")
    assert (
        install.metric("berth_leader"),
        install.metric("berth_writes_total", result="failed"),
    ) == (1, 0)
    assert proxy.struck["401"]
