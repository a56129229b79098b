"""What the page can ask and do, as JSON and without any web server in it."""

from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field
from torch import Tensor

from cbmzoo._helpers.text import RESEARCH_ONLY, UNFAMILIAR
from cbmzoo.analysis.explanation import explain_encoded
from cbmzoo.data.cases import LeftOut
from cbmzoo.data.checks import identified
from cbmzoo.data.image.regions import Box
from cbmzoo.data.inputs import Images, View, Views, first_image
from cbmzoo.data.unlabelled import Unlabelled
from cbmzoo.errors import CbmzooError
from cbmzoo.model.model import Model
from cbmzoo.review.answers import ReviewedCase
from cbmzoo.review.journal import BOX, CONCEPT, DIAGNOSIS, Changes, Entry
from cbmzoo.review.store import Review
from cbmzoo.review.worklist import Offered, OwnCases, Worklist, loose_subject

MOST_UPLOAD_BYTES = 100 * 2**20
Json = dict[str, Any]


class Caller(NamedTuple):
    reviewer: str
    tab: str


class Action(BaseModel):
    """What a click asks for. Only what it names changes, and None takes an answer back."""

    concepts: dict[str, str | None] = Field(default_factory=dict)
    diagnosis: str | None = None
    boxes: dict[int, Box | None] = Field(default_factory=dict)
    undo: bool = False
    seen: dict[str, str] | None = None
    """The answers that the tab showed. It may not replace any other."""


