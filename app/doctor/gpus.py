"""Name the unhealthy GPUs, and the nodes of which GPU health has no reading."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from app.dialects import dra
from app.dialects.decoding.objects import NodeObject, WorkloadObject
from app.dialects.dra.inventory import DeviceInventory
from app.dialects.gpus.status import read_unhealthy_gpus
from app.dialects.node_assembler import NodeAssembler
from app.doctor.api import Json, JsonApi
from app.doctor.findings import CheckResult, some_of
from app.doctor.installation import Installation
from app.errors import UserError
from app.kube.client import ApiError
from app.kube.informer import decode, pages
from extender.model.gpu_health import reported_unhealthy
from extender.model.node import Node

AskStatus = Callable[[], Awaitable[Json]]
"""Returns the running Berth's `/status`, or raises `UserError`."""


async def check_gpus(api: JsonApi, installed: Installation, ask_status: AskStatus) -> CheckResult:
    """Read the Nodes or, with GPU health, ask Berth, which alone has the readings."""
    is_enabled, status = installed.settings.telemetry.gpu_health.enabled, None
    cures: dict[str, str] = {}
    if is_enabled:
        try:
            status = await ask_status()
        except UserError as error:
            cures[f"GPU health cannot be checked: {error}"] = "see that berth status works"
        if status and "unhealthyGpus" not in status:
            status = None
            cures["GPU health cannot be checked: Berth is older than this command"] = "upgrade it"
    if status:
        unhealthy = read_unhealthy_gpus(status)
        if unread := status["nodesWithoutReading"]:
            words = f"GPU health has no reading of {len(unread)} GPU node(s): {some_of(unread)}"
            cures[words] = "see that dcgm-exporter runs there, and that Prometheus scrapes it"
    else:
        nodes = read_nodes(api, installed)
        unhealthy = [each async for _, node in nodes for each in reported_unhealthy(node)]
    if unhealthy:
        words = some_of(list(map(str, unhealthy)), "; ")
        cures = {words: "reset or replace the GPUs; berth status lists them"} | cures
    if cures:
        return CheckResult("warning", "; ".join(cures), "; ".join(cures.values()))
    if is_enabled:
        return CheckResult("ok", "none is unhealthy, and every GPU node has readings")
    return CheckResult("ok", "no node reports an unhealthy one; GPU health is switched off")


async def read_nodes(
    api: JsonApi, installed: Installation
) -> AsyncIterator[tuple[NodeObject, Node]]:
    """Yield each Node object, with what Berth makes of it."""
    devices = DeviceInventory(installed.settings.gpu_drivers)
    async for source_slice in _dra_objects(api, dra.APIS, "resourceslices"):
        devices.put_slice(source_slice)
    async for rule in _dra_objects(api, dra.TAINT_RULE_APIS, "devicetaintrules"):
        devices.put_taint_rule(rule)
    assembler = NodeAssembler(installed.settings, devices)
    async for page in pages(api.client, "/api/v1/nodes"):
        for source, error in (decode(raw, NodeObject) for raw in page.items or ()):
            if node := assembler.put_node(source, error):
                yield source, node


async def _dra_objects(
    api: JsonApi, versions: Sequence[str], plural: str
) -> AsyncIterator[WorkloadObject]:
    """List a kind in the first version that is served, if the caller may."""
    for version in versions:
        try:
            async for page in pages(api.client, f"/apis/{version}/{plural}"):
                for raw in page.items or ():
                    yield decode(raw, WorkloadObject)[0]
            return
        except ApiError as error:
            if error.status not in (403, 404):
                raise
