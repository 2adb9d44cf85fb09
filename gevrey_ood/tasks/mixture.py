"""What a training draws from under `train_shift`: the task itself, and shifts of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from gevrey_ood.runs.sources import is_ours
from gevrey_ood.tasks.base import Array, Indices, NoShift, Shift, Task
from gevrey_ood.tasks.demonstrated import Demonstrated
from gevrey_ood.tasks.shifts.other_task import OtherTask, code_behind
from gevrey_ood.tasks.shifts.through_sample import drawing_with


class TrainShift(NamedTuple):
    """One shift at each of its `sizes`, under which the share `weight` of a batch is drawn."""

    sizes: list[Shift]
    weight: float
    until: float | None
    """If given, training goes through the sizes in order over this share of it."""

    def shares(self, progress: Array) -> Array:
        """Return each size's share of the batches that lie so far into training: (n, sizes)."""
        count = len(self.sizes)
        if self.until is None:
            return np.full((len(progress), count), self.weight / count)
        stage = (progress / self.until * count).round(9).astype(int)
        return self.weight * (stage[:, None] == np.arange(count))

    def total_shares(self, batches: int) -> Array:
        """Return each size's share of a whole training. A short curriculum may skip some sizes."""
        if self.until is None:
            return self.shares(np.zeros(1))[0]
        starts = np.linspace(0, self.until * batches, len(self.sizes) + 1)
        return self.weight * np.diff(np.ceil(starts.round(9))) / batches


@dataclass(frozen=True)
class Mixture:
    """The `shifts` of a training of so many `batches`. With none, it draws the plain task."""

    shifts: tuple[TrainShift, ...] = ()
    batches: int = 1
    earlier: tuple[Task, ...] = ()
    """The tasks of the runs that this one went on from, the latest first."""

    @property
    def sources(self) -> list[Shift]:
        """Every distribution that a chain may come from. The plain task is the last."""
        return [*(size for each in self.shifts for size in each.sizes), NoShift()]

    @property
    def shares(self) -> Array:
        """The share of the whole training that each of the `sources` has."""
        each = [share for own in self.shifts for share in own.total_shares(self.batches)]
        return np.array([*each, max(0, round(1 - sum(each), 12))])

    def identity(self) -> list[Any] | None:
        return [[[size.id for size in s.sizes], s.weight, s.until] for s in self.shifts] or None

    def choose(self, rng: Generator, numbers: Indices, batch_size: int) -> Indices:
        """Return each chain's source in the batches of these numbers: (batches, batch size).

        Evenly spaced points with a random offset give each source its share, to within one chain.
        """
        shares = [each.shares(numbers / self.batches) for each in self.shifts]
        ends = np.hstack(shares).cumsum(axis=1).round(12)
        points = (np.arange(batch_size) + rng.random((len(numbers), 1))) / batch_size
        chosen = [np.searchsorted(*row, side="right") for row in zip(ends, points, strict=True)]
        return rng.permuted(np.array(chosen), axis=1)

    def split(self, rng: Generator, n: int) -> Iterator[tuple[Shift, Indices]]:
        """Share n rows at random among the sources, as the whole training does."""
        sources = self.sources
        chosen = rng.choice(len(sources), n, p=self.shares)
        return ((sources[i], np.flatnonzero(chosen == i)) for i in np.unique(chosen))

    def sample(self, task: Task, rng: Generator, n: int, clean: bool) -> Array:
        """Draw n chains from all that the whole training sees."""
        chains = np.empty((n, sum(task.shape)))
        for source, rows in self.split(rng, n):
            chains[rows] = draw_under(task, source, rng, len(rows), clean)
        return chains


def mixture_of(task: Task) -> Mixture:
    return task._mixture or Mixture()


def trained_with(task: Task, mixture: Mixture) -> Task:
    """Return the task as that of a model which trains on `mixture`. Its `sample` stays plain."""
    return task if mixture == mixture_of(task) else drawing_with(task, _mixture=mixture)


def continuing(task: Task, learnt: Task) -> Task:
    """Return the task as that of a model which starts from the weights of a model of `learnt`."""
    earlier = learnt, *mixture_of(learnt).earlier
    return trained_with(task, replace(mixture_of(task), earlier=earlier))


def users_code(task: Task) -> list[Shift | Task]:
    """Return the user's shifts and other tasks that the task's model and its sources train on."""
    owners: list[Shift | Task] = [*(earlier := mixture_of(task).earlier)]
    for own in (task, *earlier):
        owners += [o for each in mixture_of(own).shifts for o in code_behind(each.sizes[0], own)]
    return [owner for owner in owners if not is_ours(type(owner))]


def draw_under(task: Task, shift: Shift, rng: Generator, n: int, clean: bool = False) -> Array:
    """Return what `task.training_sample` would under the shift: no held-out row, and its noise."""
    if type(shift) is NoShift:
        return task.training_sample(rng, n, clean)
    if isinstance(shift, OtherTask):
        return shift.other(task).training_sample(rng, n, clean)
    if task.test_rows() is not None:
        in_training = partial(task.training_sample, clean=clean)
        task = task.model_copy(update={"sample": in_training, "test_rows": task.training_rows})
    elif isinstance(task, Demonstrated) and task.noisy_demos() and not clean:
        task = drawing_with(task, _noisy_query=True)
    return shift.sample(task, rng, n)


def mixes_files(task: Task) -> bool:
    """Return whether the task's model trains on a mixture that has a finite data set in it."""
    mixture = mixture_of(task)
    has_a_file = any(source.is_a_file for source in mixture.sources)
    return has_a_file or (bool(mixture.shifts) and task.test_rows() is not None)
