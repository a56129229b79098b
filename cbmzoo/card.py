"""The README.md of a saved model. It holds totals only: no case, id or path."""

from cbmzoo.config import Config
from cbmzoo.scores import Scores
from cbmzoo.text import decimal, markdown, percent


def model_card(config: Config, test: Scores) -> str:
    data, about = config.data, config.data.about
    mode = "fine-tuned" if config.backbone.options["finetune"] else "frozen"
    majority = percent(test["majority_accuracy"])
    lines = [
        f"# {markdown(config.method.name)} on {markdown(data.name)}",
        "",
        "For research only. This is not a medical device, and must not guide a patient's care.",
        "",
        f"Trained with cbmzoo {config.cbmzoo_version}, recipe {markdown(config.recipe)}, on a "
        f"{mode} {markdown(config.backbone.name)} backbone.",
        "",
        "```python",
        "import cbmzoo",
        "",
        'model = cbmzoo.load("path/to/this/folder")',
        'print(model.predict("image.png")[0].label)',
        "```",
        "",
        f"## Scores on {test['n']:,} test cases",
        "",
        "| Score | Value |",
        "|---|---|",
        f"| Accuracy | {percent(test['accuracy'])} |",
        f"| Always answering {markdown(data.majority_class)} | {majority} |",
        f"| Balanced accuracy | {percent(test['balanced_accuracy'])} |",
        f"| AUROC | {decimal(test['auroc'])} |",
        f"| Accuracy with every concept corrected | {percent(test['corrected_accuracy'])} |",
    ]
    if test["concepts"]:
        lines += ["", "| Concept | Cases | Accuracy | Commonest state | AUROC |", "|---" * 5 + "|"]
        lines += [
            f"| {markdown(name)} | {s['n']:,} | {percent(s['accuracy'])} "
            f"| {percent(s['majority_accuracy'])} | {decimal(s['auroc'])} |"
            for name, s in test["concepts"].items()
        ]
    credits = {
        "Data": about.citation,
        "Licence of the data": about.licence,
        "Licence of the pretrained backbone": config.backbone_licence,
    }
    facts = [*about.notes, *(f"{title}: {text}" for title, text in credits.items() if text)]
    if facts:
        lines += ["", "## Data and credit", "", *(f"- {markdown(fact)}" for fact in facts)]
    return "\n".join(lines) + "\n"
