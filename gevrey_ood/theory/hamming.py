"""Bracket W1 between chains of symbols, whose distance is the number of places that differ."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from gevrey_ood.theory.arrays import Array, Estimate, mean_of, rms_of
from gevrey_ood.theory.distance import Bracket
from gevrey_ood.theory.matching import LARGEST_BLOCK, in_blocks

Witness = Callable[[Array], Array]
"""A function of a prompt that changes by at most 1 when one place changes."""


def bracket_hamming(x: Array, y: Array, paired: bool, rng: Generator) -> Bracket:
    """As `bracket_distance`. The witness is chosen on one half of the rows, scored on the other."""
    rows = [rng.permutation(len(z)) for z in (x, y)]
    x, y = x[rows[0]], y[rows[0 if paired else 1]]
    witness = _best_witness(x[::2], y[::2])
    low, high = witness(x[1::2]), witness(y[1::2])
    if paired:
        gap, apart = mean_of(high - low), (x != y).sum(axis=1)
        upper, w2_upper, floor = mean_of(apart), rms_of(apart), None
    else:
        gap = Estimate(high.mean() - low.mean(), math.hypot(mean_of(low).se, mean_of(high).se))
        size = min(len(x) // 2, len(y), LARGEST_BLOCK)
        upper, w2_upper = _matched(x, y, size, gap.se, rng)
        floor = _matched(x[::2], x[1::2], size, gap.se, rng)[0]
    return Bracket(Estimate(min(max(gap.value, 0.0), upper.value), gap.se), upper, w2_upper, floor)


def _matched(x: Array, y: Array, block: int, sampling: float, rng: Generator) -> list[Estimate]:
    """The mean and the rms distance under optimal transport within blocks of rows."""
    from scipy.spatial.distance import cdist

    x, y = x[: 8 * LARGEST_BLOCK], y[: 8 * LARGEST_BLOCK]
    i, j, mass = in_blocks(x, y, rng, block, partial(cdist, metric="hamming"))
    apart = (x[i] != y[j]).sum(axis=1)
    ends = (end(apart, mass, min(len(x), len(y))) for end in (mean_of, rms_of))
    return [Estimate(end.value, math.hypot(end.se, sampling)) for end in ends]


def _best_witness(x: Array, y: Array) -> Witness:
    """It counts symbols at their places or pairs of neighbours that y favours, or unlike pairs."""
    base, places = 1 + max(x.max(), y.max()), np.arange(x.shape[1])

    def placed(z: Array) -> Array:
        return z.clip(max=base) + (base + 1) * places

    def pairs(z: Array) -> Array:
        return z[:, 1:].clip(max=base) + (base + 1) * z[:, :-1].clip(max=base)

    def counting(codes: Callable[[Array], Array], weight: float) -> Witness:
        ours, theirs = codes(x[::2]), codes(y[::2])
        kinds, which = np.unique(np.append(ours, theirs), return_inverse=True)
        mass = np.repeat([-1 / len(ours), 1 / len(theirs)], [ours.size, theirs.size])
        favoured = kinds[np.bincount(which, mass, len(kinds)) > 1e-9]
        return lambda z: weight * np.isin(codes(z), favoured).sum(axis=1)

    def variety(z: Array) -> Array:
        return (np.diff(np.sort(pairs(z)), axis=1) != 0).sum(axis=1) / 2  # a place is in two pairs

    candidates = [counting(placed, 1), counting(pairs, 0.5), variety, lambda z: -variety(z)]
    return max(candidates, key=lambda f: f(y[1::2]).mean() - f(x[1::2]).mean())
