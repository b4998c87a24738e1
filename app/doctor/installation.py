"""Find what the chart has installed."""

from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from app.doctor.api import Json, JsonApi, key_of, poll
from app.errors import UserError
from app.files import parse_documents
from app.kube.lease import host_of, leases_in
from app.settings import Settings
from app.settings.loading import parse_settings

OURS = {"labelSelector": "app.kubernetes.io/name=berth"}

_RENEWAL_SECONDS = 4
"""How long to wait for a Lease's renewal: twice kube-scheduler's default retryPeriod."""


@dataclass(frozen=True)
class Installation:
    """A Berth as the chart installed it, or as the flags of `berth doctor` describe it."""

    settings: Settings
    namespace: str
    """The namespace of the Lease, and of the pods if the chart made them."""
    deployment: Json | None = None
    account: str | None = None
    """Berth's user name at the API server, or None for whoever runs the command."""
    lease: str | None = None

    @property
    def is_on_openshift(self) -> bool:
        pod = self.deployment["spec"]["template"]["metadata"] if self.deployment else {}
        return "openshift.io/required-scc" in pod.get("annotations", {})

    def container(self, name: str) -> Json:
        pod = self.deployment["spec"]["template"]["spec"] if self.deployment else {}
        return next((each for each in pod.get("containers", ()) if each["name"] == name), {})

    def flag(self, name: str) -> str:
        given = (each.partition("=") for each in self.container("berth").get("args", ()))
        return next((value for flag, _, value in given if flag == name), "")


async def deployments(api: JsonApi) -> list[Json]:
    found = [each async for each in api.each("/apis/apps/v1/deployments", **OURS)]
    return [each for each in found if "deletionTimestamp" not in each["metadata"]]


async def find_installation(api: JsonApi, namespace: str | None) -> Installation | None:
    every = await deployments(api)
    found = [each for each in every if namespace in (None, each["metadata"]["namespace"])]
    if every and not found:
        raise UserError(f"there is no Berth in {namespace}, but there is {key_of(every[0])}")
    if len(found) > 1:
        names = ", ".join(map(key_of, found))
        raise UserError(f"there are several Berths ({names}); choose one with --namespace")
    if not found:
        return None
    home, name = (found[0]["metadata"][key] for key in ("namespace", "name"))
    source = f"berth.yaml in the ConfigMap {home}/{name}"
    stored = await api.find(f"/api/v1/namespaces/{home}/configmaps/{name}") or {}
    if "berth.yaml" not in stored.get("data", {}):
        raise UserError(f"there is no {source}; helm upgrade restores it")
    documents = parse_documents(Path(source), stored["data"]["berth.yaml"])
    account = found[0]["spec"]["template"]["spec"]["serviceAccountName"]
    settings = parse_settings(documents[0] if documents else {}, source)
    installed = Installation(settings, home, found[0], f"system:serviceaccount:{home}:{account}")
    return replace(installed, lease=installed.flag("--follow-lease"))


def lease_path(key: str) -> str:
    namespace, name = key.split("/")
    return f"{leases_in(namespace)}/{quote(name, safe='')}"


async def renewer_of(api: JsonApi, lease: str) -> str:
    """Return the host that renews a Lease, or "". This waits for a change, as clocks may differ."""
    path = lease_path(lease)
    first = await api.find(path)

    async def renewer() -> str:
        spec = (await api.find(path) or {}).get("spec", {})
        is_renewed = first and spec != first.get("spec", {})
        return host_of(spec.get("holderIdentity", "")) if is_renewed else ""

    return (await poll(renewer, _RENEWAL_SECONDS) if first else None) or ""
