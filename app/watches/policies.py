"""Watch queues, namespaces, telemetry policies and disruption budgets."""

from app.dialects.core.budgets import read_budget
from app.dialects.decoding.objects import ApiObject, BudgetObject, StatusObject
from app.dialects.queue_status import read_usage
from app.dialects.queues import BERTH, KAI, read_queue
from app.dialects.schedulers import tas
from app.kube.client import KubeClient
from app.runtime.runtime import Runtime
from app.watches.optional import OptionalWatch
from extender.engine.metric_events import put_policy, remove_policy
from extender.engine.queue_events import put_budget, put_queue
from extender.model.queue import Queue
from extender.state.actions import RecordEvent


class BudgetWatch(OptionalWatch[BudgetObject]):
    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        super().__init__(runtime, client, ["policy/v1"], "poddisruptionbudgets", BudgetObject)

    def _apply(self, source: BudgetObject, error: str, *, present: bool) -> None:
        put_budget(self._engine, read_budget(source), present=present)


class NamespaceWatch(OptionalWatch[ApiObject]):
    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        super().__init__(runtime, client, ["v1"], "namespaces", ApiObject)
        self._uids: dict[str, str] = {}
        """By name. A list shows a namespace that was made again before it drops the old one."""

    def _apply(self, source: ApiObject, error: str, *, present: bool) -> None:
        name, uid = source.metadata.name, source.metadata.uid
        if present:
            self._uids[name] = uid
            self._engine.queues.put_namespace(name, source.metadata.labels)
        elif self._uids.get(name) == uid:
            del self._uids[name]
            self._engine.queues.put_namespace(name, None)
        self._runtime.flush()


class PolicyWatch(OptionalWatch[StatusObject]):
    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        super().__init__(runtime, client, [tas.API], "taspolicies", StatusObject)

    def _apply(self, source: StatusObject, error: str, *, present: bool) -> None:
        telemetry = self._engine.telemetry
        policy = tas.read_policy(source, self._runtime.settings.telemetry, error)
        if present:
            put_policy(self._engine, policy, tas.emptied_nodes(source))
        elif (
            policy_state := telemetry.policy_states.get(policy.key)
        ) and policy_state.policy.uid == policy.uid:
            remove_policy(self._engine, policy.key)
        self._runtime.flush()


class QueueWatch(OptionalWatch[StatusObject]):
    def __init__(
        self, runtime: Runtime, client: KubeClient, api: str, read: dict[tuple[str, str], Queue]
    ) -> None:
        """`read` is shared by the watches of both kinds of Queue."""
        super().__init__(runtime, client, [api], "queues", StatusObject)
        self._api, self._read = api, read

    def _apply(self, source: StatusObject, error: str, *, present: bool) -> None:
        state, name, uid = self._engine, source.metadata.name, source.metadata.uid
        old = self._read.get((self._api, name))
        if present:
            self._read[self._api, name] = read_queue(self._api, source, error)
        elif old and old.uid == uid:
            del self._read[self._api, name]
        ours, theirs = (self._read.get((api, name)) for api in (BERTH, KAI))
        if ours and theirs and old is None:
            message = f"it is ignored, as a Queue of {BERTH} has the same name"
            state.outbox.append(RecordEvent(theirs, "QueueShadowed", message))
        queue, before = ours or theirs, state.queues.by_name.get(name)
        put_queue(state, name, queue)
        # While this replica stands by, it is another one that counts the usage.
        counted_elsewhere = queue and queue.uid == uid and present and not state.synced
        if queue and (before is None or before.uid != queue.uid or counted_elsewhere):
            state.past_usage.restore(name, read_usage(source) if queue.uid == uid else None)
        self._runtime.flush()
