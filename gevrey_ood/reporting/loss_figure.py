"""Loss against shift, under the paper's curve and the two bounds."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gevrey_ood.evaluation.columns import of_kind
from gevrey_ood.reporting import style
from gevrey_ood.reporting.lines import draw_line, draw_lines, families_of
from gevrey_ood.reporting.spec import FigureSpec
from gevrey_ood.reporting.summary import BASELINES, over_seeds, select, under_shift

MODES = {"teacher_forced": (style.BLUE, "o"), "autoregressive": (style.RED, "s")}
BESIDE = [style.GREEN, style.PINK, style.ORANGE, style.SKY]
LEVELS = {"none": ("in distribution", ":"), "train": ("trained-on prompts", "-.")}
RING: dict[str, Any] = {
    "color": "black",
    "ls": "none",
    "marker": "o",
    "markersize": 7,
    "mfc": "none",
    "mew": 0.6,
}
ROUND_OFF = 1e-12
ROOM = 10


def loss_figure(rows: pd.DataFrame, spec: FigureSpec, references: bool = False) -> Figure:
    """A panel a step. Several seeds give their mean with a 95% interval; one seed gives none."""
    shifted = select(under_shift(rows), spec.where)
    if shifted.empty:
        raise ValueError("rows holds no shifted evaluation to draw")
    points = over_seeds(shifted).assign(x=lambda table: table[spec.x])
    names = list(points["shift_id"].unique()) if points["x"].isna().any() else []
    if names:  # shifts with no number to them, such as files
        points["x"] = points["shift_id"].map(names.index)
    levels = over_seeds(rows[rows["shift_type"].isin(BASELINES) & rows["run"].isin(shifted["run"])])
    steps = spec.steps or sorted(points["step"].unique())
    mode = f"{spec.modes[0].replace('_', '-')}\n" * (len(spec.modes) == 1)
    with style.panels(steps, spec.title, spec.xlabel, f"{mode}mean squared error") as (
        figure,
        axes,
    ):
        for step, panel in axes.items():
            here = points[points["step"] == step].sort_values("x")
            _draw(panel, here, select(levels, {"step": step, "predictor": "model"}), spec)
            if spec.xscale == "log":
                panel.set_xscale("log")
            if references:
                _draw_references(panel, here)
            if names:
                panel.set_xticks(range(len(names)), map(style.literal, names), fontsize=7)
        _fit_to_lines(list(axes.values()))
    return figure


def _fit_to_lines(panels: list[Axes]) -> None:
    """The interval of two seeds can span ten decades. It may run off the shared axis."""
    heights = [y for panel in panels for line in panel.lines for y in np.ravel(line.get_ydata())]
    if heights:
        low, high = panels[0].get_ylim()
        panels[0].set_ylim(max(low, min(heights) / ROOM), min(high, max(heights) * ROOM))


def _draw(panel: Axes, points: pd.DataFrame, levels: pd.DataFrame, spec: FigureSpec) -> None:
    model = points[points["predictor"] == "model"]
    several = model["series"].nunique() > 1
    # At step 1 the modes agree, so one line stands for both.
    modes = spec.modes if (model["step"] > 1).any() else spec.modes[-1:]
    for (series, rows), own in zip(model.groupby("series"), itertools.cycle(style.COLOURS)):
        for mode in modes:
            colour, marker = MODES[mode]
            kind = "" if several and len(spec.modes) == 1 else mode.replace("_", "-")
            label = ", ".join(filter(None, [series * several, kind])) or "model"
            look = {"color": own if several else colour, "marker": marker}
            draw_lines(panel, rows[rows["mode"] == mode], "mse", label, spec, **look)
        last = rows[rows["mode"] == spec.modes[-1]]
        colour = own if several else style.GREY
        _draw_levels(panel, last, levels[levels["mode"] == spec.modes[-1]], colour, several)
    free = model[model["mode"] == "autoregressive"]
    if not several:
        others = [column for column in of_kind("bound") if column.label != "paper"]
        for column, colour in zip(others, itertools.cycle(BESIDE)):
            draw_lines(panel, free, column.name, f"{column.label} bound", spec, color=colour)
    for column in (c for c in of_kind("loss") if c.label):
        # Rings, since a good forecast would hide the loss's own line.
        if not several or free["mse"].isna().any():
            draw_line(panel, free, column.name, label=column.label, **RING)
    _draw_paper_curve(panel, free, spec)


def _draw_paper_curve(panel: Axes, rows: pd.DataFrame, spec: FigureSpec) -> None:
    """Once, if every series has the same."""
    if spec.x == "w1_upper":  # it belongs on this axis only where the paper's distance is this one
        rows = rows[np.isclose(rows["w1_paper"], rows["w1_upper"], rtol=0.1, atol=0)]
        rows = rows.assign(x=rows["w1_paper"])
    curve = rows.dropna(subset="bound_paper").groupby("x")["bound_paper"]
    if (curve.max() <= 1.000001 * curve.min()).all():
        once = curve.max().reset_index()
        draw_line(panel, once, "bound_paper", color="black", label="paper's curve")
        return
    for series, own in rows.groupby("series"):
        label = f"paper's curve {series}".strip()
        draw_lines(panel, own, "bound_paper", label, spec, color="black")


def _draw_levels(
    panel: Axes, rows: pd.DataFrame, levels: pd.DataFrame, colour: str, several: bool
) -> None:
    """The in-distribution loss: flat for one model, and a line where each point has its own."""
    for kind, (label, dash) in LEVELS.items():
        own = rows[["variant", "x"]].merge(levels[levels["shift_type"] == kind], on="variant")
        label += ", in each line's colour" * several
        look: dict[str, Any] = {"color": colour, "ls": dash, "label": label}
        if own["variant"].nunique() > 1:
            draw_line(panel, own.sort_values("x"), "mse", **look)
        elif kind == "none" and len(own) and own["mse"].iloc[0] > 0:
            panel.axhline(own["mse"].iloc[0], **look)


def _draw_references(panel: Axes, points: pd.DataFrame) -> None:
    """Reference predictors, apart from those at round-off, which would flatten the axis."""
    others = points[(points["predictor"] != "model") & (points["mode"] == "autoregressive")]
    colours = itertools.cycle([style.ORANGE, style.SKY, style.GREY])
    for name, rows in others[others["mse"] > ROUND_OFF].groupby("predictor"):
        look = {"color": next(colours), "ls": "--", "linewidth": 1}
        for _, family in rows.groupby(families_of(rows)):
            draw_line(panel, family, "mse", label=style.literal(name), **look)
