"""Recognises columns that identify patients, by their names and by their values."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from cbmzoo._helpers.spellings import categories, parse_number
from cbmzoo.data.cases import Indices
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import CbmzooError

FEWEST_PATIENTS = 5
"""A value that fewer patients than this share could identify them."""
_ID = r"(id|ids|uid|uuid|identifier|no|nr|num|number|code|key|name|barcode|hash|#)"
# A bare "pT" is a tumour stage.
_PATIENT = re.compile(
    rf".*(patient|subject|participant|person|donor|subj)(submitter|anon|pseudo|study)?s?{_ID}"
    rf"|(id|no|nr|anon|pseudo)?(patient|subject|participant|person|donor|subj)s?|(pat|pt){_ID}"
    rf"|.*mrn|pid|sitesubject|(nhs|hospital|medicalrecord)(no|number)"
)
_PARTS_OF_A_PATIENT = ("case|lesion", "study|exam|accession|encounter", "slide|specimen|sample|wsi")
_PERSONAL = re.compile(
    r"((full|first|last|given|family|middle|sur|fore|maiden|vor|nach)?names?|initials)"
    r"|geb|.*(geburtsdatum|naissance|nacimiento|nascita|nascimento)"
    r"|.*(dob|dateofbirth|birthdate|birthday|address|phone(no|number)?|email|postcode|zipcode|ssn)"
)
_PLACES = {"site", "hospital", "centre", "center", "clinic", "institution", "lab", "ward"}
_FACTS = {
    *("age", "year", "years", "yrs", "month", "months", "day", "days", "date", "time", "week"),
    *("diagnosis", "dx", "disease", "label", "class", "category", "type", "subtype", "icd"),
    *("histology", "pathology", "morphology", "stage", "grade", "score", "count", "size", "mm"),
    *("width", "height", "weight", "rows", "columns", "area", "volume", "diameter", "dose"),
    *("slice", "frame", "instance", "view", "fold", "location", "localization", "localisation"),
    *("country", "region", "city", "scanner", "device", "model", "reader", "rater", "annotator"),
    *("tnm", "radiologist", "pathologist", "physician", "doctor", "surgeon", "operator"),
}
_FULL_NAME = re.compile(r"[A-ZÀ-Þ][^\s,^]+(, ?|\^| )[A-ZÀ-Þ].*")
_DATE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d\d?\b.*|\d\d?([-/. ])(\d\d?|[^\W\d]{3,9})\2\d{4}\b.*"
    r"|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
)


def names_patients(title: str) -> bool:
    return bool(_PATIENT.fullmatch(_key(title)))


def names_ids(title: str, cells: Sequence[str]) -> bool:
    """Whether a column is called `id`, or is named like the id of a patient or a part of one."""
    return title.casefold() == "id" or id_rank(title, cells) is not None


def id_rank(title: str, cells: Sequence[str]) -> int | None:
    """0 for a column named like a patient's id, then 1 to 3 for a case's, a study's or a slide's.

    None for any other, such as a column `lesion` that holds kinds of lesion.
    """
    if names_patients(title):
        return 0
    for rank, nouns in enumerate(_PARTS_OF_A_PATIENT, 1):
        if re.fullmatch(rf".*({nouns})(submitter|instance)?{_ID}|id({nouns})", _key(title)):
            return rank
        if re.fullmatch(nouns, _key(title)) and _mostly(cells, r".*\d.*"):
            return rank
    return None


def is_personal(title: str) -> bool:
    """True of a column named like a person's name, birth date or address."""
    return bool(_PERSONAL.fullmatch(_key(title)))


def names_places(title: str) -> bool:
    # A "clinic number" is what many hospitals call a patient's.
    numbers_patients = names_patients(title) or re.fullmatch("clinic(no|nr|number)", _key(title))
    return not _PLACES.isdisjoint(title_words(title)) and not numbers_patients


def names_a_fact(title: str) -> bool:
    """True of a column named like something that unrelated patients share, such as age or site."""
    named = names_places(title) or not _FACTS.isdisjoint(title_words(title))
    return named and not is_personal(title) and not names_patients(title)


