"""Exact optimal transport on POT, and couplings of finite sets built from it."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gevrey_ood.theory.arrays import Array, Indices, finite


class Solution(NamedTuple):
    """An optimal plan (n, m) and dual potentials u (n,) and v (m,), with u_i + v_j ≤ cost_ij."""

    plan: Array
    u: Array
    v: Array


class Coupling(NamedTuple):
    """A sparse joint distribution: the pair (source[k], target[k]) has probability mass[k]."""

    source: Indices
    target: Indices
    mass: Array


def solve(cost: Any, a: Any = None, b: Any = None, max_iterations: int = 10**8) -> Solution:
    """Minimise Σ plan·cost over plans with marginals a and b (uniform by default).

    Raises `RuntimeError` if the solver stops early, where POT would only warn.
    """
    import ot  # takes seconds, and a stored distance does not need it

    cost = np.ascontiguousarray(finite("cost", cost, 2))
    a, b = _weights("a", a, cost.shape[0]), _weights("b", b, cost.shape[1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        plan, log = ot.emd(a, b, cost, numItermax=max_iterations, log=True)
    if log["result_code"] != 1:
        raise RuntimeError(f"optimal transport did not converge: {log['warning']}")
    return Solution(plan, log["u"], log["v"])


def _weights(name: str, weights: Any, size: int) -> Array:
    weights = np.ones(size) if weights is None else finite(name, weights, 1)
    if len(weights) != size or weights.min() < 0 or not weights.any():
        raise ValueError(f"{name} must be {size} weights, none negative and not all zero")
    return weights / weights.sum()


def couple(
    n: int, m: int, cost: Callable[[Indices, Indices], Array], block: int = 1024
) -> Coupling:
    """A coupling of the uniform distributions on n and on m items.

    `cost(rows, columns)` is that part of the cost matrix. Up to `block` items a side, the coupling
    is optimal. Beyond that, both sides are cut in order into slices of equal mass, and each pair of
    slices is solved alone: time is linear, memory is bounded and the marginals stay exact.
    """
    count = -(-max(n, m) // block)
    parts = []
    for k in range(count):
        (rows, a), (columns, b) = _slice(n, k, count), _slice(m, k, count)
        plan = solve(cost(rows, columns), a, b).plan
        i, j = np.nonzero(plan > 1e-14)
        parts.append((rows[i], columns[j], plan[i, j]))
    source, target, mass = map(np.concatenate, zip(*parts, strict=True))
    return Coupling(source, target, mass / mass.sum())


def _slice(size: int, k: int, count: int) -> tuple[Indices, Array]:
    """The items in slice k of `count`, and their weights; an item at a cut is shared."""
    edges = np.arange(size + 1) * count
    overlap = np.minimum(edges[1:], (k + 1) * size) - np.maximum(edges[:-1], k * size)
    items = np.flatnonzero(overlap > 0)
    return items, overlap[items].astype(np.float64)


def distances(x: Array, y: Array) -> Array:
    """Euclidean distances (n, m), from differences, so that equal points give exactly 0."""
    from scipy.spatial.distance import cdist

    return cdist(x, y)
