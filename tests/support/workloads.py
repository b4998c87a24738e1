"""Workload objects, and pods as the grouper reads them under those owners."""

from app.dialects.core.pods import PodReader
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import PodObject, WorkloadObject
from app.dialects.workloads.catalog import GroupKind, Workload, type_of
from app.dialects.workloads.priority_classes import PRIORITY_CLASS
from app.settings import Settings
from app.simulate.builders import pod_manifest
from extender.model.pod import with_minimums_recorded

KAI = "kai.scheduler/"


def an_object(api_version, kind, name, spec, **metadata):
    metadata = {"name": name, **metadata}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def reference_to(owner):
    name = owner["metadata"]["name"]
    kind = {key: owner[key] for key in ("apiVersion", "kind")}
    return [kind | {"name": name, "uid": owner["metadata"].get("uid", name), "controller": True}]


def kai_group(**spec):
    return an_object("scheduling.run.ai/v2alpha2", "PodGroup", "job", spec)


def kai_topology(*labels):
    levels = [{"nodeLabel": label, "alias": label.upper()} for label in labels]
    return an_object("kai.scheduler/v1alpha1", "Topology", "net", {"levels": levels})


class GrouperHarness:
    """A pod reader that has seen the given objects.

    They form a chain of owners: the first owns the pods, and each other owns the one before it.
    PodGroups and Topologies own nothing, as pods refer to them by name.
    """

    def __init__(self, *objects, kinds=()):
        self.reader = PodReader(Settings(workloadKinds=kinds))
        self.catalog = self.reader.grouper.catalog
        self.catalog.listed |= self.reader.grouper.kinds
        owners = [each for each in objects if each["kind"] not in ("PodGroup", "Topology")]
        self._references = [*map(reference_to, owners), []]
        for item in objects:
            metadata = dict(item["metadata"])
            if item in owners:
                metadata["ownerReferences"] = self._references[owners.index(item) + 1]
            self.put(item | {"metadata": metadata})

    def put(self, item):
        """Show it one more object, and return what `Catalog.put` does."""
        metadata = {"uid": item["metadata"]["name"]} | item["metadata"]
        if item["kind"] != "Topology":
            metadata["namespace"] = "default"
        kind = GroupKind.of(item["apiVersion"], item["kind"])
        source = convert(item | {"metadata": metadata}, type_of(kind))
        return self.catalog.put(Workload.read(kind, source))

    def add_class(self, name, value):
        source = convert({"metadata": {"name": name}, "value": value}, WorkloadObject)
        workload = Workload.read(PRIORITY_CLASS, source)
        self.catalog.objects[PRIORITY_CLASS][workload.ref] = workload

    def pod(self, name="pod", gpus=1, *, on="", phase="", **details):
        manifest = pod_manifest(name, gpus, nodeName=on, **details)
        manifest["metadata"] |= {"uid": name, "ownerReferences": self._references[0]}
        pod = self.reader.read(convert(manifest | {"status": {"phase": phase}}, PodObject))
        return with_minimums_recorded(pod) if on else pod

    def members(self, subgroup, count, gpus=1, **details):
        """Pods of one subgroup of the KAI PodGroup."""
        details |= {"labels": {f"{KAI}subgroup-name": subgroup}}
        details |= {"annotations": {"pod-group-name": "job"}}
        return [self.pod(f"{subgroup}-{number}", gpus, **details) for number in range(count)]
