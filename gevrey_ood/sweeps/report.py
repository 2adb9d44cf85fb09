"""A sweep's folder, built from its stored runs alone."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from gevrey_ood.console import align
from gevrey_ood.evaluation import tables
from gevrey_ood.evaluation.columns import names as column_names
from gevrey_ood.reporting import page, style
from gevrey_ood.reporting.claims import judge
from gevrey_ood.reporting.loss_figure import loss_figure
from gevrey_ood.reporting.loss_tables import loss_tables, to_latex
from gevrey_ood.reporting.model_figure import model_figure, model_points
from gevrey_ood.reporting.spec import FigureSpec
from gevrey_ood.reporting.summary import BASELINES, over_seeds, select, under_shift
from gevrey_ood.reporting.terminal import UNLEARNT
from gevrey_ood.reporting.tracking import track
from gevrey_ood.runs.files import write_json, write_text
from gevrey_ood.runs.lock import locked
from gevrey_ood.runs.run import FORMAT
from gevrey_ood.sweeps.archive import keep_earlier_report
from gevrey_ood.sweeps.experiment import Sweep
from gevrey_ood.sweeps.states import cautions, state_of
from gevrey_ood.workflow import rows
from gevrey_ood.workflow.job import Job

log = logging.getLogger(__name__)
NAMED_IN_A_FIGURE = 3


def write_report(sweep: Sweep, command: str, errors: Mapping[str, str]) -> list[str]:
    """Returns a line for each job that has no results. `errors` are this launch's, by run."""
    states = {job.plan.id: _state(job, errors) for job in sweep.jobs}
    done = [job for job in sweep.jobs if states[job.plan.id] == "done"]
    missing = [
        f"{job.name}: {state}" for job in sweep.jobs if (state := states[job.plan.id]) != "done"
    ]
    results, smoothness = (_join(name, sweep, done) for name in ("results", "smoothness"))
    traced = _join("trajectory", sweep, [job for job in done if job.plan.trainer.snapshots])
    joined = {"results": results, "smoothness": smoothness, "trajectory": traced}
    claims = judge(sweep.spec.experiment.claims, joined, complete=not missing)
    notes, folder = [note for job in done for note in cautions(job)], sweep.folder
    drawn = [spec.name for spec, _ in _with_rows(sweep, joined)]
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock", sweep.name):
        keep_earlier_report(folder, joined | {"claims": claims}, drawn)
        for name, table in (joined | {"claims": claims}).items():
            if len(table) or name != "trajectory":
                tables.write(folder / f"{name}.csv", table)
        figures = _figures(sweep, joined, states)
        losses = loss_tables(results)
        write_text(folder / "table.tex", to_latex(sweep.name, losses))
        html = page.render(
            sweep.name, command, claims, len(sweep.jobs), missing, notes, figures, losses,
            page.smoothness_table(smoothness),
        )  # fmt: skip
        write_text(folder / "report.html", html)
        _write_manifest(sweep, command, states, list(figures), notes)
    if done and not sweep.spec.report_only:
        _log(sweep, joined | {"claims": claims}, list(figures))
    if unlearnt := [note for note in notes if UNLEARNT in note]:
        log.info(
            "%d of %d models are %s; the report names them", len(unlearnt), len(done), UNLEARNT
        )
    if len(claims):
        print(align([[row.verdict, row.claim] for row in claims.itertuples()], left=2))
    return missing


def _state(job: Job, errors: Mapping[str, str]) -> str:
    if error := errors.get(job.plan.id):
        return f"failed ({error})"
    state = state_of(job)
    return f"failed ({job.plan.run.meta.get('error')})" if state == "failed" else state


def _join(name: str, sweep: Sweep, jobs: list[Job]) -> pd.DataFrame:
    """The sweep's own rows, each once, with `series` and a column for each swept key."""
    lines, parts = sweep.lines, []
    extra = ["series", *(key for key in lines.keys if key not in column_names(name))]
    for job in jobs:
        table = rows.stored_rows(name, job.plan, job.shifts)
        own = {p.shift.id: p for p in lines.points if p.plan.id == job.plan.id}
        shifted = {k: lines.columns(p) for k, p in own.items() if p.shift.name not in BASELINES}
        default = lines.model_columns(job.plan)
        added = [
            shifted.get(k, default) if name != "smoothness" else default for k in table["shift_id"]
        ]
        parts.append(table.join(pd.DataFrame(added, table.index, extra, dtype=object)))
    return pd.concat(
        parts or [tables.frame(name).reindex(columns=[*column_names(name), *extra])],
        ignore_index=True,
    )


