"""Restarts, and an API server that misbehaves towards Berth alone."""

import pytest

from app.kube.informer import PAGE_SIZE
from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest
from tests.support.e2e.gangs import TWO_NODES, gang, leave_waiting_in_bind
from tests.support.e2e.waiting import wait_for

NODE = node_manifest("n", 8)


def full_node(install, **settings):
    """Start behind a proxy, with the pod "old" on all of one node's GPUs."""
    proxy = install.behind_proxy()
    install.start(NODE, **settings)
    install.create(pod_manifest("old", 8))
    install.running("old")
    install.until_explained("old", "bound to node n")
    return proxy


def replace_old_with_new(install):
    """kube-scheduler sees the room at once. A Berth that has not refuses it."""
    install.delete("old", gracePeriodSeconds=0)
    install.create(pod_manifest("new", 8))
    install.refused("new", "berth: not enough free GPUs")


def test_a_restart_remembers_devices_and_wakes_who_waited(install):
    install.start(node_manifest("n", 8, topology=bridged_pairs(8)))
    install.create(*(pod_manifest(name, 2) for name in ("first", "second", "third")))
    install.running("first", "second", "third")
    install.delete("first", gracePeriodSeconds=0)
    members = gang("job", 2, 1)
    install.create(members[0])
    install.refused("job-0", "waiting for more members")

    install.berth.kill()
    install.create(members[1])
    install.start_berth()

    assert install.running("job-0", "job-1") == [("n", "0"), ("n", "1")]
    install.create(pod_manifest("last", 2, nvlink="required"))
    assert install.running("last") == [("n", "6,7")]
    assert install.cluster.pods()["last"]["metadata"]["annotations"]["berth.dev/gpus"] == "6,7"


def test_a_gang_partly_waiting_in_bind_survives_a_restart(install):
    install.start(*TWO_NODES)
    leave_waiting_in_bind(install)

    install.berth.kill()
    install.start_berth()
    assert install.bound() == {}
    install.add_nodes(node_manifest("c", 4))

    assert install.running("job-0", "job-1") == [("a", "0,1,2,3"), ("c", "0,1,2,3")]


@pytest.mark.parametrize("how", ["status", "stream"])
def test_a_410_leads_to_a_relist_that_drops_a_pod_deleted_in_the_gap(install, how):
    proxy = full_node(install)
    proxy.silent = True
    replace_old_with_new(install)

    proxy.gone, proxy.silent = how, False
    proxy.cut_watches()

    install.running("new")
    assert install.metric("berth_drift_total", resource="pods") == 1
    assert install.metric("berth_watch_failures_total", cause="410") == 1


def test_a_silent_watch_fails_readiness_and_is_resumed_without_a_relist(install):
    proxy = full_node(install, watchSilenceSeconds=2)
    lists = install.metric("berth_lists_total", resource="pods")
    proxy.silent = True
    replace_old_with_new(install)

    install.until_readiness(False)
    silences = {"resource": "pods", "cause": "silence"}
    wait_for(lambda: install.metric("berth_watch_failures_total", **silences) >= 2, "more silence")
    assert install.http.get("/readyz").status_code == 503
    assert install.metric("berth_cache_age_seconds", resource="pods") >= 2
    proxy.silent = False

    install.running("new")
    install.until_readiness(True)
    assert install.metric("berth_lists_total", resource="pods") == lists


def test_a_quiet_cluster_stays_ready_and_bookmarks_keep_its_version_fresh(install):
    proxy = full_node(install, watchSilenceSeconds=5)

    def node_watches():
        return [path for path in proxy.requests if path.startswith("/api/v1/nodes?watch")]

    wait_for(lambda: len(node_watches()) >= 4, "the watch to be renewed")

    assert all("allowWatchBookmarks=true" in path for path in node_watches())
    assert (install.metric("berth_watch_failures_total"), install.metric("berth_ready")) == (0, 1)


def test_a_refused_token_fails_readiness_until_its_file_is_rotated(install):
    proxy = full_node(install)
    install.event("old", "Placed")

    proxy.token = "second"
    proxy.cut_watches()
    wait_for(lambda: "Unauthorized" in install.http.get("/readyz").text, "/readyz to say why")
    assert install.metric("berth_watch_failures_total", cause="401") > 0
    wait_for(
        lambda: install.metric("berth_watch_failures_total", resource="leases", cause="401"),
        "the Lease's watch to be counted too",
    )
    install.token_file.write_text("second")
    install.until_readiness(True)

    proxy.token = "third"
    install.token_file.write_text("third")
    install.delete("old")
    install.create(pod_manifest("new", 8))
    install.running("new")
    assert install.metric("berth_writes_total", result="failed") == 0


def test_long_lists_come_in_pages_and_a_huge_event_in_small_chunks(install):
    install.cluster.create_all(
        pod_manifest(f"p{n}", schedulerName="other") for n in range(PAGE_SIZE + 1)
    )
    proxy = full_node(install)
    assert install.metric("berth_objects", kind="pod") == PAGE_SIZE + 2
    pages = [path for path in proxy.requests if path.startswith("/api/v1/pods?limit")]
    later_pages = sum(not path.endswith("continue=") for path in pages)
    assert later_pages == install.metric("berth_lists_total", resource="pods")
    huge = pod_manifest("huge", 0, schedulerName="other")
    # JSON writes each of these as six bytes, which makes an event of 3 MiB.
    huge["spec"]["containers"][0]["args"] = ["<" * 530_000]

    install.create(huge)
    install.delete("old")
    install.create(pod_manifest("new", 8))

    install.running("new")
    install.until_explained("huge", "names the scheduler other")
    assert install.metric("berth_watch_failures_total") == 0


def test_a_binding_whose_reply_is_lost_is_found_to_have_been_written(install):
    proxy = install.behind_proxy()
    install.start(NODE, bindTimeoutSeconds=20)
    proxy.bind_fault, proxy.silent = "lose the reply", True

    install.create(pod_manifest("pod", 8))

    wait_for(
        lambda: install.metric("berth_writes_total", kind="binding", result="ok"), "the outcome"
    )
    assert install.metric("berth_holds", state="binding") == 1
    assert install.bound() == {"pod": "n"}


def test_a_binding_that_is_lost_keeps_its_hold_until_that_is_certain(install):
    proxy = install.behind_proxy()
    install.start(NODE, bindTimeoutSeconds=20)
    proxy.bind_fault = "lose the request"

    install.create(pod_manifest("pod", 8))

    install.refused("pod", "is being bound to node n")
    assert "cannot reach the API server" in install.event("pod", "FailedBinding")
    proxy.bind_fault = None
    assert install.running("pod") == [("n", "0,1,2,3,4,5,6,7")]
