"""Train, compare, correct and share concept-based models.

The public names are listed in `__init__.pyi`. Each is imported on first use, so `import cbmzoo`
does not import torch.
"""

import os

import lazy_loader

# Each library reads its setting when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# The Hub's client overflows on a timeout of weeks, which some mirrors set to mean "for ever".
if len(os.environ.get("HF_HUB_ETAG_TIMEOUT", "")) > 6:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "999999"
# Huge pages let torch allocate the large tensors of fine-tuning on a CPU more cheaply.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
