"""Spare a command, and each of its workers, most of Python's garbage collections."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def rare_collections() -> Iterator[None]:
    """The imports make millions of lasting objects, which Python would search again and again."""
    before = gc.get_threshold()
    gc.set_threshold(100_000, *before[1:])
    atexit.register(gc.freeze)  # and once more on its way out
    try:
        yield
    finally:
        gc.set_threshold(*before)
