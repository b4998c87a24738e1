"""Name the sharing pods that wait because they are not wired."""

from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import PodObject
from app.dialects.gpus.fractions import asks_for_share
from app.dialects.gpus.wiring import read_wiring
from app.doctor.api import JsonApi, key_of
from app.doctor.findings import CheckResult, some_of
from app.doctor.installation import Installation

_WAITING = "spec.nodeName=,status.phase=Pending"


async def check_wiring(api: JsonApi, installed: Installation) -> CheckResult:
    if not installed.settings.sharing:
        return CheckResult("skipped", "sharing is switched off")
    unwired = []
    async for pod in api.each("/api/v1/pods", fieldSelector=_WAITING):
        source = salvage(pod, PodObject)[0]
        is_ours = source.spec.scheduler_name in installed.settings.scheduler_names
        if is_ours and asks_for_share(source.metadata.annotations) and read_wiring(source).error:
            unwired.append(key_of(pod))
    if not unwired:
        return CheckResult("ok", "no sharing pod waits for lack of wiring")
    return CheckResult(
        "warning",
        f"{len(unwired)} sharing pod(s) are not wired, and will never start: {some_of(unwired)}",
        "once the webhook answers, delete them and create them again",
    )
