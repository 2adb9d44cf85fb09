"""Evaluate a finished run into its tables and figures."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import torch
from matplotlib.figure import Figure

from gevrey_ood.config.plan import Plan
from gevrey_ood.evaluation import tables
from gevrey_ood.evaluation.adaptive import Searches
from gevrey_ood.evaluation.columns import KEYS, TABLES
from gevrey_ood.evaluation.results import Evaluation
from gevrey_ood.evaluation.smoothness import measure_smoothness
from gevrey_ood.models import Predictor
from gevrey_ood.reporting import run_figures, style
from gevrey_ood.reporting.summary import BASELINES, under_shift
from gevrey_ood.reporting.tracking import Tracker
from gevrey_ood.tasks import Shift
from gevrey_ood.tasks.batches import Batches
from gevrey_ood.workflow import rows
from gevrey_ood.workflow.load import load_predictor

log = logging.getLogger(__name__)


def evaluate_run(plan: Plan, shifts: Sequence[Shift], device: torch.device, again: bool) -> None:
    """Needs the run's lock. Without `again`, rows that are already stored are kept."""
    todo = list(shifts) if again else rows.missing_shifts(plan, shifts)
    smoothness = rows.missing_smoothness(plan, shifts)
    if todo or smoothness:
        model = load_predictor(plan.run, plan.task, str(device))
    if todo:
        log.info("Evaluating %s", plan.run.path.name)
        _measure_losses(plan, model, todo)
    if smoothness:
        _measure_smoothness(plan, model, rows.along(plan, shifts))
    if plan.eval.figures:
        _draw(plan, shifts, again=bool(todo))


def _measure_losses(plan: Plan, model: Predictor, shifts: Sequence[Shift]) -> None:
    run, stream = plan.run, Batches(plan.task, model.seed, plan.trainer.batch_size)
    trained_on = stream.last(plan.eval.n, run.meta.get("batches", run.meta["step"]))
    folders = plan.out / ".distances", run.adaptive_shifts
    evaluation = Evaluation(model, plan.task, plan.eval, model.seed, model.origin or {}, *folders)
    results, by_demo = evaluation.run(shifts, trained_on if plan.trains else None)
    run.check_lock()
    if len(by_demo):
        tables.upsert("by_demo", run.table("by_demo"), by_demo)
    tables.upsert("results", run.table("results"), results)  # last: it marks the work as done


def _measure_smoothness(plan: Plan, model: Predictor, shift: Shift) -> None:
    shift = Searches(model, plan.task, model.seed, plan.run.adaptive_shifts).bind(shift)
    table, steps = measure_smoothness(model, plan.task, shift, plan.eval)
    plan.run.check_lock()
    style.save(run_figures.decay_figure(steps), plan.run.path / "coefficient_decay")
    tables.upsert("smoothness", plan.run.table("smoothness"), table)


def _draw(plan: Plan, shifts: Sequence[Shift], again: bool) -> None:
    """Every stored point is drawn, from its latest evaluation."""
    run = plan.run
    stored = tables.read("results", run.table("results"))
    latest = stored.drop_duplicates([k for k in KEYS["results"] if k != "n"], keep="last")
    figures: dict[str, Callable[[], Figure]] = {
        shift.name: partial(run_figures.shift_figure, latest, shift.name, shift.key)
        for shift in shifts
        if shift.name not in BASELINES
    }
    if under_shift(latest)["w1_upper"].notna().any():
        figures["distance"] = partial(run_figures.distance_figure, latest)
    if len(by_demo := rows.stored_rows("by_demo", plan, shifts)):
        figures["demos"] = partial(run_figures.demos_figure, by_demo)
    for name, draw in figures.items():
        if again or not (run.path / f"loss_vs_{name}.pdf").exists():
            style.save(draw(), run.path / f"loss_vs_{name}")


def log_run(tracker: Tracker, plan: Plan, shifts: Sequence[Shift], history: bool) -> None:
    """Show the stored rows in the logger; `history` adds a reused model's training curves."""
    if not tracker.active:
        return
    for row in rows.history(plan.run) if history else ():
        tracker.training(row)
    tracker.results({name: rows.stored_rows(name, plan, shifts) for name in TABLES})
    tracker.figures(sorted(plan.run.path.glob("*.png")))
