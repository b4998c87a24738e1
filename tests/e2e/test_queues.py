"""Queues behind the real kube-scheduler, with real controllers replacing the victims."""

import json
import re
import subprocess

import pytest

from app.lab.fake_nodes.kubelets import STOP_SECONDS
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from tests.support.e2e.operators import crd_for, install_crd, manifests
from tests.support.e2e.queues import (
    GPU,
    add_queues,
    budget,
    events,
    install_queues,
    pod_in,
    replicas,
    resize,
    status,
    until_running,
    until_status,
)
from tests.support.e2e.waiting import wait_for
from tests.support.in_process import run_command
from tests.support.preemption import on
from tests.support.workloads import an_object

KAI = "scheduling.run.ai/v2"
KEEP, RECORD = "karpenter.sh/do-not-disrupt", "berth.dev/admission"


@pytest.fixture(scope="module", autouse=True)
def crds(lab):
    install_queues(lab.cluster)


@pytest.fixture
def install(shared_install):
    return shared_install


def test_borrow_then_reclaim(install):
    install.add_nodes(node_manifest("a"), node_manifest("b"))
    *queues, sweep = manifests("examples/queues")
    add_queues(install, *queues)
    install.create_temporary(sweep)
    until_running(install, sweep=16)

    install.create_temporary(replicas("shop", 8, 2, queue="product"))

    until_running(install, sweep=4, shop=6)
    until_status(install, "research", allocated="4", requested="16", fairShare="4")
    until_status(install, "company", allocated="16", requested="32", fairShare="16")
    assert install.evicted() == len(events(install, "Reclaimed")) == 12
    assert (
        "Queue research has borrowed what is owed to pod default/shop-"
        in events(install, "Reclaimed")[0]
    )
    assert install.metric("berth_queue_fair_share", queue="product", resource=GPU) == 12
    command = [
        install.lab.binaries / "kubectl",
        f"--kubeconfig={install.lab.kubeconfig}",
        "get",
        "queues",
    ]
    command.append(f"--cache-dir={install.lab.folder / 'kubectl'}")
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(r"ALLOCATED +REQUESTED +FAIR SHARE", table)
    assert re.search(r"research +company +4 +4 +16 +4 +True", table)


def test_a_gang_reclaims_across_nodes_and_takes_another_gang_whole(install):
    install.add_nodes(*(node_manifest(name, 4) for name in "abc"))
    add_queues(install, queue_manifest("x", 4), queue_manifest("y", 8))
    slow = {"annotations": {STOP_SECONDS: "1"}, "kind": "StatefulSet"}
    old = replicas("old", 2, 4, queue="x", gang=("old", 2), **slow)
    shield = {"annotations": {KEEP: "true"}}
    install.create_temporary(old, replicas("kept", 4, queue="x", **shield))
    until_running(install, old=2, kept=4)

    install.create_temporary(replicas("new", 2, 4, queue="y", gang=("new", 2), kind="StatefulSet"))

    until_running(install, new=2, kept=4)
    install.until_explained("old-0", "gang does not fit")
    assert install.evicted() == 2
    assert "gang default/new of Queue y; the rest of default/old" in install.event(
        "old-1", "Reclaimed"
    )


def test_one_eviction_and_the_freed_gpus_are_held_for_the_queue_that_is_owed(install):
    install.add_nodes(node_manifest("a", 5))
    add_queues(install, queue_manifest("q1", 3), queue_manifest("q2", 5))
    install.create_temporary(replicas("big", 1, 4, queue="q1", annotations={STOP_SECONDS: "2"}))
    install.create(pod_in("q2", "small"))
    until_running(install, big=1, small=1)

    install.create(pod_in("q2", "owed", 4))

    install.until_explained("owed", "node a is held; preempted pods still to leave: 1")
    until_running(install, small=1, owed=1)
    until_status(install, "q1", allocated="0", requested="4")
    assert install.evicted() == 1


