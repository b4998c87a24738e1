"""The status page: plain files, with no build step, which ask the read-only routes."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import FastAPI, Response
from fastapi.responses import RedirectResponse

_KINDS = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self';"
        " img-src data:; base-uri 'none'; form-action 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_page(api: FastAPI) -> None:
    """Serve the page at `/ui/`. Its addresses are relative, so it works behind a proxy too."""
    for file in files(__name__).iterdir():
        if kind := _KINDS.get(PurePath(file.name).suffix):
            _add_file(api, f"/ui/{file.name.removesuffix('index.html')}", file.read_bytes(), kind)

    @api.get("/ui", include_in_schema=False)
    async def to_the_folder() -> Response:
        return RedirectResponse("ui/")


def _add_file(api: FastAPI, path: str, content: bytes, kind: str) -> None:
    @api.get(path, include_in_schema=False)
    async def file() -> Response:
        return Response(content, media_type=kind, headers=_HEADERS)
