"""Concepts from text: the table, the truth beside it, and the mark in every output."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo._helpers.text import model_labelled_caution
from cbmzoo.data.sources.source import locate
from cbmzoo.labelling import label
from cbmzoo.labelling.prompts import read_prompts
from cohort import make_cohort, table
from conftest import read_rows
from fake_hub import Repo

PROMPTS = {
    "Size": {"small": "dark:-1", "large": ["dark:1", "dark:1"]},
    "hue": {"a": "red:1", "NA": "red:-1"},
}
FAST = {"finetune": False, "epochs": 2, "recipe": "demo"}


def darkness(path):
    pixels = np.asarray(Image.open(path), float)
    return float((pixels[..., 1] < pixels[0, 0, 1] - 45).mean())


class Plain:
    """Stands for an image-text model that knows two words."""

    def __init__(self, name, device):
        pass

    def embed_texts(self, texts):
        word, sign = texts[0].split(":")
        return int(sign) * torch.tensor([word == "dark", word == "red"]).float()

    def embed_images(self, cases):
        return torch.tensor(
            [[darkness(p), np.asarray(Image.open(p))[32, 32, 0]] for p in cases.images]
        ).float()


@pytest.fixture
def done(small, monkeypatch):
    monkeypatch.setattr(label, "Scorer", Plain)
    return cbmzoo.label_concepts(small, PROMPTS, "new/text.csv")


def test_the_labels_are_scored_against_true_ones_where_there_are_any(done):
    rows = [row for row in read_rows(done.table) if row["Size (true)"]]
    expected = roc_auc_score(
        [row["Size (true)"] == "large" for row in rows], [darkness(row["image"]) for row in rows]
    )
    assert (done.concepts["Size"].n, done.concepts["Size"].auroc["mean"]) == (
        len(rows),
        pytest.approx(expected, abs=1e-3),
    )
    assert (done.concepts["hue"].n, done.concepts["hue"].auroc["mean"]) == (0, None)
    assert "No true label exists for 'hue', so those explanations are unchecked" in done.notes[-1]


def test_a_model_learns_the_models_labels_and_is_tested_on_the_truth(done):
    run, rows = (
        cbmzoo.train("cbm", done.description, **FAST),
        {row["id"]: row for row in read_rows(done.table)},
    )
    assert set(run.split.train.groups).isdisjoint(run.split.test.groups)
    for part, column in [(run.split.train, "Size"), (run.split.test, "Size (true)")]:
        found = [part.schema.decode(own).get("Size", "") for own in part.concepts]
        assert found == [rows[case][column] for case in part.ids]
    assert cbmzoo.evaluate(run.folder).test.concepts == run.metrics.test.concepts
    assert "hue" in run.model.unreliable_concepts


def test_every_output_says_that_they_are_model_labelled(done, command, pictures):
    flags = [
        "--image",
        "image",
        "--label",
        "diagnosis",
        "--concepts",
        "Size,hue",
        "--recipe",
        "demo",
        "--frozen",
        "--epochs",
        1,
    ]
    trained = command(
        "compare", "cbm", "--dataset", done.table, *flags, "--repeats", 1, "--out", "c"
    )
    run = "c/runs/cbm-0"
    outputs = [
        trained.out,
        command("evaluate", run).out,
        command("intervene", run).out,
        command("predict", run, pictures[0]).out,
        command("explain", run, pictures[0], "--out", "a.svg", "--json").out,
        command("explain", run).err,
        json.dumps([str(p) for p in onnx.load(cbmzoo.export(run, "m.onnx").file).metadata_props]),
        *(
            Path(name).read_text()
            for name in ["a.svg", "c/report.html", f"{run}/README.md", f"{run}/predictions.csv"]
        ),
    ]
    assert ["model-labelled" in text for text in outputs] == [True] * len(outputs)
    assert command("predict", run, pictures[0], "--json").json[0]["model_labelled"] == [
        "Size",
        "hue",
    ]


def test_prompts_as_a_table_and_their_faults():
    Path("p.csv").write_text(
        "Our prompts\n\nConcept;State;Prompt\nshape;oval;an oval\nShape ;Oval;an egg\n"
        "SHAPE;round;a ball\n"
    )
    assert read_prompts("p.csv") == {"shape": {"oval": ["an oval", "an egg"], "round": ["a ball"]}}
    for prompts, message in [
        ({"shape": {"oval": "x"}}, "two or more states"),
        ({"shape": {"a": "x", "b": " "}}, "'b' of 'shape'"),
        ({}, "no concept"),
    ]:
        with pytest.raises(CbmzooError, match=message):
            read_prompts(prompts)


def test_a_users_own_column_is_never_replaced_unasked(done):
    data = cbmzoo.Data(done.table, image="image", label="diagnosis")
    with pytest.raises(CbmzooError, match="has a column 'Size' already"):
        cbmzoo.label_concepts(data, PROMPTS, "again.csv")
    assert "text.toml leaves out 'shape', 'border', 'colour', 'dots'" in done.notes[0]


def test_a_few_true_labels_check_nothing():
    (text,) = model_labelled_caution({"many": 20, "one": 1})
    assert text.endswith(
        "true labels of 'many'. With so few true labels, the explanations by 'one' are unchecked."
    )


def test_the_prompts_are_never_replaced_by_the_description(small):
    Path("a.toml").write_text('[size]\nsmall = "x"\nlarge = "y"\n')
    with pytest.raises(CbmzooError, match="would replace"):
        cbmzoo.label_concepts(small, "a.toml", "a.csv", overwrite=True)


def test_a_real_architecture_gives_what_transformers_itself_does(small):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import (
        PreTrainedTokenizerFast,
        SiglipConfig,
        SiglipImageProcessor,
        SiglipModel,
        SiglipProcessor,
    )

    words = Tokenizer(models.WordLevel({"<pad>": 0, "<unk>": 1, "small": 2, "large": 3}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tiny = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    text = tiny | {
        "vocab_size": 4,
        "max_position_embeddings": 8,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    torch.manual_seed(0)
    model = SiglipModel(
        SiglipConfig(text_config=text, vision_config=tiny | {"image_size": 32})
    ).eval()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", model_input_names=["input_ids"]
    )
    processor = SiglipProcessor(SiglipImageProcessor(size={"height": 32, "width": 32}), tokenizer)
    model.save_pretrained("tiny")
    processor.save_pretrained("tiny")
    done = cbmzoo.label_concepts(
        small, {"size": {"small": "small", "large": "large"}}, "t.csv", model="tiny"
    )
    rows = read_rows(done.table)
    inputs = processor(
        [Image.open(row["image"]) for row in rows],
        ["small", "large"],
        padding="max_length",
        max_length=8,
        return_tensors="pt",
    )
    logits = model(**inputs).logits_per_image
    expected = ((logits - logits.mean(0)) / logits.std(0)).argmax(1).tolist()
    assert (
        np.mean(
            [row["size"] == ["small", "large"][n] for row, n in zip(rows, expected, strict=True)]
        )
        > 0.9
    )
    with pytest.raises(CbmzooError, match="Cannot load the image-text model"):
        cbmzoo.label_concepts(small, PROMPTS, "u.csv", model=str(small.data_dir))


def test_a_model_without_safetensors_is_not_sent_for_conversion(apart, hub):
    hub.repos["lab/pickled"] = Repo(private=False)
    hub.repos["lab/pickled"].commit({"config.json": b'{"model_type": "clip"}'})
    source = "from transformers import modeling_utils\n"
    source += "modeling_utils.auto_conversion = lambda *_, **__: print('converting')\n"
    source += "from cbmzoo.labelling.scorer import Scorer\nScorer('lab/pickled', 'cpu')"
    done = apart(source=source)
    assert (done.out, "does not appear to have a file named" in done.err) == ("", True), done.err


def test_a_code_that_the_table_declares_unknown_stays_unknown(monkeypatch):
    monkeypatch.setattr(Plain, "embed_images", lambda _, cases: torch.eye(len(cases))[:, :2])
    monkeypatch.setattr(label, "Scorer", Plain)
    rows = make_cohort(30, 1, age=lambda patient: 40 + patient % 7 if patient else 999)
    chosen = table(rows, given="age", unknown=["999"])
    description = cbmzoo.label_concepts(chosen, PROMPTS, "text.csv").description
    cases = locate(cbmzoo.Data(description)).cases()
    assert set(cases.inputs.given["age"]) == {"", *map(str, range(40, 47))}
