"""Play the API server's part for a snapshot."""

from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from app.dialects.decoding.objects import ApiObject
from app.dialects.gpus.holder_pods import binding_annotations
from app.errors import UserError
from app.runtime.runtime import Runtime
from app.snapshot.format import Snapshot, read_snapshot
from app.snapshot.load import SnapshotLoader, put_pod
from app.snapshot.restore_state import restore_state
from extender.engine import events
from extender.engine.devices.holder_pods import share_assignments
from extender.model.pod import Pod
from extender.state.actions import Binding, Evict, RecordEvent


class SnapshotBackend:
    """Binds change the index in memory. The file is never written."""

    live = False

    def __init__(self, runtime: Runtime, source: Path | Snapshot, *, restore: bool = True) -> None:
        """Unless `as_it_was`, the clock runs, and nothing that would age is recalled."""
        self._runtime, state = runtime, runtime.engine
        snapshot = read_snapshot(source) if isinstance(source, Path) else source
        memory = snapshot.memory if restore else None
        if memory:
            runtime.freeze_clock(memory.taken_at)
        loader = SnapshotLoader(runtime, snapshot)
        self._objects, self._pods = loader.objects, loader.pods
        # Unlike `mark_synced`, this plans for no pod until a verb brings it. With no
        # kube-scheduler to use them, holds would come and go, and the answers with them.
        state.listed = state.synced = state.from_snapshot = True
        try:
            if memory:
                restore_state(state, memory)
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(f"{snapshot.path}: its memory cannot be used: {error!r}") from None

    def not_ready_reason(self) -> str:
        return ""

    def may_evict(self) -> bool:
        return False

    async def objects(self) -> AsyncIterator[tuple[str, str, ApiObject]]:
        for each in (*self._objects, *(("v1", "Pod", pod) for pod in self._pods.values())):
            yield each

    async def bind(self, bindings: tuple[Binding, ...]) -> None:
        runtime, state = self._runtime, self._runtime.engine
        for binding in bindings:
            hold = state.index.holds.get(binding.pod.uid)
            seats = tuple(share_assignments(state, hold)) if hold else ()
            holders, since = (
                tuple(seat.holder_pod for seat in seats),
                state.unix_time(runtime.now()),
            )
            bound = replace(binding.pod, node=binding.node, recorded_gpus=binding.gpus)
            put_pod(runtime, replace(bound, holder_pod_names=holders, since=int(since) + 1))
            if source := self._pods.get(bound.uid):
                records = binding_annotations(
                    binding._replace(shares=seats), runtime.settings.holder_namespace
                )
                source.metadata.annotations = source.metadata.annotations | records
                source.spec.node_name, source.status.conditions = binding.node, ()
            runtime.bind_succeeded(binding)

    async def wake(self, pod: Pod, node: str) -> None:
        """There is no kube-scheduler to wake."""

    async def clear_nomination(self, pod: Pod) -> None:
        """Nor one that was told of a node."""

    async def record_event(self, report: RecordEvent) -> None:
        """There is nowhere to put an Event. The log and /explain show the fault."""

    async def evict(self, batch: Evict) -> None:
        """Never asked for: see `may_evict`."""

    async def detach(self, victims: Sequence[Pod]) -> bool:
        return True

    async def reattach(self, pod: Pod) -> None:
        """No owner is running that could miss the pod."""

    async def record_queue_time(self, pod: Pod) -> None:
        """No later Berth reads these pods."""

    async def delete_holder_pod(self, holder_pod: Pod) -> None:
        events.remove_pod(self._runtime.engine, holder_pod.uid, self._runtime.now())

    async def patch_gpu_annotation(self, pod: Pod, gpus: int) -> None:
        """The index has the devices that were observed, whatever the pod records."""
