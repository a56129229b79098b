"""The page's list of cases: those of a worklist, and then the uploads."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cbmzoo.data.cases import LeftOut
from cbmzoo.data.sources.checks import try_identity_of
from cbmzoo.errors import CbmzooError
from cbmzoo.review.cases import OfferedCase, describe_image
from cbmzoo.review.store import Caller, StudyReview
from cbmzoo.review.worklist import LEAST_CERTAIN, Worklist


class CaseList:
    """Stays in step with the review, to which other servers may add uploads."""

    def __init__(self, review: StudyReview, worklist: Worklist, *, blind: bool) -> None:
        self.review, self._blind, self._is_ranked = review, blind, worklist.order == LEAST_CERTAIN
        self._lock = threading.RLock()
        self._temporary_files: dict[str, Path] = {}
        cases = list(self._with_known_keys(worklist.cases))
        self.offered = {case.info.key: case for case in cases}
        self._in_worklist = set(self.offered)
        review.enrol([case.info for case in cases], ranked=self._is_ranked, on_blind_page=blind)
        self.refresh()

    def refresh(self) -> None:
        with self._lock:
            self.review.journal.refresh()
            for key, is_listed in list(self.review.journal.uploads.items()):
                if not is_listed and self.is_upload(key):
                    del self.offered[key]
                elif is_listed and key not in self.offered:
                    self._offer_earlier_upload(key)
            # An upload may lack a number for blind pages, or an older journal may be restored.
            if new := [case.info for key, case in self.offered.items() if key not in self.numbers]:
                self.review.enrol(new, ranked=self._is_ranked, on_blind_page=self._blind)

    @property
    def numbers(self) -> dict[str, int]:
        return self.review.journal.blind_numbers if self._blind else self.review.journal.numbers

    def get(self, key: str) -> OfferedCase:
        if (case := self.offered.get(key)) is None:
            raise CbmzooError("That case is not on offer here. Load the page again.")
        return case

    def is_upload(self, key: str) -> bool:
        return key in self.offered and key not in self._in_worklist

    def upload(self, path: Path, reviewer: str) -> dict[str, str | bool]:
        """Offers an image. Returns its key, and whether a known case has exactly its pixels."""
        if isinstance(identity := try_identity_of(path), LeftOut):
            raise CbmzooError(f"Cannot use {path.name}: {identity.reason}")
        with self._lock:
            self.refresh()
            for key, listed in self.offered.items():
                if key == identity.file_digest or listed.info.pixels == identity.pixel_digest:
                    self.offered[key] = replace(listed, is_copy=True)
                    return {"key": key, "is_copy": True}
            if not (case := self.review.study.find(identity.pixel_digest)):
                reader = self.review.model.config.image
                reader.check_shape(*identity.shape, path.name)
                info = describe_image(path, identity, "upload", reader.per_case)
                (case,) = self._with_known_keys([OfferedCase(info)])
            self.review.enrol([case.info], ranked=False, on_blind_page=self._blind)
            self.review.add_upload(case.info, reviewer)
            self.offered[case.info.key], self._temporary_files[case.info.key] = case, path
            return {"key": case.info.key, "is_copy": case.is_copy}

    def remove(self, key: str, caller: Caller) -> None:
        with self._lock:
            info = self.get(key).info
            if not self.is_upload(key):
                raise CbmzooError("Only an upload can be removed.")
            self.review.remove_upload(info, caller)
            if path := self._temporary_files.pop(key, None):
                path.unlink(missing_ok=True)
            self.refresh()

    def _offer_earlier_upload(self, key: str) -> None:
        """Offers it only if the review has kept it, and the model can read it."""
        info = self.review.visible_case(key)
        if info and len(info.views) == self.review.model.config.image.per_case:
            in_table = self.review.study.find(key) if info.recorded else None
            self.offered[key] = in_table or OfferedCase(info, is_copy=True)

    def _with_known_keys(self, cases: list[OfferedCase]) -> Iterator[OfferedCase]:
        """A loose image keeps its key, and so its answers, if it is saved in another format."""
        keys = {i.pixels: i.key for i in self.review.visible_cases() if i.pixels and not i.recorded}
        for case in cases:
            key = None if case.info.recorded else keys.get(case.info.pixels or "")
            yield replace(case, info=case.info.model_copy(update={"key": key})) if key else case
