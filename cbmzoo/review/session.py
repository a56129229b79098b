"""What the page can ask and do, as JSON and without any web server in it."""

from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from torch import Tensor

from cbmzoo._helpers.text import RESEARCH_ONLY, UNFAMILIAR
from cbmzoo.analysis.explaining.explanation import explain_encoded
from cbmzoo.data.cases import digest
from cbmzoo.data.image.regions import Box
from cbmzoo.data.inputs import Images, View, Views
from cbmzoo.data.sources.checks import identity_of
from cbmzoo.data.sources.unlabelled import Unlabelled
from cbmzoo.data.table.cells.scales import in_reading_order
from cbmzoo.errors import CbmzooError
from cbmzoo.model.model import Model
from cbmzoo.model.risk import risk_class
from cbmzoo.reports.figures.heat import heat_key
from cbmzoo.review.answers import ReviewedCase, as_changes
from cbmzoo.review.case_list import CaseList
from cbmzoo.review.downloads import own_answers, training_table
from cbmzoo.review.lines import DIAGNOSIS, Changes
from cbmzoo.review.store import Caller, ChangedSinceShownError, Review
from cbmzoo.review.study import Study
from cbmzoo.review.worklist import Worklist

MOST_UPLOAD_BYTES = 100 * 2**20
MOST_NAMED_AS_LACKING = 4
Json = dict[str, Any]
_TRAINED_ON = "The model was trained on this case, so it may do better here than on a new one."
_NEARLY_TRAINED_ON = "This image is nearly the same as one that the model was trained on."


class Answers(BaseModel):
    """Some answers of each kind. None takes one back, and what is not named stays as it is."""

    concepts: dict[str, str | None] = Field(default_factory=dict)
    diagnosis: str | None = None
    boxes: dict[int, Box | None] = Field(default_factory=dict)

    def as_changes(self) -> Changes:
        changes = as_changes(self.concepts, self.boxes)
        if "diagnosis" in self.model_fields_set:
            changes[DIAGNOSIS] = self.diagnosis
        return changes


class Action(Answers):
    """What a click asks for."""

    undo: bool = False
    seen: Answers | None = None
    """The answers that the tab showed. It may not replace any other."""


