"""Queues and the workloads in them."""

from collections import Counter

from app.simulate.builders import pod_manifest
from tests.support.e2e.operators import install_crd, manifests, template_of
from tests.support.e2e.waiting import wait_for
from tests.support.workloads import an_object

QUEUE = "berth.dev/queue"
GPU = "nvidia.com/gpu"
JOBS = "/apis/batch/v1/namespaces/default/jobs"


def install_queues(cluster):
    for crd in (*manifests("crds/queue"), *manifests("compat/kai")):
        install_crd(cluster, crd)


def add_queues(install, *queues):
    install.create_temporary(*queues)
    for queue in queues:
        name = queue["metadata"]["name"]
        wait_for(
            lambda name=name: f'ready{{queue="{name}"}}' in install.http.get("/metrics").text, name
        )


def pod_in(queue, name, gpus=1, **details):
    return pod_manifest(name, gpus, labels={QUEUE: queue, "app": name}, **details)


def replicas(name, count, gpus=1, *, queue="", kind="Deployment", **details):
    template = template_of(gpus, labels={"app": name}, **details)
    spec = {"replicas": count, "selector": {"matchLabels": {"app": name}}, "template": template}
    spec |= {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    return an_object("apps/v1", kind, name, spec, labels={QUEUE: queue} if queue else {})


def a_job(name, pods, *, gang=False, labels=(), **spec):
    """A Job with no retries, so that one pod counted as failed fails it."""
    template = template_of(labels={"app": name}, restartPolicy="Never")
    spec |= {"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": template}
    size = {"berth.dev/gang-size": str(pods)} if gang else {}
    return an_object("batch/v1", "Job", name, spec, labels=dict(labels), annotations=size)


def budget(app, least):
    spec = {"minAvailable": least, "selector": {"matchLabels": {"app": app}}}
    return an_object("policy/v1", "PodDisruptionBudget", app, spec)


def resize(install, name, cpu):
    """Ask for a pod's CPU request to be changed in place, and return the response."""
    container = {"name": "main", "resources": {"requests": {"cpu": cpu}}}
    path = f"/api/v1/namespaces/default/pods/{name}"
    # The API server takes a container status with resources as a sign that kubelet can resize.
    started = {"name": "main", "image": "workload", "imageID": "", "ready": True, "restartCount": 0}
    started |= {"state": {"running": {}}, "resources": {}}
    install.cluster.call("PATCH", f"{path}/status", {"status": {"containerStatuses": [started]}})
    return install.cluster.http.patch(
        f"{path}/resize",
        json={"spec": {"containers": [container]}},
        headers={"Content-Type": "application/strategic-merge-patch+json"},
    )


def until_running(install, **counts):
    """Wait until exactly so many pods of each app run, and return the node of each."""

    def as_counted():
        pods = [
            (pod["metadata"]["labels"]["app"], pod["spec"]["nodeName"])
            for pod in install.cluster.pods().values()
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        ]
        return Counter(app for app, _ in pods) == Counter(counts) and sorted(pods)

    return wait_for(as_counted, f"these to run: {counts}")


def events(install, reason):
    found = install.cluster.call("GET", "/api/v1/events", fieldSelector=f"reason={reason}")["items"]
    return [each["message"] for each in found if each["source"].get("component") == "berth"]


def status(install, name, api="berth.dev/v1alpha1"):
    return install.cluster.call("GET", f"/apis/{api}/queues/{name}").get("status", {})


def until_status(install, name, api="berth.dev/v1alpha1", **gpus):
    def shown():
        found = status(install, name, api)
        return {field: found.get(field, {}).get(GPU) for field in gpus} == gpus

    wait_for(shown, f"Queue {name} to show {gpus}")
