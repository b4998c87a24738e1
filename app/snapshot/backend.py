"""The backend that plays the API server's part for a snapshot."""

from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from app.dialects.decoding.objects import ApiObject
from app.dialects.gpus.holder_pods import binding_annotations
from app.errors import UserError
from app.runtime.runtime import Runtime
from app.snapshot.format import Snapshot, read_snapshot
from app.snapshot.load import SnapshotLoader, put_pod
from extender.model.pod import Pod
from extender.scheduler import Binding, DeleteHolderPod, Evict, PodAction, RecordEvent, Scheduler


class SnapshotBackend:
    """The `Backend` for a file. Binds change the scheduler in memory; the file is never written."""

    live = False

    def __init__(self, runtime: Runtime, source: Path | Snapshot, *, restore: bool = True) -> None:
        """Load the file. With `restore`, also stop the clock and restore the saved memory."""
        self._runtime, scheduler = runtime, runtime.scheduler
        snapshot = read_snapshot(source) if isinstance(source, Path) else source
        memory = snapshot.memory if restore else None
        if memory:
            runtime.freeze_clock(memory.taken_at)
        loader = SnapshotLoader(runtime, snapshot)
        self._objects, self._pods = loader.objects, loader.pods
        self._view_time = snapshot.memory.taken_at if snapshot.memory else _latest_time(scheduler)
        scheduler.mark_from_snapshot(runtime.now())
        try:
            if memory:
                scheduler.restore_memory(memory)
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(f"{snapshot.path}: its memory cannot be used: {error!r}") from None

    def not_ready_reason(self) -> str:
        return ""

    def usage_trouble(self) -> str:
        return "a snapshot has no records of usage, so this is only what its pods show"

    def view_time(self) -> float | None:
        runtime = self._runtime
        return runtime.now() if runtime.clock_is_frozen else self._view_time

    def may_evict(self) -> bool:
        return False

    async def objects(self) -> AsyncIterator[tuple[str, str, ApiObject]]:
        for each in (*self._objects, *(("v1", "Pod", pod) for pod in self._pods.values())):
            yield each

    async def bind(self, bindings: tuple[Binding, ...]) -> None:
        runtime, scheduler = self._runtime, self._runtime.scheduler
        for binding in bindings:
            shares = tuple(scheduler.pods.share_assignments(binding.pod.uid))
            holder_pods = tuple(share.holder_pod for share in shares)
            since = scheduler.unix_time(runtime.now())
            bound = replace(binding.pod, node=binding.node, recorded_gpus=binding.gpus)
            put_pod(runtime, replace(bound, holder_pod_names=holder_pods, since=int(since) + 1))
            if source := self._pods.get(bound.uid):
                annotations = binding_annotations(
                    binding._replace(shares=shares), runtime.settings.holder_namespace
                )
                source.metadata.annotations = source.metadata.annotations | annotations
                source.spec.node_name, source.status.conditions = binding.node, ()
            runtime.bind_calls.succeeded(binding)

    async def wake(self, pod: Pod, node: str) -> None:
        """Do nothing: there is no kube-scheduler."""

    def record_event(self, event: RecordEvent) -> None:
        """Do nothing: the runtime has logged the Event."""

    async def evict(self, batch: Evict) -> None:
        """Do nothing: `may_evict` keeps the scheduler from asking."""

    async def detach(self, victims: Sequence[Pod]) -> bool:
        return True

    async def request_for_pod(self, action: PodAction) -> None:
        """Delete a holder pod. The other requests are for readers that a snapshot does not have."""
        if isinstance(action, DeleteHolderPod):
            self._runtime.scheduler.remove_pod(action.holder_pod.uid, self._runtime.now())


def _latest_time(scheduler: Scheduler) -> float | None:
    """Return the last thing that a pod's own times show to have happened."""
    pods = scheduler.pods.by_uid.values()
    # `since` is rounded up.
    return max((max(pod.created, pod.since - 1, pod.finished) for pod in pods), default=0) or None
