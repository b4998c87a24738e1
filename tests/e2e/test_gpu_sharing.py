"""Shared GPUs, holder pods and the agent's reports, in a cluster that has no webhook."""

from collections import Counter

from app.lab.fake_nodes.agents import MEMORY_USED
from app.lab.fake_nodes.kubelets import ADMIT_SECONDS, ALLOCATED
from app.lab.fake_nodes.machines import AGENT, DEAD, TIES
from app.simulate.builders import bridged_pairs, node_manifest, pod_manifest
from tests.support.builders import report, share
from tests.support.commands import render_chart
from tests.support.e2e.queues import events, replicas, until_running
from tests.support.e2e.waiting import wait_for
from tests.support.workloads import an_object

SMALL_GPUS = {"nvidia.com/gpu.memory": "24576"}
HOLDER_PODS = "/api/v1/namespaces/kube-system/pods"
BUDGETS = "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets"
QUOTA = "/api/v1/namespaces/default/resourcequotas/gpus"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


def sharer(name, amount=0.5, gpu_count=None, *, annotations=(), **details):
    return pod_manifest(
        name, 0, annotations=share(amount, gpu_count) | dict(annotations), **details
    )


def records(install, key="gpus"):
    """Return one of Berth's annotations, by the name of each pod that has it."""
    found = {
        name: pod["metadata"].get("annotations", {}) for name, pod in install.cluster.pods().items()
    }
    return {
        name: each[f"berth.dev/{key}"] for name, each in found.items() if f"berth.dev/{key}" in each
    }


def holder_pods(install):
    return install.cluster.pods("kube-system")


def budget_status(install):
    """Install the chart's budget for holder pods, and return its status once it counts one."""

    def counted():
        status = install.cluster.call("GET", f"{BUDGETS}/berth-holders")["status"]
        return status["currentHealthy"] and status

    budgets = (each for each in render_chart() if each["kind"] == "PodDisruptionBudget")
    [spec] = [each["spec"] for each in budgets if each["metadata"]["name"] == "berth-holders"]
    install.cluster.call("POST", BUDGETS, {"metadata": {"name": "berth-holders"}, "spec": spec})
    install.cleanup.callback(install.cluster.call, "DELETE", f"{BUDGETS}/berth-holders")
    return wait_for(counted, "the budget")


def keeps_its_node(install, name):
    return holder_pods(install)[name]["metadata"].get("annotations", {}).get(DO_NOT_DISRUPT)


def test_seventeen_halves_on_eight_gpus_while_the_watch_lags(install):
    install.behind_proxy().pod_watch_lag_seconds = 2
    install.start(node_manifest("a"))

    install.cluster.create_all(sharer(f"p{n}") for n in range(17))

    wait_for(lambda: len(install.bound()) == 16, "sixteen to be bound")
    [left] = install.cluster.pods().keys() - install.bound().keys()
    install.refused(left, "no GPU has room for the share (an autoscaler cannot see this shortage)")
    wait_for(lambda: install.metric("berth_waiting_sharers") == 1, "the signal for autoscalers")
    assert set(Counter(records(install, "gpu-uuids").values()).values()) == {2}
    assert len(holder_pods(install)) == 8


def test_a_restart_adopts_holder_pods_and_ends_those_whose_sharers_left_meanwhile(install):
    install.start(node_manifest("a", 2), bindTimeoutSeconds=12)
    install.create(sharer("stays", 0.6), sharer("leaves", 0.6))
    install.running("stays", "leaves")
    # The two holder pods race to kubelet, so either may get the first GPU.
    kept, freed = records(install)["stays"], records(install)["leaves"]
    assert {kept, freed} == {"0", "1"}

    install.berth.kill()
    install.delete("leaves", gracePeriodSeconds=0)
    adopted = records(install, "gpu-holders")["stays"].partition("/")[2]
    as_released = {"annotations": {DO_NOT_DISRUPT: None}}
    install.cluster.call("PATCH", f"{HOLDER_PODS}/{adopted}", {"metadata": as_released})
    install.start_berth()
    wait_for(lambda: keeps_its_node(install, adopted), "the annotation for Karpenter")
    install.create(sharer("joins", 0.4), pod_manifest("whole"))

    assert install.running("joins", "whole")[1] == ("a", freed)
    assert records(install) == {"stays": kept, "joins": kept, "whole": freed}
    assert len(holder_pods(install)) == 1


def test_a_silent_agent_and_a_refused_holder_pod_are_named_and_nothing_is_left_behind(install):
    proxy = install.behind_proxy()
    silent = node_manifest("a", 2, annotations=report(2) | {AGENT: "off"})
    install.start(silent, bindTimeoutSeconds=8)

    install.create(sharer("p"))

    assert "agent did not report a holder's GPU" in install.event("p", "FailedBinding")
    install.until_explained("p", "sharing needs whole NVIDIA GPUs and a working Berth agent")
    wait_for(lambda: not holder_pods(install), "the holder to go")

    proxy.statuses["/kube-system/pods"] = 403
    install.add_nodes(node_manifest("b", 2))
    install.refused("p", "cannot create a holder in kube-system: refused by the proxy")
    proxy.statuses.clear()

    assert install.running("p")[0][0] == "b"


