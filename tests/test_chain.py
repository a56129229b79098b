"""One chain of modules serves every caller, and finishing changes nothing that it is given."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
import torch

import cbmzoo
from cbmzoo.data.sources.source import locate
from cbmzoo.exporting.graph import WholeModel
from cbmzoo.finishing.finish import finish
from cbmzoo.finishing.held_out import HeldOut
from cbmzoo.model.tracing import Trace
from cbmzoo.nn import Stage
from cbmzoo.nn.interfaces import weights_digest
from cbmzoo.training.batches import ImageFeed
from cbmzoo.training.step import Step
from lesions import lesion_data, make_lesions


def train(**columns):
    make_lesions(60)
    options = {"size": 32, "channels": 2, "width": 8, "probes": False}
    data = lesion_data(**columns)
    return cbmzoo.train(
        "cbm", data, recipe="demo", finetune=False, epochs=2, device="cpu", options=options
    )


def test_training_heat_maps_and_export_get_the_features_of_prediction():
    run = train(image=["file", "second"])
    model, case = run.model, run.split.test.take([0])
    image, network = model.config.image, model.network
    features = model.encoder.encode(case.inputs)

    (examples,) = ImageFeed(case, image, torch.device("cpu")).batches([np.array([0])], None)
    stage = Stage("any", [network.backbone], lambda batch: {"hidden": batch.features})
    step = Step(network, torch.nn.Identity(), stage, finetune=True, native=False)
    torch.testing.assert_close(step(examples)["hidden"], model.predictor.hidden(features).values)

    traces = [Trace(network.extractor, image, view) for view in case.inputs.views[0]]
    torch.testing.assert_close(torch.stack([t.features for t in traces]), features.values[0])

    mean, std = (torch.tensor(values)[:, None, None] for values in (image.mean, image.std))
    pixels, unknown = examples.inputs[0] * std + mean, torch.tensor(model.known(None))
    classes, *_ = WholeModel(model, familiar=False)(pixels, unknown)
    np.testing.assert_allclose(classes, model.from_features(features).classes, atol=1e-5)


def test_a_loaded_model_is_finished_anew_without_its_training_data_and_stays_as_it_was():
    run = train(given="age")
    model = cbmzoo.load(run.folder, device="cpu")
    config, weights = model.config, weights_digest(model.network)

    def finished_on(cases):
        features = model.encoder.encode(cases.inputs)
        return finish(model, [HeldOut.of(model, cases, features, encode=None)])[0]

    same, other = finished_on(run.split.val), finished_on(run.split.test)
    assert (same.config, weights_digest(same.network)) == (config, weights)
    assert other.config.conditions != config.conditions
    assert weights_digest(other.network) != weights
    assert (model.config, weights_digest(model.network)) == (config, weights)
    with pytest.raises(FrozenInstanceError):
        model.config = other.config


def test_replacing_the_images_of_cases_changes_what_a_model_reads():
    rows = make_lesions(6)
    cases = locate(lesion_data(given="age")).cases()
    seconds = [row["second"] for row in rows]
    changed = replace(cases, images=seconds)
    assert changed.inputs.names == seconds
    assert (changed.inputs.identities, changed.inputs.given) == ((), cases.inputs.given)
    assert replace(cases, parts=()).inputs is cases.inputs
