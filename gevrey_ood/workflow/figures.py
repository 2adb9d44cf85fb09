"""A run's figures of loss, drawn from its stored rows."""

from collections.abc import Sequence

from gevrey_ood.config.plan import Plan
from gevrey_ood.evaluation import tables
from gevrey_ood.evaluation.columns import KEYS
from gevrey_ood.reporting.summary import BASELINES, under_shift
from gevrey_ood.runs.run import Run
from gevrey_ood.tasks import Shift
from gevrey_ood.workflow import rows


def mark_outdated(run: Run) -> None:
    """Call this before rows are added, so that a kill cannot leave figures that lack them."""
    if any(run.path.glob("loss_vs_*")):
        run.outdated_figures.touch()


def undrawn(plan: Plan, shifts: Sequence[Shift]) -> list[str]:
    """The names, after `loss_vs_`, of the figures that are wanted and missing or outdated."""
    if not plan.eval.figures:
        return []
    run, stored = plan.run, tables.read("results", plan.run.table("results"))
    names = [shift.name for shift in shifts if shift.name not in BASELINES]
    names += ["distance"] * bool(under_shift(stored)["w1_upper"].notna().any())
    names += ["demos"] * bool(len(rows.stored_rows("by_demo", plan, shifts)))
    return [
        name
        for name in dict.fromkeys(names)
        if run.outdated_figures.exists()
        or not all((run.path / f"loss_vs_{name}.{kind}").exists() for kind in ("png", "pdf"))
    ]


def draw(plan: Plan, shifts: Sequence[Shift]) -> None:
    """Needs the run's lock. Every stored point is drawn, from its latest evaluation."""
    if not (names := undrawn(plan, shifts)):
        return
    from gevrey_ood.reporting import run_figures, style

    run, keys = plan.run, {shift.name: shift.key for shift in shifts}
    stored = tables.read("results", run.table("results"))
    latest = stored.drop_duplicates([k for k in KEYS["results"] if k != "n"], keep="last")
    for name in names:
        if name in keys:
            figure = run_figures.shift_figure(latest, name, keys[name])
        elif name == "distance":
            figure = run_figures.distance_figure(latest)
        else:
            figure = run_figures.demos_figure(rows.stored_rows("by_demo", plan, shifts))
        style.save(figure, run.path / f"loss_vs_{name}")
    run.outdated_figures.unlink(missing_ok=True)
