"""Images that no table describes: what a review knows of them, and its copies of uploads."""

from pathlib import Path

from cbmzoo._helpers.folders import write_whole
from cbmzoo.data.image.decoding import read_bytes
from cbmzoo.review.lines import Subject

COPIES = "images"


def completed(subject: Subject, stored: Subject | None, folder: Path) -> Subject:
    """A loose image, with what is `stored` about it: its table's row, or its kept copy."""
    if stored is None or subject.recorded:
        return subject
    if (stored.recorded or stored.source == "upload") and (folder / stored.image).exists():
        return stored
    if stored.recorded:
        return stored.model_copy(update={"views": with_kept_copy(subject, folder).views})
    return subject.model_copy(update={"pixels": subject.pixels or stored.pixels})


def with_kept_copy(subject: Subject, folder: Path) -> Subject:
    """An upload with its file in the review's `folder`, because its own will not last."""
    if subject.source != "upload":
        return subject
    source = folder / subject.image
    relative = f"{COPIES}/{subject.key[:32]}{source.suffix.lower()}"
    if not (folder / relative).is_file():
        (folder / COPIES).mkdir(exist_ok=True)
        write_whole(folder / relative, read_bytes(source))
    return subject.model_copy(update={"views": [(relative, None), *subject.views[1:]]})


def delete_kept_copy(subject: Subject, folder: Path) -> None:
    """Deletes a case's image, but only if that is the review's own copy."""
    image = folder / subject.image
    if image.resolve().parent == (folder / COPIES).resolve():
        image.unlink(missing_ok=True)