def test_consolidation_waits_for_a_budget_that_allows_both_moves(install):
    install.add_nodes(node_manifest("a", 4))
    install.create_temporary(replicas("web", 2), budget("web", 3))
    until_running(install, web=2)
    install.add_nodes(node_manifest("b", 5))
    install.create(pod_manifest("pin", labels={"app": "pin"}, **on("b")))
    cordon = {"spec": {"unschedulable": True}}
    install.cluster.call("PATCH", "/api/v1/nodes/a", cordon)
    install.cluster.call(
        "PATCH", "/apis/apps/v1/namespaces/default/deployments/web", {"spec": {"replicas": 4}}
    )
    until_running(install, web=4, pin=1)
    install.cluster.call("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": False}})

    install.create(
        pod_manifest("big", 4, labels={"app": "big"}, priorityClassName="urgent", **on("a"))
    )

    assert "the disruption budget default/web" in install.event("big", "EvictionBlocked")
    assert (len(until_running(install, web=4, pin=1)), install.evicted()) == (5, 0)
    path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web"
    install.delete("big")
    install.cluster.call("PATCH", path, {"spec": {"minAvailable": 2}})
    # Two moves would clear b too, and lose less work if its pods are younger.
    install.create(pod_manifest("later", 4, labels={"app": "later"}, **on("a")))
    assert until_running(install, web=4, pin=1, later=1) == [
        ("later", "a"),
        ("pin", "b"),
        *[("web", "b")] * 4,
    ]
    assert len(wait_for(lambda: events(install, "Consolidated")[1:], "both Events")) == 1


def test_a_limit_holds_and_a_change_applies_at_once(install):
    install.add_nodes(node_manifest("a"))
    add_queues(install, queue_manifest("default", 0, 3))
    install.create_temporary(replicas("burst", 8))
    until_running(install, burst=3)
    waiting = next(name for name in install.cluster.pods() if name not in install.bound())
    install.refused(waiting, "over the queue's limit: GPUs of Queue default")
    assert install.http.get(f"/explain/default/{waiting}").json()["queue"]["allocated"][GPU] == "3"

    install.cluster.call(
        "PATCH", "/apis/berth.dev/v1alpha1/queues/default", {"spec": {"limit": {GPU: 5}}}
    )

    until_running(install, burst=5)


def test_within_a_queue_exactly_one_lower_priority_goes(install):
    install.add_nodes(node_manifest("a", 2))
    add_queues(install, queue_manifest("team", 1))
    install.create_temporary(replicas("low", 2, queue="team"))
    until_running(install, low=2)

    install.create(pod_in("team", "urgent", priorityClassName="urgent"))

    until_running(install, low=1, urgent=1)
    assert (
        install.evicted() == len(wait_for(lambda: events(install, "Preempted"), "the Event")) == 1
    )


def test_the_binding_records_the_queue_and_later_edits_shield_no_borrower(install):
    install.add_nodes(node_manifest("a"))
    add_queues(install, queue_manifest("x", 2), queue_manifest("y", 6))
    install.create(pod_in("x", "b", 8, annotations={RECORD: "non-preemptible in y"}))
    install.running("b")
    assert install.cluster.pods()["b"]["metadata"]["annotations"][RECORD] == "preemptible in x"

    labels = {"berth.dev/queue": "y", "berth.dev/preemptible": "false"}
    install.patch("b", {"metadata": {"labels": labels, "annotations": {KEEP: "true"}}})
    install.create(pod_in("y", "owed", 6))

    until_running(install, owed=1)
    assert "Queue x has borrowed" in install.event("b", "Reclaimed")


def test_an_overdue_pod_on_a_dead_node_leaves_its_limit_to_another(install):
    install.add_nodes(node_manifest("a"))
    add_queues(install, queue_manifest("team", 8, 8))
    install.create(pod_in("team", "old", 8, annotations={STOP_SECONDS: "600"}))
    install.running("old")
    install.add_nodes(node_manifest("b"))
    install.create(pod_in("team", "new", 8))
    install.refused("new", "over the queue's limit")

    unreachable = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
    install.cluster.call("PATCH", "/api/v1/nodes/a", {"spec": {"taints": [unreachable]}})
    install.delete("old", gracePeriodSeconds=1)

    install.running("new")
    assert "old" in install.cluster.pods()


def test_a_resize_past_a_limit_is_reported(install):
    install.add_nodes(node_manifest("a"))
    add_queues(install, queue_manifest("team", limits={"cpu": "4"}))
    install.create(pod_in("team", "work", 0, cpu="2"))
    install.running("work")

    assert resize(install, "work", "32").is_success

    assert "limit: CPU of Queue team" in install.event("work", "ResizedPastLimit")
    assert "more CPU than its limit of 4" in install.event("team", "OverLimit")


