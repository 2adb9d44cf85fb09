"""Forecast a loss from prompts alone: a demonstration is a solved example, so hold one out."""

import math
from typing import NamedTuple

import numpy as np

from gevrey_ood.errors import UserError
from gevrey_ood.evaluation.scoring import GroupedChunks, score
from gevrey_ood.predictors import Predictor
from gevrey_ood.tasks import Array, NoShift, Shift, Task
from gevrey_ood.tasks.examples import Examples
from gevrey_ood.tasks.pieces import in_chunks
from gevrey_ood.tasks.references import Constant
from gevrey_ood.theory.arrays import Indices
from gevrey_ood.theory.dependence import find_groups


class Forecast(NamedTuple):
    """The autoregressive loss to expect, and with a level, where each step will lie."""

    mse: Array
    """(H,)."""
    se: Array
    """(H,): its standard error, or NaN for one prompt."""
    low: Array | None = None
    high: Array | None = None
    """(n, H) each, with the prediction in the middle."""


class SymbolForecast(NamedTuple):
    """The forecast on symbols, (H,) each. `se` is that of the `accuracy`."""

    accuracy: Array
    se: Array
    cross_entropy: Array


def no_forecast(task: Task) -> str | None:
    """Return why no demonstration of this task can be held out, or None."""
    steps = task.demos()
    if steps is None or len(steps) < 2:
        return f"task={task.name} has no demonstrations to hold out"
    if len(steps) == 2:
        return f"task={task.name} has one demonstration, and holding it out would leave none"
    if not Examples.find(steps, task.shape):
        return f"the demonstrations of task={task.name} are not laid out as its query is"
    return None


def unlike_the_query(task: Task, shift: Shift) -> str | None:
    """Return why the loss on a demonstration is not the query's, if that is known."""
    if task.noisy_demos():
        return f"the demonstrations of task={task.name} have noise that the query's steps do not"
    if task.query_stands_apart(shift):
        return f"under shift={shift.name} the demonstrations are unlike the query"
    return None


def _examples(task: Task) -> Indices:
    """Return the positions of each demonstration's input and steps: (demonstrations, size)."""
    steps = task.demos()
    assert steps is not None
    return steps[:-1, -1:] + np.arange(steps[0, -1] - steps[1, -1], 0) + 1


def held_out(task: Task, prompts: Array, which: int | None = None) -> Array:
    """Return chains (n, D + H) whose query is the demonstration `which` of the `prompts`, (n, D).

    By default it is the first, unless the task has `stand_ins` of its own.
    The first of the others fills its place. The rest keep theirs: a model weighs demonstrations by
    their place, so moving them would make an interval cover too seldom.
    """
    if which is None:
        return held_out(task, prompts, 0) if (own := task.stand_ins(prompts)) is None else own
    examples = _examples(task)
    others = examples.copy()
    others[which] = np.delete(examples, which, axis=0)[0]
    places = np.arange(examples[0, 0]), others.ravel(), examples[which]
    return prompts[:, np.concatenate(places)]


def forecast(
    predictor: Predictor, task: Task, prompts: Array, level: float | None
) -> Forecast | SymbolForecast:
    """Forecast from prompts (n, D). The loss is NaN if a demonstration is unlike the query.

    The loss holds out the first demonstration, and an interval holds out each in turn.
    """
    if reason := no_forecast(task):
        raise UserError(f"there is no forecast: {reason}")
    if level is not None and (reason := task.space().why_not_smooth):
        raise UserError(f"level={level}: there is no interval, as {reason}")
    rank = None if level is None else _rank(level, len(_examples(task)))
    chunks = in_chunks(task, prompts)
    groups = find_groups(prompts, task.shape[0])
    sample = [(1.0, GroupedChunks((held_out(task, chunk) for chunk in chunks), groups))]
    rows = score(task, {"model": predictor}, sample)[-task.shape[1] :]

    def columns(*names: str) -> list[Array]:
        known = [{}] * len(rows) if unlike_the_query(task, NoShift()) else rows
        return [np.array([row.get(name) for row in known], float) for name in names]

    if task.space().classes:
        return SymbolForecast(*columns("accuracy", "accuracy_se", "cross_entropy"))
    mse, se = columns("mse", "mse_se")
    if rank is None:
        return Forecast(mse, se)
    constant = Constant(task)
    centre = np.concatenate([predictor.rollout(chunk) for chunk in chunks])
    half = np.concatenate([_half_width(predictor, constant, c, rank) for c in chunks])
    return Forecast(mse, se, centre - half, centre + half)


def _half_width(predictor: Predictor, constant: Constant, prompts: Array, rank: int) -> Array:
    """Return the jackknife's half width: the `rank`-th smallest error over the demonstrations."""
    task = constant.task
    each = (held_out(task, prompts, which) for which in range(len(_examples(task))))
    errors = [constant.rollout(predictor, chains) - chains[:, task.shape[0] :] for chains in each]
    return np.sort(np.abs(errors), axis=0)[rank - 1]


def _rank(level: float, demos: int) -> int:
    """Return ⌈level·(demos + 1)⌉, where 0.9·10 counts as 9 despite rounding."""
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise UserError(f"level={level!r}: must be between 0 and 1, such as 0.9")
    if (rank := max(1, math.ceil(round(level * (demos + 1), 9)))) > demos:
        needed, most = math.ceil(round(level / (1 - level), 6)), 1000 * demos // (demos + 1) / 1000
        raise UserError(
            f"level={level} needs {needed} demonstrations, and these prompts have {demos}; "
            f"allowed: up to {most}"
        )
    return rank
