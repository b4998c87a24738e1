"""Mistakes and whom a Queue admits, behind the real API server: at apply, and on the object."""

from copy import deepcopy

import pytest

from app.lab.control_plane.api_client import collection_of
from app.settings import Settings
from app.simulate.builders import H100, node_manifest, pod_manifest, queue_manifest
from tests.support.e2e.operators import crd_for, install_crd, manifests
from tests.support.e2e.queues import (
    GPU,
    QUEUE,
    a_job,
    install_queues,
    pod_in,
    status,
    until_running,
    until_status,
)
from tests.support.e2e.waiting import wait_for
from tests.support.e2e.webhook import register

SETTINGS = {"webhook": True}
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/queues.berth.dev"
QUEUES = "/apis/berth.dev/v1alpha1/queues"
MERGE = {"Content-Type": "application/merge-patch+json"}


@pytest.fixture(scope="module", autouse=True)
def crds(lab):
    install_queues(lab.cluster)


@pytest.fixture
def with_webhook(shared_install):
    shared_install.add_nodes(node_manifest("a", product=H100))
    register(shared_install, Settings())
    return shared_install


def tried(install, item):
    """Return whether the API server would take it, and what kubectl would print."""
    reply = install.cluster.http.post(collection_of(item), json=item, params={"dryRun": "All"})
    return reply.is_success, reply.headers.get("Warning", "") if reply.is_success else reply.text


def edited(install, name, **spec):
    return install.cluster.http.patch(f"{QUEUES}/{name}", json={"spec": spec}, headers=MERGE)


def test_the_crd_alone_refuses_a_queue_that_is_open_to_all_or_wrong(shared_install):
    refused = {
        "must say whom it admits": queue_manifest("q", namespaces=None),
        "a top-level Queue": queue_manifest("q", parent="", namespaces=None),
        "a day is 24h": queue_manifest("q", minRuntime="1d"),
        "the resources are nvidia.com/gpu,": queue_manifest("q", limits={f"{GPU}s": 1}),
    }
    shared_install.create_temporary(queue_manifest("child", parent="up"))

    for words, queue in refused.items():
        taken, said = tried(shared_install, queue)
        assert (taken, words in said) == (False, True), said
    assert "must say whom it admits" in edited(shared_install, "child", parent=None).text
    assert tried(shared_install, queue_manifest("q", namespaceSelector={})) == (True, "")


def test_queues_stored_before_those_rules_keep_their_meaning_and_their_status(shared_install):
    install, [crd] = shared_install, manifests("crds/queue")
    lenient = deepcopy(crd)
    schema = lenient["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    for part in (schema, schema["properties"]["spec"]["properties"]["quota"]):
        del part["x-kubernetes-validations"]
    open_to_all = queue_manifest("new", namespaces=None)
    install.cluster.call("PATCH", CRD, lenient)
    try:
        wait_for(lambda: tried(install, open_to_all)[0], "the CRD without its rules")
        typo = queue_manifest("typo", quotas={f"{GPU}s": 1}, namespaces=None)
        install.create_temporary(queue_manifest("old", namespaces=None), typo)
    finally:
        install.cluster.call("PATCH", CRD, crd)
    wait_for(lambda: not tried(install, open_to_all)[0], "the CRD with its rules")

    install.add_nodes(node_manifest("a"))
    install.create(pod_in("old", "runs"), pod_in("typo", "waits"))

    until_running(install, runs=1)
    assert edited(install, "old", weight=2).is_success
    until_status(install, "old", allocated="1")
    assert install.cluster.call("PATCH", f"{QUEUES}/typo/status", {"status": {"usage": {}}})


def test_a_queue_follows_the_labels_of_a_namespace(with_webhook):
    def label(team):
        labels = {"metadata": {"labels": {"team": team}}}
        with_webhook.cluster.call("PATCH", "/api/v1/namespaces/default", labels)

    with_webhook.cleanup.callback(label, None)
    with_webhook.create_temporary(
        queue_manifest("q", namespaceSelector={"matchLabels": {"team": "a"}})
    )
    with_webhook.create(pod_in("q", "p"))
    wait_for(lambda: "does not allow" in with_webhook.event("p", "QueueRefused"), "the refusal")

    label("a")

    until_running(with_webhook, p=1)
    saved = with_webhook.http.get("/snapshot").json()["items"]
    [default] = [i for i in saved if (i["kind"], i["metadata"]["name"]) == ("Namespace", "default")]
    assert default["metadata"]["labels"]["team"] == "a"


def test_a_queues_mistake_is_told_at_apply_and_in_its_status_until_it_is_mended(with_webhook):
    def plausible():
        return {c["type"]: c["status"] for c in status(with_webhook, "q")["conditions"]}[
            "SpecPlausible"
        ]

    queue = queue_manifest("q", limits={f"{GPU}/H100": 8})
    wait_for(lambda: f"use {H100}" in tried(with_webhook, queue)[1], "the warning")
    with_webhook.create_temporary(queue)
    assert f"use {H100}" in with_webhook.event("q", "LikelyMistake")
    wait_for(lambda: status(with_webhook, "q") and plausible() == "False", "the condition")

    assert edited(with_webhook, "q", limit={f"{GPU}/H100": None, f"{GPU}/{H100}": 8}).is_success

    wait_for(lambda: plausible() == "True", "the condition to clear")


def test_a_workloads_mistake_is_told_at_apply_on_it_and_by_explain(with_webhook):
    job, meant = a_job("typo", 1), "use the annotation berth.dev/gang-size"
    job["metadata"]["annotations"] = {"berth.dev/gangsize": "1"}
    assert meant in tried(with_webhook, job)[1]

    with_webhook.create_temporary(job)

    assert meant in with_webhook.event("typo", "LikelyMistake")
    until_running(with_webhook, typo=1)
    assert meant in with_webhook.http.get("/explain/default/typo").json()["warning"]
    job["metadata"] = {"name": "word", "annotations": {"berth.dev/gang-size": "two"}}
    taken, said = tried(with_webhook, job)
    assert (taken, "use a whole number" in said) == (False, True)


def test_a_queue_label_without_the_scheduler_is_told_though_berth_never_sees_a_verb(with_webhook):
    pod = pod_manifest("astray", labels={QUEUE: "q"})
    job = a_job("job", 1, labels={QUEUE: "q"})
    del pod["spec"]["schedulerName"], job["spec"]["template"]["spec"]["schedulerName"]

    for item in (pod, job):
        assert "set schedulerName: berth" in tried(with_webhook, item)[1]
        with_webhook.create_temporary(item)
        assert "set schedulerName: berth" in with_webhook.event(
            item["metadata"]["name"], "LikelyMistake"
        )


def test_a_custom_workloads_template_is_checked_too(with_webhook):
    [job] = manifests("examples/workloads/pytorchjob")
    install_crd(with_webhook.cluster, crd_for(job))
    assert tried(with_webhook, job) == (True, "")

    template = job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
    template["metadata"] = {"annotations": {"berth.dev/nvlnk": "required"}}

    assert "use the annotation berth.dev/nvlink" in tried(with_webhook, job)[1]


def test_a_mistake_added_to_a_running_pod_is_told_on_it(with_webhook):
    with_webhook.create(pod_manifest("p"))
    with_webhook.running("p")

    with_webhook.patch("p", {"metadata": {"annotations": {"berth.dev/moveable": "true"}}})

    assert "use the annotation berth.dev/movable" in with_webhook.event("p", "LikelyMistake")
