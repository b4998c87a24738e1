from collections.abc import AsyncIterator, Sequence
from typing import Protocol

from app.dialects.decoding.objects import ApiObject
from extender.model.pod import Pod
from extender.state.actions import Binding, Evict, RecordEvent


class Backend(Protocol):
    """A cluster, or a snapshot standing in for one."""

    live: bool

    def not_ready_reason(self) -> str:
        """Say why the index may be behind, or return ""."""

    def may_evict(self) -> bool:
        """Say whether all that Berth knows is current enough to end a pod on."""

    def objects(self) -> AsyncIterator[tuple[str, str, ApiObject]]:
        """Give all that Berth reads, each with its API version and kind. Raises `UserError`."""

    async def bind(self, bindings: tuple[Binding, ...]) -> None: ...

    async def wake(self, pod: Pod, node: str) -> None: ...

    async def clear_nomination(self, pod: Pod) -> None: ...

    async def record_event(self, report: RecordEvent) -> None: ...

    async def evict(self, batch: Evict) -> None: ...

    async def detach(self, victims: Sequence[Pod]) -> bool:
        """Prepare pods for deletion by kube-scheduler, and say whether all of them may go."""

    async def reattach(self, pod: Pod) -> None: ...

    async def record_queue_time(self, pod: Pod) -> None: ...

    async def delete_holder_pod(self, holder: Pod) -> None: ...

    async def patch_gpu_annotation(self, pod: Pod, gpus: int) -> None: ...
