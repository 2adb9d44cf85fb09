"""Time things side by side, so that a busy machine slows all of them alike."""

import time
from collections.abc import Callable, Mapping
from statistics import median

import torch

Samples = dict[str, list[float]]


def seconds(work: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def interleave(timers: Mapping[str, Callable[[], float]], rounds: int) -> Samples:
    """Call each timer once a round, in an order that alternates."""
    samples: Samples = {name: [] for name in timers}
    for i in range(rounds):
        for name in list(timers)[:: -1 if i % 2 else 1]:
            samples[name].append(timers[name]())
    return samples


def ratio(samples: Samples, top: str, bottom: str) -> float:
    """The median over rounds of that round's own ratio."""
    return median(a / b for a, b in zip(samples[top], samples[bottom], strict=True))


def medians(samples: Samples) -> dict[str, float]:
    return {name: median(values) for name, values in samples.items()}
