"""Registers the backbones. The timm models listed are suggestions: any of its names will do."""

from cbmzoo.plugins import Entry, hookimpl

_TIMM = "timm_models:TimmOptions"
_BACKBONES = [
    ("convnext_tiny", _TIMM, "The default, beside DINOv2. Any timm model works, by its name"),
    ("resnet18", _TIMM, "ResNet-18, from timm: fast, and the default for --finetune"),
    ("efficientnet_b0", _TIMM, "EfficientNet-B0, from timm"),
    ("mobilenetv3_small_100", _TIMM, "A fast MobileNetV3, from timm"),
    ("inception_v3", _TIMM, "Inception V3, from timm: the coop paper's backbone"),
    ("vit_small_patch14_dinov2", _TIMM, "DINOv2, from timm; reads images at one size"),
    ("convnet", "convnet:ConvnetOptions", "Four convolutions trained from scratch; no download"),
    ("embeddings", "embeddings:EmbeddingsOptions", "None: the features come from --embeddings"),
    ("mlp", "mlp:MlpOptions", "A perceptron for plain vectors"),
]


@hookimpl
def cbmzoo_backbones() -> list[Entry]:
    return [Entry(name, summary, f"{__name__}.{target}") for name, target, summary in _BACKBONES]
