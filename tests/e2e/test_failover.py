"""Two replicas under the chart's account and flags, of which one acts."""

import re
import signal
from contextlib import closing

import httpx

from app.lab.builders import node_manifest, pod_manifest
from app.lab.processes import wait_for
from app.lab.replicas import LEASE, Replica
from tests.builders import share
from tests.e2e.readers import bearer
from tests.e2e.release import Rights, file_of, flags_of
from tests.e2e.rig import metric_at
from tests.e2e.test_gangs import TWO_NODES, stuck_at_the_gate

ADDRESSES = {"replica-a": "127.0.0.1", "replica-b": "127.0.0.2"}


def replicas(rig, *nodes, **settings):
    rig.cluster.create_all(nodes)
    rig.install({"webhook.enabled": False}, **settings)
    rig.cleanup.callback(rig.cluster.http.delete, LEASE)
    account = Rights(rig.lab).client
    both = []
    for name, address in ADDRESSES.items():
        flags = [f for f in flags_of(rig.chart, None, address) if not f.startswith("--port")]
        replica = Replica(rig.lab, name, file_of(rig.chart, "berth.yaml"), flags, account)
        rig.cleanup.enter_context(closing(replica)).start_berth()
        rig.cleanup.callback(rig.stop_berth, replica.berth)
        both.append(replica)
    return both


def elect(rig, replica):
    replica.start_scheduler()
    rig.cleanup.callback(replica.scheduler.kill)


def until_it_leads(replica):
    wait_for(lambda: metric_at(replica.url, "berth_leader"), f"{replica.name} to lead")


def filtered(replica, pod):
    body = {"Pod": pod, "NodeNames": ["n"]}
    return httpx.post(f"{replica.url}/filter", json=body, trust_env=False).json()


def test_the_standby_writes_nothing_hands_questions_on_and_takes_over_a_gang(rig):
    first, second = replicas(rig, *TWO_NODES)
    own = pod_manifest(first.name, 0, schedulerName="none")
    rig.create(own | {"metadata": {"name": first.name, "namespace": "kube-system"}})
    address = {"status": {"podIP": ADDRESSES[first.name]}}
    rig.cluster.call("PATCH", f"/api/v1/namespaces/kube-system/pods/{first.name}/status", address)
    elect(rig, first)
    until_it_leads(first)
    elect(rig, second)
    rig.http.base_url = f"http://{ADDRESSES[second.name]}:{rig.status_port}"

    rig.create(pod_manifest("job-0", 4, gang=("job", 2)), pod_manifest("faulty", nvlink="yes"))

    rig.refused("job-0", "waiting for more members")
    rig.explains("job-0", "waiting for more members")
    assert rig.event("faulty", "InvalidPod")
    assert rig.http.get("/readyz").text.startswith("ok: Berth is standing by, as replica-a holds")
    remote = {"X-Forwarded-For": "192.0.2.1"}
    assert rig.http.get("/readyz", headers=remote).text == "ok\n"
    assert rig.http.get("/status", headers=remote).status_code == 401
    assert (
        "job" in rig.http.get("/status", headers=remote | bearer(rig)).json()["waiting"][0]["name"]
    )
    for replica in (first, second):
        assert sum("tokenreviews" in path for path in replica.proxy.requests) == 1
    assert (rig.metric("berth_leader"), rig.metric("berth_writes_total")) == (0, 0)

    first.scheduler.kill()
    first.berth.kill()
    rig.create(pod_manifest("job-1", 4, gang=("job", 2)))

    assert {node for node, _ in rig.running("job-0", "job-1")} == {"a", "b"}
    assert rig.metric("berth_writes_total", kind="binding", result="ok") == 2


def test_a_replica_that_leads_again_serves_nothing_until_it_has_caught_up(rig):
    first, second = replicas(rig, node_manifest("n", 1))
    elect(rig, first)
    until_it_leads(first)
    elect(rig, second)
    first.proxy.silent = True
    first.berth.send(signal.SIGSTOP)
    first.scheduler.stop()
    rig.create(pod_manifest("p", 0, annotations=share(0.6)))
    rig.running("p")

    second.scheduler.stop()
    first.proxy.statuses["/pods?limit"] = 500
    elect(rig, first)
    first.berth.send(signal.SIGCONT)
    first.berth.wait_for_log("deposed")
    late = rig.cluster.create(pod_manifest("q", 0, annotations=share(0.6)))

    assert re.search("standing by|taking over", filtered(first, late)["Error"])
    first.proxy.silent, first.proxy.statuses = False, {}
    rig.refused("q", "no GPU has room for the share")
    assert rig.bound() == {"p": "n"}


def test_a_deposed_berth_fails_its_held_bind_and_sends_no_more_writes(rig):
    proxy = rig.behind_proxy()
    rig.start(*TWO_NODES)
    stuck_at_the_gate(rig)
    # It would otherwise take the Lease back, or exit.
    rig.scheduler.send(signal.SIGSTOP)

    taken = {"holderIdentity": "other_1", "leaseTransitions": 1, "leaseDurationSeconds": 3600}
    rig.cluster.call("PATCH", LEASE, {"spec": taken})

    rig.berth.wait_for_log('"cause": "Berth is standing by, as other holds the Lease')
    proxy.requests.clear()
    pod = rig.cluster.create(pod_manifest("next", 0, nvlink="yes"))
    wait_for(lambda: rig.metric("berth_objects", kind="pod") == 3, "the pod to be seen")
    named = {"PodName": "next", "PodNamespace": "default", "PodUID": pod["metadata"]["uid"]}
    assert "standing by" in rig.http.post("/bind", json=named | {"Node": "a"}).json()["Error"]
    assert not [path for path in proxy.requests if "/namespaces/default/" in path]
    assert rig.bound() == {}


def test_a_rotated_token_serves_for_bindings_evictions_and_the_lease(rig):
    proxy = rig.behind_proxy()
    rig.start(node_manifest("n", 2), gangGraceSeconds=0)

    proxy.token = "second"
    rig.token_file.write_text("second")
    proxy.cut_watches()
    rig.create(*(pod_manifest(f"job-{n}", gang=("job", 2)) for n in range(2)))
    rig.running("job-0", "job-1")
    rig.delete("job-0")
    rig.create(pod_manifest("next", 2))

    assert rig.event("job-1", "GangBelowMinimum")
    assert (rig.metric("berth_leader"), rig.metric("berth_writes_total", result="failed")) == (1, 0)
    assert proxy.struck["401"]
