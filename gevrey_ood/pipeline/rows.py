"""Which of a run's stored rows answer a plan, and what is still missing."""

from collections.abc import Sequence

import pandas as pd

from gevrey_ood.evaluation import tables
from gevrey_ood.pipeline.plan import Plan
from gevrey_ood.tasks import NoShift, Shift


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
