"""Bracket the Wasserstein-1 distance between two distributions of prompts."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from gevrey_ood.theory.arrays import Array, Estimate, mean_of, points, rms_of, unit_of
from gevrey_ood.theory.matching import block_size, lengths, match
from gevrey_ood.theory.transport import Coupling
from gevrey_ood.theory.witnesses import best_witness, inliers

MIN_ROWS = 8
SCORED = 32_768
"""The most rows of an unpaired sample that the lower end and the floor use."""
DETECTION = 3
"""Standard errors."""


class Bracket(NamedTuple):
    """lower ≤ W1 ≤ upper, and W2 ≤ w2_upper, in the Euclidean norm and up to sampling error."""

    lower: Estimate
    upper: Estimate
    w2_upper: Estimate
    floor: Estimate | None = None
    """Without a coupling: what `upper` gives for two samples of the same distribution."""

    @property
    def detected(self) -> bool:
        """Whether the samples show any shift: `lower` is clear of 0, or `upper` of `floor`."""
        if self.lower.value > DETECTION * self.lower.se:
            return True
        return self.floor is not None and (
            self.upper.value - self.floor.value
            > DETECTION * math.hypot(self.upper.se, self.floor.se)
        )


def bracket_distance(x: Any, y: Any, paired: bool = False, seed: int = 0) -> Bracket:
    """Bracket W1 between the distributions of the rows of x (n, D) and y (m, D).

    With `paired`, the rows (x_i, y_i) are independent draws from a coupling, and the upper end is
    their mean distance. Otherwise x and y must be drawn independently of each other, and it comes
    from matching all the rows in blocks, which is loose in many dimensions: compare it with
    `floor`. The lower end is E φ(y) - E φ(x) for a 1-Lipschitz φ that is scored on other rows than
    it was chosen on. It never exceeds the upper.
    """
    x, y = points(x, y, paired, MIN_ROWS)
    rng, unit = np.random.default_rng(seed), unit_of(x, y)
    x, y = x / unit, y / unit  # so that no square overflows or vanishes
    found = _from_pairs(x, y, rng) if paired else bracket_matched(x, y, match(x, y, rng), rng)
    scaled: list[Any] = [end and Estimate(end.value * unit, end.se * unit) for end in found]
    return Bracket(*scaled)


def _from_pairs(x: Array, y: Array, rng: Generator) -> Bracket:
    """Each half is scored by the other's witness, so both ends see every pair."""
    length, gaps = np.linalg.norm(y - x, axis=1), np.empty(len(x))
    halves = np.array_split(rng.permutation(len(x)), 2)
    for fit, score in (halves, halves[::-1]):
        witness = best_witness(x[fit], y[fit], paired=True)
        gaps[score] = witness(y[score]) - witness(x[score])
    upper = mean_of(length)
    return Bracket(_below(upper, mean_of(gaps)), upper, rms_of(length))


def bracket_matched(x: Array, y: Array, coupling: Coupling, rng: Generator) -> Bracket:
    """The bracket of unpaired samples, with its upper ends from `coupling = match(x, y, rng)`."""
    some_x, some_y = (np.array_split(z[rng.permutation(len(z))[:SCORED]], 2) for z in (x, y))
    witness = best_witness(some_x[0], some_y[0], paired=False)
    low, high = mean_of(witness(some_x[1])), mean_of(witness(some_y[1]))
    gap = Estimate(high.value - low.value, math.hypot(low.se, high.se))
    upper, w2_upper = _mean_and_rms(x, y, coupling, gap.se)
    block = block_size(len(x), len(y))
    a, b = (half[inliers(half)][: max(2 * block, len(y))] for half in some_x)
    floor = _mean_and_rms(a, b, match(a, b, rng, block), gap.se)[0]
    return Bracket(_below(upper, gap), upper, w2_upper, floor)


def _mean_and_rms(x: Array, y: Array, coupling: Coupling, sampling: float) -> list[Estimate]:
    """Of the coupled rows' distances.

    Matched pairs are not independent: their cost also moves with each sample's own fluctuation.
    The witness's error, `sampling`, stands for that.
    """
    length, n = lengths(x, y, coupling), min(len(x), len(y))
    ends = (end(length, coupling.mass, n) for end in (mean_of, rms_of))
    return [Estimate(end.value, math.hypot(end.se, sampling)) for end in ends]


def bracket_l1(x: Any, y: Any) -> tuple[Estimate, Estimate]:
    """The lower and upper end of W1 in the L1 norm, from coupled pairs (n, D).

    The witness is a sum of the coordinates with signs, which is exact for a translation.
    """
    x, y = points(x, y, True, MIN_ROWS)
    one, other = (y - x)[::2], (y - x)[1::2]
    gaps = np.concatenate([one @ np.sign(other.mean(axis=0)), other @ np.sign(one.mean(axis=0))])
    upper = mean_of(np.abs(y - x).sum(axis=1))
    return _below(upper, mean_of(gaps)), upper


def _below(upper: Estimate, gap: Estimate) -> Estimate:
    return Estimate(min(max(gap.value, 0.0), upper.value), gap.se)
