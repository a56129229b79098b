"""The loop, through the public API."""

import math

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import cbmzoo
from cbmzoo.nn import Stage, Strategy
from cbmzoo.plugins import Entry
from cbmzoo.recipes.settings import TrainOptions
from cbmzoo.training.batches import batch_count, batch_rows
from cbmzoo.training.optimisation import rate
from cbmzoo_plugins.methods.cbm import Cbm
from conftest import METHODS, edit_table, read_rows, same_weights


def test_the_demo_is_learned_without_a_network(no_network):
    test = cbmzoo.train("coop", "demo", epochs=7).metrics["test"]
    assert test["accuracy"] > test["majority_accuracy"] + 0.2
    assert test["concept_auroc"] > 0.9
    assert test["corrected_accuracy"] > 0.95


@pytest.mark.parametrize("method", METHODS)
def test_one_seed_gives_one_result(quick, runs, method):
    torch.manual_seed(123)
    state = torch.get_rng_state()
    again = quick(method)
    assert same_weights(again, runs[method])
    assert again.metrics == runs[method].metrics
    assert torch.equal(torch.get_rng_state(), state), "the caller's generator was disturbed"
    assert not same_weights(quick(method, seed=1), runs[method])


def test_one_seed_gives_one_result_with_augmentation(quick):
    assert same_weights(*(quick(finetune=True, epochs=1) for _ in range(2)))


def test_the_order_of_the_rows_changes_nothing(quick, runs, editable):
    edit_table(editable, lambda rows: rows[1::2] + rows[::2][::-1])
    shuffled = quick("coop", editable)
    assert same_weights(shuffled, runs["coop"])
    assert read_rows(shuffled.folder / "split.csv") == read_rows(runs["coop"].folder / "split.csv")


def test_the_test_part_has_no_effect_on_the_weights(quick, editable, pictures):
    options = {"bottleneck": "logit", "patience": 2}
    before = quick("coop", editable, options=options)
    held_out = set(before.split.test.ids)
    edit_table(
        editable, lambda rows: [r | {"dots": "absent"} if r["id"] in held_out else r for r in rows]
    )
    for path in before.split.test.images:
        with Image.open(path) as image:
            image.point(lambda value: value // 2).save(path)
    after = quick("coop", editable, options=options)
    assert same_weights(before, after)
    assert before.metrics["test"] != after.metrics["test"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("batch_size", [1, 2, 1000], ids=["ones", "last-of-one", "oversized"])
def test_awkward_batch_sizes(quick, method, finetune, batch_size):
    run = quick(method, finetune=finetune, epochs=1, limit=12, options={"batch_size": batch_size})
    assert len(run.split.train) % 2 == 1
    assert math.isfinite(float(read_rows(run.folder / "history.csv")[-1]["val_loss"]))


@pytest.mark.parametrize(("count", "size"), [(129, 128), (3, 2), (5, 100), (1, 1), (1000, 7)])
def test_batches_cover_every_row_once_within_the_size(count, size):
    batches = batch_rows(np.arange(count), batch_count(count, TrainOptions(batch_size=size)))
    assert [row for rows in batches for row in rows] == list(range(count))
    assert max(map(len, batches)) <= min(size, min(map(len, batches)) + 1)


def test_a_class_absent_from_the_test_part_is_undefined(quick, editable):
    edit_table(editable, lambda rows: [rows[0] | {"diagnosis": "rare"}, *rows[1:]])
    tests = [quick("coop", editable, fold=fold, epochs=1).metrics["test"] for fold in (0, 1)]
    test = next(test for test in tests if test["classes"]["rare"]["n"] == 0)
    recalls = [scores["recall"] for scores in test["classes"].values()]
    assert recalls[-1] is None
    assert test["balanced_accuracy"] == pytest.approx(sum(recalls[:3]) / 3)


@pytest.mark.parametrize("method", METHODS)
def test_divergence_stops_the_run_and_saves_nothing(quick, tmp_path, method):
    with pytest.raises(cbmzoo.CbmzooError, match=r"loss is not finite .* epoch \d.*lr=1e\+20"):
        quick(method, options={"lr": 1e20}, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_non_finite_loss_is_named(quick):
    with pytest.raises(cbmzoo.CbmzooError, match=r"auxiliary loss is not finite \(inf\).*'joint'"):
        quick("coop", options={"aux_weight": 1e300})


def test_a_frozen_backbone_keeps_its_weights_and_statistics(quick):
    short, long, tuned = (
        load_file(quick(**arguments).folder / "model.safetensors")
        for arguments in [{"epochs": 1}, {"epochs": 2}, {"epochs": 1, "finetune": True}]
    )
    for name in short:
        if name.startswith("backbone"):
            assert torch.equal(short[name], long[name])
            assert not torch.equal(short[name], tuned[name])


def test_a_stage_changes_only_what_it_names(quick, register):
    snapshots = []

    class Watched(Strategy):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def stages(self, network):
            def snapshot(_):
                snapshots.append({k: v.clone() for k, v in network.state_dict().items()})

            return [Stage(s.name, s.train, s.loss, snapshot) for s in self.inner.stages(network)]

    class Method(Cbm):
        def build(self, schema, features):
            parts = super().build(schema, features)
            return parts._replace(strategy=Watched(parts.strategy))

    register(methods=[Entry("watched", "", Method)])
    quick("watched", finetune=True, epochs=1, options={"training": "sequential"})
    first, second = snapshots
    changed = {name for name in first if not torch.equal(first[name], second[name])}
    assert changed == {"label_head.layers.0.weight", "label_head.layers.0.bias"}


def test_early_stopping_keeps_the_epoch_with_the_lowest_validation_loss(quick):
    for probes in (True, False):
        options = {"patience": 3, "schedule": "constant", "probes": probes}
        run = quick("standard", epochs=200, options=options)
        losses = [float(row["val_loss"]) for row in read_rows(run.folder / "history.csv")]
        assert losses.index(min(losses)) == len(losses) - 4
    model, val = run.model, run.split.val
    hidden = model.predictor.hidden(model.encoder.encode(val.inputs))
    log_probs = model.predictor.uncalibrated(hidden, torch.full(val.concepts.shape, -1))
    saved = torch.nn.functional.nll_loss(log_probs, torch.tensor(val.labels))
    assert saved == pytest.approx(min(losses), rel=1e-4)


def test_a_small_dataset_still_gets_many_steps():
    options = TrainOptions(batch_size=128, min_batches=16)
    assert [batch_count(n, options) for n in (5, 40, 400, 4000)] == [1, 5, 16, 32]


def test_the_plateau_schedule_is_that_of_torch():
    losses = [3, 2, *[2.5] * 12, 1, *[1.5] * 22]
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=9)
    for epoch, loss in enumerate(losses, 1):
        theirs.step(loss)
        assert rate("plateau", 0, 1, losses[:epoch]) == pytest.approx(theirs.get_last_lr()[0])
