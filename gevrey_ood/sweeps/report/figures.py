"""A sweep's figures: those that its experiment names, or else the loss against what it swept."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from gevrey_ood.errors import UserError
from gevrey_ood.reporting import style
from gevrey_ood.reporting.cause_figures import beside_w1
from gevrey_ood.reporting.curve_figure import curve_figure, curve_points, with_line_names
from gevrey_ood.reporting.fits import EXPONENTS
from gevrey_ood.reporting.heatmap import heatmap_figure
from gevrey_ood.reporting.loss_figure import loss_figure, shifted_rows
from gevrey_ood.reporting.model_figure import model_figure, model_points
from gevrey_ood.reporting.own_tables import default_figures, keys_of, labels
from gevrey_ood.reporting.report_settings import FigureSpec
from gevrey_ood.reporting.sizes import joined_along
from gevrey_ood.reporting.summary import hull_points, over_seeds
from gevrey_ood.results.columns import TABLES
from gevrey_ood.results.rows import absent_values, select, some_shifts
from gevrey_ood.sweeps.experiment import Sweep
from gevrey_ood.sweeps.report.heatmaps import cells_of
from gevrey_ood.sweeps.states import State
from gevrey_ood.tasks.keys import SEEDS

NAMED_IN_A_FIGURE = 3
WIDE_RANGE = 8
"""Swept values that span this factor get a log axis."""


class Shown(NamedTuple):
    spec: FigureSpec
    points: pd.DataFrame


def with_points(
    sweep: Sweep, joined: Mapping[str, pd.DataFrame], states: list[State]
) -> tuple[list[Shown], list[str]]:
    """Return the figures that have points, and a note for each named one that lacks some."""
    named, found, notes = sweep.spec.experiment.figures, [], []
    defaults = [*_of_shifts(sweep), *_of_keys(sweep, joined["results"]), *_of_tables(sweep, joined)]
    for spec in named or ([] if sweep.card_version else defaults):
        try:
            if spec.kind == "heatmap":
                points = cells_of(sweep, spec, joined[spec.table], states)
            else:
                points = _points(spec, joined)
            if len(points):
                found.append(Shown(spec, points))
            if "no_fit" in points:
                notes += [
                    f"figure {spec.name}: {why}" for why in points["no_fit"].dropna().unique()
                ]
            if named and (absent := absent_values(joined[spec.table], spec.where)):
                raise UserError(f"no rows have {', '.join(absent)}")
            if named and points.empty:
                wanted = (
                    f"{spec.x}, {spec.y} and {spec.color}"
                    if spec.kind == "heatmap"
                    else f"both {spec.x} and {spec.y}"
                )
                raise UserError(f"no row has {wanted}")
        except UserError as error:
            notes.append(f"figure {spec.name}: {error}")
    return found, notes


def _points(spec: FigureSpec, joined: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    rows = _named(joined_along(joined[spec.table], spec.x), spec)
    if spec.of_models:
        return model_points(rows, joined["smoothness"], spec)
    if spec.beside_w1:
        return hull_points(rows, spec.where)
    if spec.with_bounds:
        return over_seeds(shifted_rows(rows, spec))
    return curve_points(rows, spec)


def of_selection(candidates: pd.DataFrame, keys: list[str]) -> list[Shown]:
    """Return the figure of every candidate's validation loss against the first selected key."""
    if candidates.empty or (rows := candidates.dropna(subset="val_loss")).empty:
        return []
    numbers = pd.to_numeric(rows[keys[0]], errors="coerce")
    title = "Every candidate. A ring marks the chosen one, and a star one that diverged."
    axes = {"x": keys[0], "xscale": "log" if (numbers > 0).all() else "linear", "y": "val_loss"}
    axes["ylabel"] = "validation loss"
    spec = FigureSpec.parse({"name": "selection", "title": title} | axes)
    names = (rows["series"] + " " + labels(rows, keys[1:])).str.strip()
    points = rows.assign(x=rows[keys[0]].fillna("null"), y=rows["val_loss"], series=names)
    plain = {"shift": "", "mode": "", "step": 1, "predictor": "model", "measured": False}
    return [Shown(spec, points.assign(panel=rows["task"], **plain))]


def fits_table(figures: list[Shown]) -> pd.DataFrame:
    """Return a row for each fitted line."""
    columns, rows = ["figure", "panel", "line", *EXPONENTS], []
    for spec, points in (shown for shown in figures if shown.spec.fit):
        fitted = with_line_names(points).dropna(subset="exponent").assign(figure=spec.name)
        rows += fitted[columns].drop_duplicates().to_dict("records")
    return pd.DataFrame(rows, columns=columns)


def _of_tables(sweep: Sweep, joined: Mapping[str, pd.DataFrame]) -> Iterator[FigureSpec]:
    """Yield the figures of the `measure` group's tables."""
    for name, own in {m.name: m for plan in sweep.plans for m in plan.measurements}.items():
        for given in default_figures(name, joined[name]) if own.figures is None else own.figures:
            yield FigureSpec.parse({"table": name} | given)


