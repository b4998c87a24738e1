"""What a `Runtime` needs of the cluster, or of the snapshot that stands in for one."""

from collections.abc import AsyncIterator, Sequence
from typing import Protocol

from app.dialects.decoding.objects import ApiObject
from extender.model.pod import Pod
from extender.scheduler import Binding, Evict, PodAction, RecordEvent


class Backend(Protocol):
    """The source of the objects, and the target of the writes."""

    live: bool

    def not_ready_reason(self) -> str:
        """Say why the index may be behind, or return ""."""

    def usage_trouble(self) -> str:
        """Say why the GPU time that is counted is not stored, or return ""."""

    def view_time(self) -> float | None:
        """Return the Unix time as of which the cluster is known, or None if a file does not say."""

    def may_evict(self) -> bool:
        """Say whether all that Berth knows is current enough to end a pod on."""

    def objects(self) -> AsyncIterator[tuple[str, str, ApiObject]]:
        """Yield all that Berth reads, each with its API version and kind. Raises `UserError`."""

    async def bind(self, bindings: tuple[Binding, ...]) -> None: ...

    async def wake(self, pod: Pod, node: str) -> None: ...

    def record_event(self, event: RecordEvent) -> None: ...

    async def evict(self, batch: Evict) -> None: ...

    async def detach(self, victims: Sequence[Pod]) -> bool:
        """Prepare pods for deletion by kube-scheduler, and say whether all of them may go."""

    async def request_for_pod(self, action: PodAction) -> None: ...
