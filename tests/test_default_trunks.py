"""The default recipe with its published weights, which are downloaded on the first run."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image

import cbmzoo
from cohort import table

TRUNKS = ["convnext_tiny.in12k_ft_in1k", "vit_small_patch14_dinov2.lvd142m"]


def draw_lesions(count):
    """Bright and malignant, or dark and benign, each with its mask."""
    rng, (down, across) = np.random.default_rng(0), np.mgrid[:56, :56]
    for number in range(count):
        row, column = rng.uniform(20, 36, 2)
        inside = (down - row) ** 2 + (across - column) ** 2 < 12**2
        ground = Image.fromarray(rng.integers(80, 140, (5, 5), np.uint8)).resize((56, 56))
        pixels = np.where(inside, [20, 230][number % 2], ground) + rng.integers(0, 20, inside.shape)
        Image.fromarray(pixels.astype(np.uint8)).save(f"{number}.png")
        Image.fromarray(inside).save(f"outline {number}.png")
        yield {
            "file": f"{number}.png",
            "outline": f"outline {number}.png",
            "dx": ["benign", "malignant"][number % 2],
            "shape": ["dark", "bright"][number % 2],
        }


def test_it_learns_with_masks_and_opens_again():
    try:
        for name in TRUNKS:
            hf_hub_download(f"timm/{name}", "model.safetensors")
    except LocalEntryNotFoundError:
        pytest.skip("The Hugging Face Hub cannot be reached")
    *rows, benign, malignant = draw_lesions(20)
    run = cbmzoo.train("coop", table(rows, mask="outline", group="none"), device="cpu", out="run")
    backbone = run.model.config.backbone
    assert [backbone.name, *backbone.options["also"]] == TRUNKS

    model, files = cbmzoo.load("run", device="cpu"), [benign["file"], malignant["file"]]
    predictions = model.predict(files)
    assert [prediction.label for prediction in predictions] == ["benign", "malignant"]
    assert predictions[1].probabilities == run.model.predict(files[1])[0].probabilities
