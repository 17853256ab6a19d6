"""Garbage collector settings for the main process and the worker processes."""

import gc


def configure_gc_threshold() -> None:
    """Collect less often: libraries and records are many objects with few reference cycles.

    The collector counts objects and not bytes, so memory held by a cycle is freed that much later.
    A higher threshold saves little time, and lets the cycles of pypdf and httpx accumulate.
    """
    gc.set_threshold(10_000)
