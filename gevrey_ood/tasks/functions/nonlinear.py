"""The other function classes of Garg et al. (arXiv 2208.01066). Each y has a variance near 1."""

import math
from typing import Self

import numpy as np
from numpy.random import Generator
from pydantic import model_validator

from gevrey_ood.presets import default
from gevrey_ood.tasks.base import Array, NextStep
from gevrey_ood.tasks.fitted import InContext
from gevrey_ood.tasks.functions.task import FunctionTask

SOME_PROMPTS = 256
"""How many prompts an estimator is scored on, if scikit-learn fits it to one at a time."""


class _ScaleFree(FunctionTask):
    def is_scale_free(self) -> bool:
        return True


class Sparse(_ScaleFree):
    """y = w·x/√nonzero, where so many of w's entries are standard normal, and the rest are 0."""

    name = "sparse"
    linear_in_latent = True

    nonzero: int = default("task/sparse", "task.nonzero", ge=1)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.nonzero > self.dim:
            raise ValueError(f"task.nonzero={self.nonzero} is above task.dim={self.dim}")
        return self

    def draw_functions(self, rng: Generator, n: int) -> Array:
        w = rng.normal(size=(n, self.dim))
        return np.where(rng.random(w.shape).argsort(axis=1) < self.nonzero, w, 0)

    def apply(self, w: Array, x: Array) -> Array:
        return np.einsum("nkd,nd->nk", x, w) / math.sqrt(self.nonzero)

    def learners(self) -> dict[str, NextStep]:
        from sklearn.linear_model import Lasso

        lasso = Lasso(max(0.003, 0.3 * self.noise), fit_intercept=False, max_iter=10_000)
        return {"lasso": InContext(lasso, self, SOME_PROMPTS)} | super().learners()


class ReluNet(_ScaleFree):
    """y = √(2/hidden)·Σ a_j·max(0, w_j·x/√dim). A latent is each w_j followed by its a_j."""

    name = "relu_net"

    n_demos: int = default("task/relu_net", "task.n_demos", ge=1, le=1000)
    hidden: int = default("task/relu_net", "task.hidden", ge=1, le=1024)

    def draw_functions(self, rng: Generator, n: int) -> Array:
        return rng.normal(size=(n, self.hidden * (self.dim + 1)))

    def apply(self, w: Array, x: Array) -> Array:
        units = w.reshape(len(w), self.hidden, -1)
        y = (x @ units[:, :, :-1].mT).clip(min=0) @ units[:, :, -1:]
        return y[..., 0] * math.sqrt(2 / self.hidden / self.dim)


class Tree(_ScaleFree):
    """A full tree. Each node goes right if its entry of x is above 0, and the leaves are normal.

    A latent is `dim` scores for each node, whose highest names its entry, and then the leaves.
    """

    name = "tree"

    n_demos: int = default("task/tree", "task.n_demos", ge=1, le=1000)
    depth: int = default("task/tree", "task.depth", ge=1, le=8)

    def draw_functions(self, rng: Generator, n: int) -> Array:
        return rng.normal(size=(n, (2**self.depth - 1) * self.dim + 2**self.depth))

    def apply(self, w: Array, x: Array) -> Array:
        scores, leaves = np.split(w, [-(2**self.depth)], axis=1)
        entries = scores.reshape(len(w), -1, self.dim).argmax(axis=2)
        node = np.zeros(x.shape[:2], np.intp)
        for _ in range(self.depth):
            entry = np.take_along_axis(entries, node, axis=1)
            node = 2 * node + 1 + (np.take_along_axis(x, entry[..., None], axis=2)[..., 0] > 0)
        return np.take_along_axis(leaves, node - entries.shape[1], axis=1)

    def learners(self) -> dict[str, NextStep]:
        from sklearn.tree import DecisionTreeRegressor

        tree = DecisionTreeRegressor(max_depth=self.depth, random_state=0)
        return {"one_tree": InContext(tree, self, SOME_PROMPTS)} | super().learners()


class Quadratic(_ScaleFree):
    """y = Σ w_i·x_i²/√(3·dim), with w standard normal."""

    name = "quadratic"
    linear_in_latent = True

    n_demos: int = default("task/quadratic", "task.n_demos", ge=1, le=1000)

    def draw_functions(self, rng: Generator, n: int) -> Array:
        return rng.normal(size=(n, self.dim))

    def apply(self, w: Array, x: Array) -> Array:
        return np.einsum("nkd,nd->nk", x**2, w) / math.sqrt(3 * self.dim)
