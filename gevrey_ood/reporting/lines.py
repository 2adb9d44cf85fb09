"""Draw lines of averaged rows in a panel, and record their numbers."""

import itertools
import math
import re
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gevrey_ood.reporting import style
from gevrey_ood.reporting.labels import families_of, is_trained_shift
from gevrey_ood.reporting.report_settings import BESIDE_THE_MODEL, FigureSpec

ROUND_OFF = 1e-12
ROOM = 10
MOST_MARKERS = 14
NARROWEST_NAME = 0.55  # inches
REFERENCE_COLOURS = style.GREEN, style.ORANGE, style.PINK, style.SKY, style.GREY, "black", "#8C6D31"
REFERENCE_DASHES = (5, 1.5), (2, 1), (1, 1), (5, 1, 1, 1), (1, 2.5), (3, 3), (8, 1)
SIDE_DASHES = "--", "-", "-.", ":", (0, (6, 1, 1, 1, 1, 1)), (0, (1, 3))
LONE_MARKERS = "XDPph"
TRAINED_ON: dict[str, Any] = {"color": "black", "ls": "none", "marker": "s", "ms": 7, "mfc": "none"}
TALLEST_BAND = 1e12
"""How many times its mean a band is drawn up to. That of two seeds can be infinite."""


def draw_lines(
    panel: Axes, rows: pd.DataFrame, column: str, label: str, spec: FigureSpec, **look: Any
) -> None:
    """Draw one line, or one for each kind and side of shift where they would overlap."""
    sides, families = rows["shift_type"], families_of(rows)
    if spec.x != "shift_value":  # a size or a distance folds a shift's two sides together
        sides = rows["shift_side"].fillna(sides)
    sides = sides.mask(families.groupby(sides).transform("nunique") > 1, families)
    if sides.nunique() < 2:
        draw_line(panel, rows, column, label, **look)
        return
    dashes, marks = itertools.cycle(SIDE_DASHES), itertools.cycle(LONE_MARKERS)
    for side, part in rows.groupby(sides):
        own: Any = {"ls": next(dashes)}
        if (count := part[column].count()) == 1:  # one point shows no dashes
            own = {"ls": "none", "marker": next(marks), "ms": 5}
        hollow = {"mfc": "white"} if own["ls"] == "--" else {}
        draw_line(panel, part, column, f"{label}, {side}", **look | own | hollow | {"label": label})
        if count:  # the legend names each colour once, and each side once
            panel.plot([], [], color=style.GREY, label=side, **own)
    if rows[column].between(0, math.inf, "neither").any():
        panel.plot([], [], label=label, **look)


def y_scale(rows: pd.DataFrame, spec: FigureSpec) -> str:
    """Return the figure's scale, or `linear` for a share of wrong answers, which is often 0."""
    is_share = spec.y == "loss" and "accuracy" in set(rows.get("loss_name", ()))
    return "linear" if is_share else spec.yscale


