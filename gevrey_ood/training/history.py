"""The rows that a training logs, one at each validation."""

from collections.abc import Mapping
from statistics import fmean


def with_mean(row: Mapping[str, float]) -> dict[str, float]:
    """The row with `val_mse` or `val_cross_entropy`, the mean of the steps' validation losses."""
    by_step = {
        name: value for name, value in row.items() if name.startswith("val_") and "_step" in name
    }
    return {**row, next(iter(by_step)).partition("_step")[0]: fmean(by_step.values())}
