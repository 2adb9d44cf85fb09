"""Chebyshev coefficients of a function on [-1, 1], down to its own round-off."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gevrey_ood.theory.arrays import Array

FIRST_DEGREE = 32
RELATIVE_FLOOR = 1e-13


class Expansion(NamedTuple):
    """Per output, the upper envelope of |a_j| for j = 0..degree/2, and its round-off level."""

    envelope: Array
    floor: Array


def expand(f: Callable[[Array], Array], max_degree: int) -> Expansion:
    """Expand f: (m,) → (m, outputs), doubling the degree until every output reaches round-off.

    The aliased upper half of the coefficients is left out.
    """
    degree = min(FIRST_DEGREE, max_degree)
    values, noise = f(_nodes(degree)), _noise(f)
    while True:
        size = np.abs(_coefficients(values))
        envelope = np.maximum.accumulate(size[::-1])[::-1][: degree // 2 + 1].T
        floor = np.maximum(RELATIVE_FLOOR * envelope[:, 0], noise)
        if (envelope[:, -1] <= floor).all() or 2 * degree > max_degree:
            return Expansion(envelope, floor)
        degree *= 2
        finer = np.empty((degree + 1, values.shape[1]))
        finer[::2], finer[1::2] = values, f(_nodes(degree)[1::2])  # the old nodes stay nodes
        values = finer


def _nodes(degree: int) -> Array:
    return np.cos(np.pi * np.arange(degree + 1) / degree)


def _coefficients(values: Array) -> Array:
    from scipy.fft import dct

    coefficients = dct(values, type=1, axis=0) / (len(values) - 1)
    coefficients[[0, -1]] /= 2
    return coefficients


def _noise(f: Callable[[Array], Array]) -> Array:
    """Each output's rounding noise: what a cubic leaves over on very short intervals.

    A model that computes parts in float32 has a floor near 1e-7, and its flat coefficients look
    like those of a small jump. Measuring the noise tells them apart; the median over three
    intervals ignores one that holds a kink.
    """
    offsets = np.sin(np.arange(1.0, 9.0))  # uneven, so that rounding errors do not line up
    sites = np.array([-0.613, 0.037, 0.571])
    values = f((sites[:, None] + 1e-5 * offsets).ravel()).reshape(len(sites), len(offsets), -1)
    basis = np.linalg.qr(np.vander(offsets, 4))[0]
    values = values - values[:, :1]
    left = values - basis @ (basis.T @ values)
    return 3 * np.median(np.sqrt((left**2).sum(axis=1) / (len(offsets) - 4)), axis=0)
