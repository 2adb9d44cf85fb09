"""Measure which of the task's references the model's answers resemble."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.random import Generator
from pydantic import PrivateAttr

from gevrey_ood.errors import UserError
from gevrey_ood.evaluation.measurement import Measurement
from gevrey_ood.evaluation.scoring import groups_of, under
from gevrey_ood.measurements.losses import reference_predictors
from gevrey_ood.predictors import Predictor
from gevrey_ood.presets import default
from gevrey_ood.tasks import Array, Shift, Task
from gevrey_ood.tasks.references import Constant
from gevrey_ood.tasks.spaces import Symbols
from gevrey_ood.tasks.spaces.moments import Moments, loss_columns

Models = Mapping[int | None, Predictor]
"""The snapshots by training step, and the final model under None."""


class Agreement(Measurement):
    """Gives the distance of the model's teacher-forced answers from each reference's, on n prompts.

    It is the mean over prompts and steps of the squared difference, or on symbols of
    KL(reference ‖ model). A reference that names a symbol gives it the probability 1.
    """

    name = "agreement"
    version = 2
    figures = (
        {
            "name": name,
            "x": "reference",
            "y": "distance",
            "yscale": "log",
            "panels": "task",
            "where": {"checkpoint": "final"},
            "ylabel": "distance from its answers",
        },
    )

    n: int = default("measure/agreement", "agreement.n", ge=2, le=10**6)

    _snapshots: Mapping[int, str] = PrivateAttr(default={})
    _load: Callable[[int], Predictor] = PrivateAttr()

    def with_snapshots(self, weights: Mapping[int, str], load: Callable[[int], Predictor]) -> Self:
        """Return a copy that also measures these snapshots, given as {step: hash of weights}."""
        other = self.model_copy()
        other._snapshots, other._load = weights, load
        return other

    def identity(self, task: Task, shift: Shift) -> Any:
        return self.n, sorted(self._snapshots.items())

    def skip(self, task: Task, shift: Shift) -> str | None:
        return None if shift.has_steps(task) else f"{shift.id} has prompts alone"

    def measure(self, predictor: Predictor, task: Task, shift: Shift, rng: Generator) -> Any:
        models: Models = {step: self._load(step) for step in sorted(self._snapshots)}
        if predictor.is_resized:
            places = shift.trained_task(task).places_like(task)
            models = {step: model.resized(task, places) for step, model in models.items()}
        models, references = {None: predictor, **models}, reference_predictors(task, shift)
        sample, rows = under(task, shift, predictor.seed, self.n), []
        parts = [(share, _tallies(task, models, references, chunks)) for share, chunks in sample]
        for step, name in ((step, name) for step in models for name in references):
            found = loss_columns([(share, own[step, name]) for share, own in parts], 0)
            checkpoint = "final" if step is None else "snapshot"
            rows.append((name, checkpoint, step, found["mse"], found["mse_se"]))
        columns = ["reference", "checkpoint", "train_step", "distance", "distance_se"]
        table = pd.DataFrame(rows, columns=columns).astype({"train_step": "Int64"})
        return table if self._snapshots else table.drop(columns="train_step")


def _tallies(
    task: Task, models: Models, references: Mapping[str, Predictor], chunks: Iterable[Array]
) -> dict[Any, Moments]:
    """Sum up the distances of each (snapshot, reference), with one call of each for a step."""
    space, constant = task.space(), Constant(task)
    tallies = defaultdict[Any, Moments](partial(Moments, groups_of(chunks)))
    for chains in chunks:
        left = {
            name: (each.most_prompts or np.inf) - tallies[None, name].n
            for name, each in references.items()
        }
        sums = defaultdict[Any, Any](float)
        is_scored = chains[:, task.shape[0] :] != getattr(space, "ignore", None)
        for h, weight in enumerate(is_scored.T / is_scored.sum(axis=1).clip(min=1)):
            seen = chains[:, : task.shape[0] + h]
            theirs = {
                name: _answers(constant, each, seen[: int(min(left[name], len(seen)))], True)
                for name, each in references.items()
                if left[name]
            }
            for step, model in models.items():
                ours = _answers(constant, model, seen, False)
                for name, other in theirs.items():
                    own = weight[: len(other)]
                    sums[step, name] += np.where(own, _distances(other, ours[: len(own)]), 0) * own
        for key, distances in sums.items():
            roots = np.sqrt(distances)[:, None]  # `Moments` squares them
            tallies[key].add(roots, np.zeros_like(roots), np.zeros_like(roots, bool))
    return tallies


def _answers(constant: Constant, predictor: Predictor, seen: Array, is_reference: bool) -> Array:
    """Return numbers (n,) or probabilities (n, count). A failed answer counts as in a loss."""
    if not isinstance(space := constant.task.space(), Symbols):
        answers = predictor(seen)
        fill = np.inf if predictor.can_overflow else constant(seen)
        return np.where(np.isnan(answers), fill, answers)
    symbols, shares = space.read(predictor.guess(seen), len(seen))
    if shares is None and not is_reference:
        raise UserError("the model gives no probabilities, so it has no KL divergence")
    shares = symbols[:, None] == range(space.count) if shares is None else shares
    return np.where(
        np.isnan(symbols)[:, None], 0.0 if predictor.can_overflow else constant(seen), shares
    )


def _distances(reference: Array, model: Array) -> Array:
    from scipy.special import rel_entr

    if reference.ndim == 2:
        return rel_entr(reference, model).sum(axis=1).clip(min=0)
    return np.where(np.isinf(model), np.inf, (reference - model) ** 2)
