"""Registers the backbones. The timm models listed are suggestions: any of its names will do."""

from cbmzoo.plugins import Entry, hookimpl


@hookimpl
def cbmzoo_backbones() -> list[Entry]:
    timm = f"{__name__}.timm_models:TimmOptions"
    return [
        Entry(
            "convnext_tiny", "The default, beside DINOv2. Any timm model works, by its name", timm
        ),
        Entry("resnet18", "ResNet-18, from timm: fast, and the default for --finetune", timm),
        Entry("efficientnet_b0", "EfficientNet-B0, from timm", timm),
        Entry("mobilenetv3_small_100", "A fast MobileNetV3, from timm", timm),
        Entry("inception_v3", "Inception V3, from timm: the coop paper's backbone", timm),
        Entry("vit_small_patch14_dinov2", "DINOv2, from timm; reads images at one size", timm),
        Entry(
            "convnet",
            "Four convolutions trained from scratch; needs no download",
            f"{__name__}.convnet:ConvnetOptions",
        ),
        Entry(
            "embeddings",
            "None: the features come from --embeddings",
            f"{__name__}.embeddings:EmbeddingsOptions",
        ),
        Entry("mlp", "A perceptron for plain vectors", f"{__name__}.mlp:MlpOptions"),
    ]
