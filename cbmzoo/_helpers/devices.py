"""Where the arithmetic runs: which device, in which precision, and on how many cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from threading import Event
from typing import TYPE_CHECKING, Any

import torch

from cbmzoo.errors import CbmzooError, find_name

if TYPE_CHECKING:
    from lightning_fabric import Fabric

CHOICES = ("auto", "cpu", "cuda", "mps")
_MAX_PARALLEL_IMAGES = 8
"""Limits memory use, which grows with the number of images that are encoded at once."""
_BFLOAT16_IS_OFF = Event()


def choose_device(name: str) -> torch.device:
    name = CHOICES[find_name("device", name, CHOICES)]
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "mps" and not torch.backends.mps.is_available():
        raise CbmzooError("PyTorch finds no Apple GPU here. Use --device cpu.")
    if name == "cuda":
        if not torch.cuda.is_available():
            raise CbmzooError("PyTorch finds no CUDA device here. Use --device cpu.")
        # cuDNN would round convolutions to 10 bits, and the features would differ from a CPU's.
        torch.backends.cudnn.allow_tf32 = False
    return torch.device(name)


def mixed_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Autocasts to bfloat16 on a GPU that has it. Unlike float16, it needs no loss scaler."""
    enabled = device.type == "cuda" and has_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def has_bfloat16(device: torch.device) -> bool:
    """Whether a device supports bfloat16 natively. Emulating it is slower than float32."""
    if _BFLOAT16_IS_OFF.is_set():
        return False
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


@contextmanager
def without_bfloat16() -> Iterator[None]:
    """Makes `has_bfloat16` false for every device, in all threads."""
    _BFLOAT16_IS_OFF.set()
    try:
        yield
    finally:
        _BFLOAT16_IS_OFF.clear()


@contextmanager
def matmul_precision(arithmetic: str) -> Iterator[None]:
    """Lets a CPU round float32 matrices to bfloat16 while it multiplies them."""
    if arithmetic == "float32":
        yield
        return
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def map_in_threads[T](work: Callable[[int], T], rows: Sequence[int]) -> Iterator[T]:
    """Maps `work` over `rows` in threads. One image per core beats all cores on one image."""
    cores = torch.get_num_threads()
    workers = min(cores, _MAX_PARALLEL_IMAGES)
    pool = ThreadPoolExecutor(workers, initializer=_use_threads, initargs=(cores // workers,))
    try:
        yield from pool.map(work, rows)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # Sets up this thread's pool, which would otherwise undo the next line.
    torch.set_num_threads(count)


def gather[T](fabric: "Fabric | None", value: T) -> list[T]:
    """Every process's `value`, in the order of their ranks."""
    if fabric is None or fabric.world_size == 1:
        return [value]
    values: list[T] = [value] * fabric.world_size
    torch.distributed.all_gather_object(values, value)
    return values
