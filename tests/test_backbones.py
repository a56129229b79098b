"""Backbones from a folder, a file, the Hub, and a user's own module."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.data.image.decoding import decode
from fake_hub import Repo

LAST = {"pooling": "last", "size": 32}
VIT = {"depth": 4, "init_values": 0.5, "reg_tokens": 2}


def published(architecture="test_resnet", folder="secret lab", **arguments):
    """A timm model with random weights and its own colours, saved as timm saves one."""
    torch.manual_seed(1)
    size = {"img_size": 32} if "vit" in architecture else {}
    model = timm.create_model(architecture, num_classes=7, **arguments, **size).eval()
    model.pretrained_cfg |= {"mean": (0.7, 0.6, 0.5), "license": "lab-only"}
    timm.models.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model


def own_features(model, run, picture):
    pixels = run.model.config.image.apply(decode(picture))[None]
    with torch.no_grad():
        return model.forward_head(model.forward_features(pixels), pre_logits=True)[0]


@pytest.fixture
def train(quick):
    return lambda backbone, **options: quick(backbone=backbone, epochs=1, limit=30, options=options)


@pytest.mark.parametrize(("architecture", "arguments"), [("test_resnet", {}), ("test_vit", VIT)])
def test_a_timm_folder_gives_its_own_features_and_is_not_needed_again(
    train, pictures, no_network, architecture, arguments
):
    model = published(architecture, **arguments)
    run, staged = train(Path("secret lab"), **LAST), train("secret lab", size=64)
    shutil.rmtree("secret lab")
    loaded = cbmzoo.load(run.folder)
    torch.testing.assert_close(
        loaded.encode(pictures[0]).values[0, 0], own_features(model, run, pictures[0])
    )
    assert (loaded.config.image.mean, loaded.config.backbone_licence) == (
        (0.7, 0.6, 0.5),
        "lab-only",
    )
    assert cbmzoo.load(staged.folder).predict(pictures[0]) == staged.model.predict(pictures[0])
    networks = staged.model.network.backbone, model
    assert torch.equal(*(next(p for p in one.parameters() if p.ndim == 4) for one in networks))
    assert all("secret" not in (run.folder / n).read_text() for n in ("config.json", "README.md"))


def test_a_bare_file_needs_its_architecture_and_must_fit_it(train, quick, pictures):
    model = timm.create_model("test_resnet").eval()
    state = {f"module.encoder.{key}": value for key, value in model.state_dict().items()}
    save_file(state, "lab.safetensors")
    with pytest.raises(CbmzooError, match="--set architecture="):
        train("lab.safetensors")
    with pytest.raises(CbmzooError, match="do not fit resnet10t"):
        train("lab.safetensors", architecture="resnet10t")
    run = train("lab.safetensors", architecture="test_resnet", **LAST)
    torch.testing.assert_close(
        run.model.encode(pictures[0]).values[0, 0], own_features(model, run, pictures[0])
    )

    save_file({key: value + 1 for key, value in state.items()}, "lab.safetensors")
    same = {"epochs": 1, "limit": 30, "options": {"architecture": "test_resnet", **LAST}}
    with pytest.raises(CbmzooError, match=r"backbone\.digest was"):
        quick(backbone="lab.safetensors", **same, out=run.folder, resume=True)
    del state["module.encoder.layer2.0.conv1.weight"]
    save_file(state, "lab.safetensors")
    with pytest.raises(CbmzooError, match=r"lacks 'layer2\.0\.conv1\.weight'"):
        train("lab.safetensors", architecture="test_resnet")


def test_a_pickle_or_a_foreign_config_is_refused_with_the_way_round(train):
    Path("lab.pth").touch()
    with pytest.raises(CbmzooError, match=r"pickles.*save_file"):
        train("lab.pth")
    published(folder="lab")
    Path("lab/config.json").write_text('{"model_type": "dinov2"}')
    with pytest.raises(CbmzooError, match="backbone=module"):
        train("lab")
    config = {"architecture": "test_resnet", "model_args": {"checkpoint_path": "lab.pth"}}
    Path("lab/config.json").write_text(json.dumps(config))
    with pytest.raises(CbmzooError, match="Unknown option 'checkpoint_path'"):
        train("lab")


def test_a_gated_model_says_how_to_get_access_and_is_not_pushed_unasked(
    apart, hub, small, pictures
):
    published(folder="lab")
    repo = hub.repos["lab/trunk"] = Repo(private=False)
    repo.commit({path.name: path.read_bytes() for path in Path("lab").iterdir()})
    flags = ["--dataset", "demo", "--data-dir", small.data_dir, "--limit", 30, "--epochs", 1]
    train = ["train", "cbm", *flags, "--backbone", "hf-hub:lab/trunk", "--out"]
    repo.refused = True
    assert "a token that may read gated repositories" in apart(*train, "a").err
    repo.refused, repo.gated = False, True
    assert (
        "Ask for access at https://huggingface.co/lab/trunk" in apart(*train, "a", HF_TOKEN="").err
    )
    assert apart(*train, "gated").code == 0
    assert "--allow-gated" in apart("push", "gated", "lab/model").err
    assert not hub.blobs
    assert apart("push", "gated", "lab/model", "--allow-gated").code == 0
    repo.gated = False
    assert apart(*train, "open").code == 0
    config = cbmzoo.load("open").config
    assert (config.backbone_gated, config.backbone_licence) == (False, "mit")
    shutil.rmtree(hub.home / "hub")
    hub.reset()
    assert (apart("predict", "gated", pictures[0]).code, hub.requests) == (0, [])


class Tiny(nn.Module):
    def __init__(self, shape=lambda maps: maps, channels=6):
        super().__init__()
        self.layer, self.shape = nn.Conv2d(3, channels, 3), shape

    def forward(self, images):
        return self.shape(self.layer(images).relu())


@pytest.mark.parametrize(
    "shape",
    [
        lambda maps: maps,
        lambda maps: maps.mean((2, 3)),
        lambda maps: {"last_hidden_state": maps.flatten(2).mT},
    ],
)
def test_a_module_is_trained_on_and_handed_to_load_again(quick, pictures, shape):
    module = Tiny(shape)
    before = module.layer.weight.clone()
    run = quick(backbone=module, finetune=True, epochs=1, limit=30)
    assert torch.equal(module.layer.weight, before)
    assert not torch.equal(run.model.network.backbone.module.layer.weight, before)
    loaded = cbmzoo.load(run.folder, backbone=Tiny())
    assert loaded.predict(pictures[0])[0].probabilities == pytest.approx(
        run.model.predict(pictures[0])[0].probabilities, abs=1e-5
    )


def test_what_a_module_cannot_do_says_why(quick):
    run = quick(backbone=Tiny(), epochs=1, limit=30)
    for call, message in [
        (lambda: cbmzoo.load(run.folder), r"load\(folder, backbone=module\)"),
        (lambda: cbmzoo.load(run.folder, backbone=Tiny(channels=5)), "do not fit this module"),
        (lambda: cbmzoo.load(run.folder, backbone=Tiny(torch.tanh)), "with the same code"),
        (lambda: cbmzoo.push(run.model, "lab/model", dry_run=True), "nobody could open it"),
        (lambda: quick(backbone=Tiny(lambda maps: [maps])), "returns list"),
        (lambda: quick(backbone=nn.Linear(4, 4)), "fails on images"),
    ]:
        with pytest.raises(CbmzooError, match=message):
            call()


def test_the_cache_notices_that_a_modules_code_has_changed(quick):
    module = Tiny()
    first = quick(backbone=module, epochs=1).tested.features.values
    module.shape = lambda maps: 2 * maps
    torch.testing.assert_close(quick(backbone=module, epochs=1).tested.features.values, 2 * first)
