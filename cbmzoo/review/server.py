"""`serve`: from a model's name to a running page."""

import logging
import secrets
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.scratch import scratch_folder
from cbmzoo.data.choice import Data, DataLike, as_data
from cbmzoo.errors import CbmzooError, missing_extra
from cbmzoo.hub.loading import ModelLike, load
from cbmzoo.model.model import Model
from cbmzoo.review import worklist
from cbmzoo.review.location import open_review
from cbmzoo.review.session import ReviewSession
from cbmzoo.review.sights import Sights

if TYPE_CHECKING:
    from uvicorn import Server

log = logging.getLogger(__name__)
_PORTS = range(7860, 7960)


@checks_types
def serve(
    model: ModelLike,
    dataset: DataLike | None = None,
    *,
    port: int | None = None,
    review: str | Path | None = None,
    reviewer: str | None = None,
    annotate: bool = False,
    folder: str | Path | None = None,
    blind: bool = False,
    device: str = "auto",
    bits: int | None = None,
) -> None:
    """Serves the review page on this machine alone, until Ctrl-C.

    Args:
        model: A `Model`, or whatever `load` takes.
        dataset: The data, of which the page offers the cases that `evaluate` would score. The
            default is the model's own, if it is on this machine.
        port: The default is 7860, or the next free one.
        review: The folder for the answers. The default is its study's, in `reviews/`.
        reviewer: Who answers. The default is the account's name. The page can change it.
        annotate: Offer the training cases that lack concepts instead.
        folder: Offer the images in this folder instead.
        blind: Show nothing that the model thinks.
        device: As in `load`.
        bits: As in `load`.
    """
    if not (find_spec("uvicorn") and find_spec("starlette")):
        raise missing_extra("cbmzoo serve", "serve")
    import uvicorn

    from cbmzoo.review.app import HOST, application

    if annotate and folder is not None:
        raise CbmzooError("Give either --annotate or --folder.")
    model = model if isinstance(model, Model) else load(model, device=device, bits=bits)
    if not model.reads_images:
        raise CbmzooError("This model reads vectors, not images. Use `cbmzoo explain` for it.")
    store, data = open_review(model, review, reviewer), as_data(dataset)
    with _listening(HOST, port) as listener, scratch_folder("uploads") as uploads:
        if folder is not None:
            cases = worklist.in_folder(model, Path(folder).expanduser())
        else:
            cases = (worklist.unannotated if annotate else worklist.held_out)(model, data)
        session, secret = ReviewSession(model, cases, store, blind=blind), secrets.token_hex(16)
        # The run folder knows the training data best, and `dataset` may be other data.
        sights = Sights(session, data if annotate or not model.folder else Data())
        app = application(session, sights, secret, uploads)
        options = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none")
        address = f"http://{HOST}:{listener.getsockname()[1]}/{secret}/"
        log.info("Open %s in a browser on this machine. Ctrl-C stops it.", address)
        log.info("The answers of %s are saved in %s.", store.reviewer, store.folder)
        if not log.isEnabledFor(logging.INFO):
            print(address, flush=True)  # Nobody could guess it.
        _run_until_stopped(uvicorn.Server(options), listener)


def _run_until_stopped(server: "Server", listener: socket.socket) -> None:
    """Serves from another thread, because in a notebook this one already runs an event loop."""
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


def _listening(host: str, port: int | None) -> socket.socket:
    for number in [port] if port else _PORTS:
        with suppress(OSError):
            listener = socket.create_server((host, number))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise CbmzooError(f"Port {port or _PORTS[0]} is in use. Choose another --port.")
