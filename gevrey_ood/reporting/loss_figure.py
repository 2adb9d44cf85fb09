"""Loss against shift, under the paper's curve and the two bounds."""

import itertools
import math
import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gevrey_ood.evaluation.columns import of_kind
from gevrey_ood.reporting import style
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
    with style.panels(steps, spec.title, spec.xlabel, "mean squared error") as (figure, axes):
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
            label = ", ".join(filter(None, [series, mode.replace("_", "-")]))
            look = {"color": own if several else colour, "marker": marker}
            _lines(panel, rows[rows["mode"] == mode], "mse", label, spec, **look)
        last = rows[rows["mode"] == spec.modes[-1]]
        named = (f"{series}, ", own) if several else ("", style.GREY)
        _draw_levels(panel, last, levels[levels["mode"] == spec.modes[-1]], *named)
    free = model[model["mode"] == "autoregressive"]
    if not several:
        others = [column for column in of_kind("bound") if column.label != "paper"]
        for column, colour in zip(others, itertools.cycle(BESIDE)):
            _lines(panel, free, column.name, f"{column.label} bound", spec, color=colour)
    for column in (c for c in of_kind("loss") if c.label):
        # Rings, since a good forecast would hide the loss's own line.
        if not several or free["mse"].isna().any():
            _line(panel, free, column.name, label=column.label, **RING)
    if spec.x == "w1_upper":  # the paper's curve belongs here only where its distance is this one
        same = np.isclose(free["w1_paper"], free["w1_upper"], rtol=0.1, atol=0)
        curve = free[same].drop_duplicates("w1_paper").assign(x=lambda rows: rows["w1_paper"])
        _line(panel, curve, "bound_paper", color="black", label="paper's curve")
    else:
        curve = free.dropna(subset="bound_paper").groupby("x")["bound_paper"]
        if curve.ngroups and (curve.max() <= 1.000001 * curve.min()).all():
            _line(
                panel,
                curve.max().reset_index(),
                "bound_paper",
                color="black",
                label="paper's curve",
            )
        else:
            for series, rows in free.groupby("series"):
                _lines(
                    panel,
                    rows,
                    "bound_paper",
                    f"paper's curve {series}".strip(),
                    spec,
                    color="black",
                )


def _lines(
    panel: Axes, rows: pd.DataFrame, column: str, label: str, spec: FigureSpec, **look: Any
) -> None:
    """One line, or one for each shift type and side where the axis would lay them on each other."""
    folded = (
        rows["shift_side"] if spec.x != "shift_value" else pd.Series(pd.NA, rows.index, "string")
    )
    sides, families = folded.fillna(rows["shift_type"]), _families(rows)
    sides = sides.mask(families.groupby(sides).transform("nunique") > 1, families)
    if sides.nunique() < 2:
        _line(panel, rows, column, label=style.literal(label), **look)
        return
    for (side, part), dash in zip(rows.groupby(sides), itertools.cycle(["--", "-", "-.", ":"])):
        fill = {"markerfacecolor": "white"} if dash == "--" else {}
        _line(panel, part, column, label=style.literal(f"{label}, {side}"), ls=dash, **look, **fill)


def _families(rows: pd.DataFrame) -> pd.Series:
    """Each `shift_id` less its value, such as `worst(p=2 reach=1.55)`. A family is one line."""
    names = [
        kind if pd.isna(value) else _without(value, name)
        for kind, name, value in rows[["shift_type", "shift_id", "shift_value"]].to_numpy()
    ]
    return pd.Series(names, rows.index, "string")


def _without(value: float, name: str) -> str:
    def is_it(setting: re.Match[str]) -> bool:
        return math.isclose(pd.to_numeric(setting[1], errors="coerce"), value)

    found = next(filter(is_it, re.finditer(r"\w+=([^ )]+) ?", name)), None)
    return name[: found.start()] + name[found.end() :] if found else name.partition("(")[0]


def _line(panel: Axes, rows: pd.DataFrame, column: str, **look: Any) -> None:
    rows = rows[rows[column] > 0]  # a log axis has no place for zero
    if rows.empty:
        return
    if len(rows) == 1:
        look = {"marker": "_", "markersize": 6 if "marker" in look else 14} | look | {"ls": "none"}
    panel.plot(rows["x"], rows[column], **look)
    if column == "mse" and rows["low"].notna().any():
        shade: Any = panel.vlines if len(rows) == 1 else panel.fill_between
        width = 5 if len(rows) == 1 else 0
        shade(rows["x"], rows["low"], rows["high"], color=look["color"], alpha=0.18, lw=width)


def _draw_levels(
    panel: Axes, rows: pd.DataFrame, levels: pd.DataFrame, prefix: str, colour: str
) -> None:
    """The in-distribution loss: flat for one model, and a line where each point has its own."""
    for kind, (label, dash) in LEVELS.items():
        own = rows[["variant", "x"]].merge(levels[levels["shift_type"] == kind], on="variant")
        look: dict[str, Any] = {"color": colour, "ls": dash, "label": style.literal(prefix + label)}
        if own["variant"].nunique() > 1:
            _line(panel, own.sort_values("x"), "mse", **look)
        elif kind == "none" and len(own) and own["mse"].iloc[0] > 0:
            panel.axhline(own["mse"].iloc[0], **look)


def _draw_references(panel: Axes, points: pd.DataFrame) -> None:
    """Reference predictors, apart from those at round-off, which would flatten the axis."""
    others = points[(points["predictor"] != "model") & (points["mode"] == "autoregressive")]
    colours = itertools.cycle([style.ORANGE, style.SKY, style.GREY])
    for name, rows in others[others["mse"] > ROUND_OFF].groupby("predictor"):
        look = {"color": next(colours), "ls": "--", "linewidth": 1}
        for _, family in rows.groupby(_families(rows)):
            _line(panel, family, "mse", label=style.literal(name), **look)
