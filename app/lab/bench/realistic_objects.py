"""Objects as the API server of a busy cluster holds them, with all that Berth has to skip."""

import time
import uuid
from typing import NamedTuple

import msgspec

from app.dialects import names
from app.dialects.decoding.times import timestamp, unix_time
from app.lab.bench.constraints import Constraint
from app.lab.builders import ZONE
from app.lab.control_plane.api_client import Json

_WEEK_SECONDS = 7 * 86400
CREATED = timestamp(time.time() - _WEEK_SECONDS)

_APIS = {"Job": "batch/v1"}
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")
_BLANKS = _NAME, _UID, _NODE, _DEVICES, _CLAIM, _STARTED = tuple(
    f"@{each}@" for each in ("name", "uid", "node", "gpus", "claim", "start")
)


def uid_of(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


class RealisticWorkload(NamedTuple):
    kind: str
    """ReplicaSet, which has a Deployment, or DaemonSet, StatefulSet or Job."""
    namespace: str
    name: str
    millicores: int
    mebibytes: int
    gpus: int = 0
    labels: tuple[tuple[str, str], ...] = ()
    constraint: Constraint = Constraint.NONE

    def owners(self) -> list[Json]:
        """Return the one that its pods name, and then any above that."""
        own = self._owner(self.kind)
        if self.kind != "ReplicaSet":
            return [own]
        own["metadata"]["ownerReferences"] = [self._reference("Deployment")]
        return [own, self._owner("Deployment")]

    def pod(self, *, bound: bool) -> Json:
        """Return a pod's template, whose blanks `stamped` fills in."""
        metadata, spec = self._template()["metadata"], self._template()["spec"]
        metadata |= {"generateName": f"{self.name}-", "ownerReferences": [self._reference()]}
        status = _running(spec) if bound else {"phase": "Pending", "qosClass": "Burstable"}
        metadata["managedFields"] = [
            _managed("kube-controller-manager", {"metadata": metadata, "spec": spec}),
            *([_managed("kubelet", {"status": status})] if bound else []),
        ]
        metadata |= identity(_NAME, _UID) | {"namespace": self.namespace}
        if bound:
            spec["nodeName"] = _NODE
            metadata["annotations"] |= {names.GPUS: _DEVICES} if self.gpus else {}
        parts = {"metadata": metadata, "spec": spec, "status": status}
        return {"kind": "Pod", "apiVersion": "v1", **parts}

    def _reference(self, kind: str = "") -> Json:
        kind = kind or self.kind
        names = {"name": self.name, "uid": uid_of(f"{kind}/{self.name}")}
        return {"apiVersion": _APIS.get(kind, "apps/v1"), "kind": kind, "controller": True, **names}

    def _owner(self, kind: str) -> Json:
        reference = self._reference(kind)
        spec = {"selector": {"matchLabels": {"app": self.name}}, "template": self._template()}
        metadata = identity(self.name, reference["uid"]) | {"namespace": self.namespace}
        head = {"kind": kind, "apiVersion": reference["apiVersion"]}
        return head | {"metadata": metadata, "spec": spec}

    def _template(self) -> Json:
        labels = {"app": self.name, "team": self.namespace, "pod-template-hash": "7d4b9c8f6d"}
        annotations = {"prometheus.io/scrape": "true", "checksum/config": uid_of(self.name)}
        gpus = {names.GPU_RESOURCE: str(self.gpus)} if self.gpus else {}
        spec = {
            "containers": [
                _container(self.name, "main", self.millicores, self.mebibytes, gpus),
                _container("mesh", "proxy", 50, 64, {}),
            ],
            "volumes": [{"name": "config", "configMap": {"name": self.name, "defaultMode": 420}}],
            "tolerations": [
                {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
                for key in ("not-ready", "unreachable")
            ],
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "schedulerName": "berth" if self.gpus else "default-scheduler",
            "serviceAccountName": self.name,
            "priority": 0,
        }
        spec |= self.constraint.pod_fields(self.name, _CLAIM)
        metadata = {"labels": labels | dict(self.labels), "annotations": annotations}
        return {"metadata": metadata, "spec": spec}


def stamped(pod: bytes, name: str, node: str = "", devices: str = "", claim: str = "") -> bytes:
    """Fill in a pod's template. Starts are spread over a week, so that pods differ as victims."""
    uid = uid_of(name)
    started = timestamp(unix_time(CREATED) + int(uid[:8], 16) % _WEEK_SECONDS)
    for blank, value in zip(_BLANKS, (name, uid, node, devices, claim, started), strict=True):
        pod = pod.replace(blank.encode(), value.encode())
    return pod


def realistic_node(node: Json) -> Json:
    """Add what a kubelet and a cloud would."""
    metadata, status = node["metadata"], node["status"]
    metadata |= identity(metadata["name"], uid_of(metadata["name"]))
    metadata["labels"] |= {
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        ZONE: zone_of(metadata["name"]),
    }
    status["conditions"] = [
        *(_condition(each, "False") for each in _PRESSURES),
        _condition("Ready"),
    ]
    status["images"] = [
        {"names": [_digest(f"image-{number}")], "sizeBytes": 10**8} for number in range(25)
    ]
    metadata["managedFields"] = [_managed("kubelet", {"metadata": metadata, "status": status})]
    return node


def zone_of(node: str) -> str:
    return f"zone-{int(uid_of(node)[0], 16) % 3}"


def realistic_storage(item: Json) -> Json:
    """Add what the API server and the controllers would to a storage object."""
    metadata = item["metadata"]
    metadata |= identity(metadata["name"], uid_of(f"{item['kind']}/{metadata['name']}"))
    if item["kind"] in ("PersistentVolume", "PersistentVolumeClaim"):
        item["status"] = {"phase": "Bound"}
    metadata["managedFields"] = [_managed("kube-controller-manager", {"spec": item["spec"]})]
    return item


def identity(name: str, uid: str) -> Json:
    return {"name": name, "uid": uid, "creationTimestamp": CREATED}


def _container(image: str, name: str, millicores: int, mebibytes: int, gpus: Json) -> Json:
    requests = {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi", **gpus}
    return {
        "name": name,
        "image": f"registry.example/{image}:1.4.2",
        "ports": [{"name": name, "containerPort": 8000 + len(name), "protocol": "TCP"}],
        "env": [{"name": key, "value": f"{image}-{name}"} for key in ("SERVICE", "CONFIG", "LOGS")],
        "resources": {"requests": requests, "limits": {"memory": requests["memory"], **gpus}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/config", "readOnly": True}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": name}, "periodSeconds": 10},
    }


def _running(spec: Json) -> Json:
    statuses = [
        {
            "name": each["name"],
            "state": {"running": {"startedAt": CREATED}},
            "ready": True,
            "restartCount": 0,
            "image": each["image"],
            "imageID": _digest(each["name"]),
            "containerID": f"containerd://{_UID}",
            "allocatedResources": each["resources"]["requests"],
            "resources": each["resources"],
        }
        for each in spec["containers"]
    ]
    return {
        "phase": "Running",
        "conditions": [_condition(each) for each in (*_CONDITIONS, "PodScheduled")],
        "hostIP": "192.0.2.1",
        "podIP": "198.51.100.1",
        "startTime": _STARTED,
        "containerStatuses": statuses,
        "qosClass": "Burstable",
    }


def _condition(kind: str, status: str = "True") -> Json:
    return {"type": kind, "status": status, "lastTransitionTime": CREATED}


def _digest(image: str) -> str:
    return f"registry.example/{image}@sha256:{uid_of(image).replace('-', '') * 2}"


def _managed(manager: str, fields: Json) -> Json:
    entry = {"manager": manager, "operation": "Update", "apiVersion": "v1", "time": CREATED}
    return entry | {"fieldsType": "FieldsV1", "fieldsV1": _field_set(fields)}


def _field_set(value: object) -> Json:
    if isinstance(value, dict):
        return {f"f:{key}": _field_set(each) for key, each in value.items()}
    keyed = {
        f"k:{msgspec.json.encode({key: each[key]}).decode()}": _field_set(each)
        for each in (value if isinstance(value, list) else ())
        for key in ("name", "type")
        if key in each and "containerID" not in each
    }
    return dict(keyed)
