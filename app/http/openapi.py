"""The OpenAPI document, with examples made from the nodes and pods being served.

The routes that read raw bytes have no pydantic models, so their schemas are written out here.
"""

from collections.abc import Iterable
from typing import Any

import msgspec
from fastapi import FastAPI, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.openapi.utils import get_openapi
from fastapi.staticfiles import StaticFiles

from app.dialects import names
from app.runtime.runtime import Runtime
from extender.index.allocations import AllocationState
from extender.model.pod import Pod

_Json = dict[str, Any]

_TEXT = {"type": "string"}
_INTEGER = {"type": "integer"}
_API_OBJECT = {"type": "object"}


def _array(items: _Json) -> _Json:
    return {"type": ["array", "null"], "items": items}


def _map(values: _Json) -> _Json:
    return {"type": ["object", "null"], "additionalProperties": values}


def _object(*required: str, **properties: _Json) -> _Json:
    kind = "object" if required else ["object", "null"]
    return {"type": kind, "required": list(required), "properties": properties}


_NODES = {"NodeNames": _array(_TEXT), "Nodes": _object(items=_array(_API_OBJECT))}
_OFFER = _object("Pod", Pod=_API_OBJECT, **_NODES)
_META_VICTIMS = _map(_object(Pods=_array(_object("UID", UID=_TEXT)), NumPDBViolations=_INTEGER))
_ERROR = _object("Error", Error=_TEXT)
_REQUESTS = {
    "/filter": _OFFER,
    "/prioritize": _OFFER,
    "/explain": _OFFER,
    "/dry-run": _object("kind", kind=_TEXT, apiVersion=_TEXT, items=_array(_API_OBJECT)),
    "/preempt": _object(
        "Pod",
        Pod=_API_OBJECT,
        NodeNameToMetaVictims=_META_VICTIMS,
        NodeNameToVictims=_map(_object(Pods=_array(_API_OBJECT), NumPDBViolations=_INTEGER)),
    ),
    "/bind": _object(
        "PodName", "PodUID", "Node", PodName=_TEXT, PodNamespace=_TEXT, PodUID=_TEXT, Node=_TEXT
    ),
}
_REPLIES = {
    "/filter": _object(
        "Error",
        **_NODES,
        FailedNodes=_map(_TEXT),
        FailedAndUnresolvableNodes=_map(_TEXT),
        Error=_TEXT,
    ),
    "/prioritize": _array(_object("Host", "Score", Host=_TEXT, Score=_INTEGER)),
    "/preempt": _object("NodeNameToMetaVictims", NodeNameToMetaVictims=_META_VICTIMS),
    "/bind": _ERROR,
}


def add_openapi(api: FastAPI, runtime: Runtime) -> None:
    @api.get("/openapi.json", include_in_schema=False)
    async def document() -> Response:
        text = await runtime.questions.run(lambda: msgspec.json.encode(_describe(api, runtime)))
        return Response(text, media_type="application/json")

    @api.get("/docs", include_in_schema=False)
    async def page() -> Response:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title=f"{api.title} - Swagger UI",
            swagger_js_url="docs/swagger-ui-bundle.js",
            swagger_css_url="docs/swagger-ui.css",
            swagger_favicon_url="docs/favicon.png",
            swagger_ui_parameters={"validatorUrl": None},
        )

    api.mount("/docs", StaticFiles(packages=[("fastapi_offline", "static")]))


