"""Cases for a sharer's wiring, its memory limit and its ResourceQuota, and for driver upgrades."""

from app.dialects.gpus.wiring import env_from_annotation, gpu_env_for
from app.simulate.builders import node_manifest
from extender.model.gpus import GpuShare
from extender.model.refusal import Refusal
from tests.core.diagnosis.cases.case import Case
from tests.support.builders import report, share
from tests.support.manifest_cluster import job, with_agent
from tests.support.resource_quotas import set_quota

UPGRADING = {"nvidia.com/gpu-driver-upgrade-state": "pod-deletion-required"}


def wiring(*, with_hook):
    env = [env_from_annotation(*e) for e in gpu_env_for(GpuShare(), with_hook=with_hook).items()]
    return lambda cluster: cluster.edit_job(
        lambda pod: pod["spec"]["containers"][0].update(env=env)
    )


CASES = {
    "not wired": Case(
        [with_agent(), *job(0, annotations=share(0.5), wired=False)],
        Refusal.UNWIRED,
        "container main will not find its GPU",
        "fix_pod",
        by_hand=wiring(with_hook=False),
    ),
    "a limit that the node cannot apply": Case(
        [with_agent(), *job(0, annotations=share(0.5))],
        Refusal.CANNOT_LIMIT,
        "(a) cannot apply NVIDIA's memory limit",
        "add_nodes",
        then=wiring(with_hook=True),
        new_nodes=("", [with_agent("new", memoryLimiter="driver")]),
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
