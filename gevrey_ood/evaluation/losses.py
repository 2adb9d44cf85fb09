"""Squared errors of predictors on streams of chains, in flat memory."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gevrey_ood.errors import UserError, one_line
from gevrey_ood.evaluation.forecast import held_out
from gevrey_ood.models import Predictor
from gevrey_ood.tasks import Array, Shift, Task
from gevrey_ood.tasks.batches import fresh_chains

log = logging.getLogger(__name__)
Row = dict[str, Any]
MODES = "teacher_forced", "autoregressive"


class _Losses:
    """Running mean and standard error of squared errors (n, H)."""

    def __init__(self) -> None:
        self.n = 0
        self.mean: Any = 0.0
        self.scatter: Any = 0.0

    def add(self, errors: Array) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            squares, total = errors**2, self.n + len(errors)
            step = squares.mean(axis=0) - self.mean
            self.scatter += len(errors) * (squares.var(axis=0) + step**2 * self.n / total)
            self.mean += step * len(errors) / total
        self.n = total

    def rows(self, **key: Any) -> list[Row]:
        if not (np.isfinite(self.mean).all() and np.isfinite(self.scatter).all()):
            raise UserError(f"the {key['predictor']}'s loss is not finite, so it is not stored")
        se = [math.sqrt(s / (self.n - 1) / self.n) if self.n > 1 else None for s in self.scatter]
        return [
            key | {"step": h + 1, "n": self.n, "mse": float(mse), "mse_se": se[h]}
            for h, mse in enumerate(self.mean)
        ]


def score(
    task: Task, predictors: Mapping[str, Predictor], chunks: Iterable[Array], by_demo: bool = False
) -> tuple[list[Row], list[Row]]:
    """Rows of loss by (predictor, mode, step), and the model's by (demonstrations seen, step)."""
    steps = task.shape[1]
    losses: dict[tuple[str, str], _Losses] = defaultdict(_Losses)
    demos: dict[int, _Losses] = defaultdict(_Losses)
    for chains in chunks:
        for name, predictor in predictors.items():
            forced, free = predictor.both_modes(chains)
            losses[name, "teacher_forced"].add(forced[:, -steps:] - chains[:, -steps:])
            losses[name, "autoregressive"].add(free - chains[:, -steps:])
            if by_demo and name == "model" and predictor.reads_any_length:
                for count, errors in _errors_by_demo(task, predictor, chains, forced).items():
                    demos[count].add(errors)
    return (
        [row for (name, mode), x in losses.items() for row in x.rows(predictor=name, mode=mode)],
        [
            row
            for count, x in demos.items()
            for row in x.rows(predictor="model", mode="teacher_forced", demos=count)
        ],
    )


def forecasts(task: Task, name: str, predictor: Predictor, chunks: Iterable[Array]) -> list[Row]:
    """One predictor's forecast by (mode, step), from the prompts of the chains alone."""
    chains = (held_out(task, chunk[:, : task.shape[0]]) for chunk in chunks)
    try:
        rows = score(task, {name: predictor}, chains)[0]
    except ValueError as error:  # a solver may need demonstrations that all differ
        cause = one_line(error, 120)
        log.warning("%s has no forecast: with a demonstration held out, %s", name, cause)
        return []
    return [{key.replace("mse", "mse_forecast"): v for key, v in row.items()} for row in rows]


def under(
    task: Task, shift: Shift, seed: int, n: int, measure: Callable[[Iterable[Array]], list[Row]]
) -> list[Row]:
    """The rows that `measure` gives on n fresh chains under `shift`.

    If the shift has strata, each gets half of the chains, and counts by its share of the mass.
    """
    if (strata := shift.strata(task)) is None:
        return measure(fresh_chains(task, shift, seed, n))
    moved = measure(fresh_chains(task, strata.moved, seed, n // 2))
    apart = seed + 2**64  # no run has this seed, so the two halves are independent
    unmoved = measure(fresh_chains(task, strata.unmoved, apart, n - n // 2))
    known = {row_key(row): row for row in unmoved}
    return [
        _mixed(row, known[row_key(row)], strata.share) for row in moved if row_key(row) in known
    ]


def row_key(row: Row) -> tuple[Any, ...]:
    return row["predictor"], row["mode"], row["step"], row.get("demos")


def _mixed(moved: Row, unmoved: Row, share: float) -> Row:
    mixed = moved | {"n": moved["n"] + unmoved["n"]}
    for name in {"mse", "mse_forecast"} & moved.keys():
        mixed[name] = share * moved[name] + (1 - share) * unmoved[name]
        a, b = moved[f"{name}_se"], unmoved[f"{name}_se"]
        mixed[f"{name}_se"] = None if None in (a, b) else math.hypot(share * a, (1 - share) * b)
    return mixed


def demo_counts(task: Task) -> list[int]:
    """The numbers of demonstrations that `by_demo` has rows for."""
    if (positions := task.demos()) is None:
        return []
    most = len(positions) - 1
    if not task.noisy_demos():
        return list(range(most + 1))
    return sorted({0, *(2**i for i in range((most - 1).bit_length())), most})


def _errors_by_demo(task: Task, model: Predictor, chains: Array, forced: Array) -> dict[int, Array]:
    positions = task.demos()
    if positions is None:
        return {}
    if not task.noisy_demos():  # each demonstration is a query for the ones before it
        return {count: forced[:, at - 1] - chains[:, at] for count, at in enumerate(positions)}
    # Otherwise the noise-free query follows 0, 1, 2, 4, ... demonstrations, in a pass for each.
    steps, most = task.shape[1], len(positions) - 1
    starts = [0, *(positions[:-1, -1] + 1)]
    errors = {most: forced[:, -steps:] - chains[:, -steps:]}
    for count in demo_counts(task)[:-1]:
        short = np.column_stack([chains[:, : starts[count]], chains[:, starts[-1] :]])
        errors[count] = model.teacher_forced(short[:, :-1])[:, -steps:] - short[:, -steps:]
    return dict(sorted(errors.items()))
