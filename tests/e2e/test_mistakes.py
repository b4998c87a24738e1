"""Mistakes and whom a Queue admits, behind the real API server: at apply, and on the object."""

from copy import deepcopy

import pytest

from app.lab.builders import H100, node_manifest, pod_manifest, queue_manifest
from app.lab.cluster import collection_of
from app.lab.processes import wait_for
from app.settings import Settings
from tests.e2e.operators import crd_for, install, manifests
from tests.e2e.teams import (
    GPU,
    QUEUE,
    a_job,
    install_queues,
    pod_in,
    status,
    until_running,
    until_status,
)
from tests.e2e.webhook import register

SETTINGS = {"webhook": True}
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/queues.berth.dev"
QUEUES = "/apis/berth.dev/v1alpha1/queues"
MERGE = {"Content-Type": "application/merge-patch+json"}


@pytest.fixture(scope="module", autouse=True)
def crds(lab):
    install_queues(lab.cluster)


@pytest.fixture
def hooked(together):
    together.add_nodes(node_manifest("a", product=H100))
    register(together, Settings())
    return together


def tried(rig, item):
    """Return whether the API server would take it, and what kubectl would print."""
    reply = rig.cluster.http.post(collection_of(item), json=item, params={"dryRun": "All"})
    return reply.is_success, reply.headers.get("Warning", "") if reply.is_success else reply.text


def edited(rig, name, **spec):
    return rig.cluster.http.patch(f"{QUEUES}/{name}", json={"spec": spec}, headers=MERGE)


def test_the_crd_alone_refuses_a_queue_that_is_open_to_all_or_wrong(together):
    refused = {
        "must say whom it admits": queue_manifest("q", namespaces=None),
        "a top-level Queue": queue_manifest("q", parent="", namespaces=None),
        "a day is 24h": queue_manifest("q", minRuntime="1d"),
        "the resources are nvidia.com/gpu,": queue_manifest("q", limits={f"{GPU}s": 1}),
    }
    together.create_for_now(queue_manifest("child", parent="up"))

    for words, queue in refused.items():
        taken, said = tried(together, queue)
        assert (taken, words in said) == (False, True), said
    assert "must say whom it admits" in edited(together, "child", parent=None).text
    assert tried(together, queue_manifest("q", namespaceSelector={})) == (True, "")


def test_queues_stored_before_those_rules_keep_their_meaning_and_their_status(together):
    rig, [crd] = together, manifests("crds/queue")
    lenient = deepcopy(crd)
    schema = lenient["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    for part in (schema, schema["properties"]["spec"]["properties"]["quota"]):
        del part["x-kubernetes-validations"]
    open_to_all = queue_manifest("new", namespaces=None)
    rig.cluster.call("PATCH", CRD, lenient)
    try:
        wait_for(lambda: tried(rig, open_to_all)[0], "the CRD without its rules")
        typo = queue_manifest("typo", quotas={f"{GPU}s": 1}, namespaces=None)
        rig.create_for_now(queue_manifest("old", namespaces=None), typo)
    finally:
        rig.cluster.call("PATCH", CRD, crd)
    wait_for(lambda: not tried(rig, open_to_all)[0], "the CRD with its rules")

    rig.add_nodes(node_manifest("a"))
    rig.create(pod_in("old", "runs"), pod_in("typo", "waits"))

    until_running(rig, runs=1)
    assert edited(rig, "old", weight=2).is_success
    until_status(rig, "old", allocated="1")
    assert rig.cluster.call("PATCH", f"{QUEUES}/typo/status", {"status": {"usage": {}}})


def test_a_queue_follows_the_labels_of_a_namespace(hooked):
    def label(team):
        labels = {"metadata": {"labels": {"team": team}}}
        hooked.cluster.call("PATCH", "/api/v1/namespaces/default", labels)

    hooked.cleanup.callback(label, None)
    hooked.create_for_now(queue_manifest("q", namespaceSelector={"matchLabels": {"team": "a"}}))
    hooked.create(pod_in("q", "p"))
    wait_for(lambda: "does not allow" in hooked.event("p", "QueueRefused"), "the refusal")

    label("a")

    until_running(hooked, p=1)
    saved = hooked.http.get("/snapshot").json()["items"]
    [default] = [i for i in saved if (i["kind"], i["metadata"]["name"]) == ("Namespace", "default")]
    assert default["metadata"]["labels"]["team"] == "a"


def test_a_queues_mistake_is_told_at_apply_and_in_its_status_until_it_is_mended(hooked):
    def plausible():
        return {c["type"]: c["status"] for c in status(hooked, "q")["conditions"]}["SpecPlausible"]

    queue = queue_manifest("q", limits={f"{GPU}/H100": 8})
    wait_for(lambda: f"use {H100}" in tried(hooked, queue)[1], "the warning")
    hooked.create_for_now(queue)
    assert f"use {H100}" in hooked.event("q", "LikelyMistake")
    wait_for(lambda: status(hooked, "q") and plausible() == "False", "the condition")

    assert edited(hooked, "q", limit={f"{GPU}/H100": None, f"{GPU}/{H100}": 8}).is_success

    wait_for(lambda: plausible() == "True", "the condition to clear")


def test_a_workloads_mistake_is_told_at_apply_on_it_and_by_explain(hooked):
    job, meant = a_job("typo", 1), "use the annotation berth.dev/gang-size"
    job["metadata"]["annotations"] = {"berth.dev/gangsize": "1"}
    assert meant in tried(hooked, job)[1]

    hooked.create_for_now(job)

    assert meant in hooked.event("typo", "LikelyMistake")
    until_running(hooked, typo=1)
    assert meant in hooked.http.get("/explain/default/typo").json()["warning"]
    job["metadata"] = {"name": "word", "annotations": {"berth.dev/gang-size": "two"}}
    taken, said = tried(hooked, job)
    assert (taken, "use a whole number" in said) == (False, True)


def test_a_queue_label_without_the_scheduler_is_told_though_berth_never_sees_a_verb(hooked):
    pod = pod_manifest("astray", labels={QUEUE: "q"})
    job = a_job("job", 1, labels={QUEUE: "q"})
    del pod["spec"]["schedulerName"], job["spec"]["template"]["spec"]["schedulerName"]

    for item in (pod, job):
        assert "set schedulerName: berth" in tried(hooked, item)[1]
        hooked.create_for_now(item)
        assert "set schedulerName: berth" in hooked.event(item["metadata"]["name"], "LikelyMistake")


def test_a_custom_workloads_template_is_checked_too(hooked):
    [job] = manifests("examples/workloads/pytorchjob")
    install(hooked.cluster, crd_for(job))
    assert tried(hooked, job) == (True, "")

    template = job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
    template["metadata"] = {"annotations": {"berth.dev/nvlnk": "required"}}

    assert "use the annotation berth.dev/nvlink" in tried(hooked, job)[1]


def test_a_mistake_added_to_a_running_pod_is_told_on_it(hooked):
    hooked.create(pod_manifest("p"))
    hooked.running("p")

    hooked.patch("p", {"metadata": {"annotations": {"berth.dev/moveable": "true"}}})

    assert "use the annotation berth.dev/movable" in hooked.event("p", "LikelyMistake")
