"""The Gevrey order of a function along segments, from the decay of its Chebyshev coefficients.

For order s the envelope falls as exp(-c·j^(1/s)); with finitely many derivatives it falls as a
power of j. This is an estimate along segments, not a proof.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from gevrey_ood.theory.arrays import Array, at_least, finite, points
from gevrey_ood.theory.chebyshev import FIRST_DEGREE, expand

Verdict = Literal["gevrey", "not_gevrey", "unresolved"]
FIRST_FITTED = 4
MIN_FITTED = 8
LOG_TERM_FROM = 100
POWER_LAW_MARGIN = 1.5
SLOWEST_DECAY = 0.5  # a bounded function's coefficients end up falling faster than 1/√j
ROUGH_SHARE = 0.1
ORDERS = np.geomspace(0.25, 8, 401)


@dataclass(frozen=True)
class Fit:
    """One function's decay. `raw_order` and `c` go with `gevrey`, `exponent` with `not_gevrey`."""

    verdict: Verdict
    envelope: Array = field(repr=False)
    floor: float
    raw_order: float = math.nan
    c: float = math.nan
    exponent: float = math.nan

    @property
    def order(self) -> float:
        """max(1, raw_order): an entire function decays faster than any analytic rate."""
        return float(np.maximum(1.0, self.raw_order))

    @property
    def rough(self) -> bool:
        """A power law that never reaches round-off: the mark of a jump or a kink."""
        return self.verdict == "not_gevrey" and bool(self.envelope[-1] > self.floor)


@dataclass(frozen=True)
class Smoothness:
    """One output over many segments.

    A function with jumps is smooth between them, so `rough` fits on a tenth of the segments make
    the verdict `not_gevrey`. Otherwise it is the majority's, or else `unresolved`.
    """

    verdict: Verdict
    order: float
    raw_median: float
    raw_q1: float
    raw_q3: float
    c: float
    exponent: float
    fits: Sequence[Fit] = field(repr=False)


def gevrey_order(f: Callable[[Array], Any], max_degree: int = 16_384) -> Fit:
    """The order of a function on [-1, 1] that maps float64 points (m,) to values (m,)."""
    fits = _fits(f, max_degree)
    if len(fits) != 1:
        raise ValueError(f"f must return one value a point, not {len(fits)}")
    return fits[0]


def gevrey_order_along(
    f: Callable[[Array], Any], x: Any, y: Any, max_degree: int = 512
) -> list[Smoothness]:
    """The order of each output of f: (m, D) → (m,) or (m, outputs), along the segments x_i to y_i.

    x and y are (segments, D).
    """
    x, y = points(x, y, paired=True)

    def along(a: Array, b: Array) -> list[Fit]:
        return _fits(lambda t: f(a + (t[:, None] + 1) / 2 * (b - a)), max_degree)

    return [_summarise(fits) for fits in zip(*map(along, x, y), strict=True)]


def _fits(f: Callable[[Array], Any], max_degree: int) -> list[Fit]:
    def checked(t: Array) -> Array:
        values = finite("the result of f", f(t), (1, 2))
        if len(values) != len(t):
            raise ValueError(f"f returned {len(values)} values for {len(t)} points")
        return values.reshape(len(t), -1)

    expansion = expand(checked, int(at_least("max_degree", max_degree, FIRST_DEGREE)))
    return [_fit(envelope, float(floor)) for envelope, floor in zip(*expansion, strict=True)]


def _fit(envelope: Array, floor: float) -> Fit:
    above = np.flatnonzero(envelope > floor)
    j = above[above >= FIRST_FITTED].astype(np.float64)
    if len(j) < MIN_FITTED:
        return Fit("unresolved", envelope, floor)
    height = np.log(envelope[j.astype(int)])
    power_residual, exponent = _least_squares(height, [-np.log(j)])
    extra = [np.log(j)] if len(j) >= LOG_TERM_FROM else []
    residual, c, order = _best_order(height, j, extra)
    if exponent < SLOWEST_DECAY:
        return Fit("unresolved", envelope, floor)
    # With ln j in the fit, a Gevrey term that only mends a slight bend would always win.
    bend_only = c * (j[-1] ** (1 / order) - j[0] ** (1 / order)) < (height[0] - height[-1]) / 2
    if power_residual <= POWER_LAW_MARGIN * residual or bend_only:
        return Fit("not_gevrey", envelope, floor, exponent=exponent)
    return Fit("gevrey", envelope, floor, raw_order=order, c=c)


def _best_order(height: Array, j: Array, extra: list[Array]) -> tuple[float, float, float]:
    """(squared residual, c, s) of the best fit height ≈ a - c·j^(1/s) + b·extra."""
    basis = np.linalg.qr(np.column_stack([np.ones_like(j), *extra]))[0]
    curves = -((j[:, None] / j[-1]) ** (1 / ORDERS))
    curves -= basis @ (basis.T @ curves)
    height = height - basis @ (basis.T @ height)
    slopes = height @ curves / (curves**2).sum(axis=0)
    residuals = ((height[:, None] - curves * slopes) ** 2).sum(axis=0)
    best = int(residuals.argmin())
    order = float(ORDERS[best])
    return float(residuals[best]), float(slopes[best] / j[-1] ** (1 / order)), order


def _least_squares(height: Array, columns: list[Array]) -> tuple[float, float]:
    """(squared residual, the first column's coefficient) of a fit with an intercept."""
    design = np.column_stack([*columns, np.ones_like(height)])
    solution = np.linalg.lstsq(design, height)[0]
    return float(((design @ solution - height) ** 2).sum()), float(solution[0])


def _summarise(fits: Sequence[Fit]) -> Smoothness:
    commonest, count = Counter(fit.verdict for fit in fits).most_common(1)[0]
    verdict: Verdict = commonest if 2 * count > len(fits) else "unresolved"
    agreeing = [fit for fit in fits if fit.verdict == verdict]
    if len(rough := [fit for fit in fits if fit.rough]) / len(fits) >= ROUGH_SHARE:
        verdict, agreeing = "not_gevrey", rough
    values = np.array([(f.raw_order, f.c, f.exponent) for f in agreeing] or [(math.nan,) * 3])
    q1, median, q3 = map(float, np.quantile(values[:, 0], [0.25, 0.5, 0.75]))
    c, exponent = map(float, np.median(values[:, 1:], axis=0))
    return Smoothness(verdict, float(np.maximum(1.0, median)), median, q1, q3, c, exponent, fits)
