"""Kubernetes's strategic merge patch, for a pod."""

from copy import deepcopy
from typing import Any

_DIRECTIVE = "$patch"
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "claims"), "name"),
    **dict.fromkeys(("imagePullSecrets", "schedulingGates", "resourceClaims"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
    "ownerReferences": "uid",
}
"""The lists that are merged, by the field that names an item. Others are replaced."""


def strategic_merge(old: Any, patch: Any, field: str = "") -> Any:
    """Return `old` with the patch applied, changing neither. Raises `ValueError` if it cannot."""
    if isinstance(patch, dict):
        return _merged_map(old if isinstance(old, dict) else {}, patch)
    if isinstance(patch, list) and field in _MERGE_KEYS:
        return _merged_list(old if isinstance(old, list) else [], patch, field)
    if isinstance(patch, list) and field == "finalizers":
        return [*(old or ()), *(deepcopy(each) for each in patch if each not in (old or ()))]
    return deepcopy(patch)


def _merged_map(old: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any] | None:
    directive = patch.get(_DIRECTIVE)
    if directive == "delete":
        return None
    new = {} if directive == "replace" else dict(old)
    for key, value in patch.items():
        if key.startswith("$"):
            if key != _DIRECTIVE or directive not in ("replace", "merge"):
                raise ValueError(f"the directive {key[:40]} is not supported there")
        elif (result := strategic_merge(new.get(key), value, key)) is None:
            new.pop(key, None)
        else:
            new[key] = result
    return new


def _merged_list(old: list[Any], patch: list[Any], field: str) -> list[Any]:
    """Merge a list by its key. Items keep their places, and new ones come last."""
    key, replacing = _MERGE_KEYS[field], {_DIRECTIVE: "replace"}
    items = [] if replacing in patch else list(old)
    for change in (each for each in patch if each != replacing):
        if not isinstance(change, dict) or key not in change:
            raise ValueError(f"an item of {field} has no {key}")
        found = (at for at, each in enumerate(items) if each.get(key) == change[key])
        at = next(found, len(items))
        result = _merged_map(items[at] if at < len(items) else {}, change)
        items[at : at + 1] = [] if result is None else [result]
    return items
