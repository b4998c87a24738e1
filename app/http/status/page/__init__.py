"""The status page: three files, which ask `/status`, `/status/nodes` and `/explain`."""

from importlib.resources import files

from fastapi import FastAPI, Response
from fastapi.responses import RedirectResponse

_FILES = {
    "": ("index.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "page.js": ("page.js", "text/javascript"),
}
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
    for path, (name, kind) in _FILES.items():
        _add_file(api, f"/ui/{path}", (files(__name__) / name).read_bytes(), kind)

    @api.get("/ui", include_in_schema=False)
    async def to_the_folder() -> Response:
        return RedirectResponse("ui/")


def _add_file(api: FastAPI, path: str, content: bytes, kind: str) -> None:
    @api.get(path, include_in_schema=False)
    async def file() -> Response:
        return Response(content, media_type=kind, headers=_HEADERS)
