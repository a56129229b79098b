"""Photographs of 200 bird species, with the 112 attributes of Koh et al., ICML 2020.

As there, every image gets its class's majority attributes. A vote that is both absent and "not
visible" is ignored, and a tie counts as present.

Departure: the votes of the whole official training part count, where Koh et al. first set a random
fifth aside for validation. Test images never vote.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cbmzoo.data.cases import Cases
from cbmzoo.data.dataset import About, Dataset
from cbmzoo.errors import CbmzooError
from cbmzoo.schema import UNKNOWN, Concept, Schema
from cbmzoo_plugins.datasets.listed import registry_facts

FACTS = registry_facts("cub")
TOP = "CUB_200_2011"
NOT_VISIBLE = 1


class Cub(Dataset):
    about = About(**FACTS["about"])
    recipe = "photographs"
    access = (
        "Download it from https://www.vision.caltech.edu/datasets/cub_200_2011, and unpack it so "
        f"that {{folder}}/{TOP} and {{folder}}/attributes.txt exist."
    )

    def is_present(self, folder: Path) -> bool:
        return any((home / "images.txt").is_file() for home in (folder, folder / TOP))

    def load(self, folder: Path) -> Cases:
        top = folder / TOP if (folder / TOP).is_dir() else folder
        files, classes = _listing(top / "images.txt"), _listing(top / "classes.txt")
        class_numbers = _listing(top / "image_class_labels.txt", files)
        in_training = _listing(top / "train_test_split.txt", files)
        homes = [home / "attributes.txt" for home in (top, top / "attributes", top.parent)]
        names = _listing(next((path for path in homes if path.is_file()), homes[-1]))

        positions = {str(number): position for position, number in enumerate(classes)}
        labels = np.array([positions.get(class_numbers[image], UNKNOWN) for image in files])
        parts = ["train" if in_training[image] == "1" else "test" for image in files]
        voters = {i: int(c) for i, c in zip(files, labels, strict=True) if in_training[i] == "1"}
        annotations = top / "attributes" / "image_attribute_labels.txt"
        attributes, states = FACTS["attributes"], ("absent", "present")
        concepts = tuple(Concept(name=names[index + 1], states=states) for index in attributes)
        return Cases(
            Schema(concepts=concepts, classes=tuple(classes.values())),
            ids=list(files.values()),
            images=[top / "images" / name for name in files.values()],
            labels=labels,
            concepts=_majorities(annotations, voters, len(classes))[:, attributes][labels],
            groups=list(files.values()),
            parts=parts,
        )


def _listing(path: Path, covering: dict[int, str] | None = None) -> dict[int, str]:
    """Reads lines of a number and a word. With `covering`, returns exactly those numbers."""
    try:
        pairs = (line.split(maxsplit=1) for line in path.read_text("utf-8-sig").splitlines())
        listing = {int(number): word.strip() for number, word in filter(None, pairs)}
        return listing if covering is None else {number: listing[number] for number in covering}
    except (OSError, ValueError, KeyError) as error:
        raise CbmzooError(f"Cannot read {path} ({error!r}). Unpack CUB again.") from None


def _majorities(path: Path, voters: dict[int, int], classes: int) -> NDArray[np.int64]:
    """Each class's majority attributes [classes, 312]. `voters` maps images to their class."""
    try:
        # Some lines have a stray sixth field.
        image, attribute, present, certainty = np.loadtxt(path, np.int32, usecols=range(4)).T
    except (OSError, ValueError) as error:
        raise CbmzooError(f"Cannot read {path} ({error}). Unpack CUB again.") from None
    class_of = np.full(max(image.max(), *voters) + 1, UNKNOWN)
    class_of[list(voters)] = list(voters.values())
    counted = (class_of[image] >= 0) & ((present == 1) | (certainty != NOT_VISIBLE))
    votes = np.zeros((classes, attribute.max(), 2), dtype=np.int64)
    np.add.at(votes, (class_of[image[counted]], attribute[counted] - 1, present[counted]), 1)
    return (votes[..., 1] >= votes[..., 0]).astype(np.int64)
