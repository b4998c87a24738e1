"""The FastAPI application: all routes, and one shape for every error."""

import asyncio
import logging
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.http.explain import add_explain
from app.http.openapi import describe
from app.http.verbs import add_verbs, json_response
from app.http.wire import BadRequestError
from app.runtime import Runtime

log = logging.getLogger(__name__)


def build_api(runtime: Runtime) -> FastAPI:
    api = FastAPI(
        title="Berth",
        version=version("berth-scheduler"),
        description="A kube-scheduler extender for clusters that share GPUs.",
        redoc_url=None,
    )
    add_verbs(api, runtime)
    add_explain(api, runtime)
    _add_probes(api, runtime)
    _add_error_handlers(api, runtime)
    api.openapi = lambda: describe(api, runtime)  # type: ignore[method-assign]
    return api


def _add_probes(api: FastAPI, runtime: Runtime) -> None:
    @api.get("/healthz", tags=["probes"], response_class=PlainTextResponse)
    async def healthz() -> str:
        """The event loop is answering."""
        return "ok\n"

    not_ready = {"description": "The body says why."}

    @api.get(
        "/readyz", tags=["probes"], response_class=PlainTextResponse, responses={503: not_ready}
    )
    async def readyz() -> Response:
        """Nodes and pods are listed, and both watches are live."""
        if trouble := runtime.trouble():
            return PlainTextResponse(f"not ready: {trouble}\n", 503)
        return PlainTextResponse("ok\n")

    @api.get("/metrics", tags=["probes"], response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Prometheus metrics."""
        # With many queues, writing the text takes longer than a verb should wait.
        text = await asyncio.to_thread(generate_latest, runtime.metrics.frozen())
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @api.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")


def _add_error_handlers(api: FastAPI, runtime: Runtime) -> None:
    def refuse(request: Request, status: int, message: str) -> Response:
        if status in (400, 413):
            # kube-scheduler drops the body of any status but 200, so the log must have it too.
            runtime.metrics.bad_requests.labels(status).inc()
            log.warning("bad request", extra={"path": request.url.path, "cause": message})
        return json_response({"Error": message}, status)

    @api.exception_handler(BadRequestError)
    async def bad_request(request: Request, error: BadRequestError) -> Response:
        return refuse(request, error.status, str(error))

    @api.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        causes = (f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        return refuse(request, 400, "; ".join(causes))

    @api.exception_handler(ClientDisconnect)
    async def cut_short(request: Request, _: ClientDisconnect) -> Response:
        return refuse(request, 400, "the caller hung up before the end of the body")

    @api.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        message = f"{request.method} {request.url.path}: {error.detail}; /docs lists the routes"
        response = refuse(request, error.status_code, message)
        response.headers.update(error.headers or {})
        return response
