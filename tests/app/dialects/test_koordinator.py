"""Koordinator's labels, bands and profiles, as the informer and the webhook read them."""

import pytest

from app.admission.steering import apply_class_and_scheduler
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import PriorityClassObject, ProfileObject
from app.dialects.merge_patch import strategic_merge
from app.dialects.names import ALLOW_BATCH, DATA
from app.dialects.schedulers.koordinator import PRIORITY_BAND, QOS, SUB_PRIORITY
from app.http.webhook.routes import _respond
from app.runtime.runtime import Runtime
from app.settings import Settings
from app.simulate.builders import pod_manifest
from extender.model.colocation import Qos
from extender.model.resources import BATCH_CPU, BATCH_MEMORY
from tests.support.builders import a_pod, read_pod
from tests.support.colocation import COLOCATION_ON

BORROWS = {"limits": {BATCH_CPU: "1000"}}
BATCH, CRITICAL = Qos(batch=True), Qos(critical=True)
CLASSES = {
    "no label": ({}, Qos()),
    "a priority that happens to be in the batch band": ({"priority": 5000}, Qos()),
    "the class of that band": ({"priorityClassName": "koord-free"}, BATCH),
    "unless it has a class of its own": (
        {"labels": {QOS: "LS", PRIORITY_BAND: "koord-batch"}},
        CRITICAL,
    ),
    "BE": ({"labels": {QOS: "BE"}}, BATCH),
    "batch resources alone": (BORROWS, BATCH),
    "none of them": ({"limits": {BATCH_CPU: "0"}}, Qos()),
    "relabelled while it runs": ({"labels": {QOS: "LS"}, "nodeName": "a", **BORROWS}, BATCH),
    "LS": ({"labels": {QOS: "LS"}}, CRITICAL),
    "LSE": ({"labels": {QOS: "LSE"}}, Qos(critical=True, exclusive=True)),
    "the band of services by number": ({"priority": 9999}, CRITICAL),
    "the label wins over the number": (
        {"priority": 9999, "labels": {PRIORITY_BAND: "koord-mid"}},
        Qos(),
    ),
    "SYSTEM": ({"labels": {QOS: "SYSTEM"}, "priority": 9000}, Qos()),
    "it lets batch pods share": (
        {"annotations": {ALLOW_BATCH: "True"}},
        Qos(shares_with_batch=True),
    ),
}


@pytest.mark.parametrize(("details", "qos"), CLASSES.values(), ids=CLASSES.keys())
def test_a_pods_class_counts_only_while_co_location_is_on(details, qos):
    pod, off = (a_pod(gpus=0, settings=each, **details) for each in (COLOCATION_ON, Settings()))

    assert (pod.shape.qos, pod.error, pod.managed) == (qos, "", True)
    assert (off.shape.qos, off.managed, off.priority) == (Qos(), False, pod.stated_priority)


def test_a_daemon_must_run_where_it_is_hot_and_the_operator_may_let_all_share_gpus():
    daemon = pod_manifest("d", labels={QOS: "LS"})
    daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "controller": True, "uid": "u"}]

    pod = read_pod(daemon, Settings(colocation={"enabled": True, "shareGpus": True}))

    assert pod.shape.qos == Qos(shares_with_batch=True)


ERRORS = {
    "an unknown class": ({"labels": {QOS: "be"}}, "use one of LSE, LSR, LS, BE, SYSTEM"),
    "a service on lent capacity": ({"labels": {QOS: "LS"}, **BORROWS}, "must be BE"),
    "batch work in the band of services": (
        {"labels": {QOS: "BE"}, "priority": 9000},
        "koord-batch",
    ),
    "millicores with an m": ({"limits": {BATCH_CPU: "1000m"}}, "1 millicore(s); write 1000"),
    "millibytes": ({"limits": {BATCH_MEMORY: "512m"}}, "such as 512Mi"),
    "a JSON list": ({"annotations": {DATA: '["a"]'}}, """is '["a"]'"""),
    "neither yes nor no": ({"annotations": {ALLOW_BATCH: "maybe"}}, "use true or false"),
    "no dataset": ({"annotations": {DATA: " , "}}, "use 1 to 16 names"),
    "datasets without commas": ({"annotations": {DATA: "a b"}}, "with commas between"),
}


