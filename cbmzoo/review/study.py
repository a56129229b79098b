"""Which study a model is part of, so that it is given no other study's review.

Models belong to one study if they were trained on largely the same images, for the same label.
"""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from cbmzoo.analysis.evaluating.overlap import rows_showing
from cbmzoo.analysis.evaluating.scored_cases import source_of, training_rows
from cbmzoo.data.cases import Cases
from cbmzoo.data.inputs import Identity
from cbmzoo.data.sources.checks import identity_of, try_identity_of
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import CbmzooError, fold_text
from cbmzoo.model.model import Model
from cbmzoo.review.cases import OfferedCase, case_key, offer_row
from cbmzoo.review.journal_format import CaseInfo, Source, StudySignature
from cbmzoo.runs.records import DIGEST_LENGTH, Records

SAMPLE_SIZE = 200


class Study:
    """What a model's config, run folder and table tell about its data."""

    def __init__(self, model: Model) -> None:
        self.model, data = model, model.config.data
        self.records = records = Records.read(model.folder)
        """None for a model without its run folder, whose images are therefore unknown."""
        self._digests = records.used.digests | records.tested.digests if records else set()
        table = records.data.get("dataset") if records and not data.listed else None
        self.signature = StudySignature(
            id=(data.pixels_digest or data.fingerprint)[:DIGEST_LENGTH],
            name=Path(table).stem if table else data.name,
            label=header_key(data.columns.label) if data.columns and data.columns.label else None,
            classes=sorted(map(fold_text, model.schema.classes)),
            sample=sorted(self._digests)[:SAMPLE_SIZE],
        )

    def has_same_images(self, other: StudySignature) -> bool:
        """Whether at least half of the smaller dataset's images are in the larger."""
        samples = self.signature.sample, other.sample
        if other.id == self.signature.id or not all(samples):
            return other.id == self.signature.id
        # Up to this digest, both samples hold every image of their dataset.
        last = min(sample[-1] for sample in samples)
        first, second = ({digest for digest in sample if digest <= last} for sample in samples)
        return 2 * len(first & second) >= max(1, min(len(first), len(second)))

    def is_same(self, other: StudySignature) -> bool:
        shares_a_class = not set(other.classes).isdisjoint(self.signature.classes)
        is_same_task = shares_a_class and other.label == self.signature.label
        return is_same_task and self.has_same_images(other)

    def has_case(self, info: CaseInfo, folder: Path) -> bool:
        """Whether a case of the review in `folder` is in any part of the model's split."""
        if self.records is None:
            return False
        if info.key[:DIGEST_LENGTH] in self._digests:
            return True
        if info.pixels:
            return info.pixels[:DIGEST_LENGTH] in self._digests
        # Reviews of formats 1 and 2 did not keep the pixels' digest.
        if isinstance(identity := try_identity_of(folder / info.image), Identity):
            return identity.pixel_digest[:DIGEST_LENGTH] in self._digests
        return info.name in self.records.parts

    def was_trained_on(self, info: CaseInfo) -> bool:
        """Whether the model was trained or validated on a case's image."""
        if self.records is None:
            return info.source == "training"
        return self.records.used.has(Identity(info.key, info.pixels or ""))

    def resembles_training_image(self, image: Path) -> bool:
        """Whether an image is a training image that was compressed, resized or retouched."""
        identity, table = identity_of(image), self._table
        return bool(table and self._training_rows.intersection(rows_showing(table, identity)))

    def find(self, digest: str) -> OfferedCase | None:
        """The first case in the model's table that has this key, or this digest of its pixels."""
        row = self._rows.get(digest)
        if row is None or self._table is None:
            return None
        source: Source = "training" if row in self._training_rows else "test"
        return offer_row(self._table, row, source, is_copy=True)

    def up_to_date(self, info: CaseInfo) -> CaseInfo:
        """A case as the model's table has it today, since its label or files may have changed."""
        current = self.find(info.key) if info.recorded else None
        return current.info.model_copy(update={"study": info.study}) if current else info

    @cached_property
    def _table(self) -> Cases | None:
        """The model's own data, or None if it is not on this machine."""
        with suppress(CbmzooError):
            return source_of(self.model).usable_cases().in_terms_of(self.model.schema)
        return None

    @cached_property
    def _rows(self) -> dict[str, int]:
        rows: dict[str, int] = {}
        for row, identity in enumerate(self._table.inputs.identities if self._table else ()):
            rows.setdefault(case_key(identity), row)
            rows.setdefault(identity.pixel_digest, row)
        return rows

    @cached_property
    def _training_rows(self) -> set[int]:
        with suppress(CbmzooError):
            return set(training_rows(self.model, self._table) if self._table else ())
        return set()
