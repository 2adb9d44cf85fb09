"""Which of a run's stored rows answer a plan, and what is still missing."""

import math
from collections.abc import Sequence

import pandas as pd

from gevrey_ood.config.plan import Plan
from gevrey_ood.errors import Damaged, one_line
from gevrey_ood.evaluation import tables
from gevrey_ood.evaluation.columns import KEYS
from gevrey_ood.evaluation.losses import demo_counts
from gevrey_ood.runs.run import Run
from gevrey_ood.tasks import NoShift, Shift
from gevrey_ood.training.history import with_mean
from gevrey_ood.workflow import origins, snapshots


def stored_rows(name: str, plan: Plan, shifts: Sequence[Shift]) -> pd.DataFrame:
    """The rows of the table `name` that this run's weights gave, with this code and settings."""
    if name == "smoothness":
        used = [along(plan, shifts)] * plan.eval.smoothness
        wanted = {plan.eval.smoothness_id(plan.task, s): plan.code_id(s) for s in used}
    else:
        wanted = {plan.eval.results_id(plan.task, s): plan.code_id(s) for s in (NoShift(), *shifts)}
    paths = plan.run.table(name), plan.run.other_table(name)
    table = pd.concat([tables.read(name, path) for path in paths], ignore_index=True)
    table = table[table["eval_id"].isin(wanted)]
    same_code = table["code_id"].fillna("") == table["eval_id"].map(wanted).astype("string")
    table = table[(same_code | table["weights_id"].isna()) & ~origins.is_foreign(table, plan)]
    named_first = table.sort_values("weights_id", kind="stable", na_position="last")
    return named_first.drop_duplicates(KEYS[name]).sort_index().assign(model=plan.model.name)


def along(plan: Plan, shifts: Sequence[Shift]) -> Shift:
    """The shift that gives the segments for measuring smoothness."""
    return plan.task.far_shift() or shifts[-1]


def missing_shifts(plan: Plan, shifts: Sequence[Shift], or_doubtful: bool = False) -> list[Shift]:
    """Those that lack any one of their rows. The trained-on rows count with `NoShift`.

    With `or_doubtful`, so do those whose rows are in doubt, or are from before a column was added.
    """
    task, spec = plan.task, plan.eval
    predictors = 1 + (len(task.references()) if spec.references else 0)
    demos = len(demo_counts(task)) if spec.by_demo and plan.model.reads_any_length else 0
    lacking = set()
    for name, each_step in (("results", 2 * predictors), ("by_demo", demos)):
        table = stored_rows(name, plan, shifts).dropna(subset="mse")
        if or_doubtful:
            table = table[origins.doubts(name, table, plan, shifts) == ""]
        counts = table["shift_id"].value_counts()
        for key in ("train",) * plan.trains + tuple(s.id for s in (NoShift(), *shifts)):
            if counts.get(key, 0) < each_step * task.shape[1]:
                lacking.add(NoShift().id if key == "train" else key)
    return [shift for shift in (NoShift(), *shifts) if shift.id in lacking]


def missing_smoothness(plan: Plan, shifts: Sequence[Shift], or_doubtful: bool = False) -> bool:
    table = stored_rows("smoothness", plan, shifts).dropna(subset="verdict")
    if or_doubtful:
        table = table[origins.doubts("smoothness", table, plan, shifts) == ""]
        table = table.dropna(subset="curvature")
    return plan.eval.smoothness and len(table) < plan.task.shape[1]


def missing_trajectory(plan: Plan, shifts: Sequence[Shift]) -> dict[int, list[Shift]]:
    """For each of the run's snapshots that lacks any rows, the shifts that it lacks them for."""
    if not (steps := plan.run.snapshots.steps):
        return {}
    table = stored_rows("trajectory", plan, shifts).dropna(subset="mse")
    counts, whole = table.value_counts(["train_step", "shift_id"]), 2 * plan.task.shape[1]
    every = {shift.id: shift for shift in (NoShift(), *shifts)}.values()
    lacking = {step: [s for s in every if counts.get((step, s.id), 0) < whole] for step in steps}
    return {step: found for step, found in lacking.items() if found}


def doubts(plan: Plan, shifts: Sequence[Shift]) -> list[str]:
    """A line for each reason to measure some of these stored rows again."""
    return [
        f"{plan.run.path.name}: rows of {name}.csv are from an earlier version, and {reason}"
        for name in ("results", "smoothness")
        for reason in origins.doubts(name, stored_rows(name, plan, shifts), plan, shifts).unique()
        if reason
    ]


def state(plan: Plan, shifts: Sequence[Shift]) -> str:
    """`done`, `incomplete`, `failed` or `not started`."""
    if not plan.run.finished:
        return plan.run.status
    missing = missing_shifts(plan, shifts) or missing_smoothness(plan, shifts)
    if plan.trainer.snapshots:
        missing = missing or bool(snapshots.lacking(plan) or missing_trajectory(plan, shifts))
    return "incomplete" if missing else "done"


def history(run: Run) -> list[dict[str, float]]:
    """The metrics of each validation in training."""
    if not run.history.exists():
        return []
    try:
        table = tables.read_csv(run.history, dtype=float).astype({"step": int})
        return [with_mean(row) for row in table.to_dict("records")]
    except (ValueError, KeyError) as error:
        raise Damaged(f"{run.history} is damaged ({one_line(error, 120)}); move it away") from None


def validation_loss(run: Run) -> float:
    """The last `val_mse`, which is in distribution. NaN for a model that was not trained."""
    rows = history(run)
    return rows[-1]["val_mse"] if rows else math.nan
