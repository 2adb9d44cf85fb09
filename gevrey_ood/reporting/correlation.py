"""Rank correlations over the shifts of several models, with their errors."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from gevrey_ood.reporting.estimates import Estimate
from gevrey_ood.tasks.keys import SEEDS
from gevrey_ood.theory.arrays import without_round_off


def correlation_gap(
    rows: pd.DataFrame, columns: list[str], value: float | None, times: float
) -> tuple[np.ndarray, Estimate]:
    """Return the two sides of `follows`, and right minus left on Fisher's scale, atanh(r).

    The left side is the rank correlation of the first two columns.
    The right side is `times` the `value`, or the first column's correlation with a third.
    Each model is ranked by itself, so that its overall level does not count. Every model meets
    the same shifts, so their choice is an error that more models do not lessen. If each model has
    only one row, the models are ranked against each other.
    """
    points, models = rows[columns].to_numpy(float), pd.factorize(rows["run"])[0]
    if within := bool(rows["run"].duplicated().any()):
        lines, seeds, units = models, models, rows.reindex(columns=["shift_id"])["shift_id"]
    else:
        lines, seeds, units = 0 * models, rows.groupby(SEEDS, dropna=False).ngroup(), rows["run"]

    @cache  # leaving out one model leaves the others' correlations as they are
    def of_line(*indices: int) -> np.ndarray:
        return _rank_correlations(points[list(indices)])

    def sides(kept: np.ndarray) -> np.ndarray:
        each = [of_line(*np.flatnonzero(kept & (lines == i))) for i in np.unique(lines[kept])]
        found = np.mean(each, axis=0)
        return np.array([found[0], times * (found[1] if value is None else value)])

    def gap(kept: np.ndarray) -> float:
        most = 1 - size**-1.5  # so few points cannot show a correlation to be higher
        left, right = np.arctanh(sides(kept).clip(-most, most))
        return right - left

    size = np.bincount(lines).max()
    found, unit_error = sides(every := np.full(len(rows), True)), 0.0
    if (count := units.nunique()) > 1:
        # A few points can be in perfect order by luck, and then leaving one out changes nothing.
        least = found[0] ** 2 / math.sqrt(count - 3) if count > 3 else math.inf
        unit_error = np.maximum(_jackknife(gap, units.to_numpy()), least)
    seed_error = _jackknife(gap, np.asarray(seeds))
    return found, Estimate(gap(every), seed_error, unit_error, len(set(seeds)), within)


def _rank_correlations(points: np.ndarray) -> np.ndarray:
    """Return Spearman's correlation of the first column with each other. A constant gives 0."""
    ranks = rankdata(without_round_off(points), axis=0) - (len(points) + 1) / 2
    norms = np.linalg.norm(ranks, axis=0).clip(min=1e-9)
    return ranks[:, 0] @ ranks[:, 1:] / (norms[0] * norms[1:])


def _jackknife(statistic: Callable[[np.ndarray], float], labels: np.ndarray) -> float:
    """Return a statistic's standard error, from leaving out the rows of each label in turn."""
    if len(names := np.unique(labels)) < 2:
        return math.nan
    return float(np.std([statistic(labels != name) for name in names])) * math.sqrt(len(names) - 1)
