"""Shares, holders and the agent's reports, behind the real kube-scheduler. There is no webhook."""

from collections import Counter

from app.lab.agents import MEMORY_USED
from app.lab.builders import bridged_pairs, node_manifest, pod_manifest
from app.lab.kubelets import ADMIT_SECONDS, ALLOCATED
from app.lab.machines import AGENT, DEAD, TIES
from app.lab.processes import wait_for
from tests.builders import report, share
from tests.e2e.teams import events, replicas, until_running

SMALL_CARDS = {"nvidia.com/gpu.memory": "24576"}


def sharer(name, amount=0.5, cards=None, *, annotations=(), **details):
    return pod_manifest(name, 0, annotations=share(amount, cards) | dict(annotations), **details)


def records(rig, key="gpus"):
    """By the name of each pod that has one."""
    found = {
        name: pod["metadata"].get("annotations", {}) for name, pod in rig.cluster.pods().items()
    }
    return {
        name: each[f"berth.dev/{key}"] for name, each in found.items() if f"berth.dev/{key}" in each
    }


def holders(rig):
    return rig.cluster.pods("kube-system")


def test_seventeen_halves_on_eight_cards_while_the_watch_lags(rig):
    rig.behind_proxy().pod_watch_lag_seconds = 2
    rig.start(node_manifest("a"))

    rig.cluster.create_all(sharer(f"p{n}") for n in range(17))

    wait_for(lambda: len(rig.bound()) == 16, "sixteen to be bound")
    [left] = rig.cluster.pods().keys() - rig.bound().keys()
    rig.refused(left, "no GPU has room for the share (an autoscaler cannot see this shortage)")
    wait_for(lambda: rig.metric("berth_waiting_sharers") == 1, "the signal for autoscalers")
    assert set(Counter(records(rig, "gpu-uuids").values()).values()) == {2}
    assert len(holders(rig)) == 8


def test_a_restart_adopts_holders_and_ends_those_whose_sharers_left_meanwhile(rig):
    rig.start(node_manifest("a", 2), bindTimeoutSeconds=12)
    rig.create(sharer("stays", 0.6), sharer("leaves", 0.6))
    rig.running("stays", "leaves")
    # The two holders race to kubelet, so either may get the first card.
    kept, freed = records(rig)["stays"], records(rig)["leaves"]
    assert {kept, freed} == {"0", "1"}

    rig.berth.kill()
    rig.delete("leaves", gracePeriodSeconds=0)
    rig.start_berth()
    rig.create(sharer("joins", 0.4), pod_manifest("whole"))

    assert rig.running("joins", "whole")[1] == ("a", freed)
    assert records(rig) == {"stays": kept, "joins": kept, "whole": freed}
    assert len(holders(rig)) == 1


def test_a_silent_agent_and_a_refused_holder_are_named_and_nothing_is_left_behind(rig):
    proxy = rig.behind_proxy()
    silent = node_manifest("a", 2, annotations=report(2) | {AGENT: "off"})
    rig.start(silent, bindTimeoutSeconds=8)

    rig.create(sharer("p"))

    assert "agent did not report a holder's GPU" in rig.event("p", "FailedBinding")
    rig.explains("p", "sharing needs whole NVIDIA GPUs and a working Berth agent")
    wait_for(lambda: not holders(rig), "the holder to go")

    proxy.statuses["/kube-system/pods"] = 403
    rig.add_nodes(node_manifest("b", 2))
    rig.refused("p", "cannot create a holder in kube-system: refused by the proxy")
    proxy.statuses.clear()

    assert rig.running("p")[0][0] == "b"


def test_sharers_get_the_card_that_kubelet_really_gave_and_the_holder_goes_with_them(together):
    rig = together
    rig.add_nodes(node_manifest("a", 3, annotations={TIES: "highest"}, labels=SMALL_CARDS))

    rig.create(sharer("half"), sharer("memory", "6Gi"))
    rig.running("half", "memory")
    [holder] = holders(rig).values()
    rig.create(sharer("two", 0.25, 2))
    rig.running("two")

    assert holder["metadata"]["annotations"][ALLOCATED] == "2"
    assert holder["spec"]["priority"] > 2_000_000_000
    assert records(rig) == {"half": "2", "memory": "2", "two": "1,2"}
    assert records(rig, "gpu-portion") == {"half": "0.5", "memory": "0.25", "two": "0.25"}
    assert records(rig, "gpu-uuids")["two"].endswith("," + records(rig, "gpu-uuids")["half"])
    assert "will not find its GPU" in rig.event("half", "MissingWiring")

    rig.create(pod_manifest("all", 3))
    for name in ("half", "memory", "two"):
        rig.delete(name)

    assert rig.running("all") == [("a", "0,1,2")]
    assert not holders(rig)


