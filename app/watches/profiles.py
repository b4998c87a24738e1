"""The watches of ClusterColocationProfiles, and of the priority classes that they name."""

from typing import Any, TypeVar

from app.dialects.decoding.objects import ApiObject, PriorityClassObject, ProfileObject
from app.dialects.schedulers.koordinator_profiles import API
from app.kube.client import KubeClient
from app.runtime.runtime import Runtime
from app.watches.optional import OptionalWatch

_Object = TypeVar("_Object", bound=ApiObject)


class _Mirror(OptionalWatch[_Object]):
    """A watch that keeps each object by name, with what could not be read of it."""

    def __init__(
        self,
        runtime: Runtime,
        client: KubeClient,
        resource: str,
        kind: type[_Object],
        kept: dict[str, tuple[_Object, str]],
    ) -> None:
        api, _, plural = resource.rpartition("/")
        super().__init__(runtime, client, [api], plural, kind)
        self._kept = kept

    def _apply(self, source: _Object, error: str, *, present: bool) -> None:
        name = source.metadata.name
        if present:
            self._kept[name] = (source, error)
        elif name in self._kept and self._kept[name][0].metadata.uid == source.metadata.uid:
            del self._kept[name]


def profile_watches(runtime: Runtime, client: KubeClient) -> list[OptionalWatch[Any]]:
    own = runtime.profiles
    return [
        _Mirror(runtime, client, f"{API}/clustercolocationprofiles", ProfileObject, own.by_name),
        _Mirror(
            runtime,
            client,
            "scheduling.k8s.io/v1/priorityclasses",
            PriorityClassObject,
            own.classes,
        ),
    ]