class ReviewSession:
    """Serves any number of tabs. With `blind`, nothing that the model thinks leaves it."""

    def __init__(
        self, model: Model, worklist: Worklist, review: Review, *, blind: bool = False
    ) -> None:
        self.model, self.worklist, self.review, self.blind = model, worklist, review, blind
        self.offered = {one.subject.key: one for one in worklist.cases}
        self._own_cases, self._records_shown = OwnCases(model), set[tuple[str, str]]()
        self._encoded: Callable[..., Tensor] = lru_cache(maxsize=64)(self._encode)

    def setting(self) -> Json:
        """What holds for the whole session."""
        model, config = self.model, self.model.config
        concepts = model.schema.concepts if model.has_concepts else ()
        return {
            "title": f"{config.method.name} on {config.data.name}",
            "order": self.worklist.title,
            "concepts": [
                {
                    "name": c.name,
                    "states": c.states,
                    "ordinal": c.ordinal,
                    "guessed": c.model_labelled,
                }
                for c in concepts
            ],
            "classes": model.schema.classes,
            "legend": self.worklist.legend or config.data.about.legend,
            "regions": config.image.regions,
            "blind": self.blind,
            "reviewer": self.review.reviewer,
            "most_upload_bytes": MOST_UPLOAD_BYTES,
            "notice": RESEARCH_ONLY,
            "unfamiliar": UNFAMILIAR,
        }

    def cases(self, caller: Caller) -> Json:
        """Every case with how far it has got, and the one to go on with. No name is in it."""
        journal = self.review.journal
        journal.refresh()
        for key, subject in list(journal.subjects.items()):
            if (
                subject.source == "upload"
                and len(subject.views) == self.model.config.image.per_case
            ):
                self.offered.setdefault(key, Offered(subject))
        rows = [self._progress(self.case(key, caller)) for key in list(self.offered)]
        keys = [row["key"] for row in rows]
        last = journal.latest.get(caller.reviewer)
        untouched = (row["key"] for row in rows if not row["reviewed"])
        return {
            "cases": rows,
            "resume": last if last in keys else next(untouched, [*keys, None][0]),
        }

    def case(self, key: str, caller: Caller) -> ReviewedCase:
        if key not in self.offered:
            raise CbmzooError("That case is no longer on offer. Load the page again.")
        return self.review.answered(self.offered[key].subject, caller.reviewer)

    def view(self, key: str, caller: Caller) -> Json:
        """A case with the reviewer's answers, and with what the model makes of them."""
        self.review.journal.refresh()
        case, explained = self.case(key, caller), None
        if not self.blind:
            corrections = case.corrections if self.model.has_concepts else None
            explained = asdict(explain_encoded(self.model, self.features(case), corrections))
        return self._progress(case) | {
            "images": [
                {"number": number, "marked": region is not None, "box": case.boxes.get(number)}
                for number, (image, region) in enumerate(self.inputs(case).views_of(0))
                if image is not None
            ],
            "corrections": case.corrections,
            "diagnosis": case.diagnosis,
            "given": case.subject.given,
            "can_undo": self.review.undoable(key, *caller) is not None,
            "explanation": explained,
        }

    def act(self, key: str, caller: Caller, action: Action) -> Json:
        """Saves an action, and returns the new view."""
        self.review.journal.refresh()
        case = self.case(key, caller)
        seen = case.corrections if action.seen is None else action.seen
        if any(case.corrections.get(name) != seen.get(name) for name in action.concepts):
            return self.view(key, caller) | {"was_stale": True}
        is_blind = self.blind and (key, caller.reviewer) not in self._records_shown
        entry = Entry(case=key, blind=is_blind, tab=caller.tab)
        if action.undo:
            entry.undoes = self.review.undoable(key, *caller)
        else:
            entry.changes = self._changes(case, action)
        self.review.record(case.subject, entry, caller.reviewer)
        return self.view(key, caller)

    def record(self, key: str, caller: Caller) -> Json:
        """What the table says. A file's name may give the diagnosis away, so it is here too."""
        subject = self.case(key, caller).subject
        self._records_shown.add((key, caller.reviewer))
        stored = self.review.journal.subjects.get(key, subject)
        recorded, concepts = subject.recorded or stored.recorded, self.offered[key].concepts
        return {"name": subject.name, "diagnosis": recorded, "concepts": concepts}

    def upload(self, path: Path) -> Json:
        """Offers an image. A copy of a case on offer, or of the model's data, is that case."""
        identity = identified(path)
        if isinstance(identity, LeftOut):
            raise CbmzooError(f"Cannot use {path.name}: {identity.reason}")
        for key, one in list(self.offered.items()):
            same = one.identity and one.identity.pixel_digest == identity.pixel_digest
            if same or key == identity.file_digest:
                return {"key": key, "is_copy": True}
        if original := self._own_cases.original_of(identity):
            self.offered.setdefault(original.subject.key, original)
            return {"key": original.subject.key, "is_copy": True}
        self.model.config.image.check_shape(*identity.shape, path.name)
        subject = loose_subject(self.model, path, identity, "upload")
        self.offered[subject.key] = Offered(subject, identity=identity)
        return {"key": subject.key, "is_copy": False}

    def inputs(self, case: ReviewedCase) -> Images:
        """The case as the model gets it."""
        uses_regions = self.model.config.image.regions
        return self._inputs(
            case.subject.key, tuple(v if uses_regions else View(v.image) for v in case.views)
        )

    def features(self, case: ReviewedCase) -> Tensor:
        ready = self.offered[case.subject.key].features
        if ready is not None and not case.boxes:
            return ready
        return self._encoded(case.subject.key, self.inputs(case).views_of(0))

    def _inputs(self, key: str, views: Views) -> Images:
        subject = self.offered[key].subject
        return Images(
            [first_image(views)],
            [views],
            given={name: [cell] for name, cell in subject.given.items()},
            extremes={} if subject.source == "upload" else self.worklist.extremes,
        )

    def _encode(self, key: str, views: Views) -> Tensor:
        return self.model.encode(Unlabelled(self._inputs(key, views), ["this case"], {}))

    def _changes(self, case: ReviewedCase, action: Action) -> Changes:
        schema, changes = self.model.schema, Changes()
        states = {concept.name: concept.states for concept in schema.concepts}
        for name, state in action.concepts.items():
            if name not in states or state not in (None, *states[name]):
                raise CbmzooError("This page is out of date, so nothing changed. Load it again.")
            changes[CONCEPT + name] = state
        if "diagnosis" in action.model_fields_set and action.diagnosis in (None, *schema.classes):
            changes[DIAGNOSIS] = action.diagnosis
        for number, box in action.boxes.items():
            if not (self.model.config.image.regions and 0 <= number < len(case.views)):
                raise CbmzooError("This model was trained without masks, so it cannot use a box.")
            if box:  # One that the model cannot read is refused before it is saved.
                views = list(case.views)
                views[number] = views[number]._replace(region=box)
                self._encoded(case.subject.key, tuple(views))
            changes[f"{BOX}{number}"] = box
        return changes

    def _progress(self, case: ReviewedCase) -> Json:
        return {
            "key": case.subject.key,
            "uploaded": case.subject.source == "upload",
            "reviewed": case.is_answered,
            "checked": len(case.corrections),
        }
