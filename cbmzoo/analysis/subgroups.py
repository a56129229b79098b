"""Scores for each value of a column, such as skin tone, sex or hospital."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from cbmzoo.analysis.bootstrap import Array, Bootstrap
from cbmzoo.analysis.scores import Scores
from cbmzoo.data.cases import Cases
from cbmzoo.data.concepts import DEFAULT_BINS, MOST_NUMBERS_AS_STATES, categories
from cbmzoo.data.numbers import bin_names, digitise, holds_codes, quantile_edges, readings
from cbmzoo.data.reader import names_patients
from cbmzoo.data.tables import header_key
from cbmzoo.errors import CbmzooError

FEWEST_CASES = 5
"""Smaller subgroups are pooled: their scores mean nothing, and their names could be telling."""
POOLED, BLANK = f"(others, under {FEWEST_CASES} cases each)", "(not recorded)"
_PLACES = ("site", "hospital", "centre", "center", "clinic", "institution")


def subgroups_of(cases: Cases, column: str) -> dict[str, str]:
    """Each case's subgroup, by its id. An amount, such as age, is cut into quartiles."""
    cells = cases.column(column, "to score by")
    names, positions = categories(cells)
    pairs = set(zip(cases.groups, positions.tolist(), strict=True))
    names_groups = len(pairs) == len(set(cases.groups)) == len(names)
    is_place = any(word in header_key(column) for word in _PLACES)
    amounts = [next(iter(readings(name).values()), np.nan) for name in names]
    known = np.isfinite(amounts).sum()
    if names_patients(column) or (names_groups and not is_place):
        raise CbmzooError(
            f"'{column}' names single cases or patients, who must stay out of reports. "
            "Score by a column that many patients share, or call it 'site' if it names places."
        )
    coded = is_place or holds_codes(cells) or header_key(column).endswith(("code", "id"))
    if known > max(MOST_NUMBERS_AS_STATES, len(names) / 2) and not coded:
        values = np.append(amounts, np.nan)[positions]
        edges = quantile_edges(values, DEFAULT_BINS)
        names, positions = bin_names(edges), digitise(values, edges)
    sizes = Counter(positions.tolist())
    return {
        case: BLANK if i < 0 else names[i] if sizes[i] >= FEWEST_CASES else POOLED
        for case, i in zip(cases.ids, positions.tolist(), strict=True)
    }


def subgroup_scores(
    subgroups: Mapping[str, str],
    ids: Sequence[str],
    groups: Sequence[str],
    probs: Array,
    labels: Array,
) -> dict[str, Scores]:
    members = defaultdict(list)
    for row, case in enumerate(ids):
        members[subgroups[case]].append(row)
    scores = {}
    for name in sorted(members, key=_order):
        rows = members[name]
        # Within one hospital of a split by hospital, there are only its cases to resample.
        units = groups if len({groups[row] for row in rows}) > 1 else ids
        bootstrap = Bootstrap([units[row] for row in rows])
        intervals = bootstrap.intervals(bootstrap.classification(probs[rows], labels[rows]))
        count = len({ids[row] for row in rows})
        scores[name] = {"n": count, "groups": bootstrap.groups, **intervals}
    return scores


def _order(name: str) -> tuple[bool, float, str]:
    first = "-inf" if name.startswith("under ") else name.split()[0]
    number = -np.inf if first == "-inf" else readings(first).get(".", np.inf)
    return name in (POOLED, BLANK), number, name.casefold()