def test_an_urgent_half_costs_exactly_one_victim_and_an_urgent_gpu_the_rest(together):
    rig = together
    rig.add_nodes(node_manifest("a", 1))
    rig.create(sharer("one"), sharer("two"))
    rig.running("one", "two")

    rig.create(sharer("urgent", priorityClassName="urgent"))
    rig.running("urgent")
    assert len(rig.cluster.pods()) == 2
    assert len(events(rig, "Preempted")) == 1

    rig.delete("urgent")
    rig.create(pod_manifest("whole", priorityClassName="urgent"))

    assert rig.running("whole") == [("a", "0")]
    assert not holders(rig)


def test_two_half_used_cards_are_consolidated_for_a_whole_gpu(together):
    rig = together
    rig.add_nodes(node_manifest("a", 1))
    rig.create(sharer("brief", labels={"app": "brief"}))
    rig.running("brief")
    rig.create_for_now(replicas("web", 2, 0, annotations=share(0.5)))
    until_running(rig, web=1, brief=1)
    rig.add_nodes(node_manifest("b", 1))
    until_running(rig, web=2, brief=1)
    rig.delete("brief", gracePeriodSeconds=0)
    assert until_running(rig, web=2) == [("web", "a"), ("web", "b")]

    rig.create(pod_manifest("whole", labels={"app": "whole"}))

    one, other, whole = (node for _, node in until_running(rig, web=2, whole=1))
    assert one == other != whole
    assert len(wait_for(lambda: events(rig, "Consolidated"), "the Event")) == 1
    assert len(holders(rig)) == 1


def test_a_gang_of_sharers_and_the_loss_of_a_holder(together):
    rig = together
    rig.add_nodes(node_manifest("a", 1), node_manifest("b", 1))
    rig.create(*(sharer(f"m{n}", gang=("g", 3)) for n in range(3)))
    nodes = Counter(node for node, _ in rig.running("m0", "m1", "m2"))
    assert sorted(nodes.values()) == [1, 2]

    [lost] = [n for n, pod in holders(rig).items() if nodes[pod["spec"]["nodeName"]] == 2]
    rig.cluster.call("DELETE", f"/api/v1/namespaces/kube-system/pods/{lost}")

    wait_for(lambda: len(events(rig, "HolderLost")) == 2, "its sharers to be evicted")
    wait_for(lambda: len(rig.cluster.pods()) == 1, "them to go")


def test_an_overrun_is_reported_against_its_pod_and_the_share_is_called_advisory(together):
    rig = together
    rig.add_nodes(node_manifest("a", 1, labels=SMALL_CARDS))

    uses = {"greedy": "20480", "modest": "12000"}
    rig.create(
        *(sharer(name, "12Gi", annotations={MEMORY_USED: mib}) for name, mib in uses.items())
    )

    assert "20480 MiB" in rig.event("greedy", "ShareExceeded")
    rig.running("modest")
    status = rig.http.get("/explain/default/greedy").json()["share"]
    assert (status["enforcement"], status["memoryMiB"], status["usedMiB"]) == (
        "advisory",
        12288,
        20480,
    )
    assert rig.metric("berth_exceeded_shares") == len(events(rig, "ShareExceeded")) == 1


def test_a_swap_by_kubelet_is_detected_corrected_and_counted(together):
    rig, before = together, together.metric("berth_predictions_total", result="miss")
    rig.add_nodes(node_manifest("a", 2))

    rig.create(pod_manifest("slow", annotations={ADMIT_SECONDS: "1"}), pod_manifest("quick"))

    assert rig.running("slow", "quick") == [("a", "1"), ("a", "0")]
    wait_for(lambda: records(rig) == {"slow": "1", "quick": "0"}, "the records to be corrected")
    assert "GPU 1, and not 0" in rig.event("slow", "GpusCorrected")
    assert rig.metric("berth_predictions_total", result="miss") == before + 2


def test_pairs_with_a_dead_card_each_and_a_pair_that_kubelet_breaks(together):
    rig = together
    rig.add_nodes(node_manifest("a", 4, topology=bridged_pairs(4), annotations={DEAD: "0,3"}))
    pair = pod_manifest("pair", 2, nvlink="required")
    wait_for(lambda: "not_linked" in rig.http.post("/explain", json=pair).text, "the agent")
    rig.create(pair)
    rig.refused("pair", "the GPUs it would get are not connected")

    rig.create(*(pod_manifest(f"m{n}", gang=("g", 2)) for n in range(2)))
    assert sorted(rig.running("m0", "m1")) == [("a", "1"), ("a", "2")]

    rig.patch("pair", {"metadata": {"annotations": {ADMIT_SECONDS: "1"}}})
    rig.add_nodes(node_manifest("b", 3, topology=bridged_pairs(3)))
    wait_for(lambda: "pair" in rig.bound(), "the pair to be bound")
    rig.create(pod_manifest("intruder", nodeName="b"))

    assert "GPUs 1,2, which are not connected" in rig.event("pair", "LinksNotDelivered")
