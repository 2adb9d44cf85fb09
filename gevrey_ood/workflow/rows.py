"""Which of a run's stored rows answer a plan, and what is still missing."""

import math
from collections.abc import Sequence

import pandas as pd

from gevrey_ood.config.plan import Plan
from gevrey_ood.evaluation import tables
from gevrey_ood.runs.run import Run
from gevrey_ood.tasks import NoShift, Shift
from gevrey_ood.training.history import with_mean


def stored_rows(name: str, plan: Plan, shifts: Sequence[Shift]) -> pd.DataFrame:
    """The rows of the table `name` that were made with these shifts and settings."""
    if name == "smoothness":
        ids = [plan.eval.smoothness_id(plan.task, along(plan, shifts))] * plan.eval.smoothness
    else:
        ids = [plan.eval.results_id(plan.task, shift) for shift in (NoShift(), *shifts)]
    table = tables.read(name, plan.run.table(name))
    return table[table["eval_id"].isin(ids)]


def along(plan: Plan, shifts: Sequence[Shift]) -> Shift:
    """The shift that gives the segments for measuring smoothness."""
    return plan.task.far_shift() or shifts[-1]


def missing_shifts(plan: Plan, shifts: Sequence[Shift]) -> list[Shift]:
    stored = set(stored_rows("results", plan, shifts)["shift_id"])
    return [shift for shift in (NoShift(), *shifts) if shift.id not in stored]


def missing_smoothness(plan: Plan, shifts: Sequence[Shift]) -> bool:
    return plan.eval.smoothness and stored_rows("smoothness", plan, shifts).empty


def state(plan: Plan, shifts: Sequence[Shift]) -> str:
    """`done`, `incomplete`, `failed` or `not started`."""
    if not plan.run.finished:
        return plan.run.status
    return (
        "incomplete" if missing_shifts(plan, shifts) or missing_smoothness(plan, shifts) else "done"
    )


def history(run: Run) -> list[dict[str, float]]:
    """The metrics of each validation in training."""
    if not run.history.exists():
        return []
    return [with_mean(row) for row in tables.read_csv(run.history).to_dict("records")]


def validation_loss(run: Run) -> float:
    """The last `val_mse`, which is in distribution. NaN for a model that was not trained."""
    rows = history(run)
    return rows[-1]["val_mse"] if rows else math.nan
