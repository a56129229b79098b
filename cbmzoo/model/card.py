"""The model card. It comes from the config alone, which holds totals: no case, id or path."""

from huggingface_hub import EvalResult, ModelCardData

from cbmzoo._helpers.text import (
    OLDER_MODEL,
    RESEARCH_ONLY,
    SCORE_TITLES,
    by_cases,
    decimal,
    markdown,
    percent,
    with_interval,
)
from cbmzoo.model.config import Config
from cbmzoo.model.decision import COVERAGE
from cbmzoo.model.risk import risk_class, saved_scores


def model_card(config: Config, location: str = "path/to/this/folder") -> str:
    data, about, test = config.data, config.data.about, config.test
    mode = "fine-tuned" if config.backbone.options.get("finetune") else "frozen"
    trunks = " and ".join(
        [config.backbone.name, *map(str, config.backbone.options.get("also") or ())]
    )
    lines = [
        f"---\n{_metadata(config).to_yaml()}\n---",
        "",
        f"# {markdown(config.method.name)} on {markdown(data.name)}",
        "",
        f"**{RESEARCH_ONLY}**",
        "",
        f"Trained with cbmzoo {markdown(config.cbmzoo_version)}, recipe {markdown(config.recipe)}, "
        f"on a {mode} {markdown(trunks)} backbone. "
        f"It tells apart: {', '.join(map(markdown, config.classes))}.",
        "",
        *_arithmetic(config),
        *_inputs(config),
        *_usage(config, location),
        "",
        f"## {'Cross-validated scores' if test.cross_validated else 'Scores'} on {test.n:,} "
        + ("cases" if test.cross_validated else "test cases"),
        "",
        *(f"**Caution.** {markdown(caution)}\n" for caution in config.cautions),
        _protocol(config),
        "",
        *_scores(config),
        *_trust(config),
        *_concepts(config),
        "",
        "## Data and credit",
        "",
    ]
    credits = {
        "Data": about.citation,
        "Licence of the data": about.licence,
        **({"Pretrained weights": config.backbone_origin} if config.backbone_origin else {}),
        "Licence of the pretrained backbone": config.backbone_licence,
    }
    facts = [
        *(data.caveats.handling if data.caveats else ()),
        *about.notes,
        "Someone who holds a patient's image can often tell from the weights whether the model was "
        "trained on it.",
        *(f"{title}: {text or 'none stated'}" for title, text in credits.items()),
    ]
    return "\n".join([*lines, *(f"- {markdown(fact)}" for fact in facts), ""])


def _scores(config: Config) -> list[str]:
    test, scores, lines = config.test, saved_scores(config), list[str]()
    taken = [name for name in SCORE_TITLES if name in scores and "concept" not in name]
    for ending, names in by_cases(taken, test.n, test.n_with_concepts).items():
        lines += [f"| Score{ending} | Value (95% interval) |", "|---|---|"]
        lines += [
            f"| {SCORE_TITLES[s]} | {with_interval(s, scores[s].model_dump())} |" for s in names
        ]
        if not ending:
            majority = markdown(config.data.majority_class)
            lines.append(f"| Always answering {majority} | {percent(test.majority_accuracy)} |")
        lines.append("")
    return [*lines, _about_calibration(config)]


def _about_calibration(config: Config) -> str:
    risk = risk_class(config.classes, config.decision.positive, config.data.majority_class)
    if risk is None:
        return "The calibration error is that of the likeliest diagnosis's probability."
    subject = f"the probability of '{markdown(config.classes[risk])}'"
    if "calibration_slope" not in config.test.scores:
        return f"The calibration of {subject} was not measured. `cbmzoo evaluate` measures it."
    return f"Calibration is that of {subject}. Its slope should be 1, and its intercept 0."


