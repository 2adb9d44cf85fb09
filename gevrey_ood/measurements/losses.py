"""Measure the losses of the model, and of the task's references on the same prompts."""

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

from numpy.random import Generator

from gevrey_ood.errors import UserError
from gevrey_ood.evaluation.measurement import Measurement
from gevrey_ood.evaluation.scoring import MODES, score, under
from gevrey_ood.predictors import Predictor
from gevrey_ood.tasks import Shift, Task

_last_references: list[Any] = [None, {}]


def reference_predictors(
    task: Task, shift: Shift, only: Sequence[str] | None = None
) -> dict[str, Predictor]:
    """Return the references by name. The last task's are kept, as they can be slow to set up."""
    known, found = _last_references
    if known is not task:
        _last_references[:] = task, (found := task.references())
    make, any_length = task.space().predictor, task.references_read_any_length()
    found = found | shift.references(task)
    for name in set(only or ()) - found.keys():
        raise UserError(
            f"eval.references: task={task.name} has no {name}; allowed: {', '.join(found)}"
        )
    return {name: make(found[name], task.shape, any_length) for name in only or found}


class OnPrompts(Measurement):
    """A measurement on the n prompts of a `seed`, of the model or else of the references."""

    shared_tables: ClassVar[Sequence[str]] = ("results",)

    n: int
    seed: int
    only: list[str] | None = None
    """The names of the references to score, if not all are."""

    def predictors(self, model: Predictor, task: Task, shift: Shift) -> dict[str, Predictor]:
        return (
            {"model": model} if self.needs_model else reference_predictors(task, shift, self.only)
        )

    def under(self, task: Task, shifts: Sequence[Shift]) -> Sequence[Shift]:
        return shifts

    def count(self, task: Task, shift: Shift) -> int:
        return self.n if (rows := shift.rows(task)) is None else len(rows)

    def calls(self, task: Task, shift: Shift) -> int:
        return self.count(task, shift) * (2 * task.shape[1] - 1)


class Losses(OnPrompts):
    """Gives the loss at each step in both modes, and against the number of demonstrations."""

    name = "losses"
    version = 2
    shared_tables = "results", "by_demo"

    by_demo: bool

    def measure(self, predictor: Predictor, task: Task, shift: Shift, rng: Generator) -> Any:
        predictors = self.predictors(predictor, task, shift)
        if shift.has_steps(task):
            sample = under(task, shift, self.seed, self.n)
            rows = score(task, predictors, sample, shift if self.by_demo else None)
        else:
            keys = itertools.product(predictors, MODES, range(1, task.shape[1] + 1))
            n = self.count(task, shift)
            rows = [{"predictor": name, "mode": mode, "step": h, "n": n} for name, mode, h in keys]
        return {
            "results": [row for row in rows if "demos" not in row],
            "by_demo": [row for row in rows if "demos" in row],
            "common": [predictor.facts(task)] if predictor else [],
        }

    def calls(self, task: Task, shift: Shift) -> int:
        shorter = task.demo_counts()[1:] if self.by_demo else []
        more = self.count(task, shift) * len(shorter) * task.shape[1]
        return super().calls(task, shift) + more if shift.has_steps(task) else 0


class References(Losses):
    name = "references"
    version = 3
    needs_model = False
