"""A line for each job as it ends, wherever it runs."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def reporting_jobs(names: Sequence[str], state: Callable[[int], str]) -> Iterator[None]:
    """`state` gives the state of the job with that index."""
    pending, began, stop = set(range(len(names))), time.monotonic(), threading.Event()

    def watch() -> None:
        last = False
        while not last:
            last = stop.wait(0.5)
            for index in sorted(pending):
                if (now := state(index)) in ("done", "failed"):
                    pending.remove(index)
                    count = f"{len(names) - len(pending)}/{len(names)}"
                    elapsed = tqdm.format_interval(time.monotonic() - began)
                    print(f"[{count}, {elapsed}] {now}: {names[index]}", flush=True)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
