"""Deterministic, cache-friendly execution of torch code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

BATCH_SIZE = 1024  # rows whose intermediate tensors fit in the processor's cache


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch to one thread.

    The tensors are too small to gain from threads, and the thread count would change the order of
    floating-point sums.
    """
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)


def apply_in_batches(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Return `function(rows)`, computed in batches of `BATCH_SIZE` rows without gradients."""
    with use_single_thread(), torch.no_grad():
        return torch.cat([function(batch) for batch in rows.split(BATCH_SIZE)])
