"""The default recipe with its published weights, which are downloaded on the first run."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image

import cbmzoo
from cbmzoo._helpers import graphs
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


def test_it_learns_with_masks_opens_again_and_exports():
    try:
        for name in TRUNKS:
            hf_hub_download(f"timm/{name}", "model.safetensors")
    except LocalEntryNotFoundError:
        pytest.skip("The Hugging Face Hub cannot be reached")
    *rows, benign, malignant = draw_lesions(26)
    run = cbmzoo.train("coop", table(rows, mask="outline", group="none"), device="cpu", out="run")
    backbone = run.model.config.backbone
    assert [backbone.name, *backbone.options["also"]] == TRUNKS

    model, files = cbmzoo.load("run", device="cpu"), [benign["file"], malignant["file"]]
    predictions = model.predict(files)
    assert [prediction.label for prediction in predictions] == ["benign", "malignant"]
    assert predictions[1].probabilities == run.model.predict(files[1])[0].probabilities

    content = Path(cbmzoo.export(model, "model.onnx").file).read_bytes()
    # Older versions of ONNX Runtime cannot multiply matrices in float64.
    nodes = onnx.load_from_string(content).graph.node
    casts = (node for node in nodes if node.op_type == "Cast")
    doubles = {cast.output[0] for cast in casts if cast.attribute[0].i == onnx.TensorProto.DOUBLE}
    assert {node.op_type for node in nodes if doubles.intersection(node.input)} <= {"IsInf"}
    image = Image.open(files[1]).convert("RGB").resize((224, 224), Image.BILINEAR)
    pixels = np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255
    found = graphs.onnx_session(content).run(None, {"pixels": pixels, "known": model.known(None)})
    assert found[0][0] == pytest.approx(list(predictions[1].probabilities.values()), abs=0.02)
