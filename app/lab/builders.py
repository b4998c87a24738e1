"""Manifests of made-up storage objects and of rules between pods, for the lab and the tests."""

from app.dialects.decoding.objects import REQUIRED_TERMS
from app.dialects.decoding.values import Json

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
DRIVER = "disk.example.com"
NO_PROVISIONER = "kubernetes.io/no-provisioner"

_STORAGE = "storage.k8s.io/v1"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def affinity_term(level: str, labels: dict[str, str], **fields: object) -> Json:
    return {"topologyKey": level, "labelSelector": {"matchLabels": labels}, **fields}


def near(*terms: Json, weight: int = 0) -> Json:
    """Return a pod's `affinity` for the pods of these terms. With a weight it is only preferred."""
    return {"podAffinity": _terms(terms, weight)}


def apart(*terms: Json, weight: int = 0) -> Json:
    """Return a pod's `affinity` against the pods of these terms."""
    return {"podAntiAffinity": _terms(terms, weight)}


def _terms(terms: tuple[Json, ...], weight: int) -> Json:
    if weight:
        return {_PREFERRED: [{"weight": weight, "podAffinityTerm": each} for each in terms]}
    return {REQUIRED_TERMS: list(terms)}


def spread_constraint(level: str, labels: dict[str, str], **fields: object) -> Json:
    """Return an entry of `topologySpreadConstraints`: a hard one, with a skew of 1."""
    defaults = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return affinity_term(level, labels, **(defaults | fields))


def claim_volumes(*claims: str) -> list[Json]:
    """Return a pod's `volumes` for these claims."""
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]


def claim_manifest(
    name: str,
    storage_class: str = "",
    *,
    size: str = "1Gi",
    mode: str = "ReadWriteOnce",
    namespace: str = "default",
    **spec: object,
) -> Json:
    """Return a PersistentVolumeClaim that is not bound."""
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "storageClassName": storage_class,
            "accessModes": [mode],
            "resources": {"requests": {"storage": size}},
            **spec,
        },
    }


def volume_manifest(
    name: str,
    storage_class: str = "",
    *,
    within: tuple[str, str] | None = None,
    size: str = "1Gi",
    mode: str = "ReadWriteOnce",
    labels: dict[str, str] | None = None,
    **spec: object,
) -> Json:
    """Return a free PersistentVolume. `within` is a label, with the value that can reach it."""
    if within:
        term = {"matchExpressions": [{"key": within[0], "operator": "In", "values": [within[1]]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {
            "storageClassName": storage_class,
            "accessModes": [mode],
            "capacity": {"storage": size},
            "csi": {"driver": DRIVER, "volumeHandle": name},
            **spec,
        },
    }


def bound_claim(
    name: str,
    within: tuple[str, str] | None = None,
    *,
    mode: str = "ReadWriteOnce",
    namespace: str = "default",
    labels: dict[str, str] | None = None,
) -> tuple[Json, Json]:
    """Return a volume and a claim of one name, as the volume controller leaves them once bound."""
    reference = {"namespace": namespace, "name": name}
    volume = volume_manifest(name, within=within, mode=mode, labels=labels, claimRef=reference)
    claim = claim_manifest(name, mode=mode, namespace=namespace, volumeName=name)
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return volume, claim


def storage_class_manifest(
    name: str, provisioner: str = DRIVER, *, zones: tuple[str, ...] = (), waits: bool = True
) -> Json:
    """Return a StorageClass, whose claims wait for their first consumer unless told otherwise."""
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}]
    return {
        "apiVersion": _STORAGE,
        "kind": "StorageClass",
        "metadata": {"name": name},
        "provisioner": provisioner,
        "volumeBindingMode": "WaitForFirstConsumer" if waits else "Immediate",
        **({"allowedTopologies": allowed} if zones else {}),
    }


def csi_driver_manifest(*, publishes_capacity: bool) -> Json:
    return {
        "apiVersion": _STORAGE,
        "kind": "CSIDriver",
        "metadata": {"name": DRIVER},
        "spec": {"storageCapacity": publishes_capacity},
    }


def csi_node_manifest(node: str, attach_limit: int) -> Json:
    driver = {"name": DRIVER, "nodeID": node, "topologyKeys": [ZONE]}
    return {
        "apiVersion": _STORAGE,
        "kind": "CSINode",
        "metadata": {"name": node},
        "spec": {"drivers": [driver | {"allocatable": {"count": attach_limit}}]},
    }


def capacity_manifest(storage_class: str, within: tuple[str, str], size: str) -> Json:
    return {
        "apiVersion": _STORAGE,
        "kind": "CSIStorageCapacity",
        "metadata": {"name": f"{storage_class}-{within[1]}", "namespace": "default"},
        "storageClassName": storage_class,
        "nodeTopology": {"matchLabels": dict([within])},
        "capacity": size,
    }


def attachment_manifest(volume: str, node: str) -> Json:
    return {
        "apiVersion": _STORAGE,
        "kind": "VolumeAttachment",
        "metadata": {"name": f"{volume}-{node}"},
        "spec": {"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume}},
    }
