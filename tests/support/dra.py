"""Objects of Dynamic Resource Allocation, as NVIDIA's drivers have them."""

from app.simulate.builders import pod_manifest
from tests.support.workloads import an_object

API, DRIVER, DOMAINS = "resource.k8s.io/v1", "gpu.nvidia.com", "compute-domain.nvidia.com"
MIG, CHANNEL = "mig.nvidia.com", "compute-domain-default-channel.nvidia.com"
ATTRIBUTES, CAPACITY = (f"device.{part}['{DRIVER}']" for part in ("attributes", "capacity"))


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name=DRIVER, kind="gpu", driver=DRIVER, **spec):
    expression = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'"
    return an_object(API, "DeviceClass", name, {"selectors": selectors(expression), **spec})


def stock_classes():
    return [
        device_class(extendedResourceName="nvidia.com/gpu"),
        device_class(MIG, "mig"),
        device_class(CHANNEL, "channel", DOMAINS),
    ]


def gpu(number, *, node="a", product="Tesla T4", memory="16Gi", zone=None, **fields):
    attributes = {
        "type": {"string": "gpu"},
        "uuid": {"string": f"GPU-{node}-{number}"},
        "productName": {"string": product},
        "cudaComputeCapability": {"version": "7.5.0" if product == "Tesla T4" else "8.0.0"},
        "resource.kubernetes.io/pciBusID": {"string": f"0000:{number:02x}:00.0"},
    }
    if zone is not None:
        attributes["resource.kubernetes.io/numaNode"] = {"int": zone}
    capacity = {"memory": {"value": memory}}
    return {"name": f"gpu-{number}", "attributes": attributes, "capacity": capacity} | fields


def shareable(number=0, memory="16Gi", **details):
    policy = {"default": memory, "validRange": {"min": "1Gi", "step": "1Gi", "max": memory}}
    capacity = {"memory": {"value": memory, "requestPolicy": policy}}
    return gpu(number, allowMultipleAllocations=True, capacity=capacity, **details)


def _memory_slices(start, size):
    return {f"memory-slice-{n}": {"value": "1"} for n in range(start, start + size)}


def partition(profile, start=0, size=0, parent=0):
    """A MIG device. With a `size`, it is one that could be made of those memory slices."""
    texts = {"type": "mig", "profile": profile, "parentUUID": f"GPU-a-{parent}"}
    device = {
        "name": f"gpu-{parent}-mig-{profile.replace('.', '')}-{start}",
        "attributes": {key: {"string": each} for key, each in texts.items()},
    }
    needs = [{"counterSet": "gpu-0", "counters": _memory_slices(start, size)}]
    return device | ({"consumesCounters": needs} if size else {})


def slice_of(node, devices, *, generation=1, driver=DRIVER, **spec):
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    spec |= {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    return an_object(API, "ResourceSlice", f"{node}-{driver}-{generation}", spec)


def resource_slice(node, gpus, *, generation=1, **details):
    devices = [gpu(number, node=node, **details) for number in range(gpus)]
    return slice_of(node, devices, generation=generation)


def partitionable_slice(node="a", memory_slices=4):
    """One card, offered whole, as two halves, or as a partition that overlaps both."""
    counters = _memory_slices(0, memory_slices)
    whole = gpu(0, consumesCounters=[{"counterSet": "gpu-0", "counters": counters}])
    parts = [partition("3g.20gb", 0, 2), partition("3g.20gb", 2, 2), partition("4g.20gb", 1, 2)]
    return slice_of(node, [whole, *parts], sharedCounters=[{"name": "gpu-0", "counters": counters}])


def channel_slice(node):
    attributes = {"type": {"string": "channel"}, "id": {"int": 0}}
    return slice_of(node, [{"name": "channel-0", "attributes": attributes}], driver=DOMAINS)


def taint_rule(**selector):
    spec = {"deviceSelector": selector, "taint": {"key": "repair", "effect": "NoSchedule"}}
    return an_object("resource.k8s.io/v1alpha3", "DeviceTaintRule", "repair", spec)


def exactly(count=1, device_class=DRIVER, *, where=(), memory=None, name="gpus", **terms):
    terms |= {"selectors": selectors(where)} if where else {}
    terms |= {"capacity": {"requests": {"memory": memory}}} if memory else {}
    terms |= {"count": count} if count else {"allocationMode": "All"}
    return {"name": name, "exactly": {"deviceClassName": device_class, **terms}}


def of_profile(profile, count=1, **terms):
    return exactly(count, MIG, where=f"{ATTRIBUTES}.profile == '{profile}'", **terms)


def claim(name, *requests, status=None, **devices):
    spec = {"devices": {"requests": list(requests), **devices}}
    return an_object(API, "ResourceClaim", name, spec) | {"status": status or {}}


def allocated(*devices, node="a", to=(), driver=DRIVER, **result):
    """A claim's status. `to` names the pods that have reserved it, whose UIDs are their names."""
    results = [
        {"request": "gpus", "driver": driver, "pool": node, "device": each, **result}
        for each in devices
    ]
    users = [{"resource": "pods", "name": each, "uid": each} for each in to]
    return {"allocation": {"devices": {"results": results}}, "reservedFor": users}


def template(name, *requests, **devices):
    spec = claim(name, *requests, **devices)["spec"]
    return an_object(API, "ResourceClaimTemplate", name, {"spec": spec})


def claiming(name, *, claim=None, template=None, gpus=0, **details):
    source = {"resourceClaimName": claim} if claim else {"resourceClaimTemplateName": template}
    return pod_manifest(name, gpus, resourceClaims=[{"name": "gpus", **source}], **details)
