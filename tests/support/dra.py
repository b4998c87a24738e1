"""Objects of Dynamic Resource Allocation, as NVIDIA's driver has them."""

from app.simulate.builders import pod_manifest
from tests.support.workloads import an_object

API, DRIVER = "resource.k8s.io/v1", "gpu.nvidia.com"


def device_class(name=DRIVER, more=""):
    selector = {"cel": {"expression": f"device.driver == '{DRIVER}'{more}"}}
    return an_object(API, "DeviceClass", name, {"selectors": [selector]})


def resource_slice(node, gpus, *, profiles=(), generation=1, driver=DRIVER, product="Tesla T4"):
    def attributes(**texts):
        return {key: {"string": text} for key, text in {"productName": product, **texts}.items()}

    found = [attributes(type="gpu")] * gpus + [attributes(type="mig", profile=p) for p in profiles]
    spec = {
        "driver": driver,
        "nodeName": node,
        "pool": {"name": node, "generation": generation, "resourceSliceCount": 1},
        "devices": [{"name": f"gpu-{n}", "attributes": each} for n, each in enumerate(found)],
    }
    return an_object(API, "ResourceSlice", f"{node}-{generation}", spec)


def exactly(count=1, device_class=DRIVER, **terms):
    return {"name": "gpus", "exactly": {"deviceClassName": device_class, "count": count, **terms}}


def claim(name, request, **status):
    return an_object(API, "ResourceClaim", name, {"devices": {"requests": [request]}}) | {
        "status": status
    }


def template(name, count):
    return an_object(
        API, "ResourceClaimTemplate", name, {"spec": claim(name, exactly(count))["spec"]}
    )


def claiming(name, *, claim=None, template=None, **details):
    source = {"resourceClaimName": claim} if claim else {"resourceClaimTemplateName": template}
    return pod_manifest(name, 0, resourceClaims=[{"name": "gpus", **source}], **details)