def _describe(api: FastAPI, runtime: Runtime) -> _Json:
    document = get_openapi(
        title=api.title, version=api.version, description=api.description, routes=api.routes
    )
    paths = document["paths"]
    for path, examples in _examples(runtime).items():
        listed = {name: {"summary": name, "value": value} for name, value in examples.items()}
        content = {"application/json": {"schema": _REQUESTS[path], "examples": listed}}
        operation = paths[path]["post"]
        operation["requestBody"] = {"required": True, "content": content}
        operation["responses"]["400"] = _response("The request cannot be read.", _ERROR)
        operation["responses"]["413"] = _response("The body is past a limit of size.", _ERROR)
        if path in _REPLIES:
            operation["responses"]["200"] = _response("The answer.", _REPLIES[path])
    by_name = paths["/explain/{namespace}/{pod}"]["get"]
    by_name["responses"]["404"] = _response("There is no such pod.", _ERROR)
    paths["/snapshot"]["get"]["responses"]["429"] = _response("Another is being taken.", _ERROR)
    asked = [paths[path]["post"] for path in ("/explain", "/dry-run")]
    asked += [
        paths[path]["get"] for path in ("/status", "/status/nodes", "/jobs", "/usage", "/snapshot")
    ]
    for operation in (by_name, *asked):
        operation["responses"].pop("422", None)
        operation["responses"]["400"] = _response("The request cannot be read.", _ERROR)
        operation["responses"]["503"] = _response("Not listed yet, or cut short.", _ERROR)
    pods = runtime.scheduler.pods.by_uid.values()
    if pod := _first(pod for pod in pods if pod.managed) or _first(pods):
        for parameter in by_name["parameters"]:
            if example := {"namespace": pod.namespace, "pod": pod.name}.get(parameter["name"]):
                parameter["example"] = example
    return document


def _response(description: str, schema: _Json) -> _Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _examples(runtime: Runtime) -> dict[str, _Json]:
    """Return example bodies by route. Their pods have no UID, so trying one holds nothing."""
    nodes = sorted(
        runtime.scheduler.nodes.by_name.values(), key=lambda node: (not node.gpus, node.name)
    )
    offered = [node.name for node in nodes[:8]]
    pair = _pod(2, {names.NVLINK: "required"})
    offers = {
        "two linked GPUs": {"Pod": pair, "NodeNames": offered},
        "one GPU, with whole nodes": {
            "Pod": _pod(1, {}),
            "Nodes": {"items": [{"metadata": {"name": name}} for name in offered]},
        },
    }
    return {
        "/filter": offers,
        "/prioritize": offers,
        "/explain": {"two linked GPUs, on any node": {"Pod": pair}},
        "/dry-run": {"a Job of two such pods that start together": _job(pair)},
        "/preempt": {"one GPU at high priority": _preempt_example(runtime)},
        "/bind": _bind_examples(runtime),
    }


def _pod(gpus: int, annotations: dict[str, str], **spec: object) -> _Json:
    container = {"name": "main", "resources": {"limits": {names.GPU_RESOURCE: str(gpus)}}}
    return {
        "metadata": {"name": "example", "namespace": "default", "annotations": annotations},
        "spec": {"schedulerName": "berth", "containers": [container], **spec},
    }


def _job(pod: _Json) -> _Json:
    metadata = {"name": "example", "annotations": {names.GANG_SIZE: "2"}}
    spec = {"parallelism": 2, "template": pod}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _preempt_example(runtime: Runtime) -> _Json:
    allocations = runtime.scheduler.pods.allocations.values()
    running = (each.pod for each in allocations if each.state is AllocationState.BOUND)
    victim = _first(pod for pod in running if pod.shape.gpus and not pod.gang)
    if victim is None:
        return {"Pod": _pod(1, {}, priority=1000), "NodeNameToMetaVictims": {}}
    return {
        "Pod": _pod(1, {}, priority=victim.priority + 1000, schedulerName=victim.scheduler),
        "NodeNameToMetaVictims": {victim.node: {"Pods": [{"UID": victim.uid}]}},
    }


def _bind_examples(runtime: Runtime) -> _Json:
    """Return an example. On a live cluster it must bind nothing, so it repeats a bind."""
    pods = runtime.scheduler.pods
    for pod, node in () if runtime.backend.live else pods.placeable():
        if not (pod.gang or pod.error or pod.has_other_gate):
            return {"a pending pod": _binding(pod, node)}
    if bound := _first(pod for pod in pods.by_uid.values() if pod.node):
        return {"a pod that is there already, which changes nothing": _binding(bound, bound.node)}
    unknown = {"PodName": "example", "PodNamespace": "default", "PodUID": "0", "Node": "example"}
    return {"an unknown pod, which is refused": unknown}


def _binding(pod: Pod, node: str) -> _Json:
    return {"PodName": pod.name, "PodNamespace": pod.namespace, "PodUID": pod.uid, "Node": node}


def _first(pods: Iterable[Pod]) -> Pod | None:
    return next(iter(pods), None)
