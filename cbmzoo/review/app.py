"""The web server: its routes, who may reach them, and its loop. It needs the `serve` extra."""

import logging
import mimetypes
import secrets
import shutil
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import uvicorn
from PIL.Image import Image
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from cbmzoo.data.image.decoding import ImageError
from cbmzoo.errors import CbmzooError
from cbmzoo.review.pictures import CasePictures
from cbmzoo.review.session import MAX_UPLOAD_BYTES, Action, ReviewSession
from cbmzoo.review.store import Caller

log = logging.getLogger(__name__)
HOST = "127.0.0.1"
_PORTS = range(7860, 7960)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_PAGE_WITHOUT_SECRET = (
    '<!doctype html><html lang="en"><title>cbmzoo</title><h1>cbmzoo</h1><p>To open the review, use '
    "the whole address that <code>cbmzoo serve</code> printed in its terminal. That address holds "
    "a secret, and is new at each start.</p></html>"
)


def application(
    session: ReviewSession, pictures: CasePictures, secret: str, uploads: Path
) -> Starlette:
    """Serves everything under /SECRET/, since a cookie would reach other local servers too."""
    # Windows' registry may call a script plain text, and a browser then refuses to run it.
    for suffix, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)

    def caller(request: Request) -> Caller:
        reviewer = request.query_params.get("reviewer", session.review.reviewer)
        return Caller(session.review.canonical_name(reviewer), request.query_params.get("tab", ""))

    def route(path: str, handler: Callable[..., Any], method: str = "GET") -> Route:
        """A route that calls `handler` with the path's parameters and the caller."""

        def respond(request: Request) -> Response:
            result = handler(**request.path_params, caller=caller(request))
            if not isinstance(result, Image):
                return JSONResponse(result)
            result.save(png := BytesIO(), "PNG", compress_level=1)
            return Response(png.getvalue(), media_type="image/png")

        return Route(path, respond, methods=[method])

    def case_route(path: str, handler: Callable[..., Any]) -> Route:
        return route(
            f"/case/{{key}}/{path}",
            lambda key, caller, **params: handler(session.case(key, caller), **params),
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
                    if file.tell() + len(chunk) > MAX_UPLOAD_BYTES:
                        raise CbmzooError(f"Cannot use {name}: an upload may have 100 MiB.")
                    file.write(chunk)
            return JSONResponse(await run_in_threadpool(session.upload, path, caller(request)))
        except Exception:
            shutil.rmtree(path.parent)
            raise

    async def require_secret(request: Request, call_next: RequestResponseEndpoint) -> Response:
        prefix = request.scope["path"].lstrip("/").partition("/")[0]
        if secrets.compare_digest(prefix.encode(errors="replace"), secret.encode()):
            response = await call_next(request)
        else:
            response = HTMLResponse(_PAGE_WITHOUT_SECRET, 404 if prefix else 200)
        response.headers.update(_HEADERS)
        return response

    routes = [
        route("/settings", lambda caller: session.settings()),
        route("/cases", session.cases),
        route("/case/{key}", session.view),
        Route("/case/{key}", act, methods=["POST"]),
        route("/case/{key}/record", session.record, "POST"),
        route("/case/{key}/remove", session.remove, "POST"),
        case_route("thumbnail", pictures.thumbnail),
        case_route("image/{number:int}", pictures.image),
        case_route("shape/{number:int}", pictures.shape),
        case_route("outline/{number:int}", pictures.outline),
        case_route("heat/{number:int}/{index:int}", pictures.heat),
        case_route("check/{index:int}", pictures.check),
        route("/case/{key}/similar", pictures.similar),
        route("/training/{row:int}/{side:int}", lambda caller, **p: pictures.training_image(**p)),
        Route("/upload", upload, methods=["POST"]),
        route("/export", session.export, "POST"),
        Mount("/", StaticFiles(packages=[("cbmzoo.review", "page")], html=True)),
    ]
    return Starlette(
        routes=[Mount(f"/{secret}", routes=routes)],
        middleware=[
            # Another site's name that resolves to this machine must not be able to read the cases.
            Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]),
            Middleware(BaseHTTPMiddleware, dispatch=require_secret),
        ],
        exception_handlers=dict.fromkeys([CbmzooError, OSError, ValueError, IndexError], _on_error),
    )


def _on_error(request: Request, error: Exception) -> Response:
    message = str(error)
    if isinstance(error, ImageError):
        # The file's name may give the diagnosis away, so only the terminal gets it.
        log.warning(message)
        message = f"This case's image cannot be used: {error.reason} The terminal names the file."
    elif isinstance(error, OSError):
        message = f"The review's folder cannot be used: {error.strerror}."
    return JSONResponse({"error": message}, 400)


def listen(port: int | None) -> socket.socket:
    for number in [port] if port else _PORTS:
        with suppress(OSError):
            listener = socket.create_server((HOST, number))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise CbmzooError(f"Port {port or _PORTS[0]} is in use. Choose another --port.")


def run_until_stopped(app: Starlette, listener: socket.socket) -> None:
    """Serves from another thread, because in a notebook this one already runs an event loop."""
    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none")
    server = uvicorn.Server(config)
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        with suppress(KeyboardInterrupt), server.capture_signals(), ThreadPoolExecutor(1) as thread:
            running = thread.submit(server.run, [listener])
            try:
                # On Windows, Ctrl-C does not interrupt a wait that has no timeout.
                while wait([running], timeout=0.2).not_done:
                    pass
            finally:
                server.should_exit = True
            running.result()
