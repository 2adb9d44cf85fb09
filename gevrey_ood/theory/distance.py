"""Bracket the Wasserstein-1 distance between two distributions of prompts."""

import math
from typing import Any, NamedTuple

import numpy as np

from gevrey_ood.theory.arrays import Array, Estimate, mean_of, points, rms_of
from gevrey_ood.theory.transport import Indices, distances, solve
from gevrey_ood.theory.witnesses import best_witness

MIN_ROWS = 8
MATCHED = 1024
SCORED = 32_768


class Bracket(NamedTuple):
    """lower ≤ W1 ≤ upper, and W2 ≤ w2_upper, in the Euclidean norm and up to sampling error."""

    lower: Estimate
    upper: Estimate
    w2_upper: Estimate
    floor: Estimate | None = None
    """Without a coupling: what `upper` gives for two samples of the same distribution."""


def bracket_distance(x: Any, y: Any, paired: bool = False, seed: int = 0) -> Bracket:
    """Bracket W1 between the distributions of the rows of x (n, D) and y (m, D).

    With `paired`, the rows (x_i, y_i) are independent draws from a coupling, and the upper end is
    their mean distance. Otherwise it comes from matching up to 1,024 rows a side, which is loose
    in many dimensions: compare it with `floor`. The lower end is E φ(y) - E φ(x) for a
    1-Lipschitz φ that is chosen on half of the rows and scored on the others.
    """
    x, y = points(x, y, paired, MIN_ROWS)
    rng = np.random.default_rng(seed)
    if paired:
        order = rng.permutation(len(x))
        return _from_pairs(x[order], y[order])
    return _from_samples(x[rng.permutation(len(x))[:SCORED]], y[rng.permutation(len(y))[:SCORED]])


def _from_pairs(x: Array, y: Array) -> Bracket:
    half = len(x) // 2
    length = np.linalg.norm(y - x, axis=1)
    witness = best_witness(x[:half], y[:half], enough=0.99 * length[half // 2 : half].mean())
    # Both ends use the same pairs, so the lower one cannot come out above the upper.
    gap = mean_of(witness(y[half:]) - witness(x[half:]))
    return Bracket(_clip(gap), mean_of(length[half:]), rms_of(length[half:]))


def _from_samples(x: Array, y: Array) -> Bracket:
    i, j = len(x) // 2, len(y) // 2
    witness = best_witness(x[:i], y[:j])
    low, high = mean_of(witness(x[i:])), mean_of(witness(y[j:]))
    gap = Estimate(high.value - low.value, math.hypot(low.se, high.se))
    size = min(i, len(y), MATCHED)
    upper, w2_upper = _matched(x[:size], y[:size])
    return Bracket(_clip(gap), upper, w2_upper, _matched(x[:size], x[size : 2 * size])[0])


def match(x: Array, y: Array) -> Indices:
    """The row of y that optimal transport pairs with each row of x; both are (n, D)."""
    return solve(distances(x, y)).plan.argmax(axis=1)


def _matched(x: Array, y: Array) -> tuple[Estimate, Estimate]:
    """The mean and rms distance of matched rows.

    Matched pairs are not independent: the cost also moves with each sample's own fluctuation, whose
    variance is that of the dual potentials over n. The standard errors include it.
    """
    cost = distances(x, y)
    plan, u, v = solve(cost)
    length = cost[np.arange(len(x)), plan.argmax(axis=1)]
    shared = math.sqrt((u.var(ddof=1) + v.var(ddof=1)) / len(x))
    w1, w2 = (
        Estimate(e.value, math.hypot(e.se, shared)) for e in (mean_of(length), rms_of(length))
    )
    return w1, w2


def bracket_l1(x: Any, y: Any) -> tuple[Estimate, Estimate]:
    """The lower and upper end of W1 in the L1 norm, from coupled pairs (n, D).

    The witness is a sum of the coordinates with signs, which is exact for a translation.
    """
    x, y = points(x, y, True, MIN_ROWS)
    fit, score = np.array_split(y - x, 2)
    return _clip(mean_of(score @ np.sign(fit.mean(axis=0)))), mean_of(np.abs(score).sum(axis=1))


def _clip(gap: Estimate) -> Estimate:
    return Estimate(max(gap.value, 0.0), gap.se)
