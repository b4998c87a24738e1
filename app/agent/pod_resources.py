"""kubelet's PodResources API. The few messages are declared here, so nothing is generated."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

from app.agent.facts import AssignedResources, PodResources, ReadError

_SECONDS = 5
_SCALARS = {"string": Field.TYPE_STRING, "int64": Field.TYPE_INT64, "uint64": Field.TYPE_UINT64}
# Each message's fields, numbered from 1. A type that ends in `*` is repeated.
_MESSAGES = {
    "Zone": {"id": "int64"},
    "Topology": {"nodes": "Zone*"},
    "Devices": {"resource_name": "string", "device_ids": "string*", "topology": "Topology"},
    "Memory": {"memory_type": "string", "size": "uint64", "topology": "Topology"},
    "Container": {
        "name": "string",
        "devices": "Devices*",
        "cpu_ids": "int64*",
        "memory": "Memory*",
    },
    "Pod": {"name": "string", "namespace": "string", "containers": "Container*"},
    "List": {"pods": "Pod*"},
    "GetAllocatableResources": {"devices": "Devices*", "cpu_ids": "int64*", "memory": "Memory*"},
}


def _declare() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="pod_resources.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, written) in enumerate(fields.items(), start=1):
            kind = written.removesuffix("*")
            message.field.add(
                name=field,
                number=number,
                label=Field.LABEL_OPTIONAL if kind == written else Field.LABEL_REPEATED,
                type=_SCALARS.get(kind, Field.TYPE_MESSAGE),
                type_name=None if kind in _SCALARS else f".{kind}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _declare()


async def read_pod_resources(socket: Path) -> PodResources:
    """Ask kubelet over a new connection, as it replaces its socket when it restarts."""
    # gRPC's default authority for a socket is its path, which Go's server refuses.
    options = [("grpc.default_authority", "localhost"), ("grpc.enable_http_proxy", 0)]
    try:
        async with grpc.aio.insecure_channel(f"unix:{socket}", options) as channel:
            offered = await _call(channel, "GetAllocatableResources")
            listed = await _call(channel, "List")
    except grpc.aio.AioRpcError as error:
        raise ReadError(f"kubelet does not answer at {socket}: {error.code().name}") from None
    pod_resources = PodResources(_add(AssignedResources(), [offered]))
    for pod in listed.pods:
        _add(
            pod_resources.pods.setdefault(f"{pod.namespace}/{pod.name}", AssignedResources()),
            pod.containers,
        )
    return pod_resources


async def _call(channel: grpc.aio.Channel, method: str) -> Any:
    reply = message_factory.GetMessageClass(_POOL.FindMessageTypeByName(method))
    call: Any = channel.unary_unary(f"/v1.PodResourcesLister/{method}", None, reply.FromString)
    if (answer := await call(b"", timeout=_SECONDS)) is None:
        raise ReadError(f"kubelet's answer to {method} cannot be read")
    return answer


def _add(assigned: AssignedResources, parts: Iterable[Any]) -> AssignedResources:
    """Merge containers' resources into `assigned`.

    One may be listed several times, as may a device.
    """
    for part in parts:
        assigned.cpus.update(part.cpu_ids)
        assigned.memory += [(each.memory_type, each.size, _zones(each)) for each in part.memory]
        for devices in part.devices:
            known = assigned.devices.setdefault(devices.resource_name, {})
            for device in devices.device_ids:
                known[device] = tuple(sorted({*known.get(device, ()), *_zones(devices)}))
    return assigned


def _zones(message: Any) -> tuple[int, ...]:
    return tuple(zone.id for zone in message.topology.nodes)
