"""Find the templates in a workload of any kind, and reduce one to what scheduling reads."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import PodSpec
from app.dialects.decoding.values import Json, text

IN_TEMPLATE = "in the pod template, "
"""The start of a message about a template."""

_MAX_TEMPLATES = 64
_PATCHING_GROUPS = ("argoproj.io", "sparkoperator.k8s.io", "trainer.kubeflow.org")
"""API groups in which what looks like a template is a patch to a pod described elsewhere."""


def templates_in(group: str, spec: Any) -> list[Json]:
    """Return the pod templates, and the templates around them, such as a CronJob's of a Job."""
    found = [] if group in _PATCHING_GROUPS else list(islice(_walk(spec), _MAX_TEMPLATES))
    if group != "batch.volcano.sh":
        return found
    default = {"schedulerName": scheduler_under_volcano(spec)}
    return [each | {"spec": default | each["spec"]} for each in found]


def scheduler_under_volcano(spec: Any) -> str:
    """Return the scheduler of a template that names none, in a workload that is for Volcano."""
    return text(spec, "schedulerName") or "volcano"


def is_pod_template(template: Json) -> bool:
    return "containers" in template["spec"]


def slim_pod_spec(spec: Any) -> Json:
    """Return the fields of a pod's spec that decide where it fits. No environment is among them."""
    source = salvage(spec, PodSpec)[0]
    for container in (*(source.containers or ()), *source.init_containers):
        container.env, container.volume_mounts = None, ()
    slim: Json = json.loads(json.dumps(msgspec.to_builtins(source)))
    return slim


def _walk(spec: Any) -> Iterator[Json]:
    values = [spec]
    for value in values:
        if isinstance(value, list):
            values += value
        elif isinstance(value, dict):
            is_template = isinstance(value.get("spec"), dict)
            if is_template:
                yield value
            if not (is_template and is_pod_template(value)):
                values += value.values()
