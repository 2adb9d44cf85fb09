"""The figures of a single run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gevrey_ood.reporting import style
from gevrey_ood.reporting.loss_figure import loss_figure
from gevrey_ood.reporting.spec import FigureSpec
from gevrey_ood.reporting.summary import under_shift
from gevrey_ood.theory import Smoothness

DISTANCE_LABEL = "measured Wasserstein-1 distance (upper end)"
MOST_DEMO_LINES = 5
MOST_NAMED = 19
"""A legend of more shifts would crowd out the panels. The colours run in order."""


def shift_figure(rows: pd.DataFrame, shift: str, key: str | None) -> Figure:
    """Loss against the value of `shift`, with the reference predictors."""
    title = f"{rows['task'].iloc[0]}: loss under the {shift} shift"
    spec = FigureSpec(name="loss", title=title, xlabel=key or shift, where={"shift_type": shift})
    return loss_figure(rows, spec, references=True)


def distance_figure(rows: pd.DataFrame) -> Figure:
    """Loss against the measured distance of every shift that has one."""
    spec = FigureSpec(
        name="distance", title=f"{rows['task'].iloc[0]}: loss against distance",
        xlabel=DISTANCE_LABEL, where={}, x="w1_upper", modes=["autoregressive"],
    )  # fmt: skip
    return loss_figure(rows[rows["w1_upper"].notna()], spec)


def demos_figure(rows: pd.DataFrame) -> Figure:
    """Teacher-forced loss against demonstrations seen, in distribution and under a few shifts."""
    shifted = under_shift(rows).sort_values(["shift_type", "shift_value"])
    ids = shifted["shift_id"].unique()
    picks = np.linspace(0, len(ids) - 1, min(len(ids), MOST_DEMO_LINES)).round().astype(int)
    colours = {"none": "black"} | {
        ids[pick]: colormaps["viridis"](0.1 + 0.8 * i / MOST_DEMO_LINES)
        for i, pick in enumerate(picks)
    }
    title = f"{rows['task'].iloc[0]}: teacher-forced loss against demonstrations"
    steps = sorted(rows["step"].unique())
    with style.panels(steps, title, "demonstrations seen", "mean squared error") as (figure, axes):
        for step, panel in axes.items():
            panel.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
            for name, colour in colours.items():
                line = rows[(rows["step"] == step) & (rows["shift_id"] == name)].sort_values(
                    "demos"
                )
                label = "in distribution" if name == "none" else style.literal(name)
                panel.plot(line["demos"], line["mse"], color=colour, marker=".", label=label)
    return figure


def trajectory_figure(rows: pd.DataFrame, of_a_repeat: bool = False) -> Figure:
    """Autoregressive loss against the training step, in distribution and under each shift."""
    rows = rows[rows["mode"] == "autoregressive"].sort_values("train_step")
    ids = under_shift(rows).sort_values(["shift_type", "shift_value"])["shift_id"].unique()
    shades = colormaps["viridis"](np.linspace(0, 0.92, len(ids)))
    looks: dict[str, Any] = {"none": {"color": "black", "zorder": 3, "label": "in distribution"}}
    named = ids[np.linspace(0, len(ids) - 1, min(len(ids), MOST_NAMED)).round().astype(int)]
    for name, shade in zip(ids, shades, strict=True):
        looks[name] = {"color": shade, "label": style.literal(name) if name in named else None}
    title = f"{rows['task'].iloc[0]}: autoregressive loss during training"
    title += "\nOf a repeat that ended with other weights than the stored run." * of_a_repeat
    steps = sorted(rows["step"].unique())
    with style.panels(steps, title, "training step", "mean squared error") as (figure, axes):
        for step, panel in axes.items():
            panel.set_xscale("log")
            for name, look in looks.items():
                line = rows[(rows["step"] == step) & (rows["shift_id"] == name)]
                panel.plot(line["train_step"], line["mse"], marker=".", **look)
    return figure


def decay_figure(steps: Sequence[Smoothness]) -> Figure:
    """Each segment's coefficient envelope. A straight line on these axes means order 1."""
    numbers = range(1, len(steps) + 1)
    labels = (
        "Decay of Chebyshev coefficients along segments",
        "degree j",
        "envelope of |coefficient|",
    )
    with style.panels(numbers, *labels) as (figure, axes):
        for (h, panel), step in zip(axes.items(), steps, strict=True):
            for fit in step.fits:
                shown = fit.envelope[: (fit.envelope > fit.floor).sum() + 1]
                panel.plot(
                    shown[shown > 0], color=style.BLUE, alpha=0.35, lw=0.8, label="one segment"
                )
            if (floor := float(np.median([fit.floor for fit in step.fits]))) > 0:
                panel.axhline(floor, color=style.GREY, ls=":", label="round-off floor (median)")
            found = {
                "gevrey": f"Gevrey, median fit s = {step.raw_median:.2f}",
                "not_gevrey": f"not Gevrey, exponent {step.exponent:.1f}",
                "unresolved": "unresolved",
            }
            panel.set_title(f"step {h}: {found[step.verdict]}")
    return figure
