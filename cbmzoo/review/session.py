"""What the page can ask and do, as JSON and without any web server in it."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from cbmzoo._helpers.text import RESEARCH_ONLY, UNFAMILIAR
from cbmzoo.analysis.explaining.explanation import explain_encoded
from cbmzoo.data.cases import digest
from cbmzoo.data.image.regions import Box
from cbmzoo.data.inputs import Images, Views
from cbmzoo.data.sources.unlabelled import Unlabelled
from cbmzoo.data.table.cells.scales import in_reading_order
from cbmzoo.errors import CbmzooError
from cbmzoo.model.risk import risk_class
from cbmzoo.nn.features import Features
from cbmzoo.reports.figures.heat import heat_key
from cbmzoo.review.case_list import CaseList
from cbmzoo.review.cases import ReviewedCase
from cbmzoo.review.downloads import blind_download, training_download
from cbmzoo.review.journal_format import BOX, CONCEPT, DIAGNOSIS, Answers
from cbmzoo.review.store import Caller, StaleTabError, StudyReview
from cbmzoo.review.worklist import Worklist

MAX_UPLOAD_BYTES = 100 * 2**20
MAX_LACKING_LISTED = 4
Json = dict[str, Any]
_TRAINED_ON = "The model was trained on this case, so it may do better here than on a new one."
_NEARLY_TRAINED_ON = "This image is nearly the same as one that the model was trained on."


class Action(BaseModel):
    """What a click asks for."""

    changes: Answers = {}
    undo: bool = False
    seen: Answers | None = None
    """The answers that the tab showed. It may not replace any other."""


class ReviewSession:
    """Serves any number of tabs. With `blind`, it sends them none of the model's output."""

    def __init__(self, review: StudyReview, worklist: Worklist, *, blind: bool = False) -> None:
        self.model, self.review, self.blind = review.model, review, blind
        self.worklist = worklist.for_blind_page() if blind else worklist
        self.list = CaseList(review, self.worklist, blind=blind)
        self.offered = self.list.offered
        self._encode_cached: Callable[..., Features] = lru_cache(maxsize=64)(self._encode)
        self._is_near_copy = cache(review.study.resembles_training_image)

    def settings(self) -> Json:
        """What stays the same for the whole session."""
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
                    "model_labelled": c.model_labelled,
                }
                for c in concepts
            ],
            "classes": in_reading_order(model.schema.classes),
            "risk_of": None if risk is None else config.classes[risk],
            "aim": config.decision.aim.model_dump() if config.decision.aim else None,
            "legend": self.worklist.legend or config.data.about.legend,
            "heat_key": heat_key(),
            "regions": config.image.regions,
            "blind": self.blind,
            "reviewer": self.review.reviewer,
            "max_upload_bytes": MAX_UPLOAD_BYTES,
            "notice": RESEARCH_ONLY,
            "unfamiliar": UNFAMILIAR,
        }

    def cases(self, caller: Caller) -> Json:
        """Every case's progress, and the case to resume at. No case's name is included."""
        self.list.refresh()
        rows = [self._progress(self.case(key, caller)) for key in list(self.offered)]
        to_do = [row for row in rows if not row["retrained_on"]] or rows
        last_edited = self.review.journal.last_edited
        last = last_edited.get(caller.reviewer)
        resume = min(to_do, key=lambda row: (row["key"] != last, row["reviewed"]), default=None)
        return {
            "cases": rows,
            "resume": resume["key"] if resume else None,
            "has_other_reviewers": bool(last_edited.keys() - {caller.reviewer}),
        }

    def case(self, key: str, caller: Caller) -> ReviewedCase:
        return self.review.answered(self.list.get(key).info, caller.reviewer, self.blind)

    def view(self, key: str, caller: Caller) -> Json:
        """A case with the reviewer's answers, and the model's explanation given those answers."""
        self.list.refresh()
        case, explanation, journal = self.case(key, caller), None, self.review.journal
        if not self.blind:
            corrections = case.corrections if self.model.has_concepts else None
            explanation = asdict(explain_encoded(self.model, self.features(case), corrections))
            self.review.note_shown("guesses shown", [case.info], caller.reviewer)
        return self._progress(case) | {
            "images": [
                {"number": number, "marked": region is not None}
                for number, (image, region) in enumerate(self.inputs(case).views[0])
                if image is not None
            ],
            "corrections": case.corrections,
            "diagnosis": case.diagnosis,
            "boxes": case.boxes,
            "given": case.info.given,
            "can_undo": self.review.undoable(key, caller) is not None,
            "is_blind": self.blind and not journal.is_unblinded(case.info, caller.reviewer),
            "record_shown": journal.was_shown("record shown", case.info, caller.reviewer),
            "notes": [] if self.blind else self._notes(case),
            "warnings": journal.warnings,
            "explanation": explanation,
        }

    def act(self, key: str, caller: Caller, action: Action) -> Json:
        """Saves an action, and returns the new view. `was_stale` marks one that was refused."""
        self.list.refresh()
        case, caller = self.case(key, caller), caller._replace(on_blind_page=self.blind)
        self._check(case, action.changes)
        try:
            if action.undo:
                self.review.undo(case.info, caller, action.seen)
            else:
                self.review.record(case.info, action.changes, caller, action.seen)
        except StaleTabError:
            return self.view(key, caller) | {"was_stale": True}
        return self.view(key, caller)

    def record(self, key: str, caller: Caller) -> Json:
        """What the table says. A file's name may give the diagnosis away, so it is here too."""
        case = self.list.get(key)
        self.review.note_shown("record shown", [case.info], caller.reviewer)
        recorded = case.info.recorded or self.review.journal.cases.get(key, case.info).recorded
        return {"name": case.info.name, "diagnosis": recorded, "concepts": case.concepts}

    def upload(self, path: Path, caller: Caller | None = None) -> Json:
        """Offers an image. If a known case has exactly its pixels, it is that case."""
        return self.list.upload(path, caller.reviewer if caller else self.review.reviewer)

    def remove(self, key: str, caller: Caller) -> Json:
        self.list.remove(key, caller._replace(on_blind_page=self.blind))
        return self.cases(caller)

    def export(self, caller: Caller) -> Json:
        download = blind_download if self.blind else training_download
        return download(self.review, caller.reviewer)

    def inputs(self, case: ReviewedCase) -> Images:
        """The model's input for a case."""
        inputs = self._as_inputs(case.info.key, case.views)
        return inputs if self.model.config.image.regions else inputs.without_regions()

    def features(self, case: ReviewedCase) -> Features:
        precomputed = self.offered[case.info.key].features
        if precomputed is not None and not case.boxes:
            return precomputed
        return self._encode_cached(case.info.key, self.inputs(case).views[0])

    def _as_inputs(self, key: str, views: Views) -> Images:
        given = {name: [cell] for name, cell in self.offered[key].info.given.items()}
        return Images([views], given=given, extremes=self.offered[key].extremes)

    def _encode(self, key: str, views: Views) -> Features:
        return self.model.encode(Unlabelled(self._as_inputs(key, views), ["this case"], {}))

    def _check(self, case: ReviewedCase, changes: Answers) -> None:
        """Refuses an answer that the model cannot take."""
        schema, images = self.model.schema, {f"{BOX}{n}": n for n in range(len(case.views))}
        choices = {CONCEPT + concept.name: concept.states for concept in schema.concepts}
        choices |= {DIAGNOSIS: schema.classes} | dict.fromkeys(images, ())
        for question, answer in changes.items():
            if isinstance(answer, Box):
                if not (question in images and self.model.config.image.regions):
                    raise CbmzooError("This model was trained without masks, so it takes no box.")
                views = list(case.views)
                views[images[question]] = views[images[question]]._replace(region=answer)
                self._encode_cached(case.info.key, tuple(views))
            elif question not in choices or answer not in (None, *choices[question]):
                raise CbmzooError("This page is out of date, so nothing changed. Load it again.")

    def _progress(self, case: ReviewedCase) -> Json:
        key, fills_a_table = case.info.key, self.worklist.fills_a_table
        in_table = self.offered[key].concepts if fills_a_table else {}
        names = self.model.schema.names if self.model.has_concepts else []
        lacking = [name for name in names if name not in case.corrections and name not in in_table]
        return {
            "key": key,
            "number": self.list.numbers[key],
            "uploaded": self.list.is_upload(key),
            "trained_on": self.review.study.was_trained_on(case.info),
            "retrained_on": key in self.worklist.retrained_on,
            "reviewed": bool(case.answers),
            "lacking": lacking[:MAX_LACKING_LISTED],
            "lacking_count": len(lacking),
            "lacks_diagnosis": (case.label if fills_a_table else case.diagnosis) is None,
        }

    def _notes(self, case: ReviewedCase) -> list[str]:
        """Sentences about how the case relates to the model's own data."""
        notes, info = [], case.info
        if self.review.study.was_trained_on(info):
            notes.append(_TRAINED_ON)
        elif not info.recorded and self._is_near_copy(case.image):
            notes.append(_NEARLY_TRAINED_ON)
        has_region = self.model.config.image.regions and any(region for _, region in info.views)
        from_table = {
            "mask": has_region and not case.boxes,
            "other images": sum(image is not None for image, _ in info.views) > 1,
            "given inputs": any(info.given.values()),
        }
        used = " and ".join(name for name, is_used in from_table.items() if is_used)
        if used and self.offered[info.key].is_copy:
            notes.append(
                f"This image is a case of the table, and is read with its stored {used}. So "
                "cbmzoo predict, on the image alone, can give another result."
            )
        return notes