@pytest.mark.parametrize(("details", "error"), ERRORS.values(), ids=ERRORS.keys())
def test_a_mistake_stops_a_pod_that_waits_and_not_one_that_runs(details, error):
    assert error in a_pod(settings=COLOCATION_ON, **details).error
    assert not a_pod(settings=COLOCATION_ON, nodeName="a", **details).error


@pytest.fixture(scope="module")
def runtime():
    runtime = Runtime(COLOCATION_ON)
    for name, value in {"koord-batch": 5000, "koord-mid": 7000, "koord-prod": 9000}.items():
        runtime.profiles.classes[name] = (PriorityClassObject(value=value), "")
    for name in ("default", "kube-system"):
        runtime.scheduler.put_namespace(name, {"team": "a"})
    return runtime


def review_of(runtime, pod, *specs, uid="1", annotations=None):
    runtime.profiles.by_name = {
        name: salvage(
            {"metadata": {"name": name, "annotations": annotations}, "spec": spec}, ProfileObject
        )
        for name, spec in reversed(list(zip("pqr", specs, strict=False)))
    }
    namespace = pod["metadata"]["namespace"]
    return {"uid": uid, "kind": {"kind": "Pod"}, "namespace": namespace, "object": pod}


def changed(runtime, *specs, pod=None, **more):
    pod = pod or pod_manifest("p", 0, labels={"app": "x"})
    review = review_of(runtime, pod, *specs, **more)
    return pod, apply_class_and_scheduler(runtime, pod, review["namespace"], review["uid"])


BE = {"qosClass": "BE", "priorityClassName": "koord-batch"}
NOT_X = {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["x"]}]}
MATCHES = {
    "no selector": ({}, True),
    "empty ones": ({"selector": {}, "namespaceSelector": {}}, True),
    "its labels": ({"selector": {"matchLabels": {"app": "x"}}}, True),
    "an expression against it": ({"selector": NOT_X}, False),
    "its namespace's": ({"namespaceSelector": {"matchLabels": {"team": "a"}}}, True),
    "another namespace's": ({"namespaceSelector": {"matchLabels": {"team": "b"}}}, False),
    "certainty": ({"probability": "100%"}, True),
    "no chance": ({"probability": 0}, False),
}


@pytest.mark.parametrize(("spec", "applies"), MATCHES.values(), ids=MATCHES.keys())
def test_which_pods_a_profile_applies_to(runtime, spec, applies):
    pod, warnings = changed(runtime, BE | spec)

    assert (QOS in pod["metadata"]["labels"], warnings) == (applies, [])


def test_a_probability_takes_about_its_share(runtime):
    pods = [changed(runtime, BE | {"probability": "30%"}, uid=str(n))[0] for n in range(300)]

    assert 70 < sum(QOS in pod["metadata"]["labels"] for pod in pods) < 110


def test_profiles_apply_in_name_order_and_then_the_resources_are_renamed(runtime):
    pod = pod_manifest("p", 1, labels={"app": "x"}, cpu="0.5", schedulerName="default-scheduler")
    pod["spec"]["initContainers"] = [{"name": "init", "resources": {"limits": {"cpu": 2}}}]
    first = {"qosClass": "LS", "labels": {"a": "1"}, "labelKeysMapping": {"app": "b", "no": "c"}}
    second = BE | {
        "labelSuffixes": {"a": "-z"},
        "koordinatorPriority": 7,
        "annotations": {"n": "v"},
    }

    changed(runtime, first, second, pod=pod)

    metadata, spec = pod["metadata"], pod["spec"]
    assert metadata["labels"] == {"app": "x", "a": "1-z", "b": "x", QOS: "BE", SUB_PRIORITY: "7"}
    assert (metadata["annotations"], spec["priority"], spec["schedulerName"]) == (
        {"n": "v"},
        5000,
        "berth",
    )
    requests = {BATCH_CPU: "500", BATCH_MEMORY: "1Gi", "nvidia.com/gpu": "1"}
    assert spec["containers"][0]["resources"]["requests"] == requests
    assert spec["initContainers"][0]["resources"] == {
        "limits": {BATCH_CPU: "2000"},
        "requests": {BATCH_CPU: "2000"},
    }


