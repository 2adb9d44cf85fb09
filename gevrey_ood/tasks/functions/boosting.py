"""Gradient-boosted trees, fitted to the demonstrations of many prompts at once.

scikit-learn fits one prompt at a time, which is too slow to answer all the prompts that the model
does. This is its `GradientBoostingRegressor(n_estimators=40)`, but for the choice between splits
that are equally good: here the first feature wins.
"""

import itertools

import numpy as np

from gevrey_ood.theory.arrays import Array, Indices

TREES, DEPTH, RATE = 40, 3, 0.1


def boosting(x: Array, y: Array, query: Array) -> Array:
    """Fit demonstrations x (n, k, dim) and y (n, k), and return the answers to queries (n, dim).

    Each tree is fitted to what the earlier ones left unexplained.
    """
    trees = _Trees(x, query)
    fit = np.tile(y.mean(axis=1), (y.shape[1] + 1, 1))
    for _ in range(TREES):
        fit += RATE * trees.fit(y.T - fit[:-1])
    return fit[-1]


class _Trees:
    """Fits one tree to each prompt. Prompts are the last axis, along which NumPy is quickest."""

    def __init__(self, x: Array, query: Array) -> None:
        self.points = np.concatenate([x, query[:, None]], axis=1).transpose(1, 2, 0).copy()
        self.prompts = np.arange(len(x))
        self.order = self.points[:-1].argsort(axis=0) * len(x) + self.prompts
        self.sorted = np.sort(self.points[:-1], axis=0)
        self.can_cut = np.diff(self.sorted, axis=0, append=self.sorted[-1:]) > 0

    def fit(self, targets: Array) -> Array:
        """Fit targets (k, n), and return the mean of each point's leaf. The query is the last."""
        nodes = np.zeros((len(self.points), len(self.prompts)), np.int8)
        in_order = targets.take(self.order)
        for level in range(DEPTH):
            parents, sorted_nodes = nodes.copy(), nodes.take(self.order)
            for node in range(2**level):
                inside = parents == node
                nodes[inside & self._goes_right(inside, sorted_nodes == node, in_order)] += 2**level
        leaves: Indices = nodes + 2**DEPTH * self.prompts
        sums, counts = (np.bincount(leaves[:-1].ravel(), w) for w in (targets.ravel(), None))
        return sums[leaves] / counts[leaves]

    def _goes_right(self, inside: Array, is_in: Array, targets: Array) -> Array:
        """Split a node where the squared error falls most, and say which points lie above that.

        `is_in` and `targets`, (k, dim, n), are in the order of each feature. With c of the node's m
        points on the left, whose centred targets sum to s, the error falls by m·s²/(c·(m − c)).
        """
        left, count = _running_sum(targets * is_in), _running_sum(is_in.astype(np.float32))
        spread = count * (count[-1] - count)
        left -= count * (left[-1] / count[-1].clip(min=1))
        gain = left * left * ((self.can_cut & (spread > 0)) / spread.clip(min=1))
        best = gain.max(axis=0)
        feature = (best >= best.max(axis=0) * (1 - 1e-9)).argmax(axis=0)  # not left to round-off
        gain, values = gain[:, feature, self.prompts], self.points[:, feature, self.prompts]
        below = values[:-1] <= self.sorted[gain.argmax(axis=0), feature, self.prompts]
        low = np.where(inside[:-1] & below, values[:-1], -np.inf).max(axis=0)
        high = np.where(inside[:-1] & ~below, values[:-1], np.inf).min(axis=0)
        return (gain.max(axis=0) > 0) & (values - low > high - values)


def _running_sum(values: Array) -> Array:
    """Return `values.cumsum(axis=0)`, in place. NumPy's own is several times slower here."""
    for before, row in itertools.pairwise(values):
        row += before
    return values
