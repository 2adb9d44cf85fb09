"""In-context linear regression, with the estimators that the field compares a model with."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from gevrey_ood.tasks.base import Array, NextStep, NoShift, Shift
from gevrey_ood.tasks.batches import TrainedOn
from gevrey_ood.tasks.examples import Examples
from gevrey_ood.tasks.linear_chains import LinearChains
from gevrey_ood.tasks.linear_shifts import InputScale, LinearShift
from gevrey_ood.tasks.worst import Worst

Estimator = Callable[[Array, Array, Array], Array]
"""Demonstrations x (n, k, dim) and y (n, k), and queries (n, dim), to the queries' y, (n,)."""

NEIGHBOURS = 3
LEAST_RIDGE_NOISE = 0.1
"""Ridge expects at least this noise. Expecting none, it would be least squares over again."""
EVERY_COUNT = 64
"""Up to so many demonstrations, `by_demo` has each count. Each can cost a pass of its own."""


def ridge(x: Array, y: Array, query: Array, penalty: float) -> Array:
    """query·(XᵀX + penalty·I)⁻¹Xᵀy. With no penalty, the least squares fit of smallest norm."""
    u, s, vt = np.linalg.svd(x, full_matrices=False)
    gain = np.divide(s, s**2 + penalty, out=np.zeros_like(s), where=s > 1e-10 * s[:, :1])
    return np.einsum("nr,nr,nr->n", (y[:, None] @ u)[:, 0], gain, (vt @ query[..., None])[..., 0])


def nearest_neighbours(x: Array, y: Array, query: Array) -> Array:
    """The mean y of the three demonstrations whose x is nearest."""
    order = np.linalg.norm(x - query[:, None], axis=2).argsort(axis=1, kind="stable")
    return np.take_along_axis(y, order[:, :NEIGHBOURS], axis=1).mean(axis=1)


def averaging(x: Array, y: Array, query: Array) -> Array:
    """query·mean(x_i·y_i), which is unbiased where x has the identity as its covariance."""
    return np.einsum("nkd,nk,nd->n", x, y, query) / x.shape[1]


class Linear(LinearChains):
    """`task=linear`. `LinearChains` has its settings and says how a chain is drawn."""

    def split_prompts(self, seen: Array) -> tuple[Array, Array, Array]:
        """Prompts with any number k of demonstrations, as an `Estimator` takes them."""
        demos, query = Examples(0, self.dim, 1).split(seen)
        return demos[:, :, :-1], demos[:, :, -1], query

    def _predict(self, estimator: Estimator, seen: Array) -> Array:
        x, y, query = self.split_prompts(seen)
        return estimator(x, y, query) if y.size else np.zeros(len(seen))

    def memorise(self, seen: Array) -> Array:
        """The posterior mean over the pool: each w weighs exp(-Σ(y_i - w·x_i/√dim)²/2·noise²)."""
        (slopes, products), variance = self._pool_terms, max(self.noise**2, 1e-12)
        answers = []
        for part in np.array_split(
            seen, min(len(seen), 1 + len(seen) * max(products.shape) // 2**21)
        ):
            x, y, query = self.split_prompts(part)
            gram, moment = (x.mT @ x).reshape(len(x), -1), (y[:, None] @ x)[:, 0]
            fit = (moment @ slopes.T - gram @ products.T / 2) / variance
            weight = np.exp((fit - fit.max(axis=1, keepdims=True)).clip(min=-700))
            answers.append((weight @ slopes * query).sum(axis=1) / weight.sum(axis=1))
        return np.concatenate(answers)

    @cached_property
    def _pool_terms(self) -> tuple[Array, Array]:
        """Each v = w/√dim, and its v·vᵀ as a row, which turn the squared errors into a product."""
        assert self.pool is not None
        slopes = self.pool / math.sqrt(self.dim)
        return slopes, (slopes[:, :, None] * slopes[:, None]).reshape(len(slopes), -1)

    def references(self) -> dict[str, NextStep]:
        penalty = self.dim * max(self.noise, LEAST_RIDGE_NOISE) ** 2
        estimators: dict[str, Estimator] = {
            "least_squares": partial(ridge, penalty=0),
            "ridge": partial(ridge, penalty=penalty),
            "nearest_neighbours": nearest_neighbours,
            "averaging": averaging,
        }
        own: dict[str, NextStep] = {k: partial(self._predict, f) for k, f in estimators.items()}
        return own | ({"memoriser": self.memorise} if self.n_tasks else {}) | super().references()

    def is_scale_free(self) -> bool:
        return True

    def references_read_any_length(self) -> bool:
        return True

    def query_stands_apart(self, shift: Shift) -> bool:
        """A file or a user's shift may change the query alone, so those count too."""
        if isinstance(shift, LinearShift):
            return self.noisy_demos() or shift.sets_query_apart
        return self.noisy_demos() or not isinstance(shift, NoShift | TrainedOn | Worst)

    def demo_counts(self) -> list[int]:
        every = range(0, self.n_demos, -(-self.n_demos // EVERY_COUNT))
        return sorted({*every, self.n_demos, self.train_demos or 0})

    def lipschitz(self, shift: Shift) -> list[float] | str:
        return "w·x has no Lipschitz constant, since Gaussian weights and inputs have no bound"

    def far_shift(self) -> Shift:
        return InputScale(factor=2)
