"""Restarts, and an API server that misbehaves towards Berth alone."""

import pytest

from app.kube.informer import PAGE_SIZE
from app.lab.builders import bridged_pairs, node_manifest, pod_manifest
from app.lab.processes import wait_for
from tests.e2e.test_gangs import gang

NODE = node_manifest("n", 8)


def full_node(rig, **settings):
    """Start behind a proxy, with the pod "old" on all of one node's GPUs."""
    proxy = rig.behind_proxy()
    rig.start(NODE, **settings)
    rig.create(pod_manifest("old", 8))
    rig.running("old")
    rig.explains("old", "bound to node n")
    return proxy


def replace_old_with_new(rig):
    """kube-scheduler sees the room at once. A Berth that has not refuses it."""
    rig.delete("old", gracePeriodSeconds=0)
    rig.create(pod_manifest("new", 8))
    rig.refused("new", "berth: not enough free GPUs")


def test_a_restart_remembers_devices_and_wakes_who_waited(rig):
    rig.start(node_manifest("n", 8, topology=bridged_pairs(8)))
    rig.create(*(pod_manifest(name, 2) for name in ("first", "second", "third")))
    rig.running("first", "second", "third")
    rig.delete("first", gracePeriodSeconds=0)
    members = gang("job", 2, 1)
    rig.create(members[0])
    rig.refused("job-0", "waiting for more members")

    rig.berth.kill()
    rig.create(members[1])
    rig.start_berth()

    assert rig.running("job-0", "job-1") == [("n", "0"), ("n", "1")]
    rig.create(pod_manifest("last", 2, nvlink="required"))
    assert rig.running("last") == [("n", "6,7")]
    assert rig.cluster.pods()["last"]["metadata"]["annotations"]["berth.dev/gpus"] == "6,7"


def test_a_gang_half_way_through_the_gate_survives_a_restart(rig):
    rig.start(NODE)
    first, second = gang("job", 2, 4)
    second["spec"]["affinity"] = {
        "podAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {
                    "labelSelector": {"matchLabels": {"app": "key"}},
                    "topologyKey": "kubernetes.io/hostname",
                }
            ]
        }
    }
    rig.create(first, second)
    rig.explains("job-0", "1 of 2 members have reached /bind")

    rig.berth.kill()
    rig.start_berth()
    assert rig.bound() == {}
    rig.create(pod_manifest("key", 0, labels={"app": "key"}))

    assert {gpus for _, gpus in rig.running("job-0", "job-1")} == {"0,1,2,3", "4,5,6,7"}


@pytest.mark.parametrize("how", ["status", "stream"])
def test_a_410_leads_to_a_relist_that_drops_a_pod_deleted_in_the_gap(rig, how):
    proxy = full_node(rig)
    proxy.silent = True
    replace_old_with_new(rig)

    proxy.gone, proxy.silent = how, False
    proxy.cut_watches()

    rig.running("new")
    assert rig.metric("berth_drift_total", resource="pods") == 1
    assert rig.metric("berth_watch_failures_total", cause="410") == 1


def test_a_silent_watch_fails_readiness_and_is_resumed_without_a_relist(rig):
    proxy = full_node(rig, watchSilenceSeconds=2)
    lists = rig.metric("berth_lists_total", resource="pods")
    proxy.silent = True
    replace_old_with_new(rig)

    rig.readiness(False)
    silences = {"resource": "pods", "cause": "silence"}
    wait_for(lambda: rig.metric("berth_watch_failures_total", **silences) >= 2, "more silence")
    assert rig.http.get("/readyz").status_code == 503
    assert rig.metric("berth_cache_age_seconds", resource="pods") >= 2
    proxy.silent = False

    rig.running("new")
    rig.readiness(True)
    assert rig.metric("berth_lists_total", resource="pods") == lists


def test_a_quiet_cluster_stays_ready_and_bookmarks_keep_its_version_fresh(rig):
    proxy = full_node(rig, watchSilenceSeconds=5)

    def node_watches():
        return [path for path in proxy.requests if path.startswith("/api/v1/nodes?watch")]

    wait_for(lambda: len(node_watches()) >= 4, "the watch to be renewed")

    assert all("allowWatchBookmarks=true" in path for path in node_watches())
    assert (rig.metric("berth_watch_failures_total"), rig.metric("berth_ready")) == (0, 1)


def test_a_refused_token_fails_readiness_until_its_file_is_rotated(rig):
    proxy = full_node(rig)

    proxy.token = "second"
    proxy.cut_watches()
    wait_for(lambda: "Unauthorized" in rig.http.get("/readyz").text, "/readyz to say why")
    assert rig.metric("berth_watch_failures_total", cause="401") > 0
    rig.token_file.write_text("second")
    rig.readiness(True)

    proxy.token = "third"
    rig.token_file.write_text("third")
    rig.delete("old")
    rig.create(pod_manifest("new", 8))
    rig.running("new")
    assert rig.metric("berth_writes_total", result="failed") == 0


def test_long_lists_come_in_pages_and_a_huge_event_in_small_chunks(rig):
    rig.cluster.create_all(
        pod_manifest(f"p{n}", schedulerName="other") for n in range(PAGE_SIZE + 1)
    )
    proxy = full_node(rig)
    assert rig.metric("berth_objects", kind="pod") == PAGE_SIZE + 2
    pages = [path for path in proxy.requests if path.startswith("/api/v1/pods?limit")]
    later_pages = sum(not path.endswith("continue=") for path in pages)
    assert later_pages == rig.metric("berth_lists_total", resource="pods")
    huge = pod_manifest("huge", 0, schedulerName="other")
    # JSON writes each of these as six bytes, which makes an event of 3 MiB.
    huge["spec"]["containers"][0]["args"] = ["<" * 530_000]

    rig.create(huge)
    rig.delete("old")
    rig.create(pod_manifest("new", 8))

    rig.running("new")
    rig.explains("huge", "names the scheduler other")
    assert rig.metric("berth_watch_failures_total") == 0


def test_a_binding_whose_reply_is_lost_is_found_to_have_been_written(rig):
    proxy = rig.behind_proxy()
    rig.start(NODE, bindTimeoutSeconds=20)
    proxy.bind_fault, proxy.silent = "lose the reply", True

    rig.create(pod_manifest("pod", 8))

    wait_for(lambda: rig.metric("berth_writes_total", kind="binding", result="ok"), "the outcome")
    assert rig.metric("berth_holds", state="binding") == 1
    assert rig.bound() == {"pod": "n"}


def test_a_binding_that_is_lost_keeps_its_hold_until_that_is_certain(rig):
    proxy = rig.behind_proxy()
    rig.start(NODE, bindTimeoutSeconds=20)
    proxy.bind_fault = "lose the request"

    rig.create(pod_manifest("pod", 8))

    rig.refused("pod", "is being bound to node n")
    assert "cannot reach the API server" in rig.event("pod", "FailedBinding")
    proxy.bind_fault = None
    assert rig.running("pod") == [("n", "0,1,2,3,4,5,6,7")]
