"""Draw the model's loss against a shift, with the bounds and the best baseline."""

import itertools
import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gevrey_ood.reporting import lines, style
from gevrey_ood.reporting.labels import shift_names, x_label, y_label
from gevrey_ood.reporting.lines import draw_line, draw_lines
from gevrey_ood.reporting.loss import best_baseline, with_loss
from gevrey_ood.reporting.report_settings import BESIDE_THE_MODEL, FigureSpec, Look
from gevrey_ood.reporting.summary import of_the_model, over_seeds
from gevrey_ood.reporting.unshifted import with_unshifted
from gevrey_ood.results.columns import of_kind
from gevrey_ood.results.rows import BASELINES, final_answers_alone, select, under_shift

MODES = {"teacher_forced": (style.BLUE, "o"), "autoregressive": (style.RED, "s")}
BOUNDS = [("#004D40", "^"), ("#882255", "v"), ("#332288", "<")]
LAST = 10**6
MOST_ENTRIES = 7
LEVELS = {"none": ":", "train": "-."}
RING: dict[str, Any] = {"color": "black", "ls": "none", "marker": "o", "ms": 5.5, "mfc": "none"}


def shifted_rows(rows: pd.DataFrame, spec: FigureSpec) -> pd.DataFrame:
    """Return the shifted rows to draw. A figure of `mse` has none on symbols."""
    metric = {} if spec.y == "loss" else {"loss_name": spec.y}
    return select(under_shift(with_loss(rows)), spec.where | metric)


def loss_figure(
    rows: pd.DataFrame, spec: FigureSpec, look: Look, warning: str = ""
) -> style.Drawing:
    """Draw a panel for each step. Several seeds give their mean with a 95% interval."""
    rows = _with_one_baseline(rows, spec) if spec.references is True else with_loss(rows)
    shifted = shifted_rows(rows, spec)
    unshifted = rows[rows["shift_type"].isin(BASELINES) & rows["run"].isin(shifted["run"])]
    final = "step" not in spec.where and not spec.steps and final_answers_alone(shifted)
    if final or spec.where.get("step") == "last":  # they share a panel, whatever their number
        shifted, unshifted = (
            select(r, {"step": "last"}).assign(step=LAST) for r in (shifted, unshifted)
        )
    if shifted.empty:
        raise ValueError("rows holds no shifted evaluation to draw")
    levels = over_seeds(unshifted)
    points = with_unshifted(over_seeds(shifted), levels, spec)
    names = list(points["x_name"].unique()) if "x_name" in points else []
    if points["is_unshifted"].any():  # the lines show that loss themselves
        levels = levels[~levels["variant"].isin(points["variant"][points["is_unshifted"]])]
    references = spec.references_in(points["predictor"])
    has_adapters = any(name.startswith(BESIDE_THE_MODEL) for name in references)
    if has_adapters or points["step"].max() == 1:  # adapters are compared in one mode
        spec = spec.model_copy(update={"modes": spec.modes[-1:]})
    steps = spec.steps or sorted(points["step"].unique())
    mode = f"{spec.modes[0].replace('_', '-')}\n" if len(spec.modes) == 1 < int(max(steps)) else ""
    y_text = spec.ylabel or mode + y_label(points, spec)
    labels = style.Labels(spec.title, "" if names else x_label(shifted, spec), y_text, warning)
    # Chosen for the whole figure, since a panel may lack a line.
    series = sorted(points["series"].unique(), key=_by_number)
    looks = dict(zip(series, style.looks(), strict=False))
    with style.panels(steps, labels, look, lines.y_scale(points, spec)) as (figure, axes):
        for step, panel in axes.items():
            here = points[points["step"] == step].sort_values("x")
            panel.set_title("last step" if step == LAST else panel.get_title())
            panel.set_xscale("linear" if names else spec.xscale)
            _draw(panel, here, select(levels, {"step": step, "predictor": "model"}), looks, spec)
            _draw_references(panel, here, references, looks, spec)
            free = select(here, {"predictor": "model", "mode": "autoregressive"})
            _draw_paper_curve(panel, free, spec)
            if len(looks) == 1:
                _draw_bounds(panel, free, spec, has_adapters)
            if names:
                lines.name_places(panel, names)
            elif spec.x != "w1_upper":
                _mark_no_shift(panel, here)
        lines.fit_to_lines(list(axes.values()))
    return figure


def _with_one_baseline(rows: pd.DataFrame, spec: FigureSpec) -> pd.DataFrame:
    """Replace the references by one predictor, which is the best baseline under each shift."""
    if "predictor" in spec.where:
        return with_loss(rows)
    best = best_baseline(rows := with_loss(rows))
    drawn = shifted_rows(best, spec)
    names = {*drawn["predictor"]}
    names |= {
        *select(best, {"shift_type": "none", "run": list(drawn["run"].unique())})["predictor"]
    }
    which = f"({' or '.join(sorted(names))})" if len(names) <= 2 else "at each shift"
    best = best.assign(predictor=f"best baseline {which}")
    return pd.concat([of_the_model(rows), best], ignore_index=True)