def test_sharers_get_the_gpu_that_kubelet_really_gave_and_the_holder_pod_goes_with_them(
    shared_install,
):
    shared_install.add_nodes(
        node_manifest("a", 3, annotations={TIES: "highest"}, labels=SMALL_GPUS)
    )

    shared_install.create(sharer("half"), sharer("memory", "6Gi"))
    shared_install.running("half", "memory")
    [holder_pod] = holder_pods(shared_install).values()
    shared_install.create(sharer("two", 0.25, 2))
    shared_install.running("two")

    assert holder_pod["metadata"]["annotations"][ALLOCATED] == "2"
    assert holder_pod["spec"]["priority"] > 2_000_000_000
    name, status = holder_pod["metadata"]["name"], budget_status(shared_install)
    assert keeps_its_node(shared_install, name) == "true"
    # The stock alerts need one of the first two, and the cluster autoscaler reads the third.
    assert [status[key] for key in ("desiredHealthy", "expectedPods", "disruptionsAllowed")] == [
        0
    ] * 3
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    drained = shared_install.cluster.http.post(f"{HOLDER_PODS}/{name}/eviction", json=eviction)
    assert drained.status_code == 429
    assert records(shared_install) == {"half": "2", "memory": "2", "two": "1,2"}
    assert records(shared_install, "gpu-portion") == {
        "half": "0.5",
        "memory": "0.25",
        "two": "0.25",
    }
    assert records(shared_install, "gpu-uuids")["two"].endswith(
        "," + records(shared_install, "gpu-uuids")["half"]
    )
    shared_install.create(sharer("unwired", wired=False))
    shared_install.refused("unwired", "Create the pod again once the webhook runs")
    assert "will not find its GPU" in shared_install.event("unwired", "MissingWiring")

    shared_install.create(pod_manifest("all", 3))
    for name in ("half", "memory", "two"):
        shared_install.delete(name)

    assert shared_install.running("all") == [("a", "0,1,2")]
    assert not holder_pods(shared_install)


def test_an_urgent_half_costs_exactly_one_victim_and_an_urgent_gpu_the_rest(shared_install):
    shared_install.add_nodes(node_manifest("a", 1))
    shared_install.create(sharer("one"), sharer("two"))
    shared_install.running("one", "two")

    shared_install.create(sharer("urgent", priorityClassName="urgent"))
    shared_install.running("urgent")
    assert len(shared_install.cluster.pods()) == 2
    assert len(events(shared_install, "Preempted")) == 1

    shared_install.delete("urgent")
    shared_install.create(pod_manifest("whole", priorityClassName="urgent"))

    assert shared_install.running("whole") == [("a", "0")]
    assert not holder_pods(shared_install)


def test_shares_and_whole_gpus_share_a_resource_quota(shared_install):
    def set_hard(gpus):
        amounts = {"requests.nvidia.com/gpu": gpus}
        shared_install.cluster.call("PATCH", QUOTA, {"spec": {"hard": amounts}})
        wait_for(
            lambda: shared_install.cluster.call("GET", QUOTA)["status"].get("hard") == amounts,
            "the quota",
        )

    shared_install.create_temporary(an_object("v1", "ResourceQuota", "gpus", {}))
    set_hard("1")
    shared_install.add_nodes(node_manifest("a", 4))
    shared_install.create(sharer("half"))
    shared_install.running("half")

    shared_install.create(pod_manifest("whole"), sharer("more", 0.6))

    for name in ("whole", "more"):
        shared_install.refused(name, "ResourceQuota: requests.nvidia.com/gpu of default/gpus")
    set_hard("3")
    shared_install.running("whole", "more")


def test_two_half_used_gpus_are_consolidated_for_a_whole_gpu_within_the_quota(shared_install):
    hard = {"hard": {"requests.nvidia.com/gpu": "2"}}
    shared_install.create_temporary(an_object("v1", "ResourceQuota", "gpus", hard))
    wait_for(lambda: shared_install.cluster.call("GET", QUOTA)["status"].get("hard"), "the quota")
    shared_install.add_nodes(node_manifest("a", 1))
    shared_install.create(sharer("brief", labels={"app": "brief"}))
    shared_install.running("brief")
    shared_install.create_temporary(replicas("web", 2, 0, annotations=share(0.5)))
    until_running(shared_install, web=1, brief=1)
    shared_install.add_nodes(node_manifest("b", 1))
    until_running(shared_install, web=2, brief=1)
    shared_install.delete("brief", gracePeriodSeconds=0)
    assert until_running(shared_install, web=2) == [("web", "a"), ("web", "b")]

    shared_install.create(*(pod_manifest(name, labels={"app": "whole"}) for name in "wx"))

    one, other, whole = (node for _, node in until_running(shared_install, web=2, whole=1))
    assert one == other != whole
    assert len(wait_for(lambda: events(shared_install, "Consolidated"), "the Event")) == 1
    assert len(holder_pods(shared_install)) == 1


