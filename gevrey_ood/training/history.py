"""The rows that a training logs, one at each validation."""

from collections.abc import Mapping
from statistics import fmean


def with_mean(row: Mapping[str, float]) -> dict[str, float]:
    """The row with `val_mse`, the mean over the steps of their validation errors."""
    by_step = [value for name, value in row.items() if name.startswith("val_mse_step")]
    return {**row, "val_mse": fmean(by_step)}
