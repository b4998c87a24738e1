"""The permissions that Berth and its kube-scheduler need, and whether an account has them."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple

from app.dialects.core.storage import STORAGE_KINDS
from app.dialects.schedulers import volcano
from app.dialects.workloads.grouper import Grouper
from app.doctor.api import JsonApi
from app.doctor.findings import CheckResult, some_of
from app.doctor.installation import Installation
from app.kube.client import ApiError
from app.kube.discovery import path_of

_REVIEWS = "/apis/authorization.k8s.io/v1"
_SCCS = "securitycontextconstraints.security.openshift.io"
_READ = "list watch"
_STORAGE = [f"{each.plural}.{each.api.rpartition('/')[0]}".rstrip(".") for each in STORAGE_KINDS]


class _Permission(NamedTuple):
    verbs: str
    resource: str
    """As kubectl writes it: `queues.berth.dev/status`."""
    namespace: str = ""
    name: str = ""


async def check_permissions(api: JsonApi, installed: Installation) -> CheckResult:
    wanted = [*_needs(installed), *await _owners(api, installed)]
    rights = [each._replace(verbs=verb) for each in wanted for verb in each.verbs.split()]
    allowed = await asyncio.gather(*(_may(api, installed.account, each) for each in rights))
    lacking = [right for right, may in zip(rights, allowed, strict=True) if not may]
    who = installed.account or "this kubeconfig's user"
    if not lacking:
        return CheckResult("ok", f"{who} has the {len(rights)} rights that these settings need")
    advice = "helm upgrade restores the chart's roles; extraRules adds to them"
    if not installed.deployment:
        advice = "give it the rules of manifests/templates/rbac.yaml"
    return CheckResult("failed", f"{who} {'; it also '.join(_in_words(lacking))}", advice)


def _in_words(lacking: list[_Permission]) -> Iterator[str]:
    """Name the first few rights, and then every storage kind, with what follows from those."""
    if others := [
        f"{right.verbs} {right.resource}" + (f" in {right.namespace}" if right.namespace else "")
        for right in lacking
        if right.resource not in _STORAGE
    ]:
        yield f"may not {some_of(others)}"
    verbs = {kind: [each.verbs for each in lacking if each.resource == kind] for kind in _STORAGE}
    if storage := [f"{' or '.join(each)} {kind}" for kind, each in verbs.items() if each]:
        yield (
            f"may not {', '.join(storage)}, so Berth evicts for a pod with a PersistentVolumeClaim"
            " only on nodes that kube-scheduler has offered or proposed"
        )


def _needs(installed: Installation) -> Iterator[_Permission]:
    settings = installed.settings
    read = ["namespaces", "nodes", "pods", "queues.berth.dev", "queues.scheduling.run.ai"]
    read += ["poddisruptionbudgets.policy", "resourceslices.resource.k8s.io", "resourcequotas"]
    read += ["devicetaintrules.resource.k8s.io", "reservations.berth.dev"]
    read += ["taspolicies.telemetry.intel.com", "noderesourcetopologies.topology.node.k8s.io"]
    if settings.colocation.enabled:
        read += ["clustercolocationprofiles.config.koordinator.sh"]
        yield from (_Permission("list", f"{each}.metrics.k8s.io") for each in ("nodes", "pods"))
    yield from (_Permission(_READ, each) for each in (*read, *_STORAGE))
    if installed.flag("--status-service"):
        yield _Permission("create", "tokenreviews.authentication.k8s.io")
        yield _Permission("create", "subjectaccessreviews.authorization.k8s.io")
    if not settings.shadow:
        yield from _writes(installed)
        yield from _of_its_flags(installed)


def _writes(installed: Installation) -> Iterator[_Permission]:
    settings = installed.settings
    yield from (_Permission("get patch", "pods"), _Permission("create patch list", "events"))
    yield _Permission("create", "pods/binding")
    for each in (
        "pods",
        "queues.berth.dev",
        "reservations.berth.dev",
        "taspolicies.telemetry.intel.com",
    ):
        yield _Permission("patch", f"{each}/status")
    for part in ("", "/binding", "/status"):
        yield _Permission("patch update", f"resourceclaims.resource.k8s.io{part}")
    for each in ("deviceclasses", "resourceclaims"):
        yield _Permission("get", f"{each}.resource.k8s.io")
    for each in ("provisioningrequests.autoscaling.x-k8s.io", "podtemplates"):
        yield _Permission("create delete list", each)
    optional = {
        _Permission("create", "pods/eviction"): settings.evictions == "enabled",
        _Permission("patch", "nodes"): settings.telemetry.trusted_namespaces,
        _Permission("patch", "nodes/status"): settings.colocation.enabled,
        _Permission("patch", "queues.scheduling.run.ai"): settings.usage_half_life_seconds,
        _Permission("create delete", "configmaps"): settings.sharing,
        _Permission("create delete", "pods", settings.holder_namespace): settings.sharing,
        _Permission("use", _SCCS, settings.holder_namespace, "nonroot-v2"): (
            settings.sharing and installed.is_on_openshift
        ),
    }
    yield from (right for right, is_needed in optional.items() if is_needed)


def _of_its_flags(installed: Installation) -> Iterator[_Permission]:
    """Yield the permissions that the installation's containers and flags need.

    Two of kube-scheduler's stand for the two built-in roles that it is given.
    """
    if installed.container("kube-scheduler"):
        yield from (
            _Permission("list", "replicationcontrollers"),
            _Permission("update", "persistentvolumes"),
        )
    if lease := installed.lease:
        verbs = f"get update {_READ}" if installed.deployment else _READ
        yield _Permission(verbs, "leases.coordination.k8s.io", *lease.split("/"))
        for record in ("run-times", "evictions", "usage", "usage-0"):
            name = f"{installed.settings.scheduler_names[0]}-{record}"
            yield _Permission("get patch", "configmaps", lease.split("/")[0], name)
    if secret := installed.flag("--webhook-secret"):
        hooks = "mutatingwebhookconfigurations.admissionregistration.k8s.io"
        yield _Permission("get update", "secrets", *secret.split("/"))
        yield _Permission("get update", hooks, name=installed.flag("--webhook-name"))


async def _owners(api: JsonApi, installed: Installation) -> list[_Permission]:
    """Return the permissions for those kinds of owners and claims that this cluster serves."""
    kinds = list(Grouper(installed.settings.workload_kinds).kinds)
    paths = await asyncio.gather(*(path_of(api.client, k) for k in kinds), return_exceptions=True)
    rights = []
    for kind, path in zip(kinds, paths, strict=True):
        if isinstance(path, str):
            is_written = kind == volcano.POD_GROUP and not installed.settings.shadow
            verbs = f"{_READ} patch" if is_written else _READ
            rights.append(_Permission(verbs, f"{path.rpartition('/')[2]}.{kind.group}"))
        elif not (isinstance(path, ApiError) and path.status == 404):
            raise path
    return rights


async def _may(api: JsonApi, account: str | None, right: _Permission) -> bool:
    whole, _, part = right.resource.partition("/")
    resource, _, group = whole.partition(".")
    asked = {"verb": right.verbs, "group": group, "resource": resource, "subresource": part}
    asked |= {"namespace": right.namespace, "name": right.name}
    spec: dict[str, object] = {"resourceAttributes": asked}
    if account:
        groups = ["system:authenticated"]
        if account.startswith("system:serviceaccount:"):
            groups += ["system:serviceaccounts", f"system:serviceaccounts:{account.split(':')[2]}"]
        spec |= {"user": account, "groups": groups}
    path = f"{_REVIEWS}/{'' if account else 'self'}subjectaccessreviews"
    return bool((await api.call("POST", path, {"spec": spec}))["status"].get("allowed"))
