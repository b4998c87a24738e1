"""The annotation `berth.dev/user`, which says who created an object, and which nobody can set.

What a controller makes for a workload gets none, so its pods count for whoever created the topmost
one. Anyone else's object gets their own name, even if it gives a colleague's workload as its owner.
"""

import msgspec

from app.dialects import names
from app.dialects.decoding.values import Json, entries, mapping, text
from app.dialects.workloads.catalog import GroupKind
from app.runtime.runtime import Runtime
from extender.model.pod import DEFAULT_SCHEDULER

_CONTROLLER_MANAGER, _ADMINISTRATORS = "system:kube-controller-manager", "system:masters"
_SERVICE_ACCOUNT = "system:serviceaccount:"
_POD_UID = "authentication.kubernetes.io/pod-uid"
"""The key under which the API server names the pod that a token was issued for."""
_TEMPLATES_ELSEWHERE = ("argoproj.io", "trainer.kubeflow.org")
"""API groups whose workloads need not show which scheduler their pods will have."""


def record_user(runtime: Runtime, review: Json, manifest: Json) -> list[str]:
    """Set the annotation as an object is created or handed to Berth, and then keep it.

    Return any warning.
    """
    said = mapping(manifest, "metadata.annotations").get(names.USER)
    old = review.get("oldObject") or {}
    user = mapping(old, "metadata.annotations").get(names.USER)
    if user is None and not (old and _may_be_ours(runtime, old)):
        user = _creator(runtime, review, manifest) if _may_be_ours(runtime, manifest) else None
    if user == said:
        return []
    metadata = manifest.setdefault("metadata", {})
    others = {k: v for k, v in mapping(metadata, "annotations").items() if k != names.USER}
    metadata["annotations"] = others | ({names.USER: user} if user else {})
    if said is None or _is_a_controllers(runtime, review, manifest):
        return []
    return [f"only Berth writes {names.USER}, so it is {user or 'left out'}"]


def _may_be_ours(runtime: Runtime, manifest: Json) -> bool:
    """Say whether an object has one of Berth's keys, or may come to Berth in any other way."""
    settings, written = runtime.settings, msgspec.json.encode(manifest).decode()
    signs = (names.PREFIX, *(f'"{each}"' for each in settings.scheduler_names))
    if any(each in written.replace(names.USER, "") for each in signs):
        return True
    is_rerouted = settings.colocation.enabled or settings.telemetry.adopt_pods
    return text(manifest, "kind") != "Pod" and (
        is_rerouted
        or DEFAULT_SCHEDULER in settings.scheduler_names
        or text(manifest, "apiVersion").startswith(_TEMPLATES_ELSEWHERE)
    )


def _creator(runtime: Runtime, review: Json, manifest: Json) -> str | None:
    if _is_a_controllers(runtime, review, manifest):
        return None
    # What a pod creates, as a Spark driver does its executors, is its user's.
    pods, uids = runtime.scheduler.pods.by_uid, mapping(review, "userInfo.extra").get(_POD_UID)
    users = (pods[uid].traits.user for uid in uids or () if uid in pods)
    return next(filter(None, users), None) or text(review, "userInfo.username") or None


def _is_a_controllers(runtime: Runtime, review: Json, manifest: Json) -> bool:
    """Say whether the object has an owner that Berth reads, and comes from a controller.

    That is Kubernetes' own, a service account of another namespace, or an administrator, who could
    act as anyone anyway.
    """
    name, groups = text(review, "userInfo.username"), entries(review, "userInfo.groups")
    is_tenants = name.startswith(f"{_SERVICE_ACCOUNT}{text(review, 'namespace')}:")
    is_operator = name.startswith(_SERVICE_ACCOUNT) and not is_tenants
    if not (is_operator or name == _CONTROLLER_MANAGER or _ADMINISTRATORS in groups):
        return False
    owners = entries(manifest, "metadata.ownerReferences")
    kinds = (GroupKind.of(text(each, "apiVersion"), text(each, "kind")) for each in owners)
    # LeaderWorkerSet makes a leader pod the owner of its workers.
    return any(
        each in runtime.reader.grouper.workload_kinds or each.name == "Pod" for each in kinds
    )
