"""Cases for a sharer's wiring and its ResourceQuota, and for driver upgrades."""

from app.dialects.gpus.wiring import gpu_env_for
from app.simulate.builders import node_manifest, pod_manifest
from extender.model.gpus import GpuShare
from extender.model.refusal import Refusal
from tests.core.diagnosis.cases.case import Case
from tests.support.builders import report, share
from tests.support.manifest_cluster import job, with_agent
from tests.support.resource_quotas import set_quota

UPGRADING = {"nvidia.com/gpu-driver-upgrade-state": "pod-deletion-required"}


def wire(cluster):
    cluster.edit_job(lambda pod: pod["spec"]["containers"][0].update(env=gpu_env_for(GpuShare())))


def start_another_namespaces_sharer(cluster):
    theirs = pod_manifest("theirs", 0, annotations=share(0.25))
    theirs["metadata"]["namespace"] = "other"
    cluster.apply(theirs)
    cluster.run(1).apply(*job(0, annotations=share(0.5)))


CASES = {
    "not wired": Case(
        [with_agent(), *job(0, annotations=share(0.5), wired=False)],
        Refusal.UNWIRED,
        "container main will not find its GPU",
        "fix_pod",
        by_hand=wire,
    ),
    "another namespace's GPU": Case(
        [with_agent(gpus=1)],
        Refusal.OTHER_NAMESPACE,
        "apart from GPUs that other namespaces use",
        "end_pods add_nodes",
        start_another_namespaces_sharer,
    ),
    "a share over a ResourceQuota": Case(
        [with_agent(), *job(0, annotations=share(0.5))],
        Refusal.OVER_RESOURCE_QUOTA,
        "requests.nvidia.com/gpu of default/gpus, which shares count towards (it needs 0.5; of 0,",
        "raise_resource_quota",
        then=lambda cluster: set_quota(cluster, 0),
        by_hand=lambda cluster: set_quota(cluster, 1),
    ),
    "a driver upgrade": Case(
        [
            node_manifest("a", 2, annotations=report(2), labels=UPGRADING),
            *job(0, annotations=share(0.5)),
        ],
        Refusal.DRIVER_UPGRADE,
        "(a) is being cleared for an upgrade of its GPU driver",
        "add_nodes",
        new_nodes=("", [with_agent("new")]),
    ),
}
