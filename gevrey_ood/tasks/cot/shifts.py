"""The two shifts of the chain-of-thought task's latents."""

import math
from typing import Self

import numpy as np
from numpy.random import Generator
from pydantic import model_validator

from gevrey_ood.errors import UserError
from gevrey_ood.tasks.base import Array, LatentShift, Shift, Task
from gevrey_ood.tasks.cot.chains import CotChains
from gevrey_ood.tasks.keys import Alpha, Beta
from gevrey_ood.tasks.shifts.through_sample import ThroughSample, drawing_with


class _CotShift(ThroughSample, LatentShift):
    fits = CotChains

    def shifted(self, task: CotChains) -> CotChains:
        return drawing_with(task, _latents=self.latents(task)[1])

    def pairs_by_latents(self, task: CotChains) -> bool:
        return not self.overrides_sample(task)

    def noise(self, task: CotChains, rng: Generator, n: int) -> Array:
        return task.draw_noise(rng, n)

    def render(self, task: CotChains, latents: Array, noise: Array) -> Array:
        return task.render(latents, noise)

    def paper_curve(self, task: CotChains, step: int) -> dict[str, float] | None:
        return super().paper_curve(task, step) if task.scratchpad else None


class Scale(_CotShift):
    """Each training latent θ becomes beta·θ."""

    name = "scale"
    key = "beta"

    beta: Beta

    def latents(self, task: CotChains) -> tuple[Array, Array]:
        return task.split[0], self.beta * task.split[0]

    def size(self) -> tuple[float, str]:
        relation = "=" if self.beta == 1 else "<" if self.beta < 1 else ">"
        return round(abs(self.beta - 1), 12), f"beta {relation} 1"

    def disjoint(self, task: CotChains) -> bool:
        values = np.array(task.values)
        return not np.isclose(self.beta * values[:, None], values, rtol=1e-9, atol=0).any()

    def notes(self, task: CotChains) -> list[str]:
        overlap = (
            f"beta={self.beta:g} maps a training value onto another: recorded as disjoint=False"
        )
        return super().notes(task) + ([] if self.disjoint(task) else [overlap])

    def paper_distance(self, task: CotChains) -> float | None:
        if self.overrides_sample(task):
            return None
        return 2 * math.sqrt(task.shape[0]) * abs(self.beta - 1)


class Permute(_CotShift):
    """The latents that training held out: familiar values in new combinations."""

    name = "permute"
    key = "alpha"

    alpha: Alpha

    @model_validator(mode="after")
    def _one_point(self) -> Self:
        if self.alpha == 0:
            raise ValueError("alpha=0 holds out no latent; shift=permute needs alpha above 0")
        if self.grid:
            raise ValueError("shift=permute has no shift.grid: each alpha is another training")
        return self

    def check(self, task: CotChains) -> None:
        super().check(task)
        if self.alpha != task.alpha:
            raise UserError(f"alpha={self.alpha:g}: this task was split with alpha={task.alpha:g}")

    def require_held_out(self, task: CotChains, trained_on: Task) -> None:
        if isinstance(trained_on, CotChains):
            held = set(map(tuple, task.split[1]))
            if seen := len(held & set(map(tuple, trained_on.split[0]))):
                raise UserError(
                    f"shift=permute: the model was trained on {seen} of these {len(held)} held-out "
                    f"latents; use its own split, alpha={trained_on.alpha:g} and "
                    f"split_seed={trained_on.split_seed}, as in `model.task`"
                )

    def is_leaked_by(self, task: CotChains, other: Task, source: Shift) -> bool:
        if not isinstance(other, CotChains):
            return False
        drawn = source.latents(other)[1] if isinstance(source, LatentShift) else other.split[0]
        return not set(map(tuple, task.split[1].round(9))).isdisjoint(map(tuple, drawn.round(9)))

    def latents(self, task: CotChains) -> tuple[Array, Array]:
        return task.split

    def disjoint(self, task: CotChains) -> bool:
        return True

    def paper_distance(self, task: CotChains) -> float | None:
        if self.overrides_sample(task):
            return None
        return 4 * math.sqrt(task.shape[0]) * self.alpha / (1 + self.alpha)
