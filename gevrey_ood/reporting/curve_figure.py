"""Draw any column against another, or against a swept key."""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gevrey_ood.errors import UserError
from gevrey_ood.reporting import lines, style
from gevrey_ood.reporting.fits import EXPONENTS, with_fits
from gevrey_ood.reporting.labels import (
    families_of,
    null_as_text,
    shift_names,
    step_names,
    x_label,
    y_label,
)
from gevrey_ood.reporting.loss import SHARES, with_loss
from gevrey_ood.reporting.loss_figure import RING
from gevrey_ood.reporting.own_tables import keys_of, like_losses, values_of
from gevrey_ood.reporting.report_settings import FigureSpec, Look
from gevrey_ood.reporting.sizes import RUN_COLUMNS, without_keys
from gevrey_ood.reporting.summary import distinct_models, over_seeds
from gevrey_ood.reporting.unshifted import through_unshifted
from gevrey_ood.results.columns import TABLES, is_measured
from gevrey_ood.results.rows import BASELINES, select

MOST_NAMED = 14
"""A legend of more lines would crowd out the panels. Their colours then run in order."""
MOST_TICKS = 5
MOST_EXPONENTS = 4
COUNTS = "demos", "train_step"


def curve_points(rows: pd.DataFrame, spec: FigureSpec) -> pd.DataFrame:
    """Return the means over seeds to draw, with `x`, `y`, `panel`, `shift` and `series`."""
    every = rows = with_loss(rows) if spec.table in TABLES else rows
    measured = is_measured(spec.x) if spec.table in TABLES else spec.x in values_of(rows)
    measured |= spec.x in RUN_COLUMNS
    for column in {spec.x, spec.y, spec.panels} - {None, "step", *rows}:
        raise UserError(f"{spec.table}.csv has no column {column}")
    within_a_shift = spec.x in ((*COUNTS, "step") if spec.table in TABLES else keys_of(rows))
    within_a_shift |= spec.x in RUN_COLUMNS
    rows = _chosen(rows if spec.table in TABLES else like_losses(rows), spec)
    if rows.empty:
        return rows
    along = _x_moves_the_shift(rows, spec) & (not within_a_shift)
    shifts = families_of(rows).where(along, rows["shift_id"]).replace(shift_names(rows))
    rows = rows.assign(x=rows[spec.x].map(null_as_text), shift=shifts).dropna(subset="x")
    by = spec.panels or ("step" if along.any() else "shift_id")
    fixed = [key for key, value in spec.where.items() if not isinstance(value, list)]
    series = [without_keys(s, spec.x, by, *fixed) for s in rows.get("series", [""] * len(rows))]
    rows = rows.assign(panel=_headings(rows, by, spec), series=series)
    one_a_panel = rows.groupby("panel")["shift"].nunique().max() < 2
    if (by in ("shift_id", "shift_type") and one_a_panel) or rows["shift"].nunique() < 2:
        rows["shift"] = ""
    kept = ["panel", "shift", "train_demos", "train_step", "" if measured else "x"]
    points = over_seeds(rows, spec.y, [name for name in kept if name in rows])
    points = points.dropna(subset="y").assign(measured=measured)
    if spec.fit:
        return with_fits(points, distinct_models(rows), spec.x, spec.y)
    if (spec.table, spec.x) == ("results", "shift_value") and len(points):
        unshifted = select(every, {"shift_type": "none", "run": list(rows["run"].unique())})
        return through_unshifted(points, over_seeds(unshifted, spec.y))
    return points


def _chosen(rows: pd.DataFrame, spec: FigureSpec) -> pd.DataFrame:
    """Return the rows to draw: by default the last step in one mode, on fresh prompts."""
    rows = select(rows, spec.where)
    if not {"shift_type", "shift_id"} & spec.where.keys():
        rows = rows[rows["shift_type"] != "train"]
        if spec.y in RUN_COLUMNS and spec.table == "results":  # it is the same under every shift
            rows = rows[rows["shift_type"] == "none"]
    if "modes" in spec.model_fields_set:
        rows = select(rows, {"mode": spec.modes})
    elif spec.table in TABLES and set(rows["mode"]) >= set(spec.modes):
        rows = select(rows, {"mode": spec.modes[-1]})
    if spec.steps:
        rows = select(rows, {"step": spec.steps})
    elif _shows_the_last_step(spec):
        rows = select(rows, {"step": "last"})
    others = [] if spec.y in RUN_COLUMNS else spec.references_in(rows["predictor"])
    rows = select(rows, {"predictor": ["model", *others]})
    first = rows["shift_type"].isin(BASELINES)
    order = [~first, pd.factorize(rows["shift_type"])[0], rows["shift_value"].fillna(0)]
    return rows.iloc[np.lexsort(order[::-1])].reset_index(drop=True)


