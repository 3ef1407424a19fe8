"""Serves the page's files, which hold no data and so need no token."""

from __future__ import annotations

from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

FOLDER = Path(__file__).parent.with_name("page")

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
# Some systems map these to types that a browser refuses to run.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}


def page_routes() -> list[Route]:
    """One route for each file, so that no request ever names a path on the disk."""
    files = {f"/{f.relative_to(FOLDER).as_posix()}": f for f in FOLDER.rglob("*") if f.is_file()}
    files["/"] = files["/index.html"]
    return [_route(path, file) for path, file in files.items()]


def _route(path: str, file: Path) -> Route:
    async def send_file(request: Request) -> Response:
        return FileResponse(file, headers=_HEADERS, media_type=_MEDIA_TYPES.get(file.suffix))

    return Route(path, send_file)
