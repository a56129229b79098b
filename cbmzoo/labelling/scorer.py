"""An image-text model, such as SigLIP or CLIP, from the transformers library."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from cbmzoo._helpers.cache import Cache
from cbmzoo._helpers.devices import choose_device, has_bfloat16, side_by_side
from cbmzoo._helpers.progress import progress
from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.image.decoding import DECODER_VERSION, DEFAULT_RULE, decode
from cbmzoo.data.image.picture import as_bytes
from cbmzoo.errors import CbmzooError, missing_extra
from cbmzoo.nn.interfaces import weights_digest


class Scorer:
    def __init__(self, name: str, device: str) -> None:
        if find_spec("transformers") is None:
            raise missing_extra("cbmzoo data label", "text")
        from transformers import AutoModel, AutoProcessor, logging

        logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        # For a model without safetensors, transformers would send its id to a conversion service.
        os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
        self.device = choose_device(device)
        try:
            # Neither pickles nor a repository's own code are ever run.
            self.model: Any = AutoModel.from_pretrained(
                name, use_safetensors=True, trust_remote_code=False
            )
            self.processor: Any = AutoProcessor.from_pretrained(name, trust_remote_code=False)  # type: ignore[no-untyped-call]
        except Exception as error:  # transformers raises too many kinds to list.
            raise CbmzooError(
                f"Cannot load the image-text model {name}: {str(error).strip().splitlines()[0]} "
                "Give a Hub id or a folder with safetensors weights as --model."
            ) from None
        if not all(hasattr(self.model, f"get_{side}_features") for side in ("image", "text")):
            raise CbmzooError(
                f"{name} does not embed both images and text. Give a model like SigLIP or CLIP."
            )
        self.model.to(self.device).eval()

    @torch.no_grad()
    def of_texts(self, texts: Sequence[str]) -> Tensor:
        """[D] the mean direction of some descriptions."""
        longest = self.model.config.text_config.max_position_embeddings
        # SigLIP was trained on texts that are padded to its full length.
        inputs = self.processor(
            text=list(texts),
            padding="max_length",
            max_length=longest,
            truncation=True,
            return_tensors="pt",
        )
        return normalize(
            _embedded(self.model.get_text_features(**inputs.to(self.device))).mean(0), dim=0
        )

    def of_images(self, cases: Cases) -> Tensor:
        """[N, D] each case's first image. They are cached, so that rewording a prompt is quick."""
        rule, halved = DEFAULT_RULE.fitted(cases.inputs.extremes), has_bfloat16(self.device)
        facts = [
            weights_digest(self.model),
            repr(self.processor.image_processor),
            rule.model_dump(),
        ]
        cache = Cache(
            "text-scores", digest([*facts, DECODER_VERSION, self.device.type, halved])[:32]
        )

        @torch.no_grad()
        def one(row: int) -> Tensor:
            if (content := cache.get(key := cases.inputs.identities[row].pixel_digest)) is None:
                image = Image.fromarray(as_bytes(decode(cases.images[row], rule)))
                inputs = self.processor(images=[image], return_tensors="pt").to(self.device)
                with torch.autocast(self.device.type, torch.bfloat16, enabled=halved):
                    content = _embedded(self.model.get_image_features(**inputs)).numpy().tobytes()
                cache.offer(key, content)
            return torch.tensor(np.frombuffer(content, np.float32))

        each = side_by_side(one, range(len(cases)))
        return torch.stack(list(progress(each, "Reading images", total=len(cases))))


def _embedded(output: Any) -> Tensor:
    return normalize(output.pooler_output.float().cpu())
