"""Registers the stress tests."""

from cbmzoo.plugins import Entry, hookimpl

_TESTS = [
    ("concepts", "annotations:FewerConcepts", "Fewer concepts, drawn at random in each repeat"),
    ("random-concepts", "annotations:RandomConcepts", "Control for `concepts`: random directions"),
    ("labels", "annotations:FewerLabels", "Concepts for fewer of the training cases"),
    ("noise", "images:Noise", "Gaussian noise in the test images"),
    ("blur", "images:Blur", "Blurred test images"),
    ("compression", "images:Compression", "Test images that were saved as JPEG"),
    ("brightness", "images:Brightness", "Darker test images"),
    ("contrast", "images:Contrast", "Test images with less contrast"),
    ("shortcut", "shortcut:Shortcut", "A mark whose colour reveals the class, in training only"),
]


@hookimpl
def cbmzoo_stress_tests() -> list[Entry]:
    return [Entry(name, text, f"{__name__}.{target}") for name, target, text in _TESTS]
