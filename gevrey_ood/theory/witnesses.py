"""1-Lipschitz functions φ that separate two samples: W1 ≥ E φ(y) - E φ(x) for each of them."""

from collections.abc import Callable, Iterator

import numpy as np

from gevrey_ood.theory.arrays import Array
from gevrey_ood.theory.transport import distances, solve

Witness = Callable[[Array], Array]
ANCHORS = 1024
MAX_RANK = 8


def best_witness(x: Array, y: Array, enough: float = np.inf) -> Witness:
    """Fit candidates on half of the rows and keep the best on the other half.

    The search ends early at a candidate whose gap reaches `enough`.
    """
    i, j = len(x) // 2, len(y) // 2
    best, largest = None, -1.0
    for witness in _candidates(x[:i], y[:j]):
        gap = float(witness(y[j:]).mean() - witness(x[i:]).mean())
        if abs(gap) > largest:
            best, largest, sign = witness, abs(gap), np.sign(gap)
        if largest >= enough:
            break
    assert best is not None
    return lambda z: sign * best(z)


def _candidates(x: Array, y: Array) -> Iterator[Witness]:
    step = y.mean(axis=0) - x.mean(axis=0)
    direction = step / (np.linalg.norm(step) or 1.0)
    yield lambda z: z @ direction
    both = np.concatenate([x[:ANCHORS], y[:ANCHORS]])
    _, spread, axes = np.linalg.svd(both - both.mean(axis=0), full_matrices=False)
    top = spread[: MAX_RANK + 1]
    elbow = 1 + int(np.argmax(top[:-1] / (top[1:] + 1e-12))) if len(top) > 1 else 1
    for rank in sorted({elbow, min(MAX_RANK, len(axes))}):
        basis = axes[:rank].T
        yield _norm(basis, np.zeros(rank))
        yield _norm(basis, both.mean(axis=0) @ basis)
        yield _c_transform(basis, x[:ANCHORS], y[:ANCHORS])


def _norm(basis: Array, centre: Array) -> Witness:
    return lambda z: np.linalg.norm(z @ basis - centre, axis=1)


def _c_transform(basis: Array, x: Array, y: Array) -> Witness:
    """φ(z) = max_j (v_j - ‖Pz - Py_j‖), from the dual potential v between the projected samples."""
    anchors = y @ basis
    v = solve(distances(x @ basis, anchors)).v

    def witness(z: Array) -> Array:
        parts = np.array_split(z @ basis, 1 + len(z) // 512)
        return np.concatenate([(v - distances(part, anchors)).max(axis=1) for part in parts])

    return witness