def draw_line(
    panel: Axes, rows: pd.DataFrame, column: str, label: str, /, zero: float = 0, **look: Any
) -> None:
    """Draw one column against `x`, and around the column `y` its interval.

    On a log axis, values up to `zero` are marked on its lower edge.
    `look` is for `Axes.plot`. Use the short names (`ls`, `ms`): it refuses a key given twice.
    """
    # A bound has no value at the unshifted point, and joining its two sides would suggest one.
    gaps = rows.loc[rows[column].isna() & rows.get("is_unshifted", False), ["x"]]
    if (rows := rows.dropna(subset=column)).empty:
        return
    record(panel, rows, column, label)
    # Matplotlib hides an entry that begins with an underscore.
    look.setdefault("label", f" {label}" if label.startswith("_") else label)
    values = rows[column].astype(float)
    is_zero = (values <= zero) & (panel.get_yscale() == "log")
    at_zero = "exact" if column == "y" else "zero"
    for off, edge, word in ((np.isinf(values), 1, "overflows"), (is_zero, 0, at_zero)):
        if off.any():
            name = f"{look['label']} ({word})" if off.all() and look["label"] else word
            mark: Any = {"marker": "v*"[edge], "ms": 4 + 2 * edge, "ls": "none", "gid": "edge"}
            if earlier := sum(line.get_marker() == mark["marker"] for line in _on_edges(panel)):
                mark |= {"ms": mark["ms"] + 3 * min(earlier, 3), "mfc": "none"}  # it hides none
            mark |= {"transform": panel.get_xaxis_transform(), "color": look["color"]}
            panel.plot(rows["x"][off], [edge] * off.sum(), label=name, clip_on=False, **mark)
    if is_zero.all() or np.isinf(values).all():
        return
    rows, gaps = rows[~is_zero], pd.concat([gaps, rows.loc[is_zero, ["x"]]])
    if len(rows) == 1:
        look = {"marker": "_", "ms": 4 if "marker" in look else 12} | look | {"ls": "none"}
    elif look.get("ls") != "none":
        look = {"markevery": -(-len(rows) // MOST_MARKERS) or 1} | look
    path = rows[["x"]].assign(y=rows[column].astype(float))
    if len(gaps):  # a row with no y breaks the line, and a lone point then needs a marker
        path = pd.concat([path, gaps]).sort_values("x", kind="stable")
        look = {"marker": "."} | look
    panel.plot(path["x"], path["y"], **look)
    if column == "y" and len(seen := rows[is_trained_shift(rows)]):
        panel.plot(seen["x"], seen["y"], label="trained on", clip_on=False, **TRAINED_ON)
    if column == "y" and "low" in rows and rows["low"].notna().any():
        shade: Any = panel.vlines if look.get("ls") == "none" else panel.fill_between
        width = 4 if look.get("ls") == "none" else 0
        high = rows["high"].clip(upper=TALLEST_BAND * rows["y"].where(rows["low"] >= 0).max())
        shade(rows["x"], rows["low"], high, color=look["color"], alpha=0.18, lw=width)


def _on_edges(panel: Axes) -> list[Line2D]:
    return [line for line in panel.lines if line.get_gid() == "edge"]


def record(panel: Axes, rows: pd.DataFrame, column: str, label: str) -> None:
    """Keep a line's numbers with its figure. `x_name` stands for an x that is no number."""
    figure = panel.figure
    assert isinstance(figure, style.Drawing)
    shown = {"x": rows.get("x_name", rows["x"]), "y": rows[column]}
    extra = style.NUMBERS[4:] if column == "y" else ["seeds"]
    shown |= {name: rows[name] for name in extra if name in rows}
    values = {name: cells.array for name, cells in shown.items()}
    figure.numbers.append(pd.DataFrame({"panel": panel.get_title(), "line": label} | values))


def draw_references(
    panel: Axes,
    points: pd.DataFrame,
    names: Sequence[str],
    apart: pd.Series,
    taken: Container[str] = (),
) -> None:
    """Draw the predictors `names`, with a line for each value of `apart` and each unlike series.

    On a log axis a loss at round-off would flatten the other lines, so it is marked on the edge.
    Colours that the models' lines have `taken` are used last.
    """
    colours = sorted(REFERENCE_COLOURS, key=taken.__contains__)
    looks = itertools.cycle(zip(colours, REFERENCE_DASHES, "+1|2_34", strict=True))
    # Adapters come last, so that a baseline keeps its colour when one is added.
    in_order = sorted(names, key=lambda name: name.startswith(BESIDE_THE_MODEL))
    for name, (colour, dash, marker) in zip(in_order, looks, strict=False):
        look = {"color": colour, "ls": (0, dash), "marker": marker, "lw": 0.8, "zorder": 1.9}
        own = points[points["predictor"] == name]
        if is_adapted := name.startswith("model+"):
            look |= {"ls": "-", "lw": 1.0, "marker": "DPX><"[names.index(name) % 5]}
        else:
            own = own.assign(low=math.nan, high=math.nan)
        found = []
        for part, rows in own.groupby(apart, sort=False):
            spread = rows.groupby("x")["y"].agg(["min", "max"]).dropna()
            same = np.allclose(spread["min"], spread["max"], rtol=1e-6, atol=ROUND_OFF)
            each = [("", rows.drop_duplicates("x"))] if same else rows.groupby("series")
            found += [
                (", ".join(filter(None, [name, series, part])), line) for series, line in each
            ]
        for (label, line), own_dash in zip(found, itertools.cycle(("-", "--", ":", "-."))):
            entry = {"label": name if len(found) > 1 else label}
            if is_adapted:  # each model's is a result of its own
                entry = {"label": label, "ls": own_dash}
            lone = {"ms": 10, "mew": 1.2} if len(line) == 1 and not is_adapted else {}
            draw_line(panel, line, "y", label, ROUND_OFF, **look | entry | lone)


def name_places(panel: Axes, names: Sequence[str]) -> None:
    """Label an x axis whose places 0, 1, … stand for names."""
    # A file's name in full is a hash of its content.
    short = [re.sub(r"content=(\w{6})\w+", r"\1", name) for name in names]
    options: Any = {}
    if (inches := panel.bbox.width / panel.figure.dpi / len(names)) > NARROWEST_NAME:
        short = [style.wrap(name, inches) for name in short]
    elif sum(map(len, short)) > 20:
        short = [name if len(name) <= 24 else f"{name[:11]}…{name[-12:]}" for name in short]
        options = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    if len(names) > 10:  # slanted, so many would overlap
        options = {"rotation": 90, "fontsize": "x-small"}
    panel.set_xticks(range(len(names)), short, **options)
    panel.set_xlim(-0.5, len(names) - 0.5)


def fit_to_lines(panels: Sequence[Axes]) -> None:
    """Fit a log axis to the lines, since the interval of two seeds can span many decades."""
    drawn = (line for panel in panels for line in panel.lines if line.get_gid() != "edge")
    heights = [y for line in drawn for y in np.ravel(line.get_ydata()) if y < math.inf]
    if heights and panels[0].get_yscale() == "log":
        low, high = panels[0].get_ylim()
        panels[0].set_ylim(max(low, min(heights) / ROOM), min(high, max(heights) * ROOM))
