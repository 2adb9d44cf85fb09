"""In-context regression, with the estimators that the field compares a model with."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from gevrey_ood.predictors.base import FunctionPredictor
from gevrey_ood.tasks.base import Array, NextStep, Shift
from gevrey_ood.tasks.examples import Examples
from gevrey_ood.tasks.functions.boosting import boosting
from gevrey_ood.tasks.functions.chains import FunctionChains
from gevrey_ood.tasks.functions.shifts import InputScale

Estimator = Callable[[Array, Array, Array], Array]
"""Demonstrations x (n, k, dim) and y (n, k), and queries (n, dim), to the queries' y, (n,)."""

NEIGHBOURS = 3
NUMBERS_AT_ONCE = 2**16
"""Estimators get prompts in pieces of about this size, which stay in the processor's cache."""
EVERY_COUNT = 64
"""Up to so many demonstrations, `by_demo` has each count. Each can cost a pass of its own."""


def ridge(x: Array, y: Array, query: Array, penalty: float) -> Array:
    """Return query·(XᵀX + penalty·I)⁻¹Xᵀy. No penalty gives the least squares of smallest norm."""
    u, s, vt = np.linalg.svd(x, full_matrices=False)
    gain = np.divide(s, s**2 + penalty, out=np.zeros_like(s), where=s > 1e-10 * s[:, :1])
    return np.einsum("nr,nr,nr->n", (y[:, None] @ u)[:, 0], gain, (vt @ query[..., None])[..., 0])


def least_squares(x: Array, y: Array, query: Array) -> Array:
    """Return `ridge` with no penalty. Where X has full rank, QR gives that three times sooner."""
    is_wide, rank = x.shape[1] < x.shape[2], min(x.shape[1:])
    matrix, inner, outer = (x.mT, query, y) if is_wide else (x, y, query)
    r = np.asarray(np.linalg.qr(np.dstack([matrix, inner]), mode="r"))[:, :rank]
    diagonal, answers = np.abs(r.diagonal(axis1=1, axis2=2)), np.empty(len(x))
    full = diagonal.min(axis=1) > 1e-6 * diagonal.max(axis=1)
    solved = np.linalg.solve(r[full, :, :rank], r[full, :, rank:])[..., 0]
    answers[full] = np.einsum("nr,nr->n", solved, outer[full])
    answers[~full] = ridge(x[~full], y[~full], query[~full], 0)
    return answers


def nearest_neighbours(x: Array, y: Array, query: Array) -> Array:
    """Return the mean y of the three demonstrations whose x is nearest."""
    order = np.linalg.norm(x - query[:, None], axis=2).argsort(axis=1, kind="stable")
    return np.take_along_axis(y, order[:, :NEIGHBOURS], axis=1).mean(axis=1)


def kernel_ridge(x: Array, y: Array, query: Array) -> Array:
    """Return ridge regression with the kernel exp(−|a − b|²/(4·dim)) and the penalty 0.03."""
    x = x - query[:, None]
    squares, width = np.einsum("nkd,nkd->nk", x, x), 4 * x.shape[2]
    apart = (squares[:, :, None] + squares[:, None] - 2 * x @ x.mT).clip(min=0)
    weights = np.linalg.solve(np.exp(-apart / width) + 0.03 * np.eye(x.shape[1]), y[..., None])
    return np.einsum("nk,nk->n", np.exp(-squares / width), weights[..., 0])


class FunctionTask(FunctionChains):
    """A subclass needs a `name`, `draw_functions` and `apply`. Its base has the settings."""

    def split_prompts(self, seen: Array) -> tuple[Array, Array, Array]:
        """Split prompts with any number of demonstrations into an `Estimator`'s arguments."""
        demos, query = Examples(0, self.dim, 1).split(seen)
        return demos[:, :, :-1], demos[:, :, -1], query

    def _predict(self, estimator: Estimator, seen: Array) -> Array:
        x, y, query = self.split_prompts(seen)
        if not y.size:
            return np.zeros(len(seen))
        count = min(len(x), 1 + x.size // NUMBERS_AT_ONCE)
        pieces = (np.array_split(array, count) for array in (x, y, query))
        return np.concatenate(list(map(estimator, *pieces)))

    def references(self) -> dict[str, NextStep]:
        own = {"least_squares": least_squares, "nearest_neighbours": nearest_neighbours}
        return self.of_estimators(own) | self.learners() | super().references()

    def of_estimators(self, estimators: Mapping[str, Any]) -> dict[str, NextStep]:
        return {name: partial(self._predict, each) for name, each in estimators.items()}

    def learners(self) -> dict[str, NextStep]:
        """Return the references that learn any function from a prompt's demonstrations."""
        found = self.of_estimators({"kernel_ridge": kernel_ridge, "boosting": boosting})
        # Fitting it again at each count of demonstrations would take too long.
        return found | {"boosting": FunctionPredictor(found["boosting"], self.shape)}

    def references_read_any_length(self) -> bool:
        return True

    def demo_counts(self) -> list[int]:
        every = range(0, self.n_demos, -(-self.n_demos // EVERY_COUNT))
        return sorted({*every, self.n_demos, self.train_demos or 0})

    def far_shift(self) -> Shift:
        return InputScale(factor=2)