def _mark_no_shift(panel: Axes, points: pd.DataFrame) -> None:
    """Name the place on the x axis at which the shift changes nothing."""
    for x in points.loc[points["is_unshifted"], "x"].unique():
        panel.axvline(x, color=style.GREY, ls=":", lw=0.6, gid="edge")
        panel.margins(y=0.12)  # room for the name
        side = -1 if x == points["x"].max() else 1
        where: Any = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
        where["ha"] = "left" if side > 0 else "right"
        panel.annotate("no shift", (x, 0), (3 * side, 2), color=style.GREY, **where)


def _draw(
    panel: Axes, points: pd.DataFrame, levels: pd.DataFrame, looks: dict[str, Any], spec: FigureSpec
) -> None:
    """Draw one panel's losses. `looks` has each series' colour and marker."""
    model, several = points[points["predictor"] == "model"], len(looks) > 1
    # At step 1 the modes agree, so one line stands for both.
    modes = spec.modes if (model["step"] > 1).any() else spec.modes[-1:]
    each = [(s if several else "", model[model["series"] == s], own) for s, own in looks.items()]
    for series, rows, own in each:
        for mode in modes:
            colour, marker = own if several else MODES[mode]
            kind = "" if len(spec.modes) == 1 else mode.replace("_", "-")
            label = ", ".join(filter(None, [series or "model", kind]))
            look = {"color": colour, "marker": marker}
            look |= {"ls": "--", "mfc": "white"} if several and mode != modes[-1] else {}
            draw_lines(panel, rows[rows["mode"] == mode], "y", label, spec, **look)
    for series, rows, own in each:  # after every series, so that the legend names those first
        last = rows[rows["mode"] == spec.modes[-1]]
        colour = own[0] if several else style.GREY
        _draw_levels(panel, last, levels[levels["mode"] == spec.modes[-1]], colour, series)
    free = model[model["mode"] == "autoregressive"]
    if free["loss"].isna().any():  # prompts without their steps have only a forecast
        draw_line(panel, free, "loss_forecast", "forecast", **RING)


def _draw_bounds(panel: Axes, free: pd.DataFrame, spec: FigureSpec, has_adapters: bool) -> None:
    """Draw one model's bounds. Beside many adapters, the looser ones give up their entries."""
    bounds = [column for column in of_kind("bound") if column.label != "paper"]
    for column, (colour, marker) in reversed(list(zip(bounds, itertools.cycle(BOUNDS)))):
        if not has_adapters or len({*panel.get_legend_handles_labels()[1]}) < MOST_ENTRIES:
            look: Any = {"color": colour, "marker": marker, "lw": 0.7}
            draw_lines(panel, free, column.name, f"{column.label} bound", spec, **look)


def _by_number(name: str) -> str:
    """Return a sort key under which width=8 comes before width=16."""
    return re.sub(r"(?<![\d.])\d+", lambda digits: digits[0].zfill(20), name)


def _draw_paper_curve(panel: Axes, rows: pd.DataFrame, spec: FigureSpec) -> None:
    """Draw the paper's curve: once if all the series agree on it, and else for each."""
    has = rows.groupby("series")["bound_paper"].count() > 0
    whose = "" if has.all() else f", for {' and '.join(has.index[has])}"
    if spec.x == "w1_upper":  # it belongs on this axis only where the paper's distance is this one
        rows = rows[np.isclose(rows["w1_paper"], rows["w1_upper"], rtol=0.1, atol=0)]
        rows = rows.assign(x=rows["w1_paper"])
    curve = rows.dropna(subset="bound_paper").groupby("x")["bound_paper"]
    if (curve.max() <= 1.000001 * curve.min()).all():
        once = rows.sort_values(["x", "bound_paper"]).drop_duplicates("x")
        draw_line(panel, once, "bound_paper", f"paper's bound{whose}", color="black")
        return
    for series, own in rows.groupby("series"):
        label = f"paper's bound {series}".strip()
        draw_lines(panel, own, "bound_paper", label, spec, color="black")


def _draw_levels(
    panel: Axes, rows: pd.DataFrame, levels: pd.DataFrame, colour: str, series: str
) -> None:
    """Draw the unshifted loss: flat for one model, and as a line where each point has its own."""
    for kind, dash in LEVELS.items():
        own = rows[["variant", "x"]].merge(levels[levels["shift_type"] == kind], on="variant")
        name = shift_names(levels)[kind]
        label = f"{name}, {series}" if series else name
        if own["variant"].nunique() > 1:
            draw_line(panel, own.sort_values("x"), "y", label, color=colour, ls=dash)
        elif kind == "none" and len(own) and own["y"].iloc[0] > 0:
            lines.record(panel, own[:1].assign(x=np.nan), "y", label)
            entry = f"{name}, in each line's colour" if series else name
            panel.axhline(own["y"].iloc[0], color=colour, ls=dash, label=entry)


def _draw_references(
    panel: Axes, points: pd.DataFrame, names: list[str], looks: dict[str, Any], spec: FigureSpec
) -> None:
    points = points[points["mode"] == spec.modes[-1]]
    apart = points["family"]
    if spec.x != "shift_value":
        apart = (apart if apart.nunique() > 1 else "") + " " + points["shift_side"].fillna("")
    apart = apart.str.strip() if apart.nunique() > 1 else pd.Series("", points.index)
    lines.draw_references(panel, points, names, apart, {colour for colour, _ in looks.values()})
