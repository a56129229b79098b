"""Where the arithmetic runs."""

import torch

from cbmzoo.errors import CbmzooError, find_name

CHOICES = ("auto", "cpu", "cuda")


def choose_device(name: str) -> torch.device:
    name = CHOICES[find_name("device", name, CHOICES)]
    if name == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    if name == "cuda":
        raise CbmzooError("PyTorch finds no CUDA device here. Use --device cpu.")
    return torch.device("cpu")
