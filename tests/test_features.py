"""Backbones, and the cache of their features."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import cbmzoo
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.data.inputs import Images
from cbmzoo.data.sources.source import locate
from cbmzoo.model.encoder import Encoder
from cbmzoo.nn.pooling import importance, pool
from cbmzoo.recipes.recipe import read_recipe
from cbmzoo.recipes.settings import resolve
from cbmzoo.training import step
from cbmzoo_plugins.backbones.convnet import ConvnetOptions
from cbmzoo_plugins.backbones.timm_models import TimmOptions
from conftest import read_rows


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CBMZOO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def encoder(seed=0, **image):
    """Also a list that grows by one whenever the backbone runs."""
    torch.manual_seed(seed)
    options, steps = ConvnetOptions(name="convnet", finetune=False), Preprocessing(size=32, **image)
    backbone, calls = options.build(steps, initialise=True), []
    backbone.register_forward_hook(lambda *_: calls.append(1))
    return Encoder(backbone, options, steps), calls


def values(encoder, cases):
    return encoder.encode(cases.inputs).values[:, 0]


def cases_of(data):
    return locate(data).cases().take(range(20))


def test_features_are_reused_wherever_the_same_images_lie(small, editable):
    first = values(encoder()[0], cases_of(small))
    second, calls = encoder()
    assert torch.equal(values(second, cases_of(editable)), first)
    assert not calls


@pytest.mark.parametrize("change", [{"seed": 1}, {"fit": "crop"}, {"mean": (0.1, 0.2, 0.3)}])
def test_other_weights_or_preprocessing_never_get_old_features(small, change):
    values(encoder()[0], cases_of(small))
    other, calls = encoder(**change)
    values(other, cases_of(small))
    assert len(calls) == 20


def test_an_image_changed_in_place_is_encoded_again(editable, pictures):
    frozen, calls = encoder()
    before = values(frozen, cases_of(editable))
    path = cases_of(editable).images[3]
    times = shutil.copy2(path, "times")
    shutil.copyfile(pictures[50], path)
    shutil.copystat(times, path)
    after = values(frozen, cases_of(editable))
    assert len(calls) == 21
    assert (before != after).any(1).nonzero().tolist() == [[3]]


def test_a_damaged_entry_is_encoded_again(small, cache):
    frozen, calls = encoder()
    before = values(frozen, cases_of(small))
    cut, zeroed, *_ = (cache / "features").glob("*/*/*")
    cut.write_bytes(cut.read_bytes()[:100])
    zeroed.write_bytes(bytes(zeroed.stat().st_size))
    assert torch.equal(values(frozen, cases_of(small)), before)
    assert len(calls) == 22


def test_runs_can_fill_one_cache_at_the_same_time(small, cache):
    cases, encoders = locate(small).cases(), [encoder()[0] for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda frozen: values(frozen, cases), encoders))
    assert len(list((cache / "features").glob("*/*/*"))) == len(cases)
    shutil.rmtree(cache)
    alone = values(encoder()[0], cases)
    assert all(torch.equal(result, alone) for result in results)


def test_stage_pooling_is_the_root_of_each_channels_mean_and_deviation():
    options = TimmOptions(name="resnet18", pretrained=False)
    options, image = options.resolve(Preprocessing(fit="native"))
    backbone, inputs = options.build(image, initialise=True), torch.randn(1, 3, 100, 150)
    whole = timm.create_model("resnet18").eval()
    whole.load_state_dict(backbone.trunks[0].state_dict(), strict=False)
    with torch.no_grad():
        stages = whole.forward_intermediates(inputs, intermediates_only=True)[:-1]
        pooled = [part for s in stages for part in (s.mean((2, 3)), s.std((2, 3), correction=0))]
        assert backbone.width == 1024
        torch.testing.assert_close(
            backbone(inputs), torch.cat(pooled, 1).sqrt(), atol=0.011, rtol=0
        )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mobilenetv3_small_050", {"pooling": "last"}),
        ("test_efficientnet", {"fit": "native"}),
        ("test_vit", {"fit": "native"}),
        ("test_vit", {"pooling": "last"}),
        ("test_mambaout", {}),
    ],
)
def test_timm_architectures_train_and_reload(quick, pictures, no_network, name, options):
    run = quick(backbone=name, limit=10, epochs=1, options={"pretrained": False, **options})
    odd = Image.open(pictures[0]).resize((131, 17))
    assert cbmzoo.load(run.folder, device="cpu").predict(odd) == run.model.predict(odd)
    assert run.model.config.image.mean is not None


def test_fine_tuning_takes_images_of_different_sizes(quick, editable):
    for number, path in enumerate((editable.data_dir / "images").iterdir()):
        with Image.open(path) as image:
            image.resize((90 + number % 13, 100 + number % 7)).save(path)
    frozen, tuned = (
        quick("coop", editable, finetune=finetune, epochs=1, limit=20, options={"fit": "native"})
        for finetune in (False, True)
    )
    first = [run.model.network.backbone.layers[0][0].weight for run in (frozen, tuned)]
    assert not torch.equal(*first)


@pytest.mark.parametrize("finetune", [False, True])
def test_an_image_too_large_for_native_size_is_refused_before_any_work(
    quick, editable, monkeypatch, finetune
):
    large = quick(data=editable, epochs=1).split.test.images[-1]
    Image.new("RGB", (4001, 4000)).save(large)
    monkeypatch.setattr(Preprocessing, "apply", lambda *_: pytest.fail("work has started"))
    with pytest.raises(cbmzoo.CbmzooError, match=f"{large.name}: 4001x4000 pixels are past"):
        quick(data=editable, finetune=finetune, options={"fit": "native"})


def test_foreground_pooling_ignores_black_and_agrees_with_numpy():
    torch.manual_seed(0)
    image, stage = torch.rand(1, 3, 8, 12) + 0.1, torch.rand(1, 5, 4, 6)
    image[..., 6:] = 0
    tissue = stage[0, :, :, :3].flatten(1).numpy().copy()
    correlations = np.corrcoef(tissue[:3])[np.triu_indices(3, 1)]
    expected = [*np.sqrt(tissue.mean(1)), *np.sqrt(tissue.std(1)), *correlations]
    pooled = torch.cat(pool(stage, importance(image, "foreground"), 3), dim=1)
    assert pooled[0].tolist() == pytest.approx(expected, abs=1e-3)


def test_a_balanced_neck_gives_moments_and_correlations_the_same_variance(quick):
    options = {"pretrained": False, "stages": [1, 2], "correlations": 16, "balance": True}
    run = quick(backbone="test_resnet", finetune=False, epochs=1, limit=60, options=options)
    model = cbmzoo.load(run.folder, device="cpu")
    variance = model.network.neck.scaled(
        model.encoder.encode(run.split.development_cases.inputs)
    ).var(0, False)
    # Two stages, of 32 and 48 channels, with 120 pairs each.
    blocks = [float(block.max()) for block in variance.split([64, 120, 96, 120])]
    assert blocks == pytest.approx([1, 160 / 240, 1, 160 / 240], abs=0.02)


@pytest.mark.parametrize("learning", [False, True])
def test_pooling_leaves_the_feature_map_as_it_was(learning):
    stage = torch.randn(2, 4, 3, 5).contiguous(memory_format=torch.channels_last)
    before = stage.clone()
    pool(stage.requires_grad_(learning), None, 2)
    assert torch.equal(stage, before)


def test_a_second_trunk_adds_the_features_that_it_gives_alone(pictures):
    def built(name, **more):
        options = TimmOptions(
            name=name, pretrained=False, weighting="centre", correlations=4, **more
        )
        options, image = options.resolve(Preprocessing(size=64))
        return Encoder(options.build(image, initialise=True), options, image)

    # The two were published with different means and deviations.
    both, alone = built("resnet10t", also=["test_resnet"]), built("test_resnet")
    alone.backbone.trunks[0].load_state_dict(both.backbone.trunks[1].state_dict())
    pixels = np.array(Image.open(pictures[0]))
    assert both.image.mean != alone.image.mean
    torch.testing.assert_close(
        both.encode(Images.plain([pixels])).values[0, 0][-alone.backbone.width :],
        alone.encode(Images.plain([pixels])).values[0, 0],
        atol=2e-3,
        rtol=0,
    )


@pytest.mark.parametrize(
    ("changes", "first", "others"),
    [
        ({}, "convnext_tiny", ["vit_small_patch14_dinov2"]),
        ({"backbone.name": "resnet10t"}, "resnet10t", []),
        ({"backbone.finetune": True}, "resnet18", []),
        ({"fit": "native"}, "convnext_tiny", []),
        ({"also": []}, "convnext_tiny", []),
        ({"also": ["resnet10t"]}, "convnext_tiny", ["resnet10t"]),
    ],
)
def test_the_default_trunks_yield_to_what_a_user_asks_for(changes, first, others):
    settings = resolve(cbmzoo.available("methods")[0], read_recipe("general")[1], changes)
    trunk = settings.backbone
    assert [name.partition(".")[0] for name in (trunk.name, *trunk.also)] == [first, *others]
    assert settings.image.fit == changes.get("fit", "resize")
    assert trunk.build(settings.image, initialise=False).width > 0


def test_eight_views_make_the_features_blind_to_flips_and_turns(pictures):
    pixels = np.array(Image.open(pictures[0]))
    for views, same in [(1, False), (8, True)]:
        frozen = encoder(views=views)[0]
        frozen.backbone.eval()
        turned = frozen.encode(Images.plain([np.rot90(pixels)[::-1].copy()])).values[0, 0]
        assert (
            torch.allclose(frozen.encode(Images.plain([pixels])).values[0, 0], turned, atol=1e-3)
            == same
        )


def test_fine_tuning_works_in_mixed_precision(quick, monkeypatch):
    arguments = {"backbone": "test_resnet", "finetune": True, "epochs": 1, "limit": 12}
    options = {"pretrained": False, "weighting": "centre", "correlations": 4}
    exact = quick(options=options, **arguments)
    monkeypatch.setattr(step, "mixed_precision", lambda _: torch.autocast("cpu", torch.bfloat16))
    mixed = quick(options=options, **arguments)
    losses = [
        float(read_rows(run.folder / "history.csv")[0]["train_loss"]) for run in (exact, mixed)
    ]
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.2)


def test_a_vit_pools_all_blocks_but_the_last_and_a_saved_one_keeps_its_own():
    vit = "vit_tiny_patch16_224"
    options = TimmOptions(name=vit, also=(vit,), pretrained=False)
    resolved, image = options.resolve(Preprocessing(size=32))
    assert (resolved.stages, resolved.also_stages) == (tuple(range(11)), (tuple(range(11)),))
    of_format_1 = resolved.model_copy(update={"stages": (9, 10), "also_stages": None})
    assert of_format_1.build(image, initialise=False).width == 2 * 2 * 2 * 192


@pytest.mark.parametrize("correlations", [0, 2])
def test_pooling_has_the_gradient_of_its_formula(correlations):
    stage = torch.randn(2, 4, 3, 5, generator=torch.Generator().manual_seed(0)).requires_grad_()
    moments = torch.cat([stage.mean((2, 3)), stage.std((2, 3), correction=0)], dim=1)
    expected = (moments.sign() * moments.abs().sqrt()).sum()
    if correlations:
        expected = expected + sum(one[:2].flatten(1).corrcoef()[0, 1] for one in stage)
    found = torch.cat(pool(stage, None, correlations), dim=1).sum()
    gradients = (torch.autograd.grad(total, stage) for total in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
