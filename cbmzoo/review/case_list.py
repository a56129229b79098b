"""The page's list of cases: those of a worklist, and then the uploads."""

import threading
from dataclasses import replace
from pathlib import Path

from cbmzoo.data.cases import LeftOut
from cbmzoo.data.sources.checks import identified
from cbmzoo.errors import CbmzooError
from cbmzoo.review.lines import Subject
from cbmzoo.review.own_cases import Offered, OwnCases, loose_subject
from cbmzoo.review.store import Caller, Review
from cbmzoo.review.worklist import LEAST_CERTAIN, Worklist


class CaseList:
    """Keeps step with the review, to which other servers may add uploads."""

    def __init__(
        self, own_cases: OwnCases, worklist: Worklist, review: Review, *, blind: bool
    ) -> None:
        self.model, self.own_cases, self.review = own_cases.model, own_cases, review
        self._blind, self._is_ranked = blind, worklist.order == LEAST_CERTAIN
        self._busy = threading.RLock()
        self._received: dict[str, Path] = {}
        """The temporary file of each upload to this server."""
        loose_keys = self._loose_keys()
        cases = [replace(one, subject=_rekeyed(one.subject, loose_keys)) for one in worklist.cases]
        self.offered = {one.subject.key: one for one in cases}
        self._in_worklist = set(self.offered)
        review.enrol([one.subject for one in cases], ranked=self._is_ranked, on_blind_page=blind)
        self.refresh()

    def refresh(self) -> None:
        with self._busy:
            (journal := self.review.journal).refresh()
            for key, is_listed in list(journal.uploads.items()):
                if not is_listed and self.is_upload(key):
                    del self.offered[key]
                elif is_listed and key not in self.offered:
                    self._offer_again(key)
            # An upload may lack a number for blind pages, and an older journal may be back.
            if new := [one.subject for k, one in self.offered.items() if k not in self.numbers]:
                self.review.enrol(new, ranked=self._is_ranked, on_blind_page=self._blind)

    @property
    def numbers(self) -> dict[str, int]:
        return self.review.journal.blind_numbers if self._blind else self.review.journal.numbers

    def get(self, key: str) -> Offered:
        if (found := self.offered.get(key)) is None:
            raise CbmzooError("That case is not on offer here. Load the page again.")
        return found

    def is_upload(self, key: str) -> bool:
        return key in self.offered and key not in self._in_worklist

    def upload(self, path: Path, reviewer: str) -> tuple[str, bool]:
        """Offers an image, and returns its key and whether its very pixels were known already."""
        identity = identified(path)
        if isinstance(identity, LeftOut):
            raise CbmzooError(f"Cannot use {path.name}: {identity.reason}")
        with self._busy:
            self.refresh()
            for key, one in self.offered.items():
                if key == identity.file_digest or one.subject.pixels == identity.pixel_digest:
                    self.offered[key] = replace(one, is_copy=True)
                    return key, True
            if not (offered := self.own_cases.with_pixels(identity.pixel_digest)):
                self.model.config.image.check_shape(*identity.shape, path.name)
                subject = loose_subject(self.model, path, identity, "upload")
                offered = Offered(_rekeyed(subject, self._loose_keys()))
            self.review.enrol([offered.subject], ranked=False, on_blind_page=self._blind)
            self.review.add_upload(offered.subject, reviewer)
            self.offered[offered.subject.key], self._received[offered.subject.key] = offered, path
            return offered.subject.key, offered.is_copy

    def remove(self, key: str, caller: Caller) -> None:
        with self._busy:
            subject = self.get(key).subject
            if not self.is_upload(key):
                raise CbmzooError("Only an upload can be removed.")
            self.review.remove_upload(subject, caller)
            if received := self._received.pop(key, None):
                received.unlink(missing_ok=True)
            self.refresh()

    def _offer_again(self, key: str) -> None:
        """Offers an earlier upload, if the review has kept it and the model can read it."""
        subject = self.review.subject(key)
        if subject and len(subject.views) == self.model.config.image.per_case:
            own = self.own_cases.with_key(key) if subject.recorded else None
            self.offered[key] = own or Offered(subject, is_copy=True)

    def _loose_keys(self) -> dict[str, str]:
        """The keys of the review's loose images, by their pixels."""
        subjects = map(self.review.subject, list(self.review.journal.subjects))
        return {s.pixels: s.key for s in subjects if s and s.pixels and not s.recorded}


def _rekeyed(subject: Subject, loose_keys: dict[str, str]) -> Subject:
    """A loose image keeps its key, and so its answers, if it is saved in another format."""
    key = None if subject.recorded else loose_keys.get(subject.pixels or "")
    return subject.model_copy(update={"key": key}) if key else subject
