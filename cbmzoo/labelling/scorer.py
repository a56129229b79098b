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
from cbmzoo._helpers.devices import choose_device, has_bfloat16, map_in_threads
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
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """The mean embedding [D] of some descriptions, scaled to unit length."""
        length = self.model.config.text_config.max_position_embeddings
        # SigLIP was trained on texts that are padded to its full length.
        padding = {"padding": "max_length", "max_length": length, "truncation": True}
        inputs = self.processor(text=list(texts), return_tensors="pt", **padding).to(self.device)
        return normalize(_embeddings(self.model.get_text_features(**inputs)).mean(0), dim=0)

    def embed_images(self, cases: Cases) -> Tensor:
        """Embeddings [N, D] of each case's first image, cached so that new prompts are quick."""
        rule, bfloat16 = DEFAULT_RULE.fitted(cases.inputs.extremes), has_bfloat16(self.device)
        model = [weights_digest(self.model), repr(self.processor.image_processor)]
        version = digest([*model, rule.model_dump(), DECODER_VERSION, self.device.type, bfloat16])
        cache = Cache("text-scores", version[:32])

        @torch.no_grad()
        def embed(row: int) -> Tensor:
            if (content := cache.get(key := cases.inputs.identities[row].pixel_digest)) is None:
                image = Image.fromarray(as_bytes(decode(cases.images[row], rule)))
                inputs = self.processor(images=[image], return_tensors="pt").to(self.device)
                with torch.autocast(self.device.type, torch.bfloat16, enabled=bfloat16):
                    content = _embeddings(self.model.get_image_features(**inputs)).numpy().tobytes()
                cache.put_if_writable(key, content)
            return torch.tensor(np.frombuffer(content, np.float32))

        embeddings = map_in_threads(embed, range(len(cases)))
        return torch.stack(list(progress(embeddings, "Reading images", total=len(cases))))


def _embeddings(output: Any) -> Tensor:
    return normalize(output.pooler_output.float().cpu())
