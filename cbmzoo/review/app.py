"""The web application: its routes, and the fence around them."""

import logging
import mimetypes
import secrets
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from cbmzoo.data.image.decoding import ImageError
from cbmzoo.errors import CbmzooError
from cbmzoo.review.session import MOST_UPLOAD_BYTES, Action, ReviewSession
from cbmzoo.review.sights import Sights
from cbmzoo.review.store import Caller

log = logging.getLogger(__name__)
HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_FOR_STRANGERS = (
    '<!doctype html><html lang="en"><title>cbmzoo</title><h1>cbmzoo</h1><p>To open the review, use '
    "the whole address that <code>cbmzoo serve</code> printed in its terminal. That address holds "
    "a secret, and is new at each start.</p></html>"
)


def application(session: ReviewSession, sights: Sights, secret: str, uploads: Path) -> Starlette:
    """Everything lies under /SECRET/. A cookie would also be sent to others' servers here."""
    # Windows' registry may call a script plain text, and a browser then refuses to run it.
    for suffix, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)

    def caller(request: Request) -> Caller:
        query, review = request.query_params, session.review
        return Caller(review.named(query.get("reviewer", review.reviewer)), query.get("tab", ""))

    def route(path: str, work: Callable[..., Any], method: str = "GET") -> Route:
        """A route that calls `work` with the path's parts and the caller."""

        def respond(request: Request) -> Response:
            result = work(**request.path_params, caller=caller(request))
            is_picture = isinstance(result, bytes)
            return Response(result, media_type="image/png") if is_picture else JSONResponse(result)

        return Route(path, respond, methods=[method])

    def sight(path: str, show: Callable[..., Any]) -> Route:
        return route(
            f"/case/{{key}}/{path}",
            lambda key, caller, **parts: show(session.case(key, caller), **parts),
        )

    async def act(request: Request) -> Response:
        action, key = Action.model_validate_json(await request.body()), request.path_params["key"]
        return JSONResponse(await run_in_threadpool(session.act, key, caller(request), action))

    async def upload(request: Request) -> Response:
        name = Path(request.query_params.get("name", "")).name[-100:].lstrip(".") or "image"
        path = Path(tempfile.mkdtemp(dir=uploads), name)
        try:
            with path.open("wb") as file:
                async for chunk in request.stream():
                    if file.tell() + len(chunk) > MOST_UPLOAD_BYTES:
                        raise CbmzooError(f"Cannot use {name}: an upload may have 100 MiB.")
                    file.write(chunk)
            return JSONResponse(await run_in_threadpool(session.upload, path, caller(request)))
        except Exception:
            shutil.rmtree(path.parent)
            raise

    async def fenced(request: Request, go: Callable[[Request], Awaitable[Response]]) -> Response:
        given = request.scope["path"].lstrip("/").partition("/")[0]
        if secrets.compare_digest(given.encode(errors="replace"), secret.encode()):
            response = await go(request)
        else:
            response = HTMLResponse(_FOR_STRANGERS, 404 if given else 200)
        response.headers.update(_HEADERS)
        return response

    routes = [
        route("/setting", lambda caller: session.setting()),
        route("/cases", session.cases),
        route("/case/{key}", session.view),
        Route("/case/{key}", act, methods=["POST"]),
        route("/case/{key}/record", session.record, "POST"),
        route("/case/{key}/remove", session.remove, "POST"),
        sight("thumbnail", sights.thumbnail),
        sight("image/{number:int}", sights.image),
        sight("shape/{number:int}", sights.shape),
        sight("outline/{number:int}", sights.outline),
        sight("heat/{number:int}/{which:int}", sights.heat),
        sight("check/{which:int}", sights.check),
        route(
            "/case/{key}/similar",
            lambda key, caller: sights.similar(session.case(key, caller), caller.reviewer),
        ),
        route("/training/{row:int}/{side:int}", lambda caller, **at: sights.training_image(**at)),
        Route("/upload", upload, methods=["POST"]),
        route("/export", session.export, "POST"),
        Mount("/", StaticFiles(directory=str(files(__package__) / "page"), html=True)),
    ]
    return Starlette(
        routes=[Mount(f"/{secret}", routes=routes)],
        middleware=[
            # Another site's name that resolves to this machine must not be able to read the cases.
            Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]),
            Middleware(BaseHTTPMiddleware, dispatch=fenced),
        ],
        exception_handlers=dict.fromkeys([CbmzooError, OSError, ValueError, IndexError], _refusal),
    )


def _refusal(request: Request, error: Exception) -> Response:
    message = str(error)
    if isinstance(error, ImageError):
        # The file's name may give the diagnosis away, so only the terminal gets it.
        log.warning(message)
        message = f"This case's image cannot be used: {error.reason} The terminal names the file."
    elif isinstance(error, OSError):
        message = f"The review's folder cannot be used: {error.strerror}."
    return JSONResponse({"error": message}, 400)
