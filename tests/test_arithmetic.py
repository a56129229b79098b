"""Faster arithmetics, batches beside a GPU, and runs side by side: all give the plain results."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo._helpers.workers import map_in_processes
from cbmzoo.analysis.correcting.interventions import measured_steps
from cbmzoo.data.inputs import Images
from cbmzoo.model import encoder
from cbmzoo.nn import Preprocessing
from cbmzoo.nn.pooling import pool
from cbmzoo_plugins.backbones import arithmetic, timm_models
from limits import two_threads
from vectors import cohort, data

IMAGE = Preprocessing(size=64, mean=(0.5,) * 3, std=(0.25,) * 3)


def built(way, name="resnet18"):
    options = timm_models.TimmOptions(name=name, pretrained=False, stages=(0, 1, 2), arithmetic=way)
    torch.manual_seed(0)
    return encoder.Encoder(options.build(IMAGE, initialise=True).eval(), options, IMAGE)


@pytest.mark.parametrize(("way", "tolerance"), [("int8", 0.05), ("bfloat16", 0.01)])
def test_an_arithmetic_is_near_float32_and_has_its_own_cache(way, tolerance, pictures, monkeypatch):
    monkeypatch.setattr(arithmetic, "has_bfloat16", lambda _: True)
    inputs, plain, fast = Images.plain(pictures[:3]), built("float32"), built(way)
    expected, found = plain.encode(inputs).values, fast.encode(inputs).values
    assert 0 < (found - expected).norm() / expected.norm() < tolerance
    before = fast.key(inputs)
    monkeypatch.setattr(arithmetic, "has_bfloat16", lambda _: False)
    assert (before != plain.key(inputs), fast.key(inputs) != before) == (True, way == "bfloat16")
    assert torch.equal(fast.encode(inputs).values, expected if way == "bfloat16" else found)


def test_a_model_says_what_it_was_trained_with_and_opens_alike(quick, pictures, monkeypatch):
    monkeypatch.setattr(timm_models, "has_bfloat16", lambda _: False)
    options = {"pretrained": False, "also": ["test_convnext"], "arithmetic": ["int8", "bfloat16"]}
    run = quick(recipe="wbcatt", options=options | {"size": 64}, limit=40)
    opened = cbmzoo.load(run.folder)
    assert opened.config.backbone.options["arithmetic"] == ["int8", "float32"]
    assert "int8" in (run.folder / "README.md").read_text()
    assert opened.predict(pictures[0])[0] == run.model.predict(pictures[0])[0]
    tuned = timm_models.TimmOptions(name="resnet18", finetune=True, arithmetic="int8")
    assert tuned.on(torch.device("cpu")).arithmetic == "float32"
    with pytest.raises(CbmzooError, match="int8 is for plain ResNets"):
        built("int8", "test_convnext")


def test_the_rounding_of_bfloat16_never_stops_an_export(quick, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    options = {"pretrained": False, "arithmetic": "bfloat16", "size": 32}
    run = quick(recipe="wbcatt", options=options, limit=40)
    monkeypatch.setattr("cbmzoo.exporting.export.TOLERANCE", 2e-5)
    assert cbmzoo.export(run.model, "model.onnx").largest_difference > 2e-5


def test_onnx_runtime_is_never_imported_with_its_telemetry_on():
    source = "import os, sys, cbmzoo._helpers.graphs\n"
    source += "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    clean = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    assert subprocess.check_output(
        [sys.executable, "-c", source], env=clean, text=True
    ).split() == ["1", "False"]


def test_only_the_foreground_is_pooled_and_an_empty_image_still_has_features():
    stage, counts = torch.rand(1, 5, 6, 8), torch.zeros(1, 6, 8)
    torch.testing.assert_close(pool(stage, counts, 3, strict=True), pool(stage, None, 3))
    counts[:, 1:4, 2:7] = 1
    torch.testing.assert_close(
        pool(stage, counts, 3, strict=True), pool(stage[..., 1:4, 2:7], None, 3)
    )


def test_batches_give_each_image_its_own_features_and_a_broken_one_its_reason(
    runs, pictures, monkeypatch
):
    model, sizes = runs["coop"].model, []
    Path("broken.png").write_bytes(pictures[0].read_bytes()[:99])
    images = [*pictures[:3], "broken.png", *pictures[3:6]]
    expected = model.predictions(images)
    monkeypatch.setattr(encoder, "BATCHING_DEVICES", ("cpu",))
    with model.network.backbone.register_forward_pre_hook(
        lambda _, batch: sizes.append(len(batch[0]))
    ):
        found = model.predictions(images)
    assert (sizes, found.errors) == ([6], expected.errors)
    np.testing.assert_allclose(found.states, expected.states, atol=1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks")
@two_threads()
def test_runs_side_by_side_are_those_in_turn():
    if torch.accelerator.is_available():
        pytest.skip("Beside a GPU, forks cannot train")
    assert os.getpid() not in map_in_processes([os.getpid] * 3)
    with pytest.raises(CbmzooError, match="A worker was killed"):
        list(map_in_processes([lambda: os._exit(9)] * 2))
    chosen, fast = data(*cohort(80, 20)), {"repeats": 2, "epochs": 2, "options": {"probes": False}}
    together = cbmzoo.compare(["cbm", "ar"], chosen, out="a", **fast).results
    in_turn = cbmzoo.compare(["cbm", "ar"], chosen, out="b", on_epoch=id, **fast).results
    for name, own in together.methods.items():
        assert own.auroc == pytest.approx(in_turn.methods[name].auroc, abs=1e-3)


BESIDE_AN_ACCELERATOR = """
import cbmzoo, torch, vectors
torch.set_num_threads(2)
torch.utils.backend_registration._setup_privateuseone_for_python_backend()
chosen = vectors.data(*vectors.cohort(60, 20))
fast = {"repeats": 1, "epochs": 1, "options": {"probes": False}}
done = cbmzoo.compare(["standard", "cbm", "cem"], chosen, device="cpu", **fast)
print(*done.results.methods, done.failures)
"""


def test_a_comparison_on_two_threads_works_beside_an_accelerator(apart):
    done = apart(source=BESIDE_AN_ACCELERATOR)
    assert done.out.split() == ["standard", "cbm", "cem", "{}"], done.err


def test_a_curve_of_many_concepts_is_exact_where_it_is_measured(monkeypatch, runs):
    assert (measured_steps(112), len(measured_steps(1000)) < 25) == (list(range(113)), True)
    run = runs["coop"]
    exact = cbmzoo.intervene(run.model).curves["random"]
    monkeypatch.setattr(
        "cbmzoo.analysis.correcting.interventions.measured_steps", lambda _: [0, 1, 3, 5]
    )
    found = cbmzoo.intervene(run.model).curves["random"]
    assert found == pytest.approx(np.interp(range(6), [0, 1, 3, 5], np.take(exact, [0, 1, 3, 5])))
