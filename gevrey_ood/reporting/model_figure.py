"""Loss against something that a whole model has, such as its curvature: a mark for each run."""

import itertools
import re

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from gevrey_ood.reporting import style
from gevrey_ood.reporting.spec import FigureSpec
from gevrey_ood.reporting.summary import select
from gevrey_ood.reporting.terminal import NAMES

MARKERS = "osD^vP<"
NO_ORDER = {"not_gevrey": "not\nGevrey", "unresolved": "un-\nresolved"}


def model_points(results: pd.DataFrame, smoothness: pd.DataFrame, spec: FigureSpec) -> pd.DataFrame:
    """The rows to draw, at the last step unless `spec` names steps, with each run's smoothness."""
    rows = select(results, {"predictor": "model", "mode": spec.modes[-1]} | spec.where)
    last = rows["step"] == rows.groupby("task")["step"].transform("max")
    rows = rows[rows["step"].isin(spec.steps) if spec.steps else last].dropna(subset="mse")
    if spec.x == "series":
        return rows
    measured = smoothness.dropna(subset="verdict" if spec.x == "order" else spec.x)
    return rows.merge(measured[["run", "step", "verdict", spec.x]], on=["run", "step"])


def model_figure(points: pd.DataFrame, spec: FigureSpec) -> Figure:
    """A panel for each task, shift and step of `model_points`."""
    shifts = points["shift_id"].replace(NAMES)
    headings = points["task"] + ", " + shifts + ", step " + points["step"].astype("string")
    names = list(points["series"].unique())
    looks = zip(names, itertools.cycle(style.COLOURS), itertools.cycle(MARKERS))
    labels = spec.title, spec.xlabel, "mean squared error"
    with style.panels(list(headings.unique()), *labels, sharey=False) as (figure, axes):
        x = pd.concat(
            _place(panel, points[headings == heading], spec.x) for heading, panel in axes.items()
        )
        for (name, colour, marker), (heading, panel) in itertools.product(looks, axes.items()):
            own = points[(headings == heading) & (points["series"] == name)]
            look = {"color": colour, "marker": marker, "markersize": 5, "alpha": 0.8, "ls": "none"}
            if len(own):
                panel.plot(x[own.index], own["mse"], label=style.literal(name or "model"), **look)
        for panel in axes.values():
            _label_narrow(panel.yaxis)
            if panel.get_xscale() == "log":
                _label_narrow(panel.xaxis)
    return figure


def _label_narrow(axis: Axis) -> None:
    """A log axis of under two decades has too few powers of ten to be read by."""
    low, high = axis.get_view_interval()
    if high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())


def _place(panel: Axes, rows: pd.DataFrame, column: str) -> pd.Series:
    """Each row's place on the x axis, which this also labels."""
    if column == "curvature":
        panel.set_xscale("log" if (rows[column] > 0).all() else "linear")
        return rows[column]
    if column == "order":
        return _place_orders(panel, rows)
    names = list(rows["series"].unique())
    values = [re.sub(r"\S+=", "", name).replace(" ", "\n") for name in names]
    panel.set_xticks(range(len(names)), map(style.literal, values), fontsize=7)
    panel.set_xlim(-0.5, len(names) - 0.5)
    return rows["series"].map(names.index).astype(float)


def _place_orders(panel: Axes, rows: pd.DataFrame) -> pd.Series:
    """A model that has no order stands to the right of them all, under its verdict."""
    gevrey = rows["verdict"] == "gevrey"
    top = max([1.2, *np.ceil(10 * rows.loc[gevrey, "order"]) / 10])
    gap, verdicts = (top - 1) / 2, [v for v in NO_ORDER if (rows["verdict"] == v).any()]
    places = {verdict: top + gap * i for i, verdict in enumerate(verdicts, 1)}
    ticks = {x: f"{x:.3g}" for x in (1, 1 + gap, top)} | {places[v]: NO_ORDER[v] for v in places}
    panel.set_xticks(list(ticks), ticks.values())
    panel.set_xlim(1 - gap / 3, max(ticks) + gap / 3)
    if places:
        panel.axvline(top + gap / 2, color=style.GREY, lw=0.6)
    return rows["order"].where(gevrey, rows["verdict"].map(places).astype(float))