def _trust(config: Config) -> list[str]:
    positive = config.decision.positive
    facts = list(map(markdown, config.about_decision))
    if positive is not None:
        name = markdown(config.classes[positive])
        facts.append(f"Sensitivity, specificity, PPV and NPV are those of '{name}'.")
    if config.calibration is None:
        facts.append(OLDER_MODEL)
    elif "unfamiliar" not in config.test.scores:
        facts.append("It learnt from too few patients to tell an unfamiliar image.")
    else:
        facts.append(
            "Where `familiar` is false, the image is unlike the training data, and the rest of the "
            "prediction means nothing. An image can be familiar and still be unsuitable."
        )
    if config.calibration:
        facts.append(
            f"`candidates` are meant to hold the true diagnosis in {COVERAGE:.0%} of cases like "
            "the training data. That is no promise for one patient, class, subgroup or hospital."
        )
        learnt = "`cbmzoo explain MODEL` shows what it has learnt, beside its data."
        facts += [learnt] * bool(config.concept_quality)
    return ["", "## When not to trust it", "", *(f"- {fact}" for fact in facts)]


def _arithmetic(config: Config) -> list[str]:
    own = config.backbone.options.get("arithmetic", "float32")
    named = own if isinstance(own, str) else " and ".join(map(str, own))
    return [f"Its backbone was run in {markdown(named)}.", ""] * (own != "float32")


def _inputs(config: Config) -> list[str]:
    image, columns, told = config.image, config.data.columns, [one.name for one in config.given]
    order = f": {', '.join(map(markdown, columns.image_columns))}" if columns else ""
    facts = [
        *[f"It reads {image.per_case} images of each case, in this order{order}."]
        * (image.per_case > 1),
        *["It takes the lesion's mask or box, and finds the region itself without one."]
        * image.regions,
        *[f"It is told, rather than predicts: {', '.join(map(markdown, told))}."] * bool(told),
    ]
    return [" ".join(facts), ""] if facts else []


def _protocol(config: Config) -> str:
    if config.data.caveats is None:
        return "This model does not record what its split and its intervals were grouped by."
    split = "the data's official one" if config.data.official_split else "one of five folds"
    tested = f"The test part is {split}."
    if config.test.cross_validated:
        tested = (
            "This model learnt from every case, and was not tested itself. The scores are those of "
            "five models that were trained alike, each on the fold that it did not learn from. "
            "The AUROC is the mean of the five."
        )
    return (
        f"{tested} The units of the split and of the bootstrap are "
        f"{markdown(config.data.caveats.unit)}."
    )


def _metadata(config: Config) -> ModelCardData:
    kind = "image" if config.image.vector is None else "tabular"
    results = [
        EvalResult(
            task_type=f"{kind}-classification",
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
        pipeline_tag=f"{kind}-classification",
        tags=["cbmzoo", "concept-bottleneck-model", "interpretability"],
        model_name=f"{config.method.name} on {config.data.name}",
        eval_results=results or None,
    )


def _usage(config: Config, location: str) -> list[str]:
    given = f"[[0.0] * {config.image.vector}]" if config.image.vector else '"image.png"'
    if config.image.per_case > 1:
        given = str([f"image{n + 1}.png" for n in range(config.image.per_case)])
    module = ", backbone=your_module" if config.needs_module else ""
    lines = [
        "```python",
        "import cbmzoo",
        "",
        f'model = cbmzoo.load("{location}"{module})',
        f"prediction = model.predict({given})[0]",
        "print(prediction.familiar, prediction.label, prediction.probabilities)",
    ]
    if config.concept_quality:
        lines += [
            "",
            "concept = model.schema.concepts[0]",
            f"corrected = model.predict({given}, correct={{concept.name: concept.states[0]}})[0]",
            "print(corrected.label, corrected.concepts)",
        ]
    return [*lines, "```"]


def _concepts(config: Config) -> list[str]:
    if not config.concept_quality:
        return ["", "This model has no concepts, so there is nothing to check or to correct."]
    sizes = dict(zip(config.vocabulary.names, config.vocabulary.sizes, strict=True))
    return [
        "",
        "## Concepts, as predicted on held-out training or validation cases",
        "",
        "| Concept | States | Cases | Accuracy | Base rate | AUROC | Reliable |",
        "|---" * 7 + "|",
        *(
            f"| {markdown(name)} | {sizes[name]} | {own.n:,} | {percent(own.accuracy)} "
            f"| {percent(own.majority_accuracy)} | {decimal(own.auroc)} "
            f"| {'yes' if own.reliable else '**no**'} |"
            for name, own in config.concept_quality.items()
        ),
        "",
        "A concept is reliable if its accuracy is clearly above its base rate, or its AUROC "
        "clearly above 0.6. Predictions mark the others with \N{DAGGER}.",
    ]