def test_a_gang_of_sharers_and_the_loss_of_a_holder_pod(shared_install):
    shared_install.add_nodes(node_manifest("a", 1), node_manifest("b", 1))
    shared_install.create(*(sharer(f"m{n}", gang=("g", 3)) for n in range(3)))
    nodes = Counter(node for node, _ in shared_install.running("m0", "m1", "m2"))
    assert sorted(nodes.values()) == [1, 2]

    [lost] = [
        n for n, pod in holder_pods(shared_install).items() if nodes[pod["spec"]["nodeName"]] == 2
    ]
    shared_install.cluster.call("DELETE", f"/api/v1/namespaces/kube-system/pods/{lost}")

    wait_for(lambda: len(events(shared_install, "HolderLost")) == 2, "its sharers to be evicted")
    wait_for(lambda: len(shared_install.cluster.pods()) == 1, "them to go")


def test_a_driver_upgrade_gets_the_sharers_evicted_and_the_holder_pod_deleted(shared_install):
    shared_install.add_nodes(node_manifest("a", 1))
    shared_install.create(sharer("p"))
    shared_install.running("p")

    labels = {"nvidia.com/gpu-driver-upgrade-state": "pod-deletion-required"}
    shared_install.cluster.call("PATCH", "/api/v1/nodes/a", {"metadata": {"labels": labels}})

    assert "upgrading the driver" in shared_install.event("p", "DriverUpgrade")
    wait_for(lambda: not holder_pods(shared_install), "the holder to go")


def test_excess_memory_is_reported_against_its_pod_and_the_share_is_called_advisory(shared_install):
    shared_install.add_nodes(node_manifest("a", 1, labels=SMALL_GPUS))

    uses = {"greedy": "20480", "modest": "12000"}
    shared_install.create(
        *(sharer(name, "12Gi", annotations={MEMORY_USED: mib}) for name, mib in uses.items())
    )

    assert "20480 MiB" in shared_install.event("greedy", "ShareExceeded")
    shared_install.running("modest")
    status = shared_install.http.get("/explain/default/greedy").json()["share"]
    assert (status["enforcement"], status["memoryMiB"], status["usedMiB"]) == (
        "advisory",
        12288,
        20480,
    )
    assert (
        shared_install.metric("berth_exceeded_shares")
        == len(events(shared_install, "ShareExceeded"))
        == 1
    )


def test_a_swap_by_kubelet_is_detected_corrected_and_counted(shared_install):
    install, before = (
        shared_install,
        shared_install.metric("berth_predictions_total", result="miss"),
    )
    install.add_nodes(node_manifest("a", 2))

    install.create(pod_manifest("slow", annotations={ADMIT_SECONDS: "1"}), pod_manifest("quick"))

    assert install.running("slow", "quick") == [("a", "1"), ("a", "0")]
    wait_for(lambda: records(install) == {"slow": "1", "quick": "0"}, "the records to be corrected")
    assert "GPU 1, and not 0" in install.event("slow", "GpusCorrected")
    assert install.metric("berth_predictions_total", result="miss") == before + 2


def test_pairs_with_a_dead_gpu_each_and_a_pair_that_kubelet_breaks(shared_install):
    shared_install.add_nodes(
        node_manifest("a", 4, topology=bridged_pairs(4), annotations={DEAD: "0,3"})
    )
    pair = pod_manifest("pair", 2, nvlink="required")
    wait_for(
        lambda: "not_linked" in shared_install.http.post("/explain", json=pair).text, "the agent"
    )
    shared_install.create(pair)
    shared_install.refused("pair", "the GPUs it would get are not connected")

    shared_install.create(*(pod_manifest(f"m{n}", gang=("g", 2)) for n in range(2)))
    assert sorted(shared_install.running("m0", "m1")) == [("a", "1"), ("a", "2")]

    shared_install.patch("pair", {"metadata": {"annotations": {ADMIT_SECONDS: "1"}}})
    shared_install.add_nodes(node_manifest("b", 3, topology=bridged_pairs(3)))
    wait_for(lambda: "pair" in shared_install.bound(), "the pair to be bound")
    shared_install.create(pod_manifest("intruder", nodeName="b"))

    assert "GPUs 1,2, which are not connected" in shared_install.event("pair", "LinksNotDelivered")
