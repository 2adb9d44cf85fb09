"""A multirun, which is one job for each combination, and a sweep, which is one for each model."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gevrey_ood.config.compose import Composer
from gevrey_ood.config.plan import Plan
from gevrey_ood.console import align
from gevrey_ood.errors import UserError
from gevrey_ood.runs.files import require_writable
from gevrey_ood.sweeps.experiment import Sweep, plan_sweep
from gevrey_ood.sweeps.grid import Grid
from gevrey_ood.sweeps.launcher import Launcher
from gevrey_ood.workflow.checks import check, warn
from gevrey_ood.workflow.job import Invocation, Job

log = logging.getLogger(__name__)


def run_grid(grid: Grid, plans: list[Plan]) -> None:
    common = set.intersection(*(set(plan.config.overrides) for plan in plans))
    labels = (" ".join(o for o in plan.config.overrides if o not in common) for plan in plans)
    jobs = [Job(plan, plan.shifts, label) for plan, label in zip(plans, labels, strict=True)]
    check(jobs)
    warn(jobs, plans)
    invocation = Invocation()
    errors = Launcher(grid, jobs).run(replace(invocation, group=f"multirun-{invocation.id[:6]}"))
    _raise_if_failed([f"{jobs[index].name}: {error}" for index, error in errors.items()], len(jobs))


def run_sweep(grid: Grid, composer: Composer, overrides: Sequence[str], command: str) -> None:
    """Run what is missing, and write the report. `command` is what the report says made it."""
    sweep = plan_sweep(composer, overrides)
    spec, jobs = sweep.spec, sweep.jobs
    if not (spec.dry_run or spec.report_only):
        check(jobs)
    warn(jobs, sweep.plans)
    states = _states(sweep)
    if spec.dry_run:
        return
    require_writable("out", sweep.folder)
    if spec.report_only and "done" not in states:
        out = sweep.folder.parent
        raise UserError(f"no job of {sweep.name} is done in {out}; run it without report_only")
    todo = [job for job, now in zip(jobs, states, strict=True) if now != "done" or job.plan.retrain]
    errors = {}
    if todo and not spec.report_only:
        errors = Launcher(grid, todo).run(Invocation(group=sweep.name, quiet=True))
    from gevrey_ood.sweeps.report import write_report

    missing = write_report(sweep, command, {todo[i].plan.id: e for i, e in errors.items()})
    log.info("Report: %s", sweep.folder / "report.html")
    _raise_if_failed(missing, len(jobs))


def _states(sweep: Sweep) -> list[str]:
    """Each job's state, which is also shown."""
    from gevrey_ood.workflow.rows import state

    states = [state(job.plan, job.shifts) for job in sweep.jobs]
    if sweep.spec.dry_run:
        lines = [
            [job.plan.id, now, f"{len(job.shifts)} point(s)", job.label]
            for job, now in zip(sweep.jobs, states, strict=True)
        ]
        print(align(lines, left=4))
    counts = ", ".join(f"{count} {name}" for name, count in Counter(states).items())
    log.info("Sweep %s: %d job(s): %s", sweep.name, len(states), counts)
    return states


def _raise_if_failed(lines: list[str], total: int) -> None:
    if lines:
        raise UserError("\n  ".join([f"{len(lines)} of {total} jobs have no results:", *lines]))
