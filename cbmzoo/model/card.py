"""The model card. It is made from the config alone, so it holds no case, id or path."""

from collections.abc import Iterable, Iterator

from huggingface_hub import EvalResult, ModelCardData

from cbmzoo._helpers.text import (
    OLDER_MODEL,
    RESEARCH_ONLY,
    SCORE_TITLES,
    decimal,
    group_scores_by_cases,
    markdown,
    percent,
    single_corrections_in_words,
    with_interval,
)
from cbmzoo.model.config import Config
from cbmzoo.model.decision import COVERAGE
from cbmzoo.model.guarantee import guarantee
from cbmzoo.model.risk import risk_class, saved_scores


def model_card(config: Config, location: str = "path/to/this/folder") -> str:
    paragraphs = [
        f"---\n{_metadata(config).to_yaml()}\n---",
        f"# {markdown(config.method.name)} on {markdown(config.data.name)}",
        f"**{RESEARCH_ONLY}**",
        " ".join(map(markdown, _description(config))),
        "\n".join(["```python", *_example(config, location), "```"]),
        *_scores(config),
        _about_calibration(config),
        "## When not to trust it",
        "\n".join(f"- {limit}" for limit in _limits(config)),
        *_corrections(config),
        *_concepts(config),
        "## Data and credit",
        "\n".join(f"- {markdown(fact)}" for fact in _credits(config)),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _metadata(config: Config) -> ModelCardData:
    task = "image-classification" if config.image.vector is None else "tabular-classification"
    results = [
        EvalResult(
            task_type=task,
            dataset_type=config.data.name.replace(" ", "-"),
            dataset_name=config.data.name,
            dataset_split="cross-validation" if config.test.cross_validated else "test",
            metric_type=name,
            metric_value=round(score.mean, 4),
        )
        for name, score in saved_scores(config).items()
        # The Hub shows the metadata's scores without the card's cautions.
        if score.mean is not None and config.test.only_answer is None and "chance" not in name
    ]
    return ModelCardData(
        library_name="cbmzoo",
        pipeline_tag=task,
        tags=["cbmzoo", "concept-bottleneck-model", "interpretability"],
        model_name=f"{config.method.name} on {config.data.name}",
        eval_results=results or None,
    )


def _description(config: Config) -> Iterator[str]:
    options, columns = config.backbone.options, config.data.columns
    mode = "fine-tuned" if options.get("finetune") else "frozen"
    backbones = " and ".join([config.backbone.name, *map(str, options.get("also") or ())])
    yield f"Trained with cbmzoo {config.cbmzoo_version}, recipe {config.recipe},"
    yield f"on a {mode} {backbones} backbone. Its classes are: {', '.join(config.classes)}."
    if (arithmetic := options.get("arithmetic", "float32")) != "float32":
        names = arithmetic if isinstance(arithmetic, str) else " and ".join(map(str, arithmetic))
        yield f"Its backbone was run in {names}."
    if config.image.per_case > 1:
        order = f": {', '.join(columns.image_columns)}" if columns else ""
        yield f"It reads {config.image.per_case} images of each case, in this order{order}."
    if config.image.regions:
        yield "It takes the lesion's mask or box, and finds the region itself without one."
    if config.given:
        yield f"It also takes these inputs: {', '.join(given.name for given in config.given)}."


def _example(config: Config, location: str) -> Iterator[str]:
    inputs = f"[[0.0] * {config.image.vector}]" if config.image.vector else '"image.png"'
    if config.image.per_case > 1:
        inputs = str([f"image{n + 1}.png" for n in range(config.image.per_case)])
    module = ", backbone=your_module" if config.needs_module else ""
    yield "import cbmzoo\n"
    yield f'model = cbmzoo.load("{location}"{module})'
    yield f"prediction = model.predict({inputs})[0]"
    yield "print(prediction.familiar, prediction.label, prediction.probabilities)"
    if config.concept_quality:
        yield "\nconcept = model.schema.concepts[0]"
        yield f"corrected = model.predict({inputs}, correct={{concept.name: concept.states[0]}})[0]"
        yield "print(corrected.label, corrected.concepts)"


def _scores(config: Config) -> Iterator[str]:
    test, scores = config.test, saved_scores(config)
    if test.cross_validated:
        yield f"## Cross-validated scores on {test.n:,} cases"
    else:
        yield f"## Scores on {test.n:,} test cases"
    yield from (f"**Caution.** {markdown(caution)}" for caution in config.cautions)
    yield _protocol(config)
    shown = [name for name in SCORE_TITLES if name in scores and "concept" not in name]
    for suffix, names in group_scores_by_cases(shown, test.n, test.n_with_concepts).items():
        rows = [[SCORE_TITLES[s], with_interval(s, scores[s].model_dump())] for s in names]
        if not suffix:
            majority = markdown(config.data.majority_class)
            rows.append([f"Always answering {majority}", percent(test.majority_accuracy)])
        yield _table([f"Score{suffix}", "Value (95% interval)"], rows)


def _protocol(config: Config) -> str:
    if config.data.caveats is None:
        return "This model does not record what its split and its intervals were grouped by."
    units = f"The units of the split and of the bootstrap are {markdown(config.data.caveats.unit)}."
    if config.test.cross_validated:
        return (
            "This model was trained on every case, and was not tested itself. The scores are those "
            "of five models that were trained in the same way, each scored on its held-out fold. "
            f"The AUROC is the mean of the five. {units}"
        )
    split = "the data's official one" if config.data.official_split else "one of five folds"
    return f"The test part is {split}. {units}"


def _about_calibration(config: Config) -> str:
    risk = risk_class(config.classes, config.decision.positive, config.data.majority_class)
    if risk is None:
        return "The calibration error is that of the likeliest diagnosis's probability."
    subject = f"the probability of '{markdown(config.classes[risk])}'"
    if "calibration_slope" not in config.test.scores:
        return f"The calibration of {subject} was not measured. `cbmzoo evaluate` measures it."
    return f"Calibration is measured on {subject}. Its slope should be 1, and its intercept 0."


def _limits(config: Config) -> Iterator[str]:
    yield from map(markdown, config.decision_notes)
    if config.decision.positive is not None:
        name = markdown(config.classes[config.decision.positive])
        yield f"Sensitivity, specificity, PPV and NPV take '{name}' as the positive class."
    if config.saved_in_format == 1:
        yield OLDER_MODEL
        return
    if "unfamiliar" in config.test.scores:
        yield (
            "Where `familiar` is false, the image is unlike the training data, and the rest of the "
            "prediction means nothing. An image can be familiar and still be unsuitable."
        )
    else:
        yield "It was trained on too few patients to detect an unfamiliar image."
    yield (
        f"`candidates` are meant to hold the true diagnosis in {COVERAGE:.0%} of cases like the "
        "training data. That is not guaranteed for any one patient, class, subgroup or hospital."
    )
    if config.concept_quality:
        yield "`cbmzoo explain MODEL` compares each concept's effect with the training data."


def _corrections(config: Config) -> Iterator[str]:
    if not config.concept_quality:
        return
    yield "## Corrections"
    counts = config.test.single_corrections
    yield " ".join(
        [guarantee(config), *single_corrections_in_words(dict(counts) if counts else None)]
    )
    rows = [
        [concept.name, ", ".join(suggestion.states) or "(the higher)", suggestion.diagnosis]
        for concept in config.concepts
        for suggestion in concept.suggests
    ]
    if rows:
        yield _table(
            ["Concept", "State", "Declared to suggest"], ([*map(markdown, r)] for r in rows)
        )


def _concepts(config: Config) -> Iterator[str]:
    if not config.concept_quality:
        yield "This model has no concepts, so there is nothing to check or to correct."
        return
    sizes = {concept.name: len(concept.states) for concept in config.concepts}
    rows = []
    for name, quality in config.concept_quality.items():
        accuracies = map(percent, [quality.accuracy, quality.majority_accuracy])
        scores = [*accuracies, decimal(quality.auroc), "yes" if quality.reliable else "**no**"]
        rows.append([markdown(name), str(sizes[name]), f"{quality.n:,}", *scores])
    yield "## Concepts, as predicted on held-out training or validation cases"
    yield _table(["Concept", "States", "Cases", "Accuracy", "Base rate", "AUROC", "Reliable"], rows)
    yield (
        "A concept is reliable if its accuracy is clearly above its base rate, or its AUROC "
        "clearly above 0.6. Predictions mark the others with \N{DAGGER}."
    )


def _credits(config: Config) -> Iterator[str]:
    about = config.data.about
    if config.data.caveats:
        yield from config.data.caveats.handling
    yield from about.notes
    yield (
        "Someone who holds a patient's image can often tell from the weights whether the model was "
        "trained on it."
    )
    yield f"Data: {about.citation or 'none stated'}"
    yield f"Licence of the data: {about.licence or 'none stated'}"
    if config.backbone_origin:
        yield f"Pretrained weights: {config.backbone_origin}"
    yield f"Licence of the pretrained backbone: {config.backbone_licence or 'none stated'}"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