def test_batch_work_is_adopted_and_labelled_and_other_pods_of_the_default_scheduler_are_not(
    runtime,
):
    astray = {"schedulerName": "default-scheduler"}
    pods = [
        pod_manifest("p", 0, priorityClassName=n, **astray) for n in ("koord-free", "koord-mid")
    ]

    for pod in pods:
        changed(runtime, pod=pod)

    found = [(pod["spec"]["schedulerName"], pod["metadata"]["labels"]) for pod in pods]
    assert found == [("berth", {QOS: "BE"}), ("default-scheduler", {})]
    assert not read_pod(pods[1], COLOCATION_ON).managed
    mid = pod_manifest("p", limits={"kubernetes.io/mid-cpu": "1000"})
    assert "lends no kubernetes.io/mid-cpu" in changed(runtime, pod=mid)[1][0]


def in_namespace(name, **details):
    pod = pod_manifest("p", 0, **details)
    pod["metadata"]["namespace"] = name
    return pod


KEPT = {
    "a service": ([{"priorityClassName": "koord-prod"}], {}, ""),
    "no profile": ([], {"pod": pod_manifest("p", 0, labels={QOS: "BE"})}, ""),
    "by the profile's wish": (
        [BE],
        {"annotations": {"config.koordinator.sh/skip-update-resources": ""}},
        "",
    ),
    "kube-system": ([BE], {"pod": in_namespace("kube-system")}, ""),
    "the mid band": ([{"priorityClassName": "koord-mid"}], {}, "lends nothing to the band"),
    "a bad probability": ([BE | {"probability": "half"}], {}, "p is not used: its probability"),
    "a damaged profile": ([BE | {"selector": "all"}], {}, "p is not used: Expected"),
    "an unseen namespace": (
        [BE | {"namespaceSelector": NOT_X}],
        {"pod": in_namespace("new")},
        "not seen",
    ),
    "a scheduler that does not run": (
        [{"schedulerName": "koord-scheduler"}],
        {},
        "not in schedulerNames",
    ),
}


@pytest.mark.parametrize(("specs", "more", "warning"), KEPT.values(), ids=KEPT.keys())
def test_who_keeps_cpu_and_memory(runtime, specs, more, warning):
    pod, warnings = changed(runtime, *specs, **more)

    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1", "memory": "1Gi"}
    assert [warning in each for each in warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("spec", "denial"),
    [
        ({"priorityClassName": "absent"}, "Profile p: there is no PriorityClass absent"),
        ({"patch": {"spec": {"containers": [{"image": "x"}]}}}, "containers has no name"),
        ({"patch": {"spec": {"$retainKeys": []}}}, "$retainKeys is not supported"),
        ({"patch": {"spec": {"containers": None}}}, "leaves no valid pod"),
        ({"patch": {"spec": {"priority": "x"}}}, "leaves no valid pod: Expected `int"),
        ({"patch": {"metadata": "x"}}, "leaves no valid pod"),
        ({"qosClass": "LS", "priorityClassName": "koord-batch"}, "must be BE"),
    ],
)
def test_a_profile_that_cannot_be_applied_denies_the_pod_with_the_cause(runtime, spec, denial):
    response = _respond(runtime, review_of(runtime, pod_manifest("p"), spec))

    assert denial in response["status"]["message"]


A, B = {"name": "a", "image": "1"}, {"name": "b"}
PATCHES = {
    "maps merge": ({"x": {"a": 1}}, {"x": {"b": 2}}, {"x": {"a": 1, "b": 2}}),
    "null removes": ({"x": 1, "y": 2}, {"x": None}, {"y": 2}),
    "a map is replaced on request": (
        {"x": {"a": 1}},
        {"x": {"$patch": "replace", "b": 2}},
        {"x": {"b": 2}},
    ),
    "most lists are replaced": ({"tolerations": [A]}, {"tolerations": [B]}, {"tolerations": [B]}),
    "containers merge by name": (
        {"containers": [A, B]},
        {"containers": [{"name": "a", "env": [B]}, {"name": "c"}]},
        {"containers": [A | {"env": [B]}, B, {"name": "c"}]},
    ),
    "an item is deleted": ({"env": [A, B]}, {"env": [B | {"$patch": "delete"}]}, {"env": [A]}),
    "or all are": ({"env": [A]}, {"env": [{"$patch": "replace"}, B]}, {"env": [B]}),
    "finalizers add up": (
        {"finalizers": ["a"]},
        {"finalizers": ["b", "a"]},
        {"finalizers": ["a", "b"]},
    ),
}


@pytest.mark.parametrize(("old", "patch", "new"), PATCHES.values(), ids=PATCHES.keys())
def test_a_patch_merges_as_kubectls_does(old, patch, new):
    assert strategic_merge(old, patch) == new
