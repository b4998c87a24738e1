"""The FastAPI application: all routes, and one shape for every error."""

import logging
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse, RedirectResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.forks import CutShortError
from app.http.access import ANONYMOUS
from app.http.dry_run.routes import add_dry_run
from app.http.explain.routes import add_explain
from app.http.openapi import add_openapi
from app.http.questions import require_sync
from app.http.status.jobs import add_jobs
from app.http.status.nodes import add_node_status
from app.http.status.page import add_page
from app.http.status.routes import add_status
from app.http.status.usage import add_usage
from app.http.verbs import add_verbs
from app.http.wire import BadRequestError, json_response
from app.runtime.runtime import Runtime
from app.snapshot.save import snapshot_of

log = logging.getLogger(__name__)


def build_api(runtime: Runtime) -> FastAPI:
    """Build the main port's application: the verbs, and the read-only routes."""
    api = FastAPI(
        title="Berth",
        version=version("berth-scheduler"),
        description="A kube-scheduler extender for clusters that share GPUs.",
        openapi_url=None,
    )
    add_verbs(api, runtime)
    _add_read_only_routes(api, runtime, home="docs")
    _add_error_handlers(api, runtime, "/docs lists the routes")
    add_openapi(api, runtime)
    return api


def build_read_only_api(runtime: Runtime) -> FastAPI:
    """Build the read-only port's application, which has no route for any verb."""
    api = FastAPI(openapi_url=None)
    _add_read_only_routes(api, runtime, home="ui/")
    _add_error_handlers(api, runtime, "this port has only the read-only routes")
    return api


def _add_read_only_routes(api: FastAPI, runtime: Runtime, home: str) -> None:
    questions = (add_explain, add_dry_run, add_status, add_node_status, add_jobs, add_usage)
    for add in (*questions, _add_snapshot, _add_probes):
        add(api, runtime)
    add_page(api)

    @api.get("/", include_in_schema=False)
    async def go_home() -> Response:
        return RedirectResponse(home)


def _add_snapshot(api: FastAPI, runtime: Runtime) -> None:
    @api.get("/snapshot", tags=["debugging"])
    async def snapshot() -> Response:
        """The cluster and what Berth remembers, without environments, commands or secrets."""
        require_sync(runtime)
        if runtime.snapshot_lock.locked():
            raise BadRequestError("another snapshot is being taken; try again when it is done", 429)
        return StreamingResponse(snapshot_of(runtime), media_type="application/json")


def _add_probes(api: FastAPI, runtime: Runtime) -> None:
    @api.get("/healthz", tags=["probes"], response_class=PlainTextResponse)
    async def healthz() -> str:
        """The event loop is answering."""
        return "ok\n"

    not_ready = {"description": "The body says why."}

    @api.get(
        "/readyz", tags=["probes"], response_class=PlainTextResponse, responses={503: not_ready}
    )
    async def readyz(request: Request) -> Response:
        """Nodes and pods are listed, and their watches are live. A standby is ready too."""
        not_ready_reason = runtime.not_ready_reason()
        standby_reason = runtime.leadership.standby_reason()
        if request.scope.get(ANONYMOUS):
            # The causes quote the API server, and name the leader's pod.
            not_ready_reason = "Berth's log says why" if not_ready_reason else ""
            standby_reason = ""
        if not_ready_reason:
            return PlainTextResponse(f"not ready: {not_ready_reason}\n", 503)
        return PlainTextResponse(f"ok: {standby_reason}\n" if standby_reason else "ok\n")

    @api.get("/metrics", tags=["probes"], response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Prometheus metrics."""
        text = await runtime.periodic.run(lambda: generate_latest(runtime.metrics.registry))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _add_error_handlers(api: FastAPI, runtime: Runtime, hint: str) -> None:
    def refuse(request: Request, status: int, message: str) -> Response:
        if status in (400, 413):
            # kube-scheduler drops the body of any status but 200, so the log must have it too.
            runtime.metrics.bad_requests.labels(status).inc()
            log.warning("bad request", extra={"path": request.url.path, "cause": message})
        return json_response({"Error": message}, status)

    @api.exception_handler(BadRequestError)
    async def bad_request(request: Request, error: BadRequestError) -> Response:
        return refuse(request, error.status, str(error))

    @api.exception_handler(CutShortError)
    async def unknown(request: Request, error: CutShortError) -> Response:
        message = f"unknown: the answer was cut short, as {error}"
        log.warning(message, extra={"path": request.url.path})
        return refuse(request, 503, message)

    @api.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        causes = (f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        return refuse(request, 400, "; ".join(causes))

    @api.exception_handler(ClientDisconnect)
    async def cut_short(request: Request, _: ClientDisconnect) -> Response:
        return refuse(request, 400, "the caller hung up before the end of the body")

    @api.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        message = f"{request.method} {request.url.path}: {error.detail}; {hint}"
        response = refuse(request, error.status_code, message)
        response.headers.update(error.headers or {})
        return response
