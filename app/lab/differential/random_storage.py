"""Random storage objects for one cluster, in the states that its controllers would leave."""

from collections.abc import Sequence

from app.dialects.decoding.values import Json
from app.lab.builders import (
    DRIVER,
    HOST,
    NO_PROVISIONER,
    ZONE,
    attachment_manifest,
    bound_claim,
    capacity_manifest,
    claim_manifest,
    csi_driver_manifest,
    csi_node_manifest,
    storage_class_manifest,
    volume_manifest,
)
from app.lab.differential.choices import BETA_ZONE, DOMAINS, NODES, RACK, REGION, Choices
from app.lab.differential.loading import TERMINATING, UID_WHEN_CREATED
from extender.model.volumes import ONE_POD

_STATIC, _DYNAMIC, _MIXED, _IMMEDIATE = "static", "dynamic", "mixed", "immediate"
"""The classes. `_MIXED` has both a provisioner and free volumes."""
_ONE_NODE, _MANY_NODES = "ReadWriteOnce", "ReadWriteMany"
_VOLUME_LABELS = {"speed": ("fast", "slow")}
_OTHER_DRIVERS = ("files.example.com", "ebs.csi.aws.com", "csi.vsphere.vmware.com")
_FREE_VOLUMES = 24


class RandomStorage:
    """The storage objects so far. A claim is added whenever a pod is given a new one."""

    def __init__(self, choices: Choices, *, with_attachments: bool) -> None:
        self.objects: list[Json] = []
        self._choices, self._with_attachments = choices, with_attachments
        self._claims: list[Json] = []
        self._add_classes()
        self._add_csi_nodes()
        # kube-scheduler chooses at random among volumes of one size, so no two have the same.
        for size in choices.sample(range(1, 2 * _FREE_VOLUMES), _FREE_VOLUMES):
            self._add_free_volume(f"{size}Gi")

    def give_volumes(self, pod: Json) -> None:
        """Give a pod a few claims, of its own or shared with other pods."""
        count = self._choices.choice((1, 1, 1, 2, 2, 3))
        volumes = [self._pod_volume(pod, f"data-{number}") for number in range(count)]
        by_claim = {str(each.get("persistentVolumeClaim", each)): each for each in volumes}
        pod["spec"]["volumes"] = list(by_claim.values())

    def _pod_volume(self, pod: Json, name: str) -> Json:
        choices, namespace = self._choices, pod["metadata"]["namespace"]
        node = pod["spec"].get("nodeName", "")
        existing = [each for each in self._claims if each["metadata"]["namespace"] == namespace]
        if existing and choices.chance(0.2 if node else 0.3):
            claim_name = choices.choice(existing)["metadata"]["name"]
            return {"name": name, "persistentVolumeClaim": {"claimName": claim_name}}
        claim_name = f"{pod['metadata']['name']}-{name}"
        if node or choices.chance(0.3):
            claim = self._bound_claim(claim_name, namespace, node)
        else:
            claim = self._unbound_claim(claim_name, namespace)
        is_missing = choices.chance(0.02)
        if not is_missing:
            self.objects.append(claim)
        if choices.chance(0.2):
            return {"name": name, "ephemeral": self._ephemeral_source(pod, claim)}
        if choices.chance(0.06):
            self._make_unusable(claim)
        # A running pod's claim is bound, and may later be a probe's too.
        if node:
            self._claims.append(claim)
        return {"name": name, "persistentVolumeClaim": {"claimName": claim_name}}

    def _ephemeral_source(self, pod: Json, claim: Json) -> Json:
        """Make a pod the owner of a claim. A probe may find that another pod has its claim."""
        is_own = "nodeName" in pod["spec"] or self._choices.chance(0.92)
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"]}
        owner["uid"] = UID_WHEN_CREATED if is_own else "an-earlier-pod"
        claim["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        spec = {key: value for key, value in claim["spec"].items() if key != "volumeName"}
        return {"volumeClaimTemplate": {"spec": spec}}

    def _make_unusable(self, claim: Json) -> None:
        choices, metadata, spec = self._choices, claim["metadata"], claim["spec"]
        if choices.chance(0.25):
            metadata |= TERMINATING
        elif "volumeName" not in spec:
            spec["storageClassName"] = choices.choice((_IMMEDIATE, "deleted", ""))
        elif choices.chance(0.3):
            claim["status"] = {"phase": "Lost"}
        elif choices.chance(0.5):
            spec["volumeName"] = "deleted"
        else:
            del metadata["annotations"], claim["status"]

    def _bound_claim(self, name: str, namespace: str, node: str) -> Json:
        choices = self._choices
        mode = choices.choice((_ONE_NODE, _ONE_NODE, _MANY_NODES, _MANY_NODES, ONE_POD))
        volume, claim = bound_claim(name, mode=mode, namespace=namespace, labels=self._zones())
        volume["status"] = claim["status"] = {"phase": "Bound"}
        volume["spec"] |= choices.optional(
            0.35, {"nodeAffinity": {"required": choices.node_selector()}}
        )
        if choices.chance(0.35):
            del volume["spec"]["csi"]
            volume["spec"] |= self._other_source(name)
        self.objects.append(volume)
        if choices.chance(0.5 if node else 0.2):
            attachment = attachment_manifest(name, node or choices.choice(NODES))
            attachment["spec"]["attacher"] = self._driver_of(volume)
            self.objects += [attachment] if self._with_attachments else []
        return claim

    def _other_source(self, name: str) -> Json:
        sources: Sequence[Json] = (
            {"csi": {"driver": _OTHER_DRIVERS[0], "volumeHandle": name}},
            {"csi": {"driver": DRIVER, "volumeHandle": "one-disk-with-several-names"}},
            {"awsElasticBlockStore": {"volumeID": f"vol-{name}"}},
            {"vsphereVolume": {"volumePath": name}},
            {"nfs": {"server": "files.example.com", "path": f"/{name}"}},
        )
        return self._choices.choice(sources)

    @staticmethod
    def _driver_of(volume: Json) -> str:
        spec = volume["spec"]
        in_tree = _OTHER_DRIVERS[1 if "awsElasticBlockStore" in spec else 2]
        return str(spec["csi"]["driver"]) if "csi" in spec else in_tree

    def _zones(self) -> dict[str, str]:
        choices = self._choices
        values = {ZONE: DOMAINS[ZONE], BETA_ZONE: DOMAINS[ZONE], REGION: DOMAINS[REGION]}
        return choices.optional(0.12, {k: "__".join(choices.some(v)) for k, v in values.items()})

    def _unbound_claim(self, name: str, namespace: str) -> Json:
        choices = self._choices
        storage_class = choices.choice((_STATIC, _STATIC, _DYNAMIC, _MIXED))
        claim = claim_manifest(
            name,
            storage_class,
            size=f"{choices.randint(1, 30)}Gi",
            mode=_MANY_NODES if choices.chance(0.15) else _ONE_NODE,
            namespace=namespace,
        )
        rare = {"volumeMode": "Block", "selector": choices.selector(_VOLUME_LABELS)}
        claim["spec"] |= choices.optional(0.15, rare)
        if choices.chance(0.1):
            node = choices.choice((*NODES, "deleted"))
            claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": node}
        if choices.chance(0.25):
            self._keep_volumes_for(claim)
        return claim

    def _keep_volumes_for(self, claim: Json) -> None:
        """Add volumes that refer to an unbound claim. At most one of them suits it.

        The volume controller binds one that suits at once, and Berth counts on that. Until then
        kube-scheduler might provision another, so none suits a claim for which it could.
        """
        choices, metadata = self._choices, claim["metadata"]
        flaws: Sequence[Json] = (
            {"capacity": {"storage": "1Mi"}},
            {"volumeMode": "Filesystem" if "volumeMode" in claim["spec"] else "Block"},
            {"storageClassName": _IMMEDIATE},
            {"claimRef": _reference(metadata, "an-earlier-claim")},
        )
        is_static = claim["spec"]["storageClassName"] == _STATIC and "annotations" not in metadata
        kinds = [choices.choice(flaws), *([{}] if is_static else [])]
        for number, flaw in enumerate(choices.some(kinds)):
            volume = self._add_free_volume("64Gi", f"{metadata['name']}-kept-{number}")
            volume["spec"] |= {
                "storageClassName": claim["spec"]["storageClassName"],
                "volumeMode": claim["spec"].get("volumeMode", "Filesystem"),
                "claimRef": _reference(metadata, choices.choice(("", UID_WHEN_CREATED))),
                **flaw,
            }

    def _add_free_volume(self, size: str, name: str = "") -> Json:
        choices = self._choices
        level = choices.choice((HOST, HOST, HOST, ZONE))
        volume = volume_manifest(
            name or f"free-{size.lower()}",
            choices.choice((_STATIC, _STATIC, _MIXED)),
            within=(level, choices.choice(DOMAINS[level])),
            size=size,
            labels=choices.labels(_VOLUME_LABELS, 0.8) | self._zones(),
            accessModes=[_ONE_NODE, _MANY_NODES] if choices.chance(0.4) else [_ONE_NODE],
            volumeMode="Block" if choices.chance(0.2) else "Filesystem",
        )
        if level == HOST:
            del volume["spec"]["csi"]
            volume["spec"]["local"] = {"path": "/mnt/disk"}
        phase = choices.choice(("Pending", "Released")) if choices.chance(0.1) else "Available"
        volume["status"] = {"phase": phase}
        if choices.chance(0.08):
            volume["metadata"] |= TERMINATING
        self.objects.append(volume)
        return volume

    def _add_classes(self) -> None:
        choices = self._choices
        self.objects += (
            storage_class_manifest(_STATIC, NO_PROVISIONER),
            storage_class_manifest(_IMMEDIATE, waits=False),
        )
        if choices.chance(0.85):
            self.objects.append(csi_driver_manifest(publishes_capacity=choices.chance(0.7)))
        for name in (_DYNAMIC, _MIXED):
            storage_class = storage_class_manifest(name)
            if choices.chance(0.6):
                levels = choices.some((ZONE, RACK, REGION))
                storage_class["allowedTopologies"] = list(map(self._allowed_topology, levels))
            self.objects.append(storage_class)
            domains = [(key, value) for key in (ZONE, HOST) for value in DOMAINS[key]]
            self.objects += (self._capacity(name, each) for each in choices.sample(domains, 6))

    def _allowed_topology(self, level: str) -> Json:
        levels = dict.fromkeys((level, self._choices.choice((level, level, ZONE))))
        allowed = [{"key": key, "values": self._choices.some(DOMAINS[key])} for key in levels]
        return {"matchLabelExpressions": allowed}

    def _capacity(self, storage_class: str, within: tuple[str, str]) -> Json:
        choices = self._choices
        capacity = capacity_manifest(storage_class, within, f"{choices.randint(0, 40)}Gi")
        if choices.chance(0.1):
            capacity["nodeTopology"] = choices.selector(DOMAINS)
        if choices.chance(0.1):
            del capacity[choices.choice(("capacity", "nodeTopology"))]
        return capacity | choices.optional(0.2, {"maximumVolumeSize": "15Gi"})

    def _add_csi_nodes(self) -> None:
        choices = self._choices
        for node in choices.sample(NODES, len(NODES) - 1):
            csi_node = csi_node_manifest(node, choices.randint(1, 5))
            for driver in _OTHER_DRIVERS:
                limit = choices.optional(0.7, {"allocatable": {"count": choices.randint(0, 2)}})
                csi_node["spec"]["drivers"].append({"name": driver, "nodeID": node} | limit)
            self.objects.append(csi_node)


def _reference(claim: Json, uid: str) -> Json:
    return {"namespace": claim["namespace"], "name": claim["name"], "uid": uid}
