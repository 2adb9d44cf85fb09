"""A run's figures of loss, drawn from its stored rows."""

from collections.abc import Sequence

import pandas as pd

from gevrey_ood.config.plan import Plan
from gevrey_ood.evaluation import tables
from gevrey_ood.evaluation.columns import KEYS
from gevrey_ood.reporting.summary import BASELINES, under_shift
from gevrey_ood.runs.run import Run
from gevrey_ood.tasks import Shift
from gevrey_ood.workflow import rows


def mark_outdated(run: Run) -> None:
    """Call this before rows are added, so that a kill cannot leave figures that lack them."""
    if any(run.path.glob("loss_vs_*")) or any(run.path.glob("trajectory.p*")):
        run.outdated_figures.touch()


def undrawn(plan: Plan, shifts: Sequence[Shift]) -> list[str]:
    """The names of the figures that are wanted, and missing or outdated."""
    if not plan.eval.figures:
        return []
    run, stored = plan.run, tables.read("results", plan.run.table("results"))
    names = [f"loss_vs_{shift.name}" for shift in shifts if shift.name not in BASELINES]
    names += ["loss_vs_distance"] * bool(under_shift(stored)["w1_upper"].notna().any())
    names += ["loss_vs_demos"] * bool(len(rows.stored_rows("by_demo", plan, shifts)))
    names += ["trajectory"] * bool(len(tables.read("trajectory", run.table("trajectory"))))
    return [
        name
        for name in dict.fromkeys(names)
        if run.outdated_figures.exists()
        or not all((run.path / f"{name}.{kind}").exists() for kind in ("png", "pdf"))
    ]


def draw(plan: Plan, shifts: Sequence[Shift]) -> None:
    """Needs the run's lock. Every stored point is drawn, from its latest evaluation."""
    if not (names := undrawn(plan, shifts)):
        return
    from gevrey_ood.reporting import run_figures, style

    run, of_shifts = plan.run, {f"loss_vs_{shift.name}": shift for shift in shifts}
    results = _latest("results", run)
    for name in names:
        if name in of_shifts:
            figure = run_figures.shift_figure(results, of_shifts[name].name, of_shifts[name].key)
        elif name == "loss_vs_distance":
            figure = run_figures.distance_figure(results)
        elif name == "loss_vs_demos":
            figure = run_figures.demos_figure(rows.stored_rows("by_demo", plan, shifts))
        else:
            figure = run_figures.trajectory_figure(_latest(name, run), run.snapshots_differ)
        style.save(figure, run.path / name)
    run.outdated_figures.unlink(missing_ok=True)


def _latest(name: str, run: Run) -> pd.DataFrame:
    stored = tables.read(name, run.table(name))
    return stored.drop_duplicates([key for key in KEYS[name] if key != "n"], keep="last")
