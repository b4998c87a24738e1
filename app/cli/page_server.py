"""The server behind `berth ui`: it serves the page's files, and relays its requests to Berth."""

import asyncio
import signal
import threading
import webbrowser
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.middleware.trustedhost import TrustedHostMiddleware

from app.cli.client import BerthClient, RefusedError, Target
from app.cli.connect import connect
from app.errors import UserError
from app.http.servers import Server, listen
from app.http.status.page import add_page

_HOST = "127.0.0.1"


async def serve_page(where: Target, port: int, *, browser: bool) -> None:
    """Serve until SIGINT or SIGTERM. A user who may not ask is told so before a page opens."""
    with listen(_HOST, port) as listener:
        async with connect(where) as berth:
            await berth.request("/status", {"limit": 0})
            server, loop = Server(), asyncio.get_running_loop()
            server.api = _build_api(berth)
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, server.handle_exit, number, None)
            url = f"http://{_HOST}:{listener.getsockname()[1]}/ui/"
            print(f"The status page is at {url} until you press Ctrl-C.", flush=True)
            if browser:
                # Some browsers return only when they are closed.
                threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
            await server.serve([listener])


def _build_api(berth: BerthClient) -> FastAPI:
    api = FastAPI(openapi_url=None)
    # Any site could otherwise read the replies, by pointing a name of its own at loopback.
    api.add_middleware(TrustedHostMiddleware, allowed_hosts=[_HOST, "localhost"])
    add_page(api)

    @api.get("/")
    async def go_home() -> Response:
        return RedirectResponse("ui/")

    async def relay(request: Request) -> Response:
        return await _relay(berth, request.url.path, request)

    for path in ("/status", "/status/nodes", "/jobs", "/usage"):
        api.get(path)(relay)

    @api.get("/explain/{namespace}/{pod}")
    async def explain(namespace: str, pod: str, request: Request) -> Response:
        if {namespace, pod} & {".", ".."}:
            return JSONResponse({"Error": "no pod has such a name"}, 404)
        path = f"/explain/{quote(namespace, safe='')}/{quote(pod, safe='')}"
        return await _relay(berth, path, request)

    return api


async def _relay(berth: BerthClient, path: str, request: Request) -> Response:
    try:
        content = await berth.request(path, dict(request.query_params))
    except RefusedError as error:
        return JSONResponse({"Error": str(error)}, error.status)
    except UserError as error:
        return JSONResponse({"Error": str(error)}, 502)
    return Response(content, media_type="application/json")
