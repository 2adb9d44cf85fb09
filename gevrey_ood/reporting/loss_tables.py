"""A sweep's mean losses as tables of text, and as LaTeX."""

import re
from typing import Any, NamedTuple

import pandas as pd

from gevrey_ood.reporting.summary import BASELINES, over_seeds
from gevrey_ood.reporting.terminal import NAMES

NOTE = (
    "Mean squared error: the mean over seeds and its 95% interval (none for one seed). "
    "TF is teacher-forced and AR autoregressive; they agree at step 1."
)
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, [ and * would be read as its arguments
    "]": "{]}",
    "*": "{*}",
}


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def loss_tables(results: pd.DataFrame) -> list[TextTable]:
    """One table for each task and shift type, with a row a point."""
    points = over_seeds(results[results["predictor"] == "model"])
    points = points[(points["step"] > 1) | (points["mode"] == "autoregressive")]
    points = points.sort_values(["step", "mode"], ascending=[True, False], kind="stable")
    tables = []
    for (task, kind), rows in points.groupby(["task", "shift_type"], sort=False):
        rows = rows.sort_values("shift_value", kind="stable")
        lines = [
            _line(part) for _, part in rows.groupby(["series", "variant", "shift_id"], sort=False)
        ]
        header = list(dict.fromkeys(column for line in lines for column in line))
        title = f"{task}, {NAMES[kind] if kind in BASELINES else f'{kind} shift'}"
        tables.append(
            TextTable(title, header, [[line.get(c, "") for c in header] for line in lines])
        )
    return tables


def _line(point: pd.DataFrame) -> dict[str, str]:
    first = point.iloc[0]
    shift = "" if first["shift_type"] in BASELINES else first["shift_id"]
    line = {"setting": " ".join(filter(None, [first["series"], shift])) or "default"}
    line["seeds"] = str(first["seeds"])
    for row in point.to_dict("records"):
        mode = "" if row["step"] == 1 else " TF" if row["mode"] == "teacher_forced" else " AR"
        line[f"step {row['step']}{mode}"] = _with_interval(row)
    return line


def _with_interval(row: Any) -> str:
    if pd.isna(row["mse"]):  # prompts with no steps
        return "" if pd.isna(row["mse_forecast"]) else f"forecast {row['mse_forecast']:.2e}"
    interval = "" if pd.isna(row["low"]) else f" ({row['low']:.1e}, {row['high']:.1e})"
    return f"{row['mse']:.2e}{interval}"


def escape_latex(text: str) -> str:
    return re.sub(r"\s+", " ", text).translate(str.maketrans(_LATEX))


def _latex_row(row: list[str]) -> str:
    """Intervals go on a line of their own, or the table would be wider than a page."""
    numbers = [cell.partition(" (") for cell in row[1:]]
    lines = [[escape_latex(row[0]), *(mean for mean, _, _ in numbers)]]
    if any(interval for _, _, interval in numbers):
        lines.append(["", *(interval and f"({interval}" for _, _, interval in numbers)])
    return "\n".join(" & ".join(line) + r" \\" for line in lines)


def to_latex(name: str, tables: list[TextTable]) -> str:
    """Floats that need no package, for `\\input`."""
    parts = []
    for table in tables:
        head, *body = map(_latex_row, [table.header, *table.rows])
        parts += [
            r"\begin{table}[htbp]\centering\scriptsize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{escape_latex(f'{name}: {table.title}. {NOTE}')}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            *(r"\hline", head, r"\hline", *body, r"\hline"),
            "\\end{tabular}\n\\end{table}\n",
        ]
    return "\n".join(parts)
