"""The Queues that `berth import` makes of Kueue's and Volcano's, and its notes."""

import json

import pytest
import yaml

from app.dialects.queue_import.convert import import_queues
from app.errors import UserError
from app.simulate.builders import node_manifest, pod_manifest
from tests.support.commands import ROOT
from tests.support.e2e.operators import manifests
from tests.support.in_process import InProcessBerth, run_command
from tests.support.workloads import an_object

KUEUE, VOLCANO = "kueue.x-k8s.io/v1beta2", "scheduling.volcano.sh/v1beta1"
GPU, H100, A100 = "nvidia.com/gpu", "nvidia.com/gpu/H100", "nvidia.com/gpu/A100"
EXAMPLE = ROOT / "manifests/examples/import/kueue.yaml"


def groups(resource=GPU, **by_flavor):
    """Each flavor has a nominal quota, or that with more fields."""
    quotas = {k: v if isinstance(v, dict) else {"nominalQuota": v} for k, v in by_flavor.items()}
    flavors = [{"name": k, "resources": [{"name": resource, **v}]} for k, v in quotas.items()]
    return [{"coveredResources": [resource], "flavors": flavors}]


def pool(gpus, **limits):
    return groups(any={"nominalQuota": gpus, **limits})


def cluster_queue(name, gpus=4, **spec):
    defaults = {"namespaceSelector": {}, "resourceGroups": pool(gpus)}
    return an_object(KUEUE, "ClusterQueue", name, defaults | spec)


def cohort(name, **spec):
    return an_object(KUEUE, "Cohort", name, spec)


def local(namespace, name, target, **spec):
    spec |= {"clusterQueue": target}
    return an_object(KUEUE, "LocalQueue", name, spec, namespace=namespace)


def flavor(name, labels=(), **spec):
    return an_object(KUEUE, "ResourceFlavor", name, {"nodeLabels": dict(labels), **spec})


def volcano(name, **spec):
    return an_object(VOLCANO, "Queue", name, spec)


def specs(items):
    return {each["metadata"]["name"]: each["spec"] for each in import_queues(items).queues}


def gpus(quota, limit=None):
    return {GPU: quota} if quota else None, None if limit is None else {GPU: limit}


MODELS = [flavor(each.lower(), {"nvidia.com/gpu.product": each}) for each in ("H100", "A100")]
AMOUNTS = {
    "no cohort, no borrowing": ([cluster_queue("a")], {"a": gpus(4, 4)}),
    "a cohort has the sum, and no more": (
        [cluster_queue("a", cohortName="c"), cluster_queue("b", "1500m", cohort="c")],
        {"c": gpus("5.5", "5.5"), "a": gpus(4), "b": gpus("1.5")},
    ),
    "a cohort's own quota adds to it": (
        [
            cohort("c", resourceGroups=pool(10)),
            cluster_queue("a", cohortName="c", resourceGroups=pool(4, borrowingLimit=2)),
        ],
        {"c": gpus(14, 14), "a": gpus(4, 6)},
    ),
    "what one does not lend, the other cannot have": (
        [
            cluster_queue("a", cohortName="c", resourceGroups=pool(8, lendingLimit=3)),
            cluster_queue("b", cohortName="c"),
        ],
        {"c": gpus(12, 12), "a": gpus(8), "b": gpus(4, 7)},
    ),
    "a cohort borrows up to its limit": (
        [
            cohort("c", parentName="top", resourceGroups=pool(0, borrowingLimit=1)),
            cluster_queue("a", cohortName="c"),
            cluster_queue("b", 8, cohortName="top"),
        ],
        {"top": gpus(12, 12), "c": gpus(4, 5), "a": gpus(4), "b": gpus(8)},
    ),
    "only the flavors that it lists": (
        [
            *MODELS,
            cluster_queue("a", cohortName="c", resourceGroups=groups(h100=8, a100=2)),
            cluster_queue("b", cohortName="c", resourceGroups=groups(a100=4)),
        ],
        {
            "c": ({GPU: 14, A100: 6, H100: 8}, {GPU: 14, A100: 6, H100: 8}),
            "a": ({GPU: 10, A100: 2, H100: 8}, None),
            "b": ({GPU: 4, A100: 4}, {GPU: 6, H100: 0}),
        },
    ),
    "no GPUs where it covers none": (
        [cluster_queue("a", resourceGroups=groups("memory", spot="512Mi", fixed="1Gi"))],
        {"a": ({"memory": "1536Mi"}, {GPU: 0, "memory": "1536Mi"})},
    ),
    "Volcano's deserved or guarantee, whichever is more": (
        [volcano("a", deserved={GPU: 4, "cpu": 9}, guarantee={"resource": {GPU: 6, "cpu": 1}})],
        {"a": ({GPU: 6, "cpu": 9}, None)},
    ),
    "Volcano's capability of 0 limits only GPUs": (
        [volcano("a", capability={GPU: 0, "cpu": 0})],
        {"a": gpus(0, 0)},
    ),
    "Volcano's parents cover their children": (
        [volcano("p"), *(volcano(each, parent="p", deserved={GPU: 3}) for each in "ab")],
        {"p": gpus(6), "a": gpus(3), "b": gpus(3)},
    ),
}