def _figures(
    sweep: Sweep, joined: Mapping[str, pd.DataFrame], states: Mapping[str, str]
) -> dict[Path, str]:
    """{PNG file: caption}."""
    figures = {}
    for spec, shown in _with_rows(sweep, joined):
        note = "One mark for each run." if spec.of_models else _seed_note(shown)
        note += _missing_note(sweep, spec, states)
        titled = spec.model_copy(update={"title": f"{spec.title}\n{note}"})
        figure = (
            model_figure(shown, titled)
            if spec.of_models
            else loss_figure(joined["results"], titled)
        )
        figures[style.save(figure, sweep.folder / spec.name)] = f"{spec.title}. {note}"
    return figures


def _with_rows(
    sweep: Sweep, joined: Mapping[str, pd.DataFrame]
) -> Iterator[tuple[FigureSpec, pd.DataFrame]]:
    for spec in sweep.spec.experiment.figures or _default_figures(sweep):
        if spec.of_models:
            shown = model_points(joined["results"], joined["smoothness"], spec)
        else:
            shown = select(under_shift(joined["results"]), spec.where)
        if len(shown):
            yield spec, shown


def _default_figures(sweep: Sweep) -> list[FigureSpec]:
    pairs = {(plan.task.name, shift.name): shift.key for plan, shift in sweep.lines.points}
    return [
        FigureSpec(
            name=f"{task}_{shift}",
            title=f"{task}: loss under the {shift} shift",
            xlabel=key or shift,
            where={"task": task, "shift_type": shift},
        )
        for (task, shift), key in pairs.items()
    ]


def _seed_note(shown: pd.DataFrame) -> str:
    seeds = over_seeds(shown)["seeds"]
    if seeds.max() == 1:
        return "One seed, so no interval."
    count = seeds.max() if seeds.min() == seeds.max() else f"{seeds.min()} to {seeds.max()}"
    return f"Mean of {count} seeds, with a 95% interval."


def _missing_note(sweep: Sweep, spec: FigureSpec, states: Mapping[str, str]) -> str:
    """The jobs that belong in this figure and have no results."""
    names = []
    for job in sweep.jobs:
        kinds = pd.DataFrame(
            {"task": job.plan.task.name, "shift_type": ["none", *(s.name for s in job.shifts)]}
        )
        where = {column: value for column, value in spec.where.items() if column in kinds}
        if (state := states[job.plan.id]) != "done" and len(select(kinds, where)):
            names.append(f"{job.label or job.plan.id} ({state.partition(' (')[0]})")
    more = len(names) - NAMED_IN_A_FIGURE
    names = names[:NAMED_IN_A_FIGURE] + [f"{more} more"] * (more > 0)
    return f"\nMissing: {', '.join(names)}." if names else ""


def _write_manifest(
    sweep: Sweep, command: str, states: Mapping[str, str], figures: list[Path], notes: list[str]
) -> None:
    path, names = sweep.folder / "manifest.json", [figure.stem for figure in figures]
    jobs = [
        {
            "run": job.plan.id,
            "label": job.label,
            "status": states[job.plan.id],
            "points": [shift.id for shift in job.shifts],
        }
        for job in sweep.jobs
    ]
    manifest = {"format": FORMAT, "name": sweep.name, "command": command, "figures": names}
    write_json(path, manifest | {"cautions": notes, "jobs": jobs})


def _log(sweep: Sweep, joined: Mapping[str, pd.DataFrame], figures: list[Path]) -> None:
    plan = sweep.jobs[0].plan
    details = {"name": sweep.name, "group": sweep.name, "job_type": "sweep"}
    with track(plan.logger, plan.out, None, config=sweep.spec.model_dump(), **details) as tracker:
        tracker.results(joined)
        tracker.figures(figures)