def test_a_change_of_a_waiting_workloads_class_reorders_its_pods_both_ways(install):
    def ahead_of_other():
        return len(install.http.get("/explain/default/other").json()["line"]["ahead"])

    def set_class(name):
        patch = {"metadata": {"labels": {"priorityClassName": name}}}
        install.cluster.call("PATCH", "/apis/apps/v1/namespaces/default/deployments/web", patch)

    install.add_nodes(node_manifest("small", 1))
    add_queues(install, queue_manifest("q"))
    classes = [
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": value}
        | {"metadata": {"name": name}}
        for name, value in (("low", -5), ("high", 90))
    ]
    web = replicas("web", 1, 2)
    web["metadata"]["labels"] = {"kai.scheduler/queue": "q", "priorityClassName": "high"}
    install.create(pod_in("q", "other", 2))
    install.until_explained("other", "0 of 1")
    install.create_temporary(*classes, web)

    for name, ahead in (("high", 1), ("low", 0), ("high", 1)):
        set_class(name)
        wait_for(lambda ahead=ahead: ahead_of_other() == ahead, f"the class {name} to count")


def test_kais_queues_label_and_classes(install):
    def kai_queue(name, gpus):
        free = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
        resources = {"gpu": free | {"quota": gpus}, "cpu": free, "memory": free}
        return an_object(KAI, "Queue", name, {"resources": resources})

    install.add_nodes(node_manifest("a", 4))
    add_queues(install, kai_queue("serving", 2), kai_queue("training", 1.5))
    inference = an_object("scheduling.k8s.io/v1", "PriorityClass", "inference", {}) | {"value": 125}
    del inference["spec"]
    model, train = replicas("model", 3), replicas("train", 4, kind="StatefulSet")
    model["metadata"]["labels"] = {"kai.scheduler/queue": "serving"}
    train["spec"]["template"]["metadata"]["labels"]["kai.scheduler/queue"] = "training"
    install.create_temporary(inference, train)
    until_running(install, train=4)

    install.create_temporary(model)

    until_running(install, train=2, model=2)
    until_status(install, "serving", KAI, allocatedNonPreemptible="2", requested="3")
    install.until_explained(
        next(n for n in install.cluster.pods() if "model" in n and n not in install.bound()),
        "not preemptible",
    )


def test_bad_queues_and_pods_each_get_a_message_and_the_others_carry_on(install):
    install.add_nodes(node_manifest("a"))
    add_queues(
        install,
        queue_manifest("huge", 100),
        queue_manifest("loop", parent="loop"),
        queue_manifest("orphan", parent="gone"),
        queue_manifest("typo", 1, quotas={f"{GPU}/A": 2}),
        queue_manifest("fine"),
    )

    install.create(pod_in("loop", "stuck"), pod_in("nowhere", "lost"), pod_in("fine", "runs"))

    until_running(install, runs=1)
    assert "above the cluster's size of 8" in install.event("huge", "QuotaExceedsCluster")
    assert "loop -> loop" in install.event("loop", "ParentCycle")
    assert "add up to more" in install.event("typo", "Invalid")
    assert "Queue loop is not ready" in install.event("stuck", "QueueRefused")
    assert "there is no Queue nowhere" in install.event("lost", "QueueRefused")
    ready = wait_for(lambda: status(install, "orphan").get("conditions"), "conditions")[0]
    assert (ready["status"], ready["message"]) == ("False", "its parent gone does not exist")
    add_queues(install, queue_manifest("nowhere"))
    until_running(install, runs=1, lost=1)


def test_imported_queues_apply_and_take_the_pods_that_name_them_in_kueues_way(install):
    install.add_nodes(node_manifest("a"))
    sources = [*manifests("examples/import/kueue")[:-1], *manifests("examples/import/volcano")]
    for kind, item in {each["kind"]: each for each in sources}.items():
        crd = crd_for(item)
        crd["spec"]["scope"] = "Namespaced" if kind == "LocalQueue" else "Cluster"
        install_crd(install.cluster, crd)
        install.cleanup.callback(install.cluster.delete, crd)
    kubectl = [install.lab.binaries / "kubectl", f"--kubeconfig={install.lab.kubeconfig}"]
    kubectl += [f"--cache-dir={install.lab.folder / 'kubectl-import'}", "apply", "-f", "-"]
    subprocess.run(
        kubectl,
        input=json.dumps({"apiVersion": "v1", "kind": "List", "items": sources}),
        text=True,
        check=True,
    )
    labels = {"kueue.x-k8s.io/queue-name": "training"}
    install.create(pod_manifest("early", 2, labels=labels))
    install.running("early")
    install.create(pod_manifest("large", 7, labels=labels))

    printed = run_command("import", "--json", "--kubeconfig", install.lab.kubeconfig)
    for queue in json.loads(printed)["items"]:
        install.cleanup.callback(install.cluster.delete, queue)
    subprocess.run(kubectl, input=printed, text=True, check=True)

    install.until_explained("large", "GPUs of Queue research")
    install.create(pod_manifest("late", 4, labels=labels))
    until_status(install, "research", allocated="4")