@pytest.mark.parametrize(("items", "expected"), AMOUNTS.values(), ids=AMOUNTS.keys())
def test_quotas_and_limits(items, expected):
    assert {k: (v.get("quota"), v.get("limit")) for k, v in specs(items).items()} == expected


A, B, ALL = cluster_queue("a"), cluster_queue("b"), ("", ["*"])
TREES = {
    "a LocalQueue is a leaf": (
        [A, local("x", "q", "a"), local("y", "q", "a")],
        {"a": ALL, "q": ("a", ["x", "y"])},
    ),
    "one of its ClusterQueue's name": ([A, local("x", "a", "a")], {"a": ("", ["x"])}),
    "a LocalQueue keeps the name": (
        [A, local("x", "a", "a"), local("y", "q", "a")],
        {"a-clusterqueue": ALL, "a": ("a-clusterqueue", ["x"]), "q": ("a-clusterqueue", ["y"])},
    ),
    "default never has children": (
        [cluster_queue("a", cohortName="default")],
        {"default-cohort": ALL, "a": ("default-cohort", ["*"])},
    ),
    "one name for two ClusterQueues is closed": (
        [A, B, local("x", "q", "a"), local("y", "q", "b"), local("y", "r", "b")],
        {"a": ("", ["x"]), "b": ALL, "b-q": ("b", ["y"]), "r": ("b", ["y"]), "q": ("", [])},
    ),
    "but not default": (
        [A, B, local("x", "default", "a"), local("y", "default", "b")],
        {"a": ("", ["x"]), "b": ("", ["y"])},
    ),
    "a LocalQueue that leads nowhere": ([A, local("x", "q", "z")], {"a": ALL, "q": ("", [])}),
    "no selector": ([cluster_queue("a", namespaceSelector=None)], {"a": ("", [])}),
    "a stopped ClusterQueue": (
        [cluster_queue("a", stopPolicy="Hold"), local("x", "a", "a")],
        {"a": ("", [])},
    ),
    "a stopped LocalQueue": (
        [A, local("x", "q", "a", stopPolicy="HoldAndDrain"), local("y", "q", "a")],
        {"a": ALL, "q": ("a", ["y"])},
    ),
    "an empty Cohort": ([A, cohort("c")], {"a": ALL, "c": ("", [])}),
    "Volcano's root": ([volcano("root"), volcano("a", parent="root")], {"a": ALL}),
    "a root that limits": (
        [volcano("root", capability={GPU: 8}), volcano("a")],
        {"root": ALL, "a": ("root", None)},
    ),
    "a closed Queue": ([volcano("a") | {"status": {"state": "Closed"}}], {"a": ("", [])}),
}


@pytest.mark.parametrize(("items", "expected"), TREES.values(), ids=TREES.keys())
def test_names_parents_and_namespaces(items, expected):
    found = {k: (v.get("parent", ""), v.get("namespaces")) for k, v in specs(items).items()}

    assert found == expected


