"""The settings of a training."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from gevrey_ood.settings import Settings

Rate = Annotated[float, Field(ge=0, lt=1)]
HASHED = ("max_steps", "batch_size", "precision")
"""The trainer's keys that enter a run's hash."""


class OptimSpec(Settings):
    """AdamW at `lr`; with `muon_lr`, Muon takes over the matrices inside the blocks."""

    lr: float = Field(gt=0)
    muon_lr: float | None = Field(gt=0)
    momentum: Rate | None
    betas: list[Rate] = Field(min_length=2, max_length=2)
    weight_decay: float = Field(ge=0)
    clip: float | None = Field(gt=0)
    warmup: Rate
    decay: float = Field(ge=0, le=1)
    schedule: Literal["polynomial", "cosine"]
    power: float = Field(gt=0)

    @model_validator(mode="after")
    def _muon_is_whole(self) -> Self:
        if (self.muon_lr is None) != (self.momentum is None):
            raise ValueError("optim.muon_lr and optim.momentum go together: set both or neither")
        return self

    def factor(self, step: int, steps: int) -> float:
        """The learning rates' multiplier at `step` (from 0) of `steps`.

        It rises over the first `warmup` share. Polynomial: it falls to 0 over the last `decay`
        share. Cosine: it follows a cosine whose half period is the `decay` share.
        """
        rise = min(1.0, (step + 1) / max(1.0, self.warmup * steps))
        if not self.decay:
            return rise
        if self.schedule == "cosine":
            return rise * (1 + math.cos(math.pi * step / (self.decay * steps))) / 2
        return rise * min(1.0, (steps - step) / (self.decay * steps)) ** self.power


class TrainerSpec(Settings):
    """How long to train, and on what. `batch_size` is global, for any number of devices."""

    max_steps: int = Field(ge=1, le=10**9)
    batch_size: int = Field(ge=1, le=65_536)
    precision: Literal["fp32", "tf32", "bf16"]
    accelerator: Literal["auto", "cpu", "gpu"]
    devices: int = Field(ge=1, le=64)
    num_nodes: int = Field(ge=1, le=1024)
    threads: int | None = Field(ge=1, le=1024)
    jobs_per_gpu: int = Field(ge=1, le=64)
    compile: bool
    log_every: int = Field(ge=1)
    checkpoint_seconds: float = Field(ge=0)
    progress: bool

    @model_validator(mode="after")
    def _batch_divides(self) -> Self:
        if self.batch_size % self.world_size:
            raise ValueError(
                f"trainer.batch_size={self.batch_size} must be a multiple of "
                f"trainer.devices × trainer.num_nodes = {self.world_size}"
            )
        return self

    @property
    def world_size(self) -> int:
        return self.devices * self.num_nodes

    def identity(self) -> dict[str, Any]:
        """The values that determine the weights, up to rounding."""
        return self.model_dump(include=set(HASHED))
