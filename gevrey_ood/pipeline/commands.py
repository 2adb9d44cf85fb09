"""What each command does."""

import logging
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gevrey_ood.console import align
from gevrey_ood.errors import UserError
from gevrey_ood.pipeline import overrides as grammar
from gevrey_ood.pipeline.compose import Composer
from gevrey_ood.pipeline.experiment import Sweep, plan_sweep
from gevrey_ood.pipeline.export import export as export_chains
from gevrey_ood.pipeline.job import Job, Launch, check, warn
from gevrey_ood.pipeline.launch import Launcher
from gevrey_ood.pipeline.listing import list_runs
from gevrey_ood.pipeline.plan import Plan
from gevrey_ood.pipeline.stored import stored_plan
from gevrey_ood.runs.files import require_writable
from gevrey_ood.training.ranks import started_as

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    composer: Composer
    typed: Sequence[str]
    """The overrides as the user typed them."""
    multirun: bool

    @property
    def overrides(self) -> list[str]:
        return grammar.split_launcher(grammar.quote_paths(self.typed, self.multirun))[0]

    def launcher(self, default: str) -> Launcher:
        return Launcher(self.composer, grammar.split_launcher(self.typed)[1], default)

    def combinations(self) -> list[list[str]]:
        if self.multirun:
            return self.composer.expand(self.overrides)
        if launcher := grammar.split_launcher(self.typed)[1]:
            raise UserError(f"{launcher[0]}: a launcher needs -m")
        return [self.overrides]


def train(request: Request) -> None:
    compose = request.composer.compose
    _run(request, [Plan.of(compose("train", each)) for each in request.combinations()])


def evaluate(request: Request) -> None:
    folders = request.composer.folders
    _run(request, [stored_plan(folders, each) for each in request.combinations()])


def _run(request: Request, plans: list[Plan]) -> None:
    common = set.intersection(*(set(plan.config.overrides) for plan in plans))
    labels = (" ".join(o for o in plan.config.overrides if o not in common) for plan in plans)
    jobs = [Job(plan, plan.shifts, label) for plan, label in zip(plans, labels, strict=True)]
    launcher = request.launcher("basic") if request.multirun else None
    check(jobs)
    warn(jobs, plans)
    if launcher is None:
        from gevrey_ood.pipeline.execute import execute

        execute(jobs[0], Launch(), started_as())
        return
    launch = Launch()
    errors = launcher.run(jobs, replace(launch, group=f"multirun-{launch.id[:6]}"))
    _raise_if_failed([f"{jobs[index].name}: {error}" for index, error in errors.items()], len(jobs))


def _raise_if_failed(lines: list[str], total: int) -> None:
    if lines:
        raise UserError("\n  ".join([f"{len(lines)} of {total} jobs have no results:", *lines]))


def sweep(request: Request) -> None:
    launcher = request.launcher("joblib")
    planned = plan_sweep(request.composer, request.overrides)
    spec, jobs = planned.spec, planned.jobs
    if not (spec.dry_run or spec.report_only):
        check(jobs)
    warn(jobs, planned.plans)
    states = _states(planned)
    if spec.dry_run:
        return
    require_writable("out", planned.folder)
    if spec.report_only and "done" not in states:
        raise UserError(
            f"no job of {planned.name} is done in {spec.out}; run it without report_only"
        )
    todo = [
        job
        for job, state in zip(jobs, states, strict=True)
        if state != "done" or job.plan.top.retrain
    ]
    errors = {}
    if todo and not spec.report_only:
        errors = launcher.run(todo, Launch(group=planned.name, quiet=True))
    from gevrey_ood.pipeline.report import write_report

    folders = [word for folder in request.composer.folders for word in ("--config-dir", folder)]
    command = shlex.join(["gevrey-ood", "sweep", *folders, *request.typed])
    missing = write_report(planned, command, {todo[i].plan.id: e for i, e in errors.items()})
    log.info("Report: %s", planned.folder / "report.html")
    _raise_if_failed(missing, len(jobs))


def _states(planned: Sweep) -> list[str]:
    """Each job's state, which is also shown."""
    from gevrey_ood.pipeline.rows import state

    states = [state(job.plan, job.shifts) for job in planned.jobs]
    if planned.spec.dry_run:
        lines = [
            [job.plan.id, now, f"{len(job.shifts)} point(s)", job.label]
            for job, now in zip(planned.jobs, states, strict=True)
        ]
        print(align(lines, left=4))
    counts = ", ".join(f"{count} {name}" for name, count in Counter(states).items())
    log.info("Sweep %s: %d job(s): %s", planned.name, len(states), counts)
    return states


def list_stored(request: Request) -> None:
    if other := [o for o in request.typed if grammar.key_of(o) != "out"]:
        raise UserError(f"{other[0]}: unknown key; allowed: out")
    out = request.composer.compose("sweep", request.overrides).values["out"]
    print(list_runs(Path(str(out)).expanduser()))


def export(request: Request) -> None:
    for overrides in request.combinations():
        export_chains(request.composer, overrides)
