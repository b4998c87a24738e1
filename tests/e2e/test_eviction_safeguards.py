"""Evictions under faults and other settings, starvation, and what survives a restart."""

import signal
import threading

import pytest

from app.lab.control_plane.processes import answers
from app.lab.fake_nodes.kubelets import RUN_SECONDS
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from tests.support.commands import berth
from tests.support.e2e.operators import template_of
from tests.support.e2e.queues import (
    GPU,
    JOBS,
    QUEUE,
    a_job,
    budget,
    events,
    install_queues,
    pod_in,
    replicas,
    status,
    until_running,
    until_status,
)
from tests.support.e2e.waiting import wait_for
from tests.support.workloads import an_object

QUEUES = (queue_manifest("x"), queue_manifest("y", 4))
QUEUE_Y = "/apis/berth.dev/v1alpha1/queues/y"


@pytest.fixture(scope="module", autouse=True)
def crds(lab):
    install_queues(lab.cluster)


def test_a_budget_that_berth_cannot_see_is_met_as_a_429_and_it_plans_again(install):
    install.behind_proxy().statuses["poddisruptionbudgets"] = 403
    install.create_temporary(*QUEUES)
    install.start(node_manifest("a", 4))
    slight = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1}
    install.create_temporary(slight | {"metadata": {"name": "slight"}})
    install.create_temporary(replicas("batch", 1, 2, queue="x", priorityClassName="slight"))
    install.create_temporary(replicas("web", 2, queue="x"), budget("web", 2))
    until_running(install, batch=1, web=2)

    install.create(pod_in("y", "owed", 2))

    until_running(install, web=2, owed=1)
    assert "disruption budget" in events(install, "FailedEviction")[0]
    assert install.metric("berth_evictions_total") == 1


def test_nothing_is_evicted_while_a_watch_is_down(install):
    proxy = install.behind_proxy()
    install.create_temporary(*QUEUES)
    install.start(node_manifest("a", 1))
    install.create(pod_in("x", "borrower"))
    until_running(install, borrower=1)
    proxy.statuses["/queues?"] = 500
    proxy.cut_watches()
    wait_for(lambda: install.metric("berth_watch_failures_total", cause="500"), "the watch to fail")
    install.until_readiness(True)

    install.create(pod_in("y", "owed"))

    until_status(install, "y", requested="1")
    install.until_explained("owed", "nothing is evicted while a watch is not live")
    until_running(install, borrower=1)
    proxy.statuses.clear()
    until_running(install, owed=1)


def test_a_dry_run_names_the_victim_and_usage_survives_a_restart(install):
    install.create_temporary(*QUEUES)
    install.start(node_manifest("a", 4), evictions="dry-run", usageHalfLifeSeconds=12)
    install.create(pod_in("x", "borrower", 4))
    until_running(install, borrower=1)

    install.create(pod_in("y", "owed"))

    assert "would be evicted (Reclaimed)" in install.event("borrower", "EvictionDryRun")
    until_running(install, borrower=1)

    def stored():
        return status(install, "x").get("usage", {"at": "", "parts": {}})

    wait_for(lambda: float(stored()["parts"].get(GPU, 0)) > 0.15, "usage to be stored")
    install.berth.kill()
    install.cluster.remove_all_pods()
    before = stored()
    install.start_berth()
    after = wait_for(lambda: stored() != before and stored(), "usage to be stored again")
    assert 0.05 < float(after["parts"][GPU]) < float(before["parts"][GPU])


def test_a_large_pod_behind_a_stream_of_small_jobs_starts_and_none_is_evicted(install):
    install.start(node_manifest("a"), starvationSeconds=3)
    for seconds in (2, 3, 5):
        template = template_of(annotations={RUN_SECONDS: str(seconds)}, restartPolicy="Never")
        spec = {"parallelism": 4, "completions": 1000, "template": template}
        install.create_temporary(an_object("batch/v1", "Job", f"stream-{seconds}", spec))
    wait_for(lambda: len(install.bound()) >= 8, "the node to fill")

    install.create(pod_manifest("big", 8))

    assert "collects what is freed on a" in install.event("big", "Starving")
    install.running("big")
    assert install.metric("berth_writes_total", kind="eviction") == 0


def test_a_pod_that_a_crash_left_detached_is_reattached_and_its_success_counts(install):
    proxy = install.behind_proxy()
    install.start(node_manifest("a", 1))
    install.create_temporary(a_job("train", 1, gang=True, labels={QUEUE: "x"}), *QUEUES)
    until_running(install, train=1)
    [name] = install.bound()

    def crash_at_the_eviction(data):
        if data.endswith(b"/eviction"):
            install.berth.kill()
            raise ConnectionResetError
        return data

    proxy.rewrite = crash_at_the_eviction
    install.create(pod_in("y", "owed"))
    wait_for(lambda: "finalizers" not in install.cluster.pods()[name]["metadata"], "the detachment")
    wait_for(lambda: not answers(install.http, "/healthz"), "the crash")
    proxy.rewrite = None
    install.delete("owed")
    released = berth(
        "release", "--dry-run", "--scheduler-name=none", f"--kubeconfig={install.lab.kubeconfig}"
    )
    install.start_berth()

    assert f"would remove  detachment from its owner: default/{name}" in released.stdout
    wait_for(lambda: "finalizers" in install.cluster.pods()[name]["metadata"], "the reattachment")
    done = {"status": {"phase": "Succeeded"}}
    install.cluster.call("PATCH", f"/api/v1/namespaces/default/pods/{name}/status", done)
    wait_for(
        lambda: install.cluster.call("GET", f"{JOBS}/train")["status"].get("succeeded"), "success"
    )


def test_a_stall_that_outlasts_the_leases_window_loses_no_eviction(install):
    proxy = install.behind_proxy()
    install.create_temporary(*QUEUES)
    install.start(node_manifest("a", 20))
    install.create(*(pod_in("x", f"borrower-{n}") for n in range(20)))
    install.running(*install.cluster.pods())
    install.cluster.call("PATCH", QUEUE_Y, {"spec": {"quota": {GPU: 20}}})
    stalled = threading.Lock()

    def stall_at_the_first_eviction(data):
        """To Berth's event loop, this is a search of five seconds."""
        if b"/eviction" in data and stalled.acquire(blocking=False):
            install.berth.send(signal.SIGSTOP)
            threading.Timer(5, install.berth.send, [signal.SIGCONT]).start()
        return data

    proxy.rewrite = stall_at_the_first_eviction
    install.create(pod_in("y", "owed", 20))

    until_running(install, owed=1)
    assert install.metric("berth_writes_total", kind="eviction") == 20
    assert install.metric("berth_writes_total", kind="eviction", result="ok") == 20
    assert install.metric("berth_watch_failures_total") == 0
