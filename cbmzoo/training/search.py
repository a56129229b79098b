"""The trials of `tune`, in an Optuna journal beside the recipe, from which a search resumes."""

import hashlib
import json
import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from cbmzoo._helpers.folders import lock_file, write_atomically, writing
from cbmzoo.errors import CbmzooError
from cbmzoo.training.loop import DivergedError

log = logging.getLogger(__name__)
_RECORD_START = b'{"op_code"'
_REPLACEABLE = "replaceable recipes"
"""The digests of the recipes that the search has written, or was told to overwrite."""


class Search:
    def __init__(self, recipe: Path) -> None:
        import optuna
        from optuna.storages.journal import JournalFileBackend, JournalStorage

        self.recipe, self.journal = recipe, _journal_of(recipe)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        _drop_torn_records(self.journal)
        backend = JournalFileBackend(str(self.journal), _AlreadyLocked())  # type: ignore[arg-type]
        self.study = optuna.create_study(
            storage=JournalStorage(backend),
            study_name="tune",
            direction="maximize",
            load_if_exists=True,
        )

    @staticmethod
    def has_begun(recipe: str | Path) -> bool:
        return _journal_of(recipe).is_file()

    @classmethod
    @contextmanager
    def opened(cls, recipe: Path, *, afresh: bool = False) -> Iterator[Self]:
        """Yields the search for `recipe`, which no other process can open meanwhile."""
        with ExitStack() as stack, writing(_journal_of(recipe)):
            try:
                stack.enter_context(FileLock(lock_file(recipe), timeout=0))
            except Timeout:
                raise CbmzooError(
                    f"Another search is writing {recipe}. Choose another --out."
                ) from None
            recipe.parent.mkdir(parents=True, exist_ok=True)
            if afresh:
                _journal_of(recipe).unlink(missing_ok=True)
            search = cls(recipe)
            if afresh and recipe.exists():
                search._allow_replacing(recipe.read_bytes())
            yield search

    def check_recipe(self) -> None:
        """Refuses to go on if the recipe holds anything that the search did not put there."""
        replaceable = self.study.user_attrs.get(_REPLACEABLE, [])
        if self.recipe.exists() and _digest(self.recipe.read_bytes()) not in replaceable:
            raise CbmzooError(
                f"{self.recipe} may hold your edits, which tuning would replace. Rename it, and "
                "the same command resumes. Or add --overwrite to start afresh."
            )

    def write_recipe(self, text: str) -> None:
        self.check_recipe()  # It may have been edited while the trials ran.
        self._allow_replacing(text.encode())
        write_atomically(self.recipe, text.encode())

    def run(
        self,
        identity: str,
        space: Mapping[str, Sequence[Any]],
        objective: Callable[[Mapping[str, Any]], float],
        trials: int,
        seed: int,
    ) -> list[tuple[dict[str, Any], float | None]]:
        """Runs trials until there are enough, and returns the options and the score of each.

        The first trial has the recipe's own options. One that diverged has no score.
        """
        from optuna.samplers import TPESampler
        from optuna.trial import TrialState as State

        study = self.study
        if study.user_attrs.get("identity", identity) != identity:
            raise CbmzooError(
                f"{self.journal} holds a search with other data or options. Choose another --out, "
                "or add --overwrite."
            )
        study.set_user_attr("identity", identity)

        def options(indices: Mapping[str, int]) -> dict[str, Any]:
            return {key: space[key][index] for key, index in indices.items()}

        wanted = min(trials, math.prod(map(len, space.values())))
        is_duplicate = False
        while len(ended := study.get_trials(states=[State.COMPLETE, State.PRUNED])) < wanted:
            # Each trial has its own seed, so that resuming repeats none. After a duplicate, the
            # next trial is drawn at random.
            study.sampler = TPESampler(
                n_startup_trials=10**6 if is_duplicate else 6,
                seed=(seed + len(study.trials)) % 2**32,
            )
            if not ended:
                study.enqueue_trial(dict.fromkeys(space, 0))
            trial = study.ask()
            indices = {key: trial.suggest_categorical(key, range(len(space[key]))) for key in space}
            if is_duplicate := any(earlier.params == indices for earlier in ended):
                study.tell(trial, state=State.FAIL)
                continue
            try:
                study.tell(trial, score := objective(tried := options(indices)))
                log.info("Trial %d of %d: %.3f with %s.", len(ended) + 1, trials, score, tried)
            except DivergedError:
                study.tell(trial, state=State.PRUNED)
        return [(options(trial.params), trial.value) for trial in ended]

    def _allow_replacing(self, content: bytes) -> None:
        earlier = self.study.user_attrs.get(_REPLACEABLE, [])
        self.study.set_user_attr(_REPLACEABLE, sorted({*earlier, _digest(content)}))


class _AlreadyLocked:
    """Replaces Optuna's locks, which outlive a kill. Its symlink also needs rights on Windows."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _journal_of(recipe: str | Path) -> Path:
    return Path(recipe).expanduser().with_suffix(".trials")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _drop_torn_records(journal: Path) -> None:
    """Cuts the journal after its last complete record. A full disk can leave half of one."""
    content = journal.read_bytes() if journal.exists() else b""
    if not _RECORD_START.startswith(content[: len(_RECORD_START)]):
        raise CbmzooError(f"{journal} does not hold a search's trials. Choose another --out.")
    intact = 0
    with suppress(ValueError):
        for line in content.split(b"\n")[:-1]:
            json.loads(line)
            intact += len(line) + 1
    if intact < len(content):
        os.truncate(journal, intact)
