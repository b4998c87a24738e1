"""The watch of Volcano's PodGroups that have not been admitted."""

from msgspec import field

from app.dialects.decoding.objects import ApiObject, ApiStruct
from app.dialects.schedulers import volcano
from app.kube.client import KubeClient
from app.runtime.runtime import Runtime
from app.watches.optional import OptionalWatch


class _Status(ApiStruct):
    phase: str = ""


class PodGroupObject(ApiObject):
    status: _Status = field(default_factory=_Status)


class PendingPodGroups(OptionalWatch[PodGroupObject]):
    """A watch that starts with Berth, as no pod names such a group and so has it looked up."""

    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        super().__init__(runtime, client, [volcano.API], "podgroups", PodGroupObject)

    def _apply(self, source: PodGroupObject, error: str, *, present: bool) -> None:
        if present and source.status.phase not in volcano.NOT_ADMITTED:
            del self.objects[source.metadata.uid]
