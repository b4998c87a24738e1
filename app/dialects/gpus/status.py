"""Read the unhealthy GPUs in a reply of Berth's `/status`."""

from app.dialects.decoding.values import Json
from extender.model.gpu_health import UnhealthyGpu
from extender.model.gpus import GpuId


def read_unhealthy_gpus(status: Json) -> list[UnhealthyGpu]:
    return [
        UnhealthyGpu(each["node"], GpuId(each["index"], each["uuid"] or ""), each["cause"])
        for each in status.get("unhealthyGpus", ())
    ]
