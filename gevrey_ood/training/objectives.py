"""What training minimises: a loss on the labels, and a penalty on extra chains.

An objective sees training batches alone, never a shift. This file does not import torch.
"""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.random import Generator
from pydantic import Field

from gevrey_ood.errors import UserError
from gevrey_ood.presets import default
from gevrey_ood.runs.sources import is_ours
from gevrey_ood.settings import Settings
from gevrey_ood.theory.arrays import Array, Indices

if TYPE_CHECKING:
    from torch import Tensor


class Objective(Settings):
    """Minimises mean(`loss`) + mean(`penalty`). A subclass's fields are its settings.

    L is the number of positions that the task labels. Tensors are standardised: each position is
    divided by its spread.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise this when the same settings start to give other weights."""

    def loss(self, errors: "Tensor") -> "Tensor":
        """Predictions less labels, (n, L), to a loss for each, (n, L)."""
        return errors.square()

    def probes(self, chains: Array, rng: Generator) -> tuple[Indices, Array]:
        """The m rows of the batch to penalise, (m,), and k more chains for each, (m, k, D + H).

        `chains` is the whole batch over all devices, (batch size, D + H), in the task's units.
        Draw from `rng` alone: it is a function of the seed and of the batch's number.
        """
        return np.arange(len(chains)), chains[:, None][:, :0]

    def penalty(self, outputs: "Tensor", labels: "Tensor") -> "Tensor":
        """Each row's penalty, (m,), from teacher-forced outputs and labels, (m, 1 + k, L) each.

        On the middle axis, the row itself comes first and its k probes follow.
        """
        raise NotImplementedError

    def strength(self, done: float) -> float:
        """What the penalty is multiplied by when the share `done` of the steps has been taken."""
        return 1.0

    @property
    def has_penalty(self) -> bool:
        return type(self).penalty is not Objective.penalty

    def check(self, batch_size: int) -> None:
        """Raise `UserError` if it cannot work on batches of this size."""

    def identity(self) -> dict[str, Any] | None:
        """The values that determine the weights. Plain squared error adds nothing to a hash."""
        cls = type(self)
        if cls is SquaredError:
            return None
        own = {} if is_ours(cls) else {"class": f"{cls.__module__}.{cls.__qualname__}"}
        return {"name": self.name, "version": self.version, **own, **self.model_dump()}


class SquaredError(Objective):
    name = "mse"


class _OnPairs(Objective):
    weight: float = Field(ge=0)

    def check(self, batch_size: int) -> None:
        if batch_size < 2:
            raise UserError(
                f"trainer.batch_size={batch_size}: objective={self.name} pairs the chains of a "
                "batch, so it needs 2 or more"
            )


def _partners(rows: Indices, size: int, rng: Generator) -> Indices:
    """For each row of a batch of this size, another one."""
    return (rows + rng.integers(1, size, len(rows))) % size


class Curvature(_OnPairs):
    """weight·(f(x + δ) - 2f(x) + f(x - δ))², with δ = u·(x - x̃) and u uniform on (0, reach).

    x is every third chain of the batch, and x̃ another. No label is read at x ± δ. Over the last
    `fade` share of the steps the penalty falls to 0, which wins back loss in distribution.
    """

    name = "curvature"

    reach: float = Field(ge=0)
    fade: float = default("objective/curvature", "fade", ge=0, le=1)

    def strength(self, done: float) -> float:
        return min(1.0, (1 - done) / self.fade) if self.fade else 1.0

    def probes(self, chains: Array, rng: Generator) -> tuple[Indices, Array]:
        rows = np.arange(0, len(chains), 3)
        x, other = chains[rows], chains[_partners(rows, len(chains), rng)]
        delta = rng.uniform(0, self.reach, (len(rows), 1)) * (x - other)
        return rows, np.stack([x + delta, x - delta], axis=1)

    def penalty(self, outputs: "Tensor", labels: "Tensor") -> "Tensor":
        centre, plus, minus = outputs.unbind(1)
        return self.weight * (plus - 2 * centre + minus).square().mean(1)


class Mixup(_OnPairs):
    """weight times the squared error on λ·x + (1 - λ)·x̃, labels included.

    λ is uniform on (-0.5, 1.5), so half of the mixtures lie beyond their two chains.
    """

    name = "mixup"

    def probes(self, chains: Array, rng: Generator) -> tuple[Indices, Array]:
        rows = np.arange(len(chains))
        other, share = chains[_partners(rows, len(rows), rng)], rng.uniform(-0.5, 1.5, len(rows))
        return rows, (other + share[:, None] * (chains - other))[:, None]

    def penalty(self, outputs: "Tensor", labels: "Tensor") -> "Tensor":
        return self.weight * (outputs - labels)[:, 1].square().mean(1)
