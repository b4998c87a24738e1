"""Berth with one more route, the baseline: `python -m app.lab.bench.server SNAPSHOT PORT URL`.

The URL is that of Prometheus, or empty.
"""

import sys
from pathlib import Path

import msgspec
from fastapi import FastAPI, Request, Response

from app.dialects.decoding.objects import PodObject
from app.http.api import build_api
from app.lab.control_plane.processes import LOOPBACK
from app.metrics_sources.prometheus import Endpoint
from app.runtime.runtime import Runtime
from app.server.serve import serve
from app.settings import Settings


class _Arguments(msgspec.Struct, rename="pascal"):
    pod: PodObject
    node_names: list[str]


_DECODER = msgspec.json.Decoder(_Arguments)


def _with_baseline(runtime: Runtime) -> FastAPI:
    api = build_api(runtime)

    @api.post("/decode")
    async def decode(request: Request) -> Response:
        _DECODER.decode(await request.body())
        return Response(b"{}", media_type="application/json")

    # Routes are tried in order. The baseline must not pay for coming last.
    api.router.routes.insert(0, api.router.routes.pop())
    return api


if __name__ == "__main__":
    snapshot, port, url = sys.argv[1:]
    serve(
        Settings.model_validate({"telemetry": {"allowedMetrics": ["*"]}}),
        LOOPBACK,
        int(port),
        snapshot=Path(snapshot),
        prometheus=Endpoint(url) if url else None,
        make_api=_with_baseline,
    )
