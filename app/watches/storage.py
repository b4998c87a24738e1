"""The watches of claims, volumes and the other storage kinds."""

from app.dialects.core.storage import STORAGE_KINDS, StorageKind
from app.dialects.decoding.objects import ApiObject
from app.kube.client import KubeClient
from app.runtime.runtime import Runtime
from app.watches.optional import OptionalKind
from extender.model.volumes import StorageObject


class StorageWatch(OptionalKind[ApiObject, StorageObject]):
    """The watch of one storage kind. There are many such objects, so only records are kept."""

    def __init__(
        self, runtime: Runtime, client: KubeClient, kind: StorageKind, every: "list[StorageWatch]"
    ) -> None:
        super().__init__(runtime, client, [kind.api], kind.plural, kind.decoded_as)
        self._kind, self._every = kind, every
        self._uids: dict[str, str] = {}
        """By name. A list shows an object that was made again before it drops the old one."""

    def put(self, source: ApiObject, error: str) -> None:
        record, uid = self._record_of(source), source.metadata.uid
        if self.objects.get(uid) != record:
            self.objects[uid], self._uids[record.name] = record, uid
            self._scheduler.put_storage(record)
            self._runtime.flush()

    def _record_of(self, source: ApiObject) -> StorageObject:
        return self._kind.read(source)

    def _drop(self, uid: str) -> None:
        record = self.objects.pop(uid, None)
        if record and self._uids.get(record.name) == uid:
            del self._uids[record.name]
            self._scheduler.put_storage(record, present=False)
            self._runtime.flush()

    def _on_list_done(self) -> None:
        is_complete = all(each.first_list_done and not each.is_forbidden for each in self._every)
        self._scheduler.set_storage_complete(is_complete)


def storage_watches(runtime: Runtime, client: KubeClient) -> list[StorageWatch]:
    watches: list[StorageWatch] = []
    watches += [StorageWatch(runtime, client, kind, watches) for kind in STORAGE_KINDS]
    return watches
