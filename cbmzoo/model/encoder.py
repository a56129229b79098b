"""Encoder: from inputs to features, through decoding, the backbone and the cache."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from cbmzoo._helpers.cache import Cache
from cbmzoo._helpers.devices import gather, side_by_side
from cbmzoo._helpers.progress import progress
from cbmzoo._helpers.text import counted
from cbmzoo.data.cases import digest
from cbmzoo.data.image.decoding import DECODER_VERSION
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.data.inputs import Images, Inputs, Vectors, View
from cbmzoo.errors import CbmzooError
from cbmzoo.model.conditions import image_statuses, status_count
from cbmzoo.model.image_reader import ImageReader, device_of, finite
from cbmzoo.nn import Backbone, BackboneOptions, Network
from cbmzoo.nn.interfaces import weights_digest
from cbmzoo.nn.regions import Regions
from cbmzoo.recipes.settings import Settings
from cbmzoo.schema import Given, Schema

log = logging.getLogger(__name__)
if TYPE_CHECKING:
    from lightning_fabric import Fabric

BLOCK = 256
"""How many inputs `blocks` encodes at a time."""
BATCHING_DEVICES, _CASES_AHEAD = ("cuda", "mps"), 64
"""A GPU gets batches. A CPU is faster with an image for each core."""
_FEWEST_TO_CACHE = 8
"""Fewer images skip the cache, because hashing the weights would take longer than they do."""
_MOST_TO_TEACH_THE_FINDER = 1000


@dataclass(frozen=True)
class Features:
    values: Tensor
    """[N, D], on the CPU. The row of an unusable input holds zeros."""
    errors: dict[int, CbmzooError]


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns inputs into features: those of each of a case's images, and then its context.

    The context is each image's status, where that can vary, and the given inputs. A missing image,
    and a given input that is not known, are NaN.
    """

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

    @property
    def width(self) -> int:
        """How many features come before the context."""
        return self.image.per_case * (
            self.backbone.width + (self.regions.width if self.regions else 0)
        )

    @property
    def context_width(self) -> int:
        return status_count(self.image) + len(self.given)

    def whole_images(self, features: Tensor) -> Tensor:
        """[N, images, D] the backbone's own part of `features`, which no mask changes."""
        each = features[:, : self.width].reshape(len(features), self.image.per_case, -1)
        return each[..., : self.backbone.width]

    def encode(self, inputs: Inputs, team: "Fabric | None" = None) -> Tensor:
        """Features [N, D] of inputs that are all usable. Raises at the first that is not.

        The processes of a `team` each encode their share of the images, and all get the whole.
        """
        self.check(inputs)
        if team is None or team.world_size == 1 or isinstance(inputs, Vectors):
            return self._encode(inputs)
        size = team.world_size
        share = self._encode(inputs.take(range(team.global_rank, len(inputs), size)))
        features = torch.empty(len(inputs), share.shape[1])
        for rank, theirs in enumerate(gather(team, share)):
            features[rank::size] = theirs
        return features

    def blocks(self, inputs: Inputs) -> Iterator[Features]:
        """The features of `BLOCK` inputs at a time. An unusable input stops nothing."""
        self.check(inputs)
        # Maps are large, and are worth keeping only for the folds of training.
        caches = len(inputs) >= _FEWEST_TO_CACHE and not self.regions
        reader = self._reader(inputs, caches=caches, must_store=False)
        for start in range(0, len(inputs), BLOCK):
            block = inputs.take(range(start, min(start + BLOCK, len(inputs))))
            values, errors = torch.zeros(len(block), self.width + self.context_width), {}
            for row, result in enumerate(self._each(block, reader)):
                if isinstance(result, CbmzooError):
                    errors[row] = result
                else:
                    values[row] = result
            yield Features(values, errors)

    def fit_finder(self, inputs: Inputs) -> None:
        """Teaches the model to find a region, from those of `inputs` that have one."""
        assert isinstance(inputs, Images)
        assert self.regions is not None
        rows = range(len(inputs))
        marked = [one for row in rows for one in _views(inputs, row) if one[0].region is not None]
        if not marked:
            raise CbmzooError("No training case has a mask or a box. Add some, or --mask none.")
        marked, reader = (
            marked[:: 1 + len(marked) // _MOST_TO_TEACH_THE_FINDER],
            self._reader(inputs),
        )
        moments = self._on_all_cores(lambda n: reader.moments(*marked[n]), len(marked))
        self.regions.fit(progress(moments, "Learning to find the region", total=len(marked)))

    def context(self, inputs: Inputs) -> Tensor:
        """[N, I + J] the end of the features, which needs no backbone."""
        return torch.stack([self._context(inputs, row) for row in range(len(inputs))])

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
        for row, identity in inputs.every_identity:
            self.image.check_shape(*identity.shape, names[row])

    def key(self, inputs: Inputs) -> str:
        """A digest that changes with anything but an image itself that changes its features."""
        code: Sequence[object] = [
            DECODER_VERSION,
            repr(self.backbone),
            [version(package) for package in ("cbmzoo", "pillow", "timm", "torch")],
        ]
        unused = {"augment", "per_case", "mask_convention"}
        image = self.image.fitted(inputs.extremes).model_dump(exclude=unused)
        options, device = (self.options.model_dump(), image), device_of(self.backbone).type
        return digest([weights_digest(self.backbone), options, code, device])[:32]

    def _encode(self, inputs: Inputs) -> Tensor:
        if isinstance(inputs, Vectors):
            features = self._of_vectors(inputs, slice(None))
            return torch.cat([features, self.context(inputs)], dim=1) if self.given else features
        features, reader = (
            torch.empty(len(inputs), self.width + self.context_width),
            self._reader(inputs),
        )
        if reader.cache and (new := sum(one not in reader.cache for one in inputs.file_digests)):
            log.info("Computing features of %s images; later runs reuse them.", f"{new:,}")
        with progress(self._each(inputs, reader), "Computing features", total=len(inputs)) as bar:
            for row, result in enumerate(bar):
                if isinstance(result, CbmzooError):
                    raise about(result, inputs.names[row])
                features[row] = result
        return features

    def _each(self, inputs: Inputs, reader: ImageReader) -> Iterator[Tensor | CbmzooError]:
        """Each input's features, or why it has none."""
        missing = torch.full((self.width // self.image.per_case,), torch.nan)

        def attempt(row: int) -> Tensor | CbmzooError:
            if row in inputs.problems:
                return CbmzooError(inputs.problems[row])
            try:
                context = self._context(inputs, row)
                if isinstance(inputs, Vectors):
                    return torch.cat([self._of_vectors(inputs, slice(row, row + 1))[0], context])
                assert isinstance(inputs, Images)
                each = (
                    missing if view.image is None else reader.features(view, file_digest)
                    for view, file_digest in _views(inputs, row)
                )
                return torch.cat([*each, context])
            except CbmzooError as error:
                # Its traceback would keep the image's pixels in memory.
                error.__context__ = None
                return error.with_traceback(None)

        # A vector is too little work for threads.
        if not isinstance(inputs, Images):
            yield from map(attempt, range(len(inputs)))
        elif device_of(self.backbone).type not in BATCHING_DEVICES:
            yield from side_by_side(attempt, range(len(inputs)))
        else:
            for start in range(0, len(inputs), _CASES_AHEAD):
                rows = range(len(inputs))[start : start + _CASES_AHEAD]
                reader.read_ahead([view for row in rows for view in _views(inputs, row)])
                yield from map(attempt, rows)

    def _on_all_cores[T](self, work: Callable[[int], T], count: int) -> Iterator[T]:
        # Apple's backend is not known to be safe in threads.
        alone = device_of(self.backbone).type == "mps"
        return map(work, range(count)) if alone else side_by_side(work, range(count))

    def _context(self, inputs: Inputs, row: int) -> Tensor:
        cells = (
            inputs.given[one.name][row] if one.name in inputs.given else "" for one in self.given
        )
        values = *image_statuses(inputs, row, self.image), *map(Given.value, self.given, cells)
        return torch.tensor(values, dtype=torch.float32)

    @torch.no_grad()
    def _of_vectors(self, inputs: Vectors, rows: slice) -> Tensor:
        batch = torch.from_numpy(inputs.values[rows])
        if not batch.isfinite().all():
            raise CbmzooError("its embedding has blanks, or values such as NaN.")
        return finite(self.backbone.eval()(batch.to(device_of(self.backbone))), "the vectors")

    def _reader(
        self, inputs: Inputs, *, caches: bool = True, must_store: bool = True
    ) -> ImageReader:
        worth_it = caches and self.caches and isinstance(inputs, Images)
        cache = Cache("features", self.key(inputs)) if worth_it else None
        image = self.image.fitted(inputs.extremes)
        return ImageReader(self.backbone.eval(), self.regions, image, cache, must_store)


def _views(inputs: Images, row: int) -> list[tuple[View, str | None]]:
    """A case's images, each with its file's digest if that is known."""
    own = [inputs.identities[row], *inputs.identities[row].others] if inputs.identities else []
    digests = (identity.file_digest for identity in own)
    return [(v, None if v.image is None else next(digests, None)) for v in inputs.views[row]]


def about(error: CbmzooError, name: str | None) -> CbmzooError:
    """An error that says which input it is about."""
    is_whole = str(error)[0].isupper()
    return error if is_whole else CbmzooError(f"Cannot use {name or 'an input'}: {error}")
