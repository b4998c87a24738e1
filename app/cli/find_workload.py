"""Find the objects that a user means by a job's name, with that user's own rights."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from app.dialects import names
from app.dialects.decoding.values import Json, entries, is_true, mapping, text
from app.dialects.workloads.catalog import GroupKind
from app.dialects.workloads.conventions import GANG_NAME_KEYS
from app.dialects.workloads.jobs import MAX_OWNERS, SCHEDULES
from app.dialects.workloads.kind_names import GANG, POD, full_kind, matches_kind
from app.dialects.workloads.kinds import kind_readers
from app.doctor.api import JsonApi
from app.errors import UserError
from app.kube.client import ApiError
from app.kube.discovery import path_of

_FORBIDDEN, _NOT_FOUND = 403, 404
_POD_KIND = GroupKind("", "Pod")


class Found(NamedTuple):
    """An object, and the path at which it is patched."""

    path: str
    item: Json

    @property
    def title(self) -> str:
        return f"{text(self.item, 'kind').lower()}/{text(self.item, 'metadata.name')}"


class WorkloadFinder:
    """Looks in one namespace."""

    def __init__(self, api: JsonApi, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._kinds = kind_readers(())
        self._pods = f"/api/v1/namespaces/{quote(namespace, safe='')}/pods"
        self._refusals: list[str] = []
        self._paths: dict[GroupKind, str | None] = {_POD_KIND: self._pods}

    async def find(self, kind: str, name: str) -> list[Found]:
        """Return the topmost workload of what is named, or the pods of a gang that has none."""
        kind, self._refusals = full_kind(kind), []
        found = [each for one in self._meant(kind) if (each := await self._get(one, name))]
        if not found and kind in ("", *GANG):
            found = await self._members(name)
        tops = {each.path: each for each in [await self._topmost(each) for each in found]}
        if not tops:
            causes = "".join(f"; {each}" for each in self._refusals[:1])
            raise UserError(
                f"found no {kind or 'job'} {name} in the namespace {self._namespace}{causes}"
            )
        if len(tops) > 1 and all(text(each.item, "metadata.name") == name for each in found):
            raise UserError(
                f"{name} may be {' or '.join(sorted(e.title for e in tops.values()))}; name one"
            )
        return list(tops.values())

    async def pods_of(self, job: Found) -> list[Json]:
        """Return the workload's pods that have not ended, as far as the user may see them."""
        if job.item["kind"] == "Pod":
            return [job.item]
        owned, tops = [], dict[str, str]()
        for pod in await self._live_pods():
            if (owner := text(_owner_of(pod), "uid")) and owner not in tops:
                tops[owner] = (await self._topmost(self._as_found(pod), up_to=job.path)).path
            owned += [pod] if tops.get(owner) == job.path else []
        return owned

    async def paused_revisions_of(self, job: Found) -> list[str]:
        """Return the paths of a Deployment's ReplicaSets from which a rollback would pause it."""
        if job.item["kind"] != "Deployment":
            return []
        path = f"/apis/apps/v1/namespaces/{quote(self._namespace, safe='')}/replicasets"
        return [
            f"{path}/{text(each, 'metadata.name')}"
            async for each in self._api.each(path)
            if text(_owner_of(each), "uid") == text(job.item, "metadata.uid")
            and is_true(mapping(each, "metadata.annotations").get(names.PAUSED))
        ]

    def _meant(self, kind: str) -> Iterator[GroupKind]:
        if kind not in GANG and kind not in POD:
            if not (known := [each for each in self._kinds if matches_kind(each, kind)]):
                name, _, group = kind.partition(".")
                if not group:
                    raise UserError(
                        f"{kind} is no kind of workload; name another as KIND.GROUP/NAME"
                    )
                known = [GroupKind(group, name)]
            yield from known
        if kind in ("", *POD):
            yield _POD_KIND

    async def _get(self, kind: GroupKind, name: str) -> Found | None:
        if kind not in self._paths:
            self._paths[kind] = await self._collection_of(kind)
        if (collection := self._paths[kind]) is None:
            return None
        try:
            item = await self._api.find(path := f"{collection}/{quote(name, safe='')}")
        except ApiError as error:
            if error.status != _FORBIDDEN:
                raise
            self._refusals.append(str(error))
            return None
        return Found(path, item) if item else None

    async def _collection_of(self, kind: GroupKind) -> str | None:
        try:
            root, _, plural = (await path_of(self._api.client, kind)).rpartition("/")
        except ApiError as error:
            if error.status != _NOT_FOUND:
                raise
            return None
        return f"{root}/namespaces/{quote(self._namespace, safe='')}/{plural}"

    async def _topmost(self, found: Found, up_to: str = "") -> Found:
        """Follow the owners that Berth reads. A CronJob's Job is a job of its own."""
        for _ in range(MAX_OWNERS):
            owner = _owner_of(found.item)
            kind = GroupKind.of(text(owner, "apiVersion"), text(owner, "kind"))
            is_known = kind in self._kinds or kind == _POD_KIND
            if found.path == up_to or not is_known or (kind in SCHEDULES and not up_to):
                break
            if (above := await self._get(kind, text(owner, "name"))) is None:
                break
            found = above
        return found

    async def _members(self, gang: str) -> list[Found]:
        return [
            self._as_found(pod)
            for pod in await self._live_pods()
            for keyed in [mapping(pod, "metadata.labels") | mapping(pod, "metadata.annotations")]
            if any(keyed.get(key) == gang for key in GANG_NAME_KEYS)
        ]

    async def _live_pods(self) -> list[Json]:
        live = "status.phase!=Succeeded,status.phase!=Failed"
        try:
            return [pod async for pod in self._api.each(self._pods, fieldSelector=live)]
        except ApiError as error:
            if error.status != _FORBIDDEN:
                raise
            self._refusals.append(str(error))
            return []

    def _as_found(self, pod: Json) -> Found:
        return Found(f"{self._pods}/{text(pod, 'metadata.name')}", pod | {"kind": "Pod"})


def is_kind(word: str) -> bool:
    """Say whether a word is a kind, as in kubectl's `job train`."""
    kind = full_kind(word)
    return kind in (*POD, *GANG) or any(matches_kind(each, kind) for each in kind_readers(()))


def _owner_of(item: Json) -> Json:
    owners = entries(item, "metadata.ownerReferences")
    return next((each for each in owners if each.get("controller")), owners[0] if owners else {})