def _named(rows: pd.DataFrame, spec: FigureSpec) -> pd.DataFrame:
    """Name the lines by the column `spec.lines`, unless two would then share a name."""
    # A key of a measurement's own table names lines already.
    is_a_key = spec.table not in TABLES and spec.lines in keys_of(rows)
    if spec.lines is None or rows.empty or is_a_key:
        return rows
    if spec.lines not in rows:
        raise UserError(f"{spec.table}.csv has no column {spec.lines}")
    names = rows[spec.lines].astype(object).map(str)
    names = names.mask(names.isin(["True", "False"]), f"{spec.lines}=" + names)
    drawn = rows["series"].where(rows.index.isin(select(rows, spec.where).index))
    shared = drawn.groupby([names, rows["task"], rows["shift_type"]]).transform("nunique") > 1
    return rows.assign(series=names.mask(shared, rows["series"]))


def draw(
    sweep: Sweep, figures: list[Shown], results: pd.DataFrame, states: list[State]
) -> dict[Path, str]:
    """Save the figures, and return the caption of each PNG file."""
    drawn, look = {}, sweep.jobs[0].plan.figure
    for spec, points in figures:
        note = _seed_note(spec, points)
        warning = _missing_note(spec, states)
        titled = spec.model_copy(update={"title": f"{spec.title}\n{note}".strip()})
        if spec.kind == "heatmap":
            figure = heatmap_figure(points, titled, look, warning)
        elif spec.with_bounds:
            figure = loss_figure(_named(results, spec), titled, look, warning)
        else:
            kind = model_figure if spec.of_models else beside_w1 if spec.beside_w1 else curve_figure
            figure = kind(points, titled, look, warning)
        caption = f"{(spec.title or spec.name).removesuffix('.')}. {note} {warning}".strip()
        drawn[style.save(figure, sweep.folder / spec.name)] = caption
    return drawn


def _of_shifts(sweep: Sweep) -> Iterator[FigureSpec]:
    pairs = {(plan.task.name, shift.name): shift.key for plan, shift in sweep.lines.points}
    for (task, shift), key in pairs.items():
        yield FigureSpec(
            name=f"{task}_{shift}",
            title=f"{task}: loss under the {shift} shift",
            xlabel=key or shift,
            where={"task": task, "shift_type": shift},
        )


def _of_keys(sweep: Sweep, results: pd.DataFrame) -> Iterator[FigureSpec]:
    """Yield a figure against each swept key of the models, with no shift and under a few."""
    left_out = {*SEEDS, *sweep.lines.selected, *(plan.shift_key for plan in sweep.plans)}
    keys = [k for k in sweep.lines.keys if k not in left_out and k.split(".")[0] != "shift"]
    for task, rows in results.groupby("task", sort=False):
        for key in keys:
            if len(values := set(map(str, rows[key]))) < 2:
                continue
            numbers = pd.to_numeric(pd.Series(list(values)), errors="coerce")
            wide = 0 < WIDE_RANGE * numbers.min() <= numbers.max()
            yield FigureSpec(
                name=f"{task}_vs_{re.sub(r'[^A-Za-z0-9]', '_', key)}",
                title=f"{task}: loss against {key}",
                x=key,
                xscale="log" if wide else "linear",
                where={"task": task, "shift_id": some_shifts(rows, 3)},
            )


def _seed_note(spec: FigureSpec, points: pd.DataFrame) -> str:
    if spec.kind == "heatmap":
        most = int(points["seeds"].max())
        return f"Mean of up to {most} seeds." if most > 1 else "One seed."
    if spec.of_models or spec.beside_w1:
        return f"One mark for each run{' and shift' if spec.beside_w1 else ''}."
    if (seeds := points["seeds"]).max() == 1:
        return "One seed, so no interval."
    count = seeds.max() if seeds.min() == seeds.max() else f"{seeds.min()} to {seeds.max()}"
    return f"Mean of {count} seeds{', with a 95% interval' if 'low' in points else ''}."


def _missing_note(spec: FigureSpec, states: list[State]) -> str:
    """Name the jobs that belong in this figure and have no results."""
    names = []
    for job, state, evaluation in states:
        kinds = pd.DataFrame(
            {"task": job.plan.task.name, "shift_type": ["none", *(s.name for s in job.shifts)]}
        )
        where = {column: value for column, value in spec.where.items() if column in kinds}
        lacking = evaluation.lacking().values() if evaluation and state != "done" else ()
        lacks = not evaluation or any(spec.table == own.name for own, _ in lacking)
        if lacks and len(select(kinds, where)):
            names.append(f"{job.label or job.plan.id} ({state.partition(' (')[0]})")
    if (more := len(names) - NAMED_IN_A_FIGURE) > 0:
        names[NAMED_IN_A_FIGURE:] = [f"{more} more"]
    return f"Missing: {', '.join(names)}." if names else ""
