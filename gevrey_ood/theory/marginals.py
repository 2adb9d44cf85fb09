"""How far each column of a sample has moved, whatever its units."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gevrey_ood.theory.arrays import Array
from gevrey_ood.theory.distance import MIN_ROWS, bracket_distance

LEVEL = 0.002
"""The chance that any column of two samples of one distribution is said to have moved."""
MOST_ROWS = 2048


def column_moves(x: Array, y: Array) -> tuple[Array, NDArray[np.bool_]]:
    """From x (n, D) to y (m, D): each column's W1 over its standard deviation in x, (D,).

    Also whether that move is more than chance, by the Kolmogorov-Smirnov test or, for a few far
    values, by the number of y beyond the range of x. A constant that changes moves infinitely far.
    """
    from scipy import stats

    far = np.array([stats.wasserstein_distance(a, b) for a, b in zip(x.T, y.T, strict=True)])
    with np.errstate(divide="ignore", invalid="ignore"):
        moved = np.where(far > 0, far / (x - x[0]).std(axis=0), 0.0)
    # With no shift, the k most extreme values on one side are all y's with this chance at most.
    beyond = np.maximum((y > x.max(axis=0)).sum(axis=0), (y < x.min(axis=0)).sum(axis=0))
    by_range = 2 * stats.hypergeom.pmf(beyond, len(x) + len(y), len(y), beyond)
    by_shape = stats.ks_2samp(x, y, method="asymp" if len(y) > 100 else "auto").pvalue
    return moved, np.minimum(by_range, by_shape) < LEVEL / (2 * x.shape[1])


def symbol_moves(x: Array, y: Array) -> tuple[Array, NDArray[np.bool_]]:
    """The same on symbols. A column's W1 is the share of its symbols that must change.

    The test is Fisher's exact one on each symbol's count, which holds for rare symbols too.
    """
    from scipy.stats import hypergeom

    moved, chances = [], []
    for column in np.concatenate([x, y]).astype(int).T:
        both = np.bincount(column)
        in_y = np.bincount(column[len(x) :], minlength=len(both))[both > 0]
        both = both[both > 0]
        moved.append(np.abs(in_y / len(y) - (both - in_y) / len(x)).sum() / 2)
        counts = hypergeom(len(column), both, len(y))
        chances.append(2 * len(both) * np.minimum(counts.cdf(in_y), counts.sf(in_y - 1)).min())
    return np.array(moved), np.array(chances) < LEVEL / x.shape[1]


def moved_together(x: Array, y: Array, rng: Generator) -> bool:
    """Whether the rows differ once they are whitened, as when two columns' relation changes."""
    x, y = (side[rng.permutation(len(side))[:MOST_ROWS]] for side in (x, y))
    both = np.concatenate([x, y]) - x[0]
    both = (both - both.mean(axis=0)) / np.where(both.any(axis=0), both.std(axis=0), 1)
    axes, sizes, _ = np.linalg.svd(both, full_matrices=False)
    white = axes[:, sizes > 1e-9 * sizes[0]]
    if min(len(x), len(y)) < MIN_ROWS or not white.size:
        return False
    return bracket_distance(white[: len(x)], white[len(x) :]).detected