def _shows_the_last_step(spec: FigureSpec) -> bool:
    named = spec.where.get("step", "last") != "last" or "step" in (spec.x, spec.panels)
    return not (spec.steps or named)


def _x_moves_the_shift(rows: pd.DataFrame, spec: FigureSpec) -> pd.Series:
    """Return for each row whether the points of its line are under different shifts."""
    x = rows[spec.x].astype(object)
    if (x.groupby(rows["run"]).nunique(dropna=False) > 1).any():
        return pd.Series(True, rows.index)
    is_value = pd.to_numeric(x, errors="coerce") == rows["shift_value"]
    return is_value.groupby(rows["shift_type"]).transform("all") & (spec.x == "alpha")


def _headings(rows: pd.DataFrame, by: str, spec: FigureSpec) -> pd.Series:
    parts = [rows["task"]] if rows["task"].nunique() > 1 and "task" not in (by, spec.x) else []
    if by == "shift_id" or (by == "step" and rows["shift"].nunique() == 1):
        parts.append(rows["shift"])
    elif by != "step":
        values = rows[by].astype(object).map(null_as_text).map(str)
        parts.append(values.replace(shift_names(rows)) if by == "shift_type" else f"{by}=" + values)
    has_a_step = spec.x != "step" and spec.y not in RUN_COLUMNS
    if has_a_step and (rows["step"].max() > 1 or (not parts and spec.table in TABLES)):
        parts.append(step_names(rows, _shows_the_last_step(spec)))
    return pd.Series([", ".join(texts) for texts in zip(*parts, strict=True)] or "", rows.index)


def curve_figure(
    points: pd.DataFrame, spec: FigureSpec, look: Look, warning: str = ""
) -> style.Drawing:
    """Draw the rows of `curve_points`, with a line for each model, shift and reference."""
    points, names = _placed(with_line_names(points))
    modes = points["mode"].str.replace("_", "-")
    several = modes.nunique() > 1 or spec.y in RUN_COLUMNS
    is_model, references = points["predictor"] == "model", spec.references_in(points["predictor"])
    looks = _looks(list(points.loc[is_model, "line"].unique()), bool(references))
    mode = "" if several or int(points["step"].max()) == 1 else modes.iloc[0]
    y_text = spec.ylabel or f"{mode}\n{y_label(points, spec)}".strip()
    labels = style.Labels(spec.title, x_label(points, spec), y_text, warning)
    headings, sharey = list(points["panel"].unique()), spec.panels == "step"
    spec = spec.model_copy(update={"yscale": lines.y_scale(points, spec)})
    with style.panels(headings, labels, look, spec.yscale, sharey) as (figure, axes):
        for heading, panel in axes.items():
            here = points[points["panel"] == heading].sort_values("x", kind="stable")
            panel.set_xscale("linear" if names else spec.xscale)
            model = here[here["predictor"] == "model"]
            for name in (name for name in looks if (model["line"] == name).any()):
                lines.draw_line(panel, model[model["line"] == name], "y", name, **looks[name])
            if "chosen" in model:
                panel.plot(*model.loc[model["chosen"], ["x", "y"]].to_numpy().T, **RING)
            lines.draw_references(panel, here, references, here["apart"])
            _mark_x(panel, here, names, spec)
            if not sharey:
                _fit_y([panel], model, spec)
            if spec.fit:
                _draw_fits(panel, model, looks)
        if sharey:
            _fit_y(list(axes.values()), points[is_model], spec)
    return figure


def with_line_names(points: pd.DataFrame) -> pd.DataFrame:
    """Add each point's `line`, and in `apart` the shift and the mode if those differ."""
    modes = points["mode"].str.replace("_", "-")
    kinds = zip(points["shift"], modes if modes.nunique() > 1 else [""] * len(modes), strict=True)
    apart = [", ".join(filter(None, kind)) for kind in kinds]
    named = [", ".join(filter(None, pair)) for pair in zip(points["series"], apart, strict=True)]
    return points.assign(apart=apart, line=[name or "model" for name in named])


