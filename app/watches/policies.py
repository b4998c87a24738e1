"""The watches of Queues, Reservations, namespaces, telemetry policies and disruption budgets."""

from app.dialects.core.budgets import read_budget
from app.dialects.core.resource_quotas import read_resource_quota
from app.dialects.decoding.objects import ApiObject, BudgetObject, ResourceQuotaObject, StatusObject
from app.dialects.queue_status import read_usage
from app.dialects.queues import BERTH, KAI, read_queue
from app.dialects.reservations import read_reservation, stored_nodes
from app.dialects.schedulers import tas
from app.kube.client import KubeClient
from app.runtime.runtime import Runtime
from app.watches.optional import OptionalWatch
from extender.model.advance_reservation import StoredNodes
from extender.model.queue import Queue
from extender.scheduler import RecordEvent


class BudgetWatch(OptionalWatch[BudgetObject]):
    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        super().__init__(runtime, client, ["policy/v1"], "poddisruptionbudgets", BudgetObject)

    def _apply(self, source: BudgetObject, error: str, *, present: bool) -> None:
        self._scheduler.put_budget(read_budget(source), present=present)


class ResourceQuotaWatch(OptionalWatch[ResourceQuotaObject]):
    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        super().__init__(runtime, client, ["v1"], "resourcequotas", ResourceQuotaObject)

    def _apply(self, source: ResourceQuotaObject, error: str, *, present: bool) -> None:
        self._scheduler.put_resource_quota(read_resource_quota(source), present=present)


class NamespaceWatch(OptionalWatch[ApiObject]):
    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        super().__init__(runtime, client, ["v1"], "namespaces", ApiObject)
        self._uids: dict[str, str] = {}
        """By name. A list shows a namespace that was made again before it drops the old one."""

    def _apply(self, source: ApiObject, error: str, *, present: bool) -> None:
        name, uid = source.metadata.name, source.metadata.uid
        if present:
            self._uids[name] = uid
            self._scheduler.put_namespace(name, source.metadata.labels)
        elif self._uids.get(name) == uid:
            del self._uids[name]
            self._scheduler.put_namespace(name, None)
        self._runtime.flush()


class PolicyWatch(OptionalWatch[StatusObject]):
    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        super().__init__(runtime, client, [tas.API], "taspolicies", StatusObject)

    def _apply(self, source: StatusObject, error: str, *, present: bool) -> None:
        policy = tas.read_policy(source, self._runtime.settings.telemetry, error)
        if present:
            self._scheduler.put_policy(policy, tas.emptied_nodes(source))
        elif (known := self._scheduler.telemetry.policy(policy.key)) and known.uid == policy.uid:
            self._scheduler.remove_policy(policy.key)
        self._runtime.flush()


class ReservationWatch(OptionalWatch[StatusObject]):
    def __init__(self, runtime: Runtime, client: KubeClient) -> None:
        super().__init__(runtime, client, [BERTH], "reservations", StatusObject)

    def _apply(self, source: StatusObject, error: str, *, present: bool) -> None:
        name, now = source.metadata.name, self._runtime.now()
        if present:
            reservation = read_reservation(source, error)
            self._scheduler.put_reservation(name, reservation, stored_nodes(source), now)
        elif all(each.metadata.name != name for each in self.objects.values()):
            self._scheduler.put_reservation(name, None, StoredNodes(), now)
        self._runtime.flush()


class QueueWatch(OptionalWatch[StatusObject]):
    """The watch of Berth's Queues or of KAI's. Of two with one name, Berth's is used."""

    def __init__(
        self, runtime: Runtime, client: KubeClient, api: str, queues: dict[tuple[str, str], Queue]
    ) -> None:
        """`queues` has both kinds, by API and name, and is shared by their two watches."""
        super().__init__(runtime, client, [api], "queues", StatusObject)
        self._api, self._queues = api, queues

    def _apply(self, source: StatusObject, error: str, *, present: bool) -> None:
        scheduler, name, uid = self._scheduler, source.metadata.name, source.metadata.uid
        old = self._queues.get((self._api, name))
        if present:
            self._queues[self._api, name] = read_queue(self._api, source, error)
        elif old and old.uid == uid:
            del self._queues[self._api, name]
        berth_queue, kai_queue = (self._queues.get((api, name)) for api in (BERTH, KAI))
        if berth_queue and kai_queue and old is None:
            message = f"it is ignored, as a Queue of {BERTH} has the same name"
            scheduler.record_event(RecordEvent(kai_queue, "QueueShadowed", message))
        queue, before = berth_queue or kai_queue, scheduler.queues.by_name.get(name)
        scheduler.put_queue(name, queue)
        if (queue is None) != (before is None):
            self._runtime.grouping.follow_queue(name)
        # While this replica stands by, it is another one that counts the usage.
        counted_elsewhere = queue and queue.uid == uid and present and not scheduler.synced
        if queue and (before is None or before.uid != queue.uid or counted_elsewhere):
            scheduler.put_past_usage(name, read_usage(source) if queue.uid == uid else None)
        self._runtime.flush()
