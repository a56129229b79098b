"""`serve`: loads a model, and runs the review page for it."""

import logging
import secrets
from importlib.util import find_spec
from pathlib import Path

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.scratch import scratch_folder
from cbmzoo.data.choice import Data, DataLike, as_data
from cbmzoo.errors import CbmzooError, missing_extra
from cbmzoo.hub.loading import ModelLike, load
from cbmzoo.model.model import Model
from cbmzoo.review import worklist
from cbmzoo.review.location import open_review
from cbmzoo.review.pictures import CasePictures
from cbmzoo.review.session import ReviewSession

log = logging.getLogger(__name__)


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
        dataset: The page offers those of its cases that `evaluate` would score. The default is
            the model's own data, if it is on this machine.
        port: The default is 7860, or the next free one.
        review: The folder for the answers. The default is the study's folder in `reviews/`.
        reviewer: Who answers. The default is the account's name. The page can change it.
        annotate: Offer the training cases that lack concepts instead.
        folder: Offer the images in this folder instead.
        blind: Show nothing that the model thinks.
        device: As in `load`.
        bits: As in `load`.
    """
    if not (find_spec("uvicorn") and find_spec("starlette")):
        raise missing_extra("cbmzoo serve", "serve")
    from cbmzoo.review.app import HOST, application, listen, run_until_stopped

    if annotate and folder is not None:
        raise CbmzooError("Give either --annotate or --folder.")
    model = model if isinstance(model, Model) else load(model, device=device, bits=bits)
    if not model.reads_images:
        raise CbmzooError("This model reads vectors, not images. Use `cbmzoo explain` for it.")
    store, data = open_review(model, review, reviewer), as_data(dataset)
    with listen(port) as listener, scratch_folder("uploads") as uploads:
        if folder is not None:
            cases = worklist.in_folder(store.study, Path(folder).expanduser())
        else:
            cases = (worklist.unannotated if annotate else worklist.held_out)(store.study, data)
        session, secret = ReviewSession(store, cases, blind=blind), secrets.token_hex(16)
        # Similar cases come from the training data, which `dataset` need not be.
        pictures = CasePictures(session, data if annotate or not model.folder else Data())
        address = f"http://{HOST}:{listener.getsockname()[1]}/{secret}/"
        log.info("Open %s in a browser on this machine. Ctrl-C stops it.", address)
        log.info("The answers of %s are saved in %s.", store.reviewer, store.folder)
        if not log.isEnabledFor(logging.INFO):
            print(address, flush=True)  # It holds the secret, so it is needed even when quiet.
        run_until_stopped(application(session, pictures, secret, uploads), listener)
