"""Draw a column of averaged rows against their `x`, and keep apart what is not one line."""

import itertools
import math
import re
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from gevrey_ood.reporting import style
from gevrey_ood.reporting.spec import FigureSpec


def draw_lines(
    panel: Axes, rows: pd.DataFrame, column: str, label: str, spec: FigureSpec, **look: Any
) -> None:
    """One line, or one for each shift type and side where the axis would lay them on each other."""
    folded = (
        rows["shift_side"] if spec.x != "shift_value" else pd.Series(pd.NA, rows.index, "string")
    )
    sides, families = folded.fillna(rows["shift_type"]), families_of(rows)
    sides = sides.mask(families.groupby(sides).transform("nunique") > 1, families)
    if sides.nunique() < 2:
        draw_line(panel, rows, column, label=style.literal(label), **look)
        return
    for (side, part), dash in zip(rows.groupby(sides), itertools.cycle(["--", "-", "-.", ":"])):
        fill = {"markerfacecolor": "white"} if dash == "--" else {}
        draw_line(
            panel, part, column, label=style.literal(f"{label}, {side}"), ls=dash, **look, **fill
        )


def families_of(rows: pd.DataFrame) -> pd.Series:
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


def draw_line(panel: Axes, rows: pd.DataFrame, column: str, **look: Any) -> None:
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