def _draw_fits(panel: Axes, model: pd.DataFrame, looks: dict[str, dict[str, Any]]) -> None:
    """Draw each power law through its line's points, and write its exponent if there is room."""
    fitted = model.dropna(subset="exponent").groupby("line", sort=False)
    for place, (name, own) in enumerate(fitted):
        (exponent, low, _), colour = own[EXPONENTS].iloc[0], looks[str(name)]["color"]
        x, logs = np.geomspace(own["x"].min(), own["x"].max()), np.log(own[["x", "y"]]).mean()
        y = np.exp(logs["y"] + exponent * (np.log(x) - logs["x"]))
        panel.plot(x, y, color=colour, ls="--", lw=0.7)
        if len(fitted) <= MOST_EXPONENTS:
            where: Any = {"xycoords": "axes fraction", "textcoords": "offset points"}
            text = f"{exponent:.2f} ± {exponent - low:.2f}".removesuffix(" ± nan").replace("-", "−")
            panel.annotate(text, (0, 0), (2, 2 + 7 * place), color=colour, **where)
            bottom, top = panel.get_ylim()  # make room for it below the lines
            panel.set_ylim(bottom * (bottom / top) ** 0.1 if bottom > 0 else bottom, top)
    if len(fitted):
        panel.plot([], [], color="black", ls="--", lw=0.7, label="power law, with its exponent")


def _placed(points: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Give each x a number. Unless all are numbers they count as names, which are returned too."""
    values = list(points["x"].unique())
    numbers = [v for v in values if not isinstance(v, str | bool | np.bool_)]
    if len(numbers) == len(values):
        return points.assign(x=points["x"].astype(float)), []
    names = list(map(str, sorted(numbers) + [v for v in values if v not in numbers]))
    named = points["x"].map(str)
    return points.assign(x=named.map(names.index).astype(float), x_name=named), names


def _looks(names: list[str], beside_references: bool) -> dict[str, dict[str, Any]]:
    count = len(names)
    colours: Any = style.COLOURS
    if count > (2 if beside_references else 4):  # these darken in order, in grey too
        colours = ["black", *colormaps["viridis"](np.linspace(0.15, 0.92, count - 1))]
    named = np.linspace(0, count - 1, min(count, MOST_NAMED)).round()
    each = zip(names, colours, itertools.cycle(style.MARKERS), strict=False)
    return {
        name: {"color": colour, "marker": marker} | ({} if i in named else {"label": None})
        for i, (name, colour, marker) in enumerate(each)
    }


def _mark_x(panel: Axes, points: pd.DataFrame, names: list[str], spec: FigureSpec) -> None:
    values = np.sort(points["x"].unique())
    if names:
        lines.name_places(panel, names)
    elif spec.x in COUNTS and spec.xscale == "linear":
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    elif not points["measured"].any() and len(values) <= MOST_TICKS and _spaced(values, spec):
        panel.set_xticks(values, list(map(style.short, values)))
    if spec.x == "demos" and "train_demos" in points:
        for count in points["train_demos"].dropna().unique():
            panel.axvline(count, color="black", lw=0.6, label=f"trained on up to {count}")


def _spaced(values: Any, spec: FigureSpec) -> bool:
    """Return whether a label at each value would leave room for the next."""
    places = np.log(values[values > 0]) if spec.xscale == "log" else values
    return len(places) == 1 or (len(places) > 1 and np.diff(places).min() > np.ptp(places) / 6)


def _fit_y(panels: list[Axes], model: pd.DataFrame, spec: FigureSpec) -> None:
    """Fit the y axis to the model's lines, so that a reference that explodes runs off the top."""
    if spec.yscale == "log":
        lines.fit_to_lines(panels)
    elif spec.y in SHARES:
        panels[0].set_ylim(-0.03, 1.03)
    elif model["y"].min() >= 0 and math.isfinite(top := model["y"].max()) and top > 0:
        top = min(panels[0].get_ylim()[1], 1.3 * max(top, spec.y == "nmse"))
        panels[0].set_ylim(-0.03 * top, top)
