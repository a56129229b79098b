from dataclasses import replace

import numpy as np
import pytest

from cbmzoo import CbmzooError
from cbmzoo.data.cases import Cases
from cbmzoo.data.inputs import Identity, Images
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo.schema import Schema


def make_cases(folder, labels, groups, contents=None, **columns):
    paths = [folder / f"{row}.png" for row in range(len(labels))]
    digests = [str(content) for content in contents or range(len(labels))]
    schema = Schema(concepts=(), classes=tuple("abcd"))
    concepts = np.zeros((len(labels), 0), dtype=np.int64)
    ids, groups = [path.stem for path in paths], [f"p{group}" for group in groups]
    inputs = replace(
        Images.plain(paths), identities=[Identity(digest, digest) for digest in digests]
    )
    return Cases(schema, ids, (), np.array(labels), concepts, groups, columns, inputs=inputs)


def parts(cases, **options):
    split = draw_split(cases, SplitOptions(**options))
    return {case: name for name, part in split.parts.items() for case in part.ids}


def straddles(cases, keys, where):
    seen = {(key, where[case]) for key, case in zip(keys, cases.ids, strict=True)}
    return len(seen) > len(set(keys))


@pytest.mark.parametrize("seed", range(4))
def test_folds_test_every_case_once_and_keep_patients_and_copies_together(tmp_path, seed):
    rng = np.random.default_rng(seed)
    contents = rng.integers(0, 1500, 200).tolist()
    assert len(set(contents)) < 200
    cases = make_cases(tmp_path, rng.integers(0, 4, 200), rng.integers(0, 120, 200), contents)
    folds = [parts(cases, seed=seed, fold=fold) for fold in range(5)]
    for where in folds:
        assert not straddles(cases, cases.groups, where)
        assert not straddles(cases, contents, where)
    assert all([where[case] for where in folds].count("test") == 1 for case in cases.ids)
    assert parts(cases.take(rng.permutation(200)), seed=seed) == folds[0]
    assert parts(cases, seed=seed + 1) != folds[0]


def test_parts_are_stratified_and_in_proportion(tmp_path):
    split = draw_split(make_cases(tmp_path, [0] * 320 + [1] * 80, range(400)), SplitOptions())
    counts = [np.bincount(part.labels).tolist() for part in split.parts.values()]
    assert counts == [[224, 56], [32, 8], [64, 16]]


def test_the_split_is_the_one_that_saved_models_were_trained_on(tmp_path):
    where = parts(make_cases(tmp_path, [0, 1] * 10, range(20)))
    assert (
        "".join(where[str(row)][:2] for row in range(20))
        == "trtrtrvavatrtrtrtrtrtrtetrtetetrtetrtrtr"
    )


def test_a_group_column_adds_to_the_patients_rather_than_replacing_them(tmp_path):
    # Patient 0 was seen at sites s0 and s1.
    sites = [f"s{row // 5}" for row in range(100)]
    cases = make_cases(tmp_path, [0, 1] * 50, [0 if r == 5 else r for r in range(100)], site=sites)
    for fold in range(5):
        where = parts(cases, group="Site", fold=fold)
        assert not straddles(cases, sites, where)
        assert where["0"] == where["5"]
    with pytest.raises(CbmzooError, match="Did you mean 'site'"):
        parts(cases, group="sight")


def test_a_limit_takes_from_each_part_without_moving_a_case(tmp_path):
    cases = make_cases(tmp_path, [0, 1] * 100, range(200))
    limited = parts(cases, limit=50)
    assert len(limited) == 50
    assert limited.items() <= parts(cases).items()


def test_too_few_groups_are_refused(tmp_path):
    with pytest.raises(CbmzooError, match="40 cases in 4 groups"):
        parts(make_cases(tmp_path, [0, 1] * 20, [0, 1, 2, 3] * 10))
