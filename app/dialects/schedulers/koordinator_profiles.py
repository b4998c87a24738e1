"""Apply Koordinator's ClusterColocationProfiles to the JSON of a new pod."""

import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from app.dialects.core.selectors import requirements
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import (
    LabelSelector,
    Metadata,
    PodObject,
    PriorityClassObject,
    ProfileObject,
    ProfileSpec,
)
from app.dialects.decoding.quantity import parse_quantity
from app.dialects.decoding.values import Json, entries, mapping
from app.dialects.merge_patch import strategic_merge
from app.dialects.schedulers import koordinator
from extender.model.constraints import matches_labels
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY

API = "config.koordinator.sh/v1alpha1"
UNTOUCHED_NAMESPACE = "kube-system"

_KEEP_RESOURCES = "config.koordinator.sh/skip-update-resources"


class ProfileError(Exception):
    """The error of a profile that selects a pod and cannot be applied to it."""


@dataclass(slots=True)
class ColocationProfiles:
    """The cluster's profiles and PriorityClasses, each with its decoding error or ""."""

    namespaces: Mapping[str, Mapping[str, str]]
    """The labels of each namespace."""
    by_name: dict[str, tuple[ProfileObject, str]] = field(default_factory=dict)
    classes: dict[str, tuple[PriorityClassObject, str]] = field(default_factory=dict)

    def awaits_namespace(self, namespace: str) -> bool:
        """Say whether the labels of a namespace that the watch has yet to show might matter."""
        specs = (profile.spec for profile, _ in self.by_name.values())
        return namespace not in self.namespaces and any(s and s.namespace_selector for s in specs)

    def apply(self, pod: Json, namespace: str, seed: str) -> list[str]:
        """Change the pod in place, and return warnings. `seed` settles any probability."""
        warnings: list[str] = []
        matching = list(self._matching(pod, namespace, seed, warnings))
        for metadata, spec in matching:
            try:
                self._change(pod, spec)
            except ValueError as error:
                raise ProfileError(f"ClusterColocationProfile {metadata.name}: {error}") from None
        if matching and not any(_KEEP_RESOURCES in each.annotations for each, _ in matching):
            warnings += _translate(pod)
        return warnings

    def _matching(
        self, pod: Json, namespace: str, seed: str, warnings: list[str]
    ) -> Iterator[tuple[Metadata, ProfileSpec]]:
        around, labels = self.namespaces.get(namespace, {}), mapping(pod, "metadata.labels")
        for name, (profile, error) in sorted(self.by_name.items()):
            spec = profile.spec or ProfileSpec()
            if not (_selects(spec.namespace_selector, around) and _selects(spec.selector, labels)):
                continue
            if spec.namespace_selector and namespace not in self.namespaces:
                error = "Berth has not seen the pod's namespace"
            percent = re.fullmatch(r"(100|[0-9]{1,2})%?", str(spec.probability).strip())
            if error or percent is None:
                why = error or "its probability is no whole percentage, such as 50%"
                warnings.append(f"ClusterColocationProfile {name} is not used: {why}")
            elif zlib.crc32(f"{seed} {name}".encode()) % 100 < int(percent[1]):
                yield profile.metadata, spec

    def _change(self, pod: Json, spec: ProfileSpec) -> None:
        metadata = pod.setdefault("metadata", {})
        labels = _remapped(mapping(metadata, "labels") | spec.labels, spec.label_keys_mapping)
        labels |= {k: labels[k] + end for k, end in spec.label_suffixes.items() if k in labels}
        if spec.qos_class:
            labels[koordinator.QOS] = spec.qos_class
        if spec.koordinator_priority is not None:
            labels[koordinator.SUB_PRIORITY] = str(spec.koordinator_priority)
        annotations = mapping(metadata, "annotations") | spec.annotations
        changed = {
            "labels": labels,
            "annotations": _remapped(annotations, spec.annotation_keys_mapping),
        }
        metadata |= {key: value for key, value in changed.items() if value}
        if spec.scheduler_name:
            pod["spec"]["schedulerName"] = spec.scheduler_name
        if name := spec.priority_class_name:
            if name not in self.classes:
                raise ValueError(f"there is no PriorityClass {name}")
            found = self.classes[name][0]
            pod["spec"] |= {
                "priorityClassName": name,
                "priority": found.value,
                "preemptionPolicy": found.preemption_policy,
            }
        if spec.patch:
            _patch(pod, spec.patch)


def _patch(pod: Json, patch: Json) -> None:
    for part in {"metadata", "spec"} & patch.keys():
        pod[part] = strategic_merge(pod[part], patch[part])
    source, error = salvage(pod, PodObject)
    if error or not (source.spec.containers and isinstance(pod["metadata"], dict)):
        raise ValueError(f"its patch leaves no valid pod: {error or 'a part is missing'}")


def _selects(selector: LabelSelector | None, labels: Mapping[str, str]) -> bool:
    wanted = requirements(selector) if selector else ()
    return matches_labels(wanted, labels)


def _remapped(values: dict[str, str], keys: Mapping[str, str]) -> dict[str, str]:
    return values | {new: values[old] for old, new in keys.items() if old in values}


def _translate(pod: Json) -> list[str]:
    """Give a pod of the batch band the batch resources in place of CPU and memory."""
    spec, labels = pod["spec"], mapping(pod, "metadata.labels")
    best_effort = labels.get(koordinator.QOS) == koordinator.BEST_EFFORT
    band = koordinator.stated_band(labels, spec.get("priority"))
    if best_effort and not band:
        band = koordinator.BATCH
    if band == koordinator.MID:
        return [f"Berth lends nothing to the band {band}, so the pod keeps its cpu and memory"]
    if band != koordinator.BATCH:
        return []
    if spec.get("resources"):
        return [
            "pod-level resources cannot be batch resources, so the pod keeps its cpu and memory"
        ]
    for container in (*entries(spec, "initContainers"), *spec["containers"]):
        limits, requests = (mapping(container, f"resources.{n}") for n in ("limits", "requests"))
        _rename(limits)
        _rename(requests)
        if capped := {name: limits[name] for name in koordinator.BATCH_RESOURCES & limits.keys()}:
            container["resources"]["requests"] = capped | requests
    return []


def _rename(quantities: Json) -> None:
    if MEMORY in quantities:
        quantities[BATCH_MEMORY] = quantities.pop(MEMORY)
    if CPU in quantities:
        try:
            millicores = parse_quantity(quantities.pop(CPU), milli=True)
        except ValueError as error:
            raise ProfileError(f"resource cpu: {error}") from None
        quantities[BATCH_CPU] = str(millicores and max(millicores, koordinator.LEAST_MILLICORES))
