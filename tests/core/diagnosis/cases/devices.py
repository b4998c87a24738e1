"""Cases for DRA devices, and for links that depend on kubelet's choice."""

from app.simulate.builders import bridged_pairs
from app.simulate.builders import node_manifest as node
from extender.model.refusal import Refusal
from tests.core.diagnosis.cases.case import Case
from tests.support import dra
from tests.support.manifest_cluster import job, running

MIXED = [dra.slice_of("a", [dra.gpu(0), dra.gpu(1, product="A100")]), node("a", 0)]


def claiming(model):
    request = dra.exactly(where=f"{dra.ATTRIBUTES}.productName == '{model}'")
    return [dra.claim("c", request), dra.claiming("job-0", claim="c")]


def new_node(model):
    objects = [dra.resource_slice("new", 1, product=model), node("new", 0)]
    return "with DRA devices that its ResourceClaims select", objects


CASES = {
    "a selector that no device meets": Case(
        [*MIXED, *claiming("H100")],
        Refusal.NO_DEVICES,
        "(a) has too few DRA devices that its ResourceClaims select",
        "add_nodes",
        new_nodes=new_node("H100"),
    ),
    "no class for plain requests": Case(
        [*MIXED, *job()], Refusal.NO_DEVICES, "extendedResourceName nvidia.com/gpu", "add_nodes"
    ),
    "the selected device is taken": Case(
        [
            *MIXED,
            dra.claim("used", dra.exactly(), status=dra.allocated("gpu-1", to=["x"])),
            dra.claiming("x", claim="used", nodeName="a"),
            *claiming("A100"),
        ],
        Refusal.DEVICES_BUSY,
        "(a) has its matching DRA devices in use",
        "end_pods add_nodes",
        new_nodes=new_node("A100"),
    ),
    "single GPUs that no agent has seen": Case(
        [
            node("a", 4, topology=bridged_pairs(4)),
            *(running(name, "a") for name in "xy"),
            *job(2, nvlink="required"),
        ],
        Refusal.LINKS_UNCERTAIN,
        "as no agent has reported which ones the other pods have",
        "prefer_nvlink end_pods request_less",
    ),
}