class ReviewSession:
    """Serves any number of tabs. With `blind`, nothing that the model thinks leaves it."""

    def __init__(
        self, model: Model, worklist: Worklist, review: Review, *, blind: bool = False
    ) -> None:
        self.model, self.review, self.blind = model, review, blind
        self.study = review.share.study if review.share else Study.of(model)
        if review.share is None:
            review.restrict_to(self.study)
        self.worklist = worklist.for_blind_page() if blind else worklist
        self.list = CaseList(self.study.own_cases, self.worklist, review, blind=blind)
        self.offered = self.list.offered
        self._encoded: Callable[..., Tensor] = lru_cache(maxsize=64)(self._encode)
        self._is_near_copy = lru_cache(maxsize=None)(self._resembles_a_learnt_case)

    def setting(self) -> Json:
        """What holds for the whole session."""
        model, config = self.model, self.model.config
        concepts = model.schema.concepts if model.has_concepts else ()
        risk = risk_class(config.classes, config.decision.positive, config.data.majority_class)
        return {
            "title": f"{config.method.name} on {config.data.name}",
            "review": digest(str(self.review.folder))[:16],
            "order": self.worklist.order,
            "concepts": [
                {
                    "name": c.name,
                    "states": c.states if c.ordered or c.edges else in_reading_order(c.states),
                    "guessed": c.model_labelled,
                }
                for c in concepts
            ],
            "classes": in_reading_order(model.schema.classes),
            "risk_of": None if risk is None else config.classes[risk],
            "aim": config.decision.aim and config.decision.aim.model_dump(),
            "legend": self.worklist.legend or config.data.about.legend,
            "heat_key": heat_key(),
            "regions": config.image.regions,
            "blind": self.blind,
            "reviewer": self.review.reviewer,
            "most_upload_bytes": MOST_UPLOAD_BYTES,
            "notice": RESEARCH_ONLY,
            "unfamiliar": UNFAMILIAR,
        }

    def cases(self, caller: Caller) -> Json:
        """Every case with how far it has got, and the one to go on with. No name is in it."""
        self.list.refresh()
        rows = [self._progress(self.case(key, caller)) for key in list(self.offered)]
        to_do = [row for row in rows if row["key"] not in self.worklist.learnt] or rows
        last = self.review.journal.latest.get(caller.reviewer)
        choices = [
            *(row for row in to_do if row["key"] == last),
            *(row for row in to_do if not row["reviewed"]),
            *to_do,
        ]
        return {
            "cases": rows,
            "resume": choices[0]["key"] if choices else None,
            "has_other_reviewers": bool(self.review.journal.latest.keys() - {caller.reviewer}),
        }

    def case(self, key: str, caller: Caller) -> ReviewedCase:
        subject = self.list.get(key).subject
        return self.review.answered(subject, caller.reviewer, on_blind_page=self.blind)

    def view(self, key: str, caller: Caller) -> Json:
        """A case with the reviewer's answers, and with what the model makes of them."""
        self.list.refresh()
        case, explained, journal = self.case(key, caller), None, self.review.journal
        if not self.blind:
            corrections = case.corrections if self.model.has_concepts else None
            explained = asdict(explain_encoded(self.model, self.features(case), corrections))
            self.review.note_shown("guesses shown", [case.subject], caller.reviewer)
        return self._progress(case) | {
            "images": [
                {"number": number, "marked": region is not None}
                for number, (image, region) in enumerate(self.inputs(case).views[0])
                if image is not None
            ],
            "corrections": case.corrections,
            "diagnosis": case.diagnosis,
            "boxes": case.boxes,
            "given": case.subject.given,
            "can_undo": self.review.undoable(key, caller) is not None,
            "is_blind": self.blind and not journal.has_seen(case.subject, caller.reviewer),
            "record_shown": journal.was_shown("record shown", case.subject, caller.reviewer),
            "notes": [] if self.blind else self._notes(case),
            "warnings": journal.warnings,
            "explanation": explained,
        }

    def act(self, key: str, caller: Caller, action: Action) -> Json:
        """Saves an action, and returns the new view. `was_stale` marks one that was refused."""
        self.list.refresh()
        case, caller = self.case(key, caller), caller._replace(on_blind_page=self.blind)
        shown = action.seen.as_changes() if action.seen else None
        self._check(case, action)
        try:
            if action.undo:
                self.review.undo(case.subject, caller, shown)
            else:
                self.review.record(case.subject, action.as_changes(), caller, shown)
        except ChangedSinceShownError:
            return self.view(key, caller) | {"was_stale": True}
        return self.view(key, caller)

    def record(self, key: str, caller: Caller) -> Json:
        """What the table says. A file's name may give the diagnosis away, so it is here too."""
        offered = self.list.get(key)
        self.review.note_shown("record shown", [offered.subject], caller.reviewer)
        stored = self.review.journal.subjects.get(key, offered.subject)
        recorded = offered.subject.recorded or stored.recorded
        return {"name": offered.subject.name, "diagnosis": recorded, "concepts": offered.concepts}

    def upload(self, path: Path, caller: Caller | None = None) -> Json:
        """Offers an image. If it has a known case's very pixels, it is that case."""
        key, is_copy = self.list.upload(path, caller.reviewer if caller else self.review.reviewer)
        return {"key": key, "is_copy": is_copy}

    def remove(self, key: str, caller: Caller) -> Json:
        self.list.remove(key, caller._replace(on_blind_page=self.blind))
        return self.cases(caller)

    def export(self, caller: Caller) -> Json:
        download = own_answers if self.blind else training_table
        return download(self.model, self.review, caller.reviewer)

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
        return self._encoded(case.subject.key, self.inputs(case).views[0])

    def _inputs(self, key: str, views: Views) -> Images:
        offered = self.offered[key]
        given = {name: [cell] for name, cell in offered.subject.given.items()}
        return Images([views], given=given, extremes=offered.extremes)

    def _encode(self, key: str, views: Views) -> Tensor:
        return self.model.encode(Unlabelled(self._inputs(key, views), ["this case"], {}))

    def _check(self, case: ReviewedCase, action: Action) -> None:
        """Refuses an answer that the model cannot take."""
        schema = self.model.schema
        states = {concept.name: (None, *concept.states) for concept in schema.concepts}
        fits = all(state in states.get(name, ()) for name, state in action.concepts.items())
        if not (fits and action.diagnosis in (None, *schema.classes)):
            raise CbmzooError("This page is out of date, so nothing changed. Load it again.")
        for number, box in action.boxes.items():
            if box and not (self.model.config.image.regions and 0 <= number < len(case.views)):
                raise CbmzooError("This model was trained without masks, so it cannot use a box.")
            if box:
                views = list(case.views)
                views[number] = views[number]._replace(region=box)
                self._encoded(case.subject.key, tuple(views))

    def _progress(self, case: ReviewedCase) -> Json:
        key, offered = case.subject.key, self.offered[case.subject.key]
        in_table = offered.concepts if self.worklist.fills_a_table else {}
        names = self.model.schema.names if self.model.has_concepts else []
        lacking = [name for name in names if name not in case.corrections and name not in in_table]
        needs_diagnosis = not (self.worklist.fills_a_table and case.subject.recorded)
        return {
            "key": key,
            "number": self.list.numbers[key],
            "uploaded": self.list.is_upload(key),
            "trained_on": self.study.has_learnt(case.subject),
            "learnt": key in self.worklist.learnt,
            "reviewed": case.is_answered,
            "lacking": lacking[:MOST_NAMED_AS_LACKING],
            "lacking_count": len(lacking),
            "lacks_diagnosis": needs_diagnosis and case.diagnosis is None,
        }

    def _notes(self, case: ReviewedCase) -> list[str]:
        """Sentences about how the case relates to the model's own data."""
        notes, subject = [], case.subject
        if self.study.has_learnt(subject):
            notes.append(_TRAINED_ON)
        elif not subject.recorded and self._is_near_copy(case.image):
            notes.append(_NEARLY_TRAINED_ON)
        has_region = self.model.config.image.regions and any(r for _, r in subject.views)
        from_table = {
            "mask": has_region and not case.boxes,
            "other images": sum(image is not None for image, _ in subject.views) > 1,
            "given inputs": any(subject.given.values()),
        }
        used = " and ".join(name for name, is_used in from_table.items() if is_used)
        if used and self.offered[subject.key].is_copy:
            notes.append(
                f"This image is a case of the table, and is read with its stored {used}. So "
                "cbmzoo predict, on the image alone, can give another result."
            )
        return notes

    def _resembles_a_learnt_case(self, image: Path) -> bool:
        return self.list.own_cases.resembles_a_learnt_case(identity_of(image))
