"""The CUDA code, on a real GPU. Without one, all of this is skipped."""

import numpy as np
import pytest
import torch

import cbmzoo
from cbmzoo._helpers.devices import has_bfloat16
from cbmzoo.runs import checkpoint
from lesions import lesion_data, make_lesions

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
GPU = "cuda"
METHODS = [entry.name for entry in cbmzoo.available("methods") if entry.distribution == "cbmzoo"]
SMALL_TRUNK = {"pretrained": False, "size": 64}


def assert_predicts_as_a_cpu_does(run, images, tolerance=1e-3, **more):
    assert next(run.model.network.parameters()).device.type == GPU
    on_gpu, on_cpu = (
        cbmzoo.predict(model, images, **more)
        for model in (run.model, cbmzoo.load(run.folder, device="cpu"))
    )
    for found, expected in zip(on_gpu, on_cpu, strict=True):
        assert found.probabilities == pytest.approx(expected.probabilities, abs=tolerance)


@pytest.mark.parametrize("finetune", [False, True], ids=["frozen", "fine-tuned"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_and_predicts_as_on_a_cpu(quick, pictures, method, finetune):
    run = quick(method, finetune=finetune, epochs=2, device=GPU, options={"workers": 0})
    assert_predicts_as_a_cpu_does(run, pictures[:4])
    if run.model.has_concepts:
        assert len(cbmzoo.intervene(run.model).curves["random"]) == 6


@pytest.mark.parametrize("fit", ["resize", "crop", "native"])
def test_a_timm_trunk_is_fine_tuned_with_workers(quick, pictures, fit):
    options = SMALL_TRUNK | {"fit": fit, "workers": 2}
    run = quick(backbone="resnet18", finetune=True, epochs=1, limit=40, device=GPU, options=options)
    assert_predicts_as_a_cpu_does(run, pictures[:4])


@pytest.mark.parametrize(("way", "used"), [("bfloat16", "bfloat16"), ("int8", "float32")])
def test_a_frozen_trunk_takes_the_arithmetic_that_the_gpu_has(quick, pictures, way, used):
    used = used if has_bfloat16(torch.device(GPU)) else "float32"
    run = quick(
        backbone="resnet18", limit=40, device=GPU, options=SMALL_TRUNK | {"arithmetic": way}
    )
    assert run.model.config.backbone.options["arithmetic"] == used
    assert_predicts_as_a_cpu_does(run, pictures[:4], tolerance=0.05)


def test_an_int8_model_from_a_cpu_opens_on_a_gpu(quick, pictures):
    run = quick(backbone="resnet18", limit=40, options=SMALL_TRUNK | {"arithmetic": "int8"})
    found = cbmzoo.load(run.folder, device=GPU).predictions(pictures[:4])
    np.testing.assert_allclose(found.states, run.model.predictions(pictures[:4]).states, atol=0.02)


@pytest.mark.parametrize("finetune", [False, True], ids=["frozen", "fine-tuned"])
def test_masks_and_given_inputs(quick, finetune):
    first = make_lesions()[0]
    data = lesion_data(mask="outline", given=["age"])
    run = quick(data=data, backbone="convnet", finetune=finetune, device=GPU, options={"size": 32})
    assert_predicts_as_a_cpu_does(run, [first["file"]], 0.01)
    assert_predicts_as_a_cpu_does(run, [first["file"]], 0.01, mask=first["outline"])


def test_a_model_on_a_gpu_is_explained_evaluated_and_exported(quick, pictures):
    model = quick(device=GPU).model
    assert cbmzoo.explain(model, pictures[0]).check_next in model.schema.names
    assert cbmzoo.heat_maps(model, pictures[0]).of(model.schema.names[0]) is not None
    assert cbmzoo.similar_cases(model, pictures[0])
    assert cbmzoo.evaluate(model).test.n
    assert cbmzoo.export(model, "model.onnx").largest_difference < 1e-3
    assert next(model.network.parameters()).device.type == GPU


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_fine_tuning_resumes(quick, monkeypatch, optimizer):
    def interrupt(epoch):
        if epoch.epoch == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "WORK_PER_SAVE", 0)
    same = {"finetune": True, "device": GPU, "options": {"optimizer": optimizer, "workers": 0}}
    with pytest.raises(KeyboardInterrupt):
        quick(out="run", on_epoch=interrupt, **same)
    epochs = []
    resumed = quick(out="run", resume=True, on_epoch=epochs.append, **same)
    assert [one.epoch for one in epochs] == [2, 3]
    whole = quick(**same)
    assert resumed.history[-1]["val_loss"] == pytest.approx(whole.history[-1]["val_loss"], rel=0.05)


def test_a_comparison_and_a_stress_test(small):
    fast = {"epochs": 1, "finetune": False, "repeats": 1, "device": GPU}
    assert not cbmzoo.compare(["standard", "coop"], small, **fast).failures
    assert cbmzoo.stress(["cbm"], small, tests=["noise", "shortcut"], **fast).results