def has_many_values(cells: Sequence[str], fewest: int = 10) -> bool:
    """Whether there are enough values for ids, unlike a few studies or a count of lesions."""
    counts = Counter(filter(None, cells))
    return len(counts) >= fewest and max(counts.values()) <= counts.total() * 0.4


def looks_like_ids(title: str, cells: Sequence[str], labels: Indices) -> bool:
    """Whether many values recur that are codes, names, or numbers that measure nothing."""
    counts = Counter(filter(None, cells))
    recurring = [count for count in counts.values() if count > 1]
    if (
        names_a_fact(title)
        or not has_many_values(cells)
        or len(recurring) < 5
        or sum(recurring) < len(cells) / 20
        or len(set(zip(cells, labels.tolist(), strict=True))) <= labels.max() + 1
    ):
        return False
    if is_personal(title):
        return True
    same_label = label_agreement(cells, labels) > 0.8
    # Kinds of disease also go with the label, but a few of them are far commoner than the rest.
    even = bool(max(counts.values()) <= 4 * np.median(recurring))
    if holds_dates(cells):
        return same_label and even
    if _mostly(cells, r"\d+"):
        return same_label or _numbers_are_ids([int(c) for c in counts if c.isdecimal()])
    if 2 * sum(bool(parse_number(cell)) for cell in counts) > len(counts):
        return False
    if _mostly(cells, r"(?=.*\d)\S+"):
        return True
    return even and (same_label or _mostly(cells, _FULL_NAME))


def holds_dates(cells: Sequence[str]) -> bool:
    return _mostly(cells, _DATE)


def label_agreement(cells: Sequence[str], labels: Indices) -> float:
    """How often two cases with one value share their label: 0 as by chance, and 1 for always."""

    def pairs(*columns: Sequence[object]) -> int:
        counts = Counter(row for row in zip(*columns, strict=True) if row[0] != "")
        return sum(count * (count - 1) for count in counts.values())

    chance = pairs(labels.tolist()) / max(1, len(labels) * (len(labels) - 1))
    agreeing = pairs(cells, labels.tolist()) / max(1, pairs(cells))
    return (agreeing - chance) / (1 - chance) if chance < 1 else 0.0


def refuse_identifiers(
    title: str, place: str, cells: Sequence[str], patients: Sequence[str], remedy: str
) -> None:
    """Refuses a column whose values could identify patients. It counts patients, not rows."""
    names, positions = categories(cells)
    counts = Counter(i for i, _ in set(zip(positions.tolist(), patients, strict=True)) if i >= 0)
    rare = any(count < FEWEST_PATIENTS for count in counts.values())
    if (rare or len(names) > 4) and (is_personal(title) or holds_dates(cells)):
        cause = "holds names, dates or other personal details, which are identifiers"
    elif len(names) > 8 and len(names) >= 0.75 * counts.total():
        cause = (
            f"has {len(names):,} different values that hardly any two patients share, so it looks "
            "like an identifier or free text"
        )
    else:
        return
    raise CbmzooError(f"{place} {cause}. They must stay out of models and reports. {remedy}")


def _numbers_are_ids(numbers: list[int]) -> bool:
    """Whether numbers are ids: they count up, or are too sparse to recur by chance."""
    span = max(numbers) - min(numbers) + 1
    counts_up = len(numbers) >= 20 and span <= 1.1 * len(numbers) and min(numbers) % 100 <= 1
    scattered = span > 10 * len(numbers) and 2 * sum(n % 5 > 0 for n in numbers) > len(numbers)
    return counts_up or scattered or min(numbers) >= 10_000


def _mostly(cells: Sequence[str], pattern: str | re.Pattern[str]) -> bool:
    distinct = set(cells) - {""}
    return sum(bool(re.fullmatch(pattern, cell)) for cell in distinct) > 0.8 * len(distinct)


def _key(title: str) -> str:
    return re.sub(r"[.'():]", "", header_key(title))


def title_words(title: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).casefold())
