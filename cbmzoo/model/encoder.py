"""Encoder: runs the `Extractor` over many cases, on all cores and through the feature cache."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from cbmzoo._helpers.cache import Cache
from cbmzoo._helpers.devices import gather, map_in_threads
from cbmzoo._helpers.progress import progress
from cbmzoo._helpers.text import counted
from cbmzoo.data.cases import digest
from cbmzoo.data.image.decoding import DECODER_VERSION
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.data.inputs import Inputs, Vectors, View
from cbmzoo.errors import CbmzooError
from cbmzoo.model.image_reader import ImageReader, finite
from cbmzoo.nn import Backbone, BackboneOptions, Network
from cbmzoo.nn.extractor import Extractor
from cbmzoo.nn.features import MASKED, MISSING, PLAIN, Features
from cbmzoo.nn.interfaces import weights_digest
from cbmzoo.nn.regions import Regions
from cbmzoo.recipes.settings import Settings
from cbmzoo.schema import Given, Schema

log = logging.getLogger(__name__)
if TYPE_CHECKING:
    from lightning_fabric import Fabric

BLOCK = 256
"""How many cases `blocks` encodes at a time."""
BATCHING_DEVICES, _CASES_AHEAD = ("cuda", "mps"), 64
"""A GPU gets batches. A CPU is faster with an image for each core."""
_FEWEST_TO_CACHE = 8
"""Fewer images skip the cache, because hashing the weights would take longer than they do."""
_MOST_IMAGES_FOR_FINDER = 1000


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns the `Inputs` of cases into their `Features`, which it returns on the CPU."""

    backbone: Backbone
    options: BackboneOptions
    image: Preprocessing
    regions: Regions | None = None
    given: Sequence[Given] = ()
    caches: bool = True
    """Whether to cache features. A backbone in training never has the same weights again."""

    @classmethod
    def of(cls, network: Network, settings: Settings, schema: Schema) -> Self:
        return cls(
            network.backbone, settings.backbone, settings.image, network.regions, schema.given
        )

    @cached_property
    def extractor(self) -> Extractor:
        return Extractor(self.backbone, self.regions)

    def encode(self, inputs: Inputs, fabric: "Fabric | None" = None) -> Features:
        """The features of inputs that are all usable. Raises at the first that is not.

        In a process group, each process encodes its share of the images, and all get the whole.
        """
        self.check(inputs)
        if isinstance(inputs, Vectors):
            return self.features_of(inputs, self._of_vectors(inputs, slice(None))[:, None])
        if fabric is None or fabric.world_size == 1:
            return self.features_of(inputs, self._of_images(inputs))
        size, values = fabric.world_size, self._zeros(len(inputs))
        share = self._of_images(inputs.take(range(fabric.global_rank, len(inputs), size)))
        for rank, of_rank in enumerate(gather(fabric, share)):
            values[rank::size] = of_rank
        return self.features_of(inputs, values)

    def blocks(self, inputs: Inputs) -> Iterator[tuple[Features, dict[int, CbmzooError]]]:
        """The features of `BLOCK` cases at a time, with an error for each unusable row."""
        self.check(inputs)
        # Maps are large, and are worth keeping only for the folds of training.
        caches = len(inputs) >= _FEWEST_TO_CACHE and not self.regions
        reader = self._reader(inputs, caches=caches, must_store=False)
        for start in range(0, len(inputs), BLOCK):
            block = inputs.take(range(start, min(start + BLOCK, len(inputs))))
            values, errors = self._zeros(len(block)), {}
            given = torch.full((len(block), len(self.given)), torch.nan)
            for row, result in enumerate(self._attempts(block, reader)):
                if isinstance(result, CbmzooError):
                    errors[row] = result
                    continue
                values[row] = result
                if self.given:
                    given[row] = torch.tensor(self._given_values(block, row))
            yield Features(values, image_statuses(block, self.image.regions), given), errors

    def features_of(self, inputs: Inputs, values: Tensor) -> Features:
        """Joins the extractor's `values` [N, I, D] with the statuses and the given inputs."""
        given = [self._given_values(inputs, row) for row in range(len(inputs))]
        statuses = image_statuses(inputs, self.image.regions)
        return Features(values, statuses, torch.tensor(given).float())

    def fit_finder(self, inputs: Inputs) -> None:
        """Trains the model to find a region, on the images of `inputs` that have one."""
        assert self.regions is not None
        views = (view for row in range(len(inputs)) for view in _views(inputs, row))
        marked = [(view, file_digest) for view, file_digest in views if view.region is not None]
        if not marked:
            raise CbmzooError("No training case has a mask or a box. Add some, or --mask none.")
        marked, reader = marked[:: 1 + len(marked) // _MOST_IMAGES_FOR_FINDER], self._reader(inputs)
        # Apple's backend is not known to be safe in threads.
        run = map if self.extractor.device.type == "mps" else map_in_threads
        moments: Iterable[Tensor] = run(lambda n: reader.moments(*marked[n]), range(len(marked)))
        self.regions.fit(progress(moments, "Learning to find the region", total=len(marked)))

    def check(self, inputs: Inputs) -> None:
        """Refuses inputs that the backbone cannot read, before any work is done."""
        if inputs.kind != self.options.reads:
            remedy = "Give" if self.image.vector else "Leave out"
            raise CbmzooError(
                f"The model reads {self.options.reads}, and this data has {inputs.kind}. "
                f"{remedy} --embeddings."
            )
        if inputs.length != self.image.vector:
            raise CbmzooError(
                f"The model reads vectors of {self.image.vector:,} numbers, and these have "
                f"{inputs.length:,}. Give features from the extractor that it was trained on."
            )
        if len(inputs) and inputs.per_case != self.image.per_case:
            raise CbmzooError(
                f"The model reads {counted(self.image.per_case, 'image')} of each case, and this "
                f"data has {inputs.per_case}. Name as many columns with --image, in the order of "
                "training. A cell may be blank."
            )
        names = inputs.names
        for row, identity in inputs.all_identities:
            self.image.check_shape(*identity.shape, names[row])

    def key(self, inputs: Inputs) -> str:
        """A digest of all that affects the backbone's output, except the image itself."""
        code: Sequence[object] = [
            DECODER_VERSION,
            repr(self.backbone),
            [version(package) for package in ("cbmzoo", "pillow", "timm", "torch")],
        ]
        unused = {"augment", "per_case", "mask_convention"}
        image = self.image.fitted(inputs.extremes).model_dump(exclude=unused)
        options, device = (self.options.model_dump(), image), self.extractor.device.type
        return digest([weights_digest(self.backbone), options, code, device])[:32]

    def _of_images(self, inputs: Inputs) -> Tensor:
        values, reader = self._zeros(len(inputs)), self._reader(inputs)
        if reader.cache and (new := sum(key not in reader.cache for key in inputs.file_digests)):
            log.info("Computing features of %s images; later runs reuse them.", f"{new:,}")
        attempts = self._attempts(inputs, reader)
        with progress(attempts, "Computing features", total=len(inputs)) as bar:
            for row, result in enumerate(bar):
                if isinstance(result, CbmzooError):
                    raise naming_input(result, inputs.names[row])
                values[row] = result
        return values

    @torch.no_grad()
    def _of_vectors(self, inputs: Vectors, rows: slice) -> Tensor:
        batch = torch.from_numpy(inputs.values[rows])
        if not batch.isfinite().all():
            raise CbmzooError("its embedding has blanks, or values such as NaN.")
        self.backbone.eval()
        return finite(self.extractor([batch.to(self.extractor.device)]), "the vectors")

    def _attempts(self, inputs: Inputs, reader: ImageReader) -> Iterator[Tensor | CbmzooError]:
        """Each case's features [I, D], or why it has none."""
        missing, rows = torch.zeros(self.extractor.width), range(len(inputs))

        def attempt(row: int) -> Tensor | CbmzooError:
            if row in inputs.problems:
                return CbmzooError(inputs.problems[row])
            try:
                self._given_values(inputs, row)  # Refuses a value that the model cannot take.
                if isinstance(inputs, Vectors):
                    return self._of_vectors(inputs, slice(row, row + 1))
                images = [
                    missing if view.image is None else reader.features(view, file_digest)
                    for view, file_digest in _views(inputs, row)
                ]
                return torch.stack(images)
            except CbmzooError as error:
                # Its traceback would keep the image's pixels in memory.
                error.__context__ = None
                return error.with_traceback(None)

        if isinstance(inputs, Vectors):  # A vector is too little work for threads.
            yield from map(attempt, rows)
        elif self.extractor.device.type not in BATCHING_DEVICES:
            yield from map_in_threads(attempt, rows)
        else:
            for start in rows[::_CASES_AHEAD]:
                batch = rows[start : start + _CASES_AHEAD]
                reader.read_ahead([view for row in batch for view in _views(inputs, row)])
                yield from map(attempt, batch)

    def _zeros(self, cases: int) -> Tensor:
        return torch.zeros(cases, self.image.per_case, self.extractor.width)

    def _given_values(self, inputs: Inputs, row: int) -> list[float]:
        return [
            given.value(inputs.given[given.name][row] if given.name in inputs.given else "")
            for given in self.given
        ]

    def _reader(
        self, inputs: Inputs, *, caches: bool = True, must_store: bool = True
    ) -> ImageReader:
        cache = None
        if caches and self.caches and inputs.views:
            cache = Cache("features", self.key(inputs))
        self.backbone.eval()
        return ImageReader(self.extractor, self.image.fitted(inputs.extremes), cache, must_store)


def image_statuses(inputs: Inputs, regions: bool) -> Tensor:
    """[N, I] whether each image is missing, plain or masked. A vector counts as a plain image."""

    def status(view: View) -> int:
        if view.image is None:
            return MISSING
        return MASKED if regions and view.region is not None else PLAIN

    if not inputs.views:
        return torch.full((len(inputs), 1), PLAIN)
    return torch.tensor([list(map(status, views)) for views in inputs.views])


def _views(inputs: Inputs, row: int) -> list[tuple[View, str | None]]:
    """A case's images, each with its file's digest if that is known."""
    first = inputs.identities[row] if inputs.identities else None
    digests = (identity.file_digest for identity in ((first, *first.others) if first else ()))
    return [(v, None if v.image is None else next(digests, None)) for v in inputs.views[row]]


def naming_input(error: CbmzooError, name: str | None) -> CbmzooError:
    """The error with the input's `name` before it, unless it is a full sentence already."""
    is_sentence = str(error)[0].isupper()
    return error if is_sentence else CbmzooError(f"Cannot use {name or 'an input'}: {error}")
