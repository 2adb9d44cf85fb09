"""One rank's share of each global batch, with its objective's probes, on its device."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gevrey_ood.tasks.batches import Batches
from gevrey_ood.tasks.streams import Stream, generator
from gevrey_ood.theory.arrays import Array, Indices
from gevrey_ood.training.objectives import Objective

NEVER = 2**62
"""A count of batches that no training reaches."""


class Batch(NamedTuple):
    chains: Tensor
    """This rank's n chains and then their m·k probes, (n + m·k, D + H), for one forward pass."""
    penalised: Tensor | None = None
    """(m, 1 + k): where in `chains` each penalised row and its probes are."""
    weight: float = 0.0
    """Ranks over the global m. Times this, sums over a rank's rows average to the global mean."""
    labels: Tensor | None = None
    """Where lengths are mixed, the outputs that are trained at this one."""
    positions: Tensor | None = None
    """Coupled positions: the task's numbers, raised by an offset for each chain, (rows, tokens)."""


@dataclass(frozen=True)
class Feed:
    batches: Batches
    objective: Objective
    centre: Array | float
    rank: int
    world_size: int
    device: torch.device
    positions: int | None = None
    """How many the network has, if they are coupled."""

    @property
    def mine(self) -> slice:
        share = self.batches.batch_size // self.world_size
        return slice(self.rank * share, (self.rank + 1) * share)

    def starting_at(self, start: int) -> Iterator[Batch]:
        """A block of many batches moves to the device at once, since each move stalls a GPU."""
        for block in self.batches.blocks(start, NEVER):
            if self.objective.has_penalty:
                batches = self._with_probes(block, start)
            else:
                batches = map(Batch, self._to_device(block[:, self.mine]))
            yield from map(self._framed, batches, itertools.count(start))
            start += len(block)

    def _framed(self, batch: Batch, index: int) -> Batch:
        task = self.batches.task_of(index)
        if task is not self.batches.task:
            batch = batch._replace(labels=torch.tensor(task.labels() - 1, device=self.device))
        if not self.positions:
            return batch
        numbers, rng = task.positions(), generator(self.batches.seed, Stream.OFFSETS, index)
        offsets = rng.integers(self.positions - numbers.max(), size=(self.batches.batch_size, 1))
        own = torch.tensor(numbers + offsets[self.mine], device=self.device)
        if batch.penalised is not None:  # a probe has the positions of its row
            rows = batch.penalised[:, 0].repeat_interleave(batch.penalised.shape[1] - 1)
            own = torch.cat([own, own[rows]])
        return batch._replace(positions=own)

    def _to_device(self, chains: Array) -> Tensor:
        centre = np.resize(self.centre, chains.shape[-1])  # a batch may be shorter
        return torch.tensor(chains - centre, dtype=torch.float32, device=self.device)

    def _with_probes(self, block: Array, start: int) -> Iterator[Batch]:
        parts = (self._probe(batch, index) for index, batch in enumerate(block, start))
        chains, places, weights = zip(*parts, strict=True)
        moved = self._to_device(np.concatenate(chains)).split(list(map(len, chains)))
        penalised = torch.tensor(np.concatenate(places), device=self.device)
        return map(Batch, moved, penalised.split(list(map(len, places))), weights)

    def _probe(self, batch: Array, index: int) -> tuple[Array, Indices, float]:
        """Every rank draws for the whole batch, and keeps the probes of its own rows."""
        rng = generator(self.batches.seed, Stream.OBJECTIVE, index)
        rows, probes = self.objective.probes(batch.copy(), rng)
        own, kept = batch[self.mine], (self.mine.start <= rows) & (rows < self.mine.stop)
        count, each, width = probes[kept].shape
        after = len(own) + np.arange(count * each).reshape(count, each)
        places = np.column_stack([rows[kept].astype(np.int64) - self.mine.start, after])
        chains = np.concatenate([own, probes[kept].reshape(-1, width)])
        return chains, places, self.world_size / max(1, len(rows))
