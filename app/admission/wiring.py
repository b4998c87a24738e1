"""Wire a sharer: its container gets the variables for its GPUs, and no other gets any GPU."""

from collections.abc import Iterable, Iterator

from app.dialects import names
from app.dialects.decoding.objects import PodObject
from app.dialects.decoding.values import Json, entries, mapping
from app.dialects.gpus.fractions import named_container
from app.dialects.gpus.wiring import MAX_NRI_NAME_CHARS, VISIBLE_DEVICES, gpu_env_for
from extender.model.node import Node
from extender.model.pod import PodShape

_NO_GPU = {"name": VISIBLE_DEVICES, "value": "void"}
"""CUDA images ask for all GPUs by default."""


def wire_sharer(pod: Json, shape: PodShape, nodes: Iterable[Node], runtime_class: str) -> None:
    """Wire a new pod, if it asks for a share. Doing so again changes only what was added since."""
    if shape.share is None:
        return
    spec, injected = pod["spec"], _injected_containers(pod)
    first: Json = min(spec["containers"], key=lambda each: each.get("name") in injected, default={})
    receiver = named_container(mapping(pod, "metadata.annotations")) or first.get("name")
    containers = {e.get("name"): e for e in (*spec.get("initContainers", ()), *spec["containers"])}
    for name, container in containers.items():
        has_own = any(each.get("name") == VISIBLE_DEVICES for each in container.get("env") or ())
        if name != receiver and (name in injected or not has_own):
            _hide_gpus(container)
    env = gpu_env_for(shape.share)
    added = {each["name"] for each in env}
    kept = [each for each in containers[receiver].get("env") or () if each.get("name") not in added]
    # First, so that the container's own variables may refer to them.
    containers[receiver]["env"] = [*env, *kept]
    # With NRI there is no RuntimeClass, and the API server would reject a pod that names it.
    if runtime_class and {node.uses_nri for node in nodes if node.can_share} != {True}:
        spec.setdefault("runtimeClassName", runtime_class)


def nri_warnings(source: PodObject, nodes: Iterable[Node]) -> Iterator[str]:
    """Say if the name of a sharer's container is too long for a node that it might go to."""
    first = source.spec.containers[0].name if source.spec.containers else ""
    name = named_container(source.metadata.annotations) or first
    if len(name) > MAX_NRI_NAME_CHARS and any(node.uses_nri for node in nodes):
        yield (
            f"the pod cannot start on nodes in the GPU Operator's NRI mode: shorten the name of"
            f" container {name} to {MAX_NRI_NAME_CHARS} characters"
        )


def hide_gpus_from_debuggers(pod: Json, old: Json) -> None:
    """Give no GPU to a bound sharer's new ephemeral containers. Earlier ones cannot be changed."""
    earlier = {each.get("name") for each in entries(old, "spec.ephemeralContainers")}
    if mapping(pod, "metadata.annotations").get(names.HOLDER_PODS):
        for container in entries(pod, "spec.ephemeralContainers"):
            if container.get("name") not in earlier:
                _hide_gpus(container)


def _hide_gpus(container: Json) -> None:
    kept = [each for each in container.get("env") or () if each.get("name") != VISIBLE_DEVICES]
    container["env"] = [*kept, dict(_NO_GPU)]


def _injected_containers(pod: Json) -> set[str]:
    """Return the containers that webhooks have added, which `managedFields` does not list."""
    owned = [mapping(each, "fieldsV1.f:spec") for each in entries(pod, "metadata.managedFields")]
    return {
        container["name"]
        for field in (("containers", "initContainers") if owned else ())
        for container in entries(pod, f"spec.{field}")
        if all(
            f'k:{{"name":"{container["name"]}"}}' not in mapping(each, f"f:{field}")
            for each in owned
        )
    }
