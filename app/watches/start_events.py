"""Lists the Events of a pod that is slow to start. They are too many to watch."""

import logging

from app.dialects.core.pod_start import latest_start_event
from app.dialects.decoding.objects import EventObject
from app.kube.client import ApiError, KubeClient
from app.kube.informer import decode, pages
from app.runtime.runtime import Runtime
from extender.model.pod import Pod

log = logging.getLogger(__name__)


async def inspect_start(runtime: Runtime, client: KubeClient, pod: Pod) -> None:
    """Tell the scheduler of kubelet's latest Event. After a failure it asks again by itself."""
    path = f"/api/v1/namespaces/{pod.namespace}/events"
    listed = pages(client, path, {"fieldSelector": f"involvedObject.uid={pod.uid}"})
    try:
        events = [decode(raw, EventObject)[0] async for page in listed for raw in page.items or ()]
    except ApiError as error:
        log.warning("cannot list Events", extra={"pod": pod.key, "cause": str(error)})
        return
    runtime.scheduler.put_start_event(pod.uid, latest_start_event(events), runtime.now())
    runtime.flush()
