"""What training returns: a finished `Run`, and an `Epoch` for each call of a callback."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cbmzoo._helpers.frames import DataFrame
from cbmzoo._helpers.text import counted, percent
from cbmzoo.analysis.results.scores import Metrics
from cbmzoo.analysis.scoring.assessment import Assessment
from cbmzoo.data.split import Split
from cbmzoo.errors import CbmzooError
from cbmzoo.model.model import Model
from cbmzoo.model.predictions import Predictions
from cbmzoo.runs.checkpoint import EpochRow


@dataclass(frozen=True)
class Epoch:
    """Tells a callback about an epoch that has just ended.

    Attributes:
        run: The name of the run's folder, which tells the runs of a comparison apart.
        stage: The name of the method's stage, such as "joint".
        epoch: Its number within that stage, from 1.
        step: Its number among all the run's epochs, from 1.
        losses: `train_loss`, `val_loss`, and each of their terms, as in `history.csv`.
    """

    run: str
    stage: str
    epoch: int
    step: int
    losses: dict[str, float]


OnEpoch = Callable[[Epoch], object]


@dataclass(frozen=True, repr=False)
class Run:
    """Holds a trained model with its scores.

    Attributes:
        folder: Where it is saved.
        model: The model.
        metrics: The validation and test scores, as in `metrics.json`.
        split: The cases of its `train`, `val` and `test` parts.
        history: Each epoch's losses, as in `history.csv`.
        tested: The test part with its features and predictions. For a final model it holds
            every case's out-of-fold prediction, or is None if the run had already finished.
    """

    folder: Path
    model: Model
    metrics: Metrics
    split: Split
    history: list[EpochRow]
    tested: Assessment | None

    @property
    def predictions(self) -> Predictions:
        """Returns each test case's prediction, with its annotations."""
        if self.tested is None:
            raise CbmzooError(f"The folds' predictions are in {self.folder / 'predictions.csv'}.")
        return self.tested.predictions

    @property
    def title(self) -> str:
        """Names the method, the data and the number of test cases."""
        config, count = self.model.config, self.metrics.test.n
        cases = counted(count, "test case")
        if self.metrics.cross_validated:
            cases = f"cross-validated on the {count:,} cases that it was then trained on"
        return f"{config.method.name} on {config.data.name}: {cases}"

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each test score, and the ends of its interval."""
        return self.metrics.test.to_frame()

    def __repr__(self) -> str:
        accuracy = percent(self.metrics.test.accuracy)
        return f"<Run {self.title}, accuracy {accuracy}, in {self.folder}>"

    def _repr_html_(self) -> str:
        return self.metrics.test.as_html(self.title)
