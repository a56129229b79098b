"""`serve`: from a model's name to a running page."""

import logging
import os
import re
import signal
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from cbmzoo._helpers.arguments import checks_types
from cbmzoo.analysis.scored_cases import cases_to_score
from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.choice import Data, DataLike, as_data
from cbmzoo.errors import CbmzooError, missing_extra
from cbmzoo.hub.loading import ModelLike, load
from cbmzoo.model.model import Model
from cbmzoo.review.session import ReviewSession
from cbmzoo.review.store import Review
from cbmzoo.review.uploads import upload_folder

log = logging.getLogger(__name__)


@checks_types
def serve(
    model: ModelLike,
    dataset: DataLike | None = None,
    *,
    port: int | None = None,
    review: str | Path | None = None,
    device: str = "auto",
    bits: int | None = None,
) -> None:
    """Serves the review page on this machine alone, until Ctrl-C.

    Args:
        model: A `Model`, or whatever `load` takes.
        dataset: The data, of which the page offers the cases that `evaluate` would score. The
            default is the model's own, if it is on this machine.
        port: The default is 7860, or the next free one.
        review: The folder for the corrections. The default is one in `reviews/` that is named
            after the concepts.
        device: As in `load`.
        bits: As in `load`.
    """
    if find_spec("gradio") is None:
        raise missing_extra("cbmzoo serve", "serve")
    model = model if isinstance(model, Model) else load(model, device=device, bits=bits)
    if not model.reads_images:
        raise CbmzooError("This model reads vectors, not images. Use `cbmzoo explain` for it.")
    name = re.sub(r"\W+", "-", model.config.data.name)[:40]
    folder = review or Path("reviews", f"{name}-{digest(model.schema.names)[:6]}")
    session = ReviewSession(model, _cases(model, as_data(dataset)), Review(folder, model.schema))

    with upload_folder() as uploads:
        os.environ.update(GRADIO_TEMP_DIR=str(uploads), GRADIO_ANALYTICS_ENABLED="False")
        # Gradio requests its own address when it starts, and that must not go through a proxy.
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        os.environ["no_proxy"] = ",".join(filter(None, [direct, "127.0.0.1", "localhost"]))
        from cbmzoo.review import page

        blocks = page.build(session)
        try:
            address = page.launch(blocks, port)
        except OSError:
            raise CbmzooError(f"Port {port or 7860} is in use. Choose another --port.") from None
        log.info("Open %s in a browser on this machine. Ctrl-C stops it.", address)
        log.info("Corrections are saved in %s.", session.review.folder)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)
        blocks.close(verbose=False)


def _cases(model: Model, data: Data) -> Cases | None:
    """The cases to offer. A model's own data is used if it is here, and never downloaded."""
    asked = bool(data.chosen)
    try:
        scored = cases_to_score(model, data, fetch=asked)
    except CbmzooError as error:
        if asked:
            raise
        log.info("There are no cases to step through, only your own images. %s", error)
        return None
    for note in scored.notes:
        log.info(note)
    return scored.cases
