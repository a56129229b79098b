"""What the page can do, without any Gradio in it."""

import base64
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
from torch import Tensor

from cbmzoo._helpers.text import UNFAMILIAR, counted
from cbmzoo.analysis.explanation import explain_encoded
from cbmzoo.data.cases import Cases
from cbmzoo.data.image.decoding import ImageError
from cbmzoo.data.inputs import Images, View
from cbmzoo.errors import CbmzooError
from cbmzoo.model.model import Model
from cbmzoo.reports.figures.case import case_picture
from cbmzoo.review.store import Review, ReviewedCase

MOST_UPLOAD_BYTES = 100 * 2**20
_PAGES = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
# Gradio reads what it is given as a template, in which these signs would start code.
_AS_ENTITIES = {ord(character): f"&#{ord(character)};" for character in "{}$`@\\"}


@dataclass
class Tab:
    """One browser tab's case. Tabs share nothing but the review's folder."""

    case: ReviewedCase | None = None
    features: Tensor | None = None
    picture: str = ""
    uploaded: bool = False
    marked: bool = False
    """Whether the case has a mask or a box."""
    place: int = -1
    """The position of the open case among the dataset's cases."""
    undo: list[dict[str, str | None]] = field(default_factory=list)
    message: str = ""
    revision: int = 0


class ReviewSession:
    def __init__(self, model: Model, cases: Cases | None, review: Review) -> None:
        self.model, self.cases, self.review = model, cases, review
        self.order: list[int] = []
        self._busy = threading.Lock()
        if cases is not None:
            self.features = model.encoder.encode(cases.inputs)
            certainty = model.from_features(self.features).classes.max(1)
            self.order = certainty.argsort(kind="stable").tolist()

    def act(self, tab: Tab, action: str, details: Mapping[str, Any]) -> str:
        """Does one thing, and returns the tab's new view. A failure becomes a message in it."""
        with self._busy:
            tab.message, tab.revision = "", tab.revision + 1
            try:
                self._act(tab, action, details)
            except ImageError as error:
                tab.message = f"Cannot use {error.path.name}: {error.reason}"
            except CbmzooError as error:
                tab.message = str(error)
            except OSError as error:
                tab.message = f"That was not saved: {error.strerror}."
            return self._view(tab)

    def _act(self, tab: Tab, action: str, details: Mapping[str, Any]) -> None:
        if action == "upload":
            self._open(tab, Path(details["path"]), None)
        elif action == "go" and self.order:
            # The place moves first, so that a case whose image has gone can be stepped over.
            tab.place = int(details["place"]) % len(self.order)
            self._open(tab, None, self.order[tab.place])
        elif action == "export":
            done = self.review.export()
            lacking = (
                f" {done.unlabelled} of them have no diagnosis yet." if done.unlabelled else ""
            )
            tab.message = (
                f"Exported {counted(done.cases, 'case')} to {done.table}.{lacking} "
                f"Train on them with: {done.command}"
            )
        elif action != "go":
            if tab.case is None or details.get("case") != tab.case.key:
                raise CbmzooError(
                    "This page was out of date, so nothing changed. Open the case again."
                )
            self._correct(tab, tab.case, action, details)

    def _correct(
        self, tab: Tab, case: ReviewedCase, action: str, details: Mapping[str, Any]
    ) -> None:
        changes: dict[str, str | None] = {}
        if action == "label":
            case.label = self.model.schema.classes[int(details["value"])]
        elif action == "undo" and tab.undo:
            changes = tab.undo[-1]
        elif action == "reset":
            changes = dict.fromkeys(case.corrections)
        elif action in ("set", "clear"):
            concept = self.model.schema.concepts[int(details["concept"])]
            changes = {
                concept.name: concept.states[int(details["value"])] if action == "set" else None
            }
        before = {name: case.corrections.get(name) for name in changes}
        self.review.save(case, changes, keep_copy=tab.uploaded)
        if action == "undo":
            tab.undo = tab.undo[:-1]
        elif before != changes:
            tab.undo.append(before)

    def _open(self, tab: Tab, upload: Path | None, row: int | None) -> None:
        if upload is None:
            assert self.cases is not None
            assert row is not None
            cases, features = self.cases, self.features[row]
            region = cases.inputs.identities[row].regions
            case = self.review.open(cases.images[row], cases.ids[row], region)
            views = Images(cases.images, cases.views).views_of(row)
            case.label = self.cases.schema.classes[self.cases.labels[row]]
            case.group = self.cases.groups[row]
        else:
            # An upload stands for the first of a case's images.
            rest = [None] * (self.model.config.image.per_case - 1)
            case, features = self.review.open(upload), self.model.encode([upload, *rest])
            views = (View(upload),)
        rule = self.model.config.image
        rule = rule.fitted(self.cases.inputs.extremes) if self.cases and upload is None else rule
        if not self.model.config.image.regions:
            views = tuple(View(view.image) for view in views)
        tab.marked = any(view.region is not None for view in views)
        case_picture(views, 640, rule).save(content := BytesIO(), "PNG", compress_level=1)
        tab.picture = base64.b64encode(content.getvalue()).decode()
        tab.case, tab.features, tab.uploaded, tab.undo = case, features, upload is not None, []

    def _view(self, tab: Tab) -> str:
        explanation = None
        if tab.case and tab.features is not None:
            corrections = tab.case.corrections if self.model.has_concepts else None
            explanation = explain_encoded(self.model, tab.features, corrections)
        page = _PAGES.get_template("view.html").render(
            tab=tab,
            e=explanation,
            unfamiliar=UNFAMILIAR,
            model=self.model,
            total=len(self.order),
            saved=len(self.review.checked()),
        )
        return page.translate(_AS_ENTITIES)

    def picture(self, tab: Tab) -> str:
        """The open case's image. It is not in the view, so that a correction does not resend it."""
        source = f"data:image/png;base64,{tab.picture}"
        return (
            f'<img class="case" alt="The image of this case" src="{source}">' if tab.picture else ""
        )
