"""A ResourceQuota for GPUs in the default namespace, as its controller leaves it."""

from app.dialects.core.resource_quotas import read_resource_quota
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import ResourceQuotaObject
from extender.engine.queue_events import put_resource_quota

KEY = "requests.nvidia.com/gpu"


def set_quota(harness, hard, used=0, **spec):
    status = {"hard": {KEY: str(hard)}, "used": {KEY: str(used)}}
    source = convert(
        {"metadata": {"name": "gpus"}, "spec": spec, "status": status}, ResourceQuotaObject
    )
    put_resource_quota(harness.state, read_resource_quota(source), present=True)
    return harness