def test_a_selector_and_a_local_queue_must_both_admit_a_namespace():
    spec = specs(manifests("examples/import/kueue"))["product"]

    assert "namespaces" not in spec
    assert spec["namespaceSelector"] == {
        "matchLabels": {"department": "product"},
        "matchExpressions": [
            {"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["shop"]}
        ],
    }


def test_weights_and_priorities():
    found = specs([cluster_queue("a", fairSharing={"weight": "750m"}), volcano("v", priority=5)])

    assert (found["a"]["weight"], found["v"]["priority"]) == (0.75, 105)


NOTES = {
    "a misspelt field": (
        [cluster_queue("a", cohort="c", resourceGroups=pool(4, borowingLimit=1))],
        "ClusterQueue a spec.resourceGroups[0].flavors[0].resources[0].borowingLimit is left out",
    ),
    "a field outside the spec": ([volcano("v") | {"weight": 2}], "Queue v weight is left out"),
    "another resource": (
        [volcano("v", capability={"amd.com/gpu": 2})],
        "Queue v spec.capability has amd.com/gpu, which is left out",
    ),
    "a default that differs": (
        [cluster_queue("a", cohort="c")],
        "spec.preemption.reclaimWithinCohort is Never",
    ),
    "checks": ([cluster_queue("a", admissionChecks=["x"])], "jobs start without these checks"),
    "a cloud's label for a model": (
        [A, flavor("any", {"cloud.google.com/gke-accelerator": "nvidia-l4"})],
        "add the label nvidia.com/gpu.product",
    ),
    "no LocalQueue": ([A], "no LocalQueue leads to it"),
    "what to label": (
        [A, B, local("x", "q", "a"), local("y", "q", "b")],
        "LocalQueue y/q metadata.name leads to other ClusterQueues in other namespaces, and a Queue"
        " is cluster-wide: label its jobs berth.dev/queue=b",
    ),
    "the default Queue": ([volcano("default")], "also takes every pod of Berth's that names none"),
    "node groups": ([volcano("v", affinity={"nodeGroupAffinity": {}})], "may use any node"),
    "KAI's": ([A, an_object("scheduling.run.ai/v2", "Queue", "k", {})], "needs no import"),
}


@pytest.mark.parametrize(("items", "words"), NOTES.values(), ids=NOTES.keys())
def test_what_has_no_counterpart_is_named(items, words):
    assert words in "\n".join(map(" ".join, import_queues(items).notes))


ERRORS = {
    "nothing": ([pod_manifest("p", 1)], "found no queue of Kueue's or Volcano's"),
    "only LocalQueues": ([local("x", "q", "a")], "there is no ClusterQueue"),
    "a quantity": (
        [cluster_queue("a", "4 GPUs")],
        "ClusterQueue a: nominalQuota of nvidia.com/gpu",
    ),
    "a type": ([volcano("v", weight="heavy")], "Queue v: Expected `int`.* at `spec.weight`"),
    "a policy": ([cluster_queue("a", stopPolicy="hold")], "'hold' - at `spec.stopPolicy`"),
    "a name": ([volcano("Team A")], "metadata.name is 'Team A'"),
    "a selector": (
        [cluster_queue("a", namespaceSelector={"team": "x"})],
        "has only matchLabels and matchExpressions",
    ),
    "borrowing from nobody": (
        [cluster_queue("a", resourceGroups=pool(4, borrowingLimit=1))],
        "has a borrowingLimit, but there is no cohort",
    ),
    "twice": ([A, cluster_queue("a", 5)], "given twice"),
    "a cycle": ([A, cohort("c", parentName="d"), cohort("d", parentName="c")], "form a cycle"),
    "a name of both": ([A, volcano("a")], "pick a scheduler with --from"),
    "no apiVersion": ([{"kind": "Queue"}], "a Queue has no apiVersion"),
}


@pytest.mark.parametrize(("items", "words"), ERRORS.values(), ids=ERRORS.keys())
def test_bad_input_is_refused_with_its_cause(items, words):
    with pytest.raises(UserError, match=words):
        import_queues(items)


def test_local_queues_share_their_cluster_queues_quota_and_no_more(tmp_path):
    items = [cluster_queue(each, cohortName="c") for each in "ab"]
    items += [local("default", each, "a") for each in "qr"]

    def pod(name, queue, gpus, **details):
        labels = {"kueue.x-k8s.io/queue-name": queue, "berth.dev/preemptible": "false"}
        return pod_manifest(name, gpus, labels=labels, **details)

    cluster = [node_manifest("n"), pod("first", "q", 3, nodeName="n")]
    berth = InProcessBerth(tmp_path / "cluster", *cluster, *import_queues(items).queues)

    assert berth.dry_run(pod("fits", "r", 1))["starts"] == "now"
    assert "Queue a use 3 of its quota of 4" in berth.dry_run(pod("over", "r", 2))["answer"]


def test_yaml_and_json_have_the_same_queues_and_the_notes_go_to_stderr(capsys):
    as_yaml = run_command("import", "-f", EXAMPLE.parent, "--from", "kueue")
    assert "ClusterQueue product:\n  spec.queueingStrategy is" in capsys.readouterr().err

    as_json = json.loads(run_command("import", "-f", EXAMPLE, "--json"))

    assert list(yaml.safe_load_all(as_yaml)) == as_json["items"]
    assert ("ClusterQueue product", "spec.queueingStrategy") in {
        (each["object"], each["field"]) for each in as_json["notes"]
    }


def test_names_stay_text_for_kubectl_and_the_terminal(tmp_path, capsys):
    items = [volcano("n"), volcano("1e3", **{"\x1b[2J\nx": 1})]
    (tmp_path / "in.json").write_text(json.dumps(items))

    printed = run_command("import", "-f", tmp_path)

    assert "name: 'n'" in printed
    assert "name: '1e3'" in printed
    assert "spec. [2J x is left out" in capsys.readouterr().err
