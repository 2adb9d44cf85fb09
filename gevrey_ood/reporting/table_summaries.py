"""Summarise for the terminal each table other than `results`."""

from functools import singledispatch

import pandas as pd

from gevrey_ood.console import narrow_table
from gevrey_ood.evaluation.measurement import Measurement
from gevrey_ood.measurements.agreement import Agreement
from gevrey_ood.measurements.attention import Attention
from gevrey_ood.measurements.moved import Moved
from gevrey_ood.measurements.smoothness import Smoothness
from gevrey_ood.reporting.own_tables import own_columns

MOST_ROWS, MOST_COLUMNS_NAMED = 30, 5


@singledispatch
def summary_of(measurement: Measurement, rows: pd.DataFrame) -> str:
    """Return what the terminal says of `rows`, the table that has the measurement's name."""
    return "" if measurement.shared_tables else _first_rows(measurement.name, rows)


def _first_rows(name: str, rows: pd.DataFrame) -> str:
    shown = rows[["shift_id", *own_columns(rows)]].head(MOST_ROWS).astype(object).fillna("")
    cells = [
        [f"{c:.4g}" if isinstance(c, float) else str(c) for c in row] for row in shown.to_numpy()
    ]
    more = f"\n… and {len(rows) - MOST_ROWS:,} more rows" if len(rows) > MOST_ROWS else ""
    keys = 1 + rows["shift_id"].duplicated().any()  # the next column then tells the rows apart
    return f"\n{name}.csv:\n" + narrow_table([["shift", *shown.columns[1:]], *cells], keys) + more


@summary_of.register
def _of_smoothness(smoothness: Smoothness, rows: pd.DataFrame) -> str:
    found = [
        f"step {row.step} {row.verdict}"
        + (f" (order {row.order:.2f})" if row.verdict == "gevrey" else "")
        for row in rows.itertuples()
    ]
    if (rows["segments"] == 0).all() and (rows["verdict"] == "not_gevrey").all():
        found = ["rounded text is a step function, so it has no Gevrey order"]
    bends = ", ".join(f"{value:.2g}" for value in rows["curvature"].dropna())
    return f"Smoothness: {', '.join(found)}." + (f" Curvature by step: {bends}." if bends else "")


@summary_of.register
def _of_attention(attention: Attention, rows: pd.DataFrame) -> str:
    last = rows[rows["query"] == rows.groupby("shift_id")["query"].transform("max")]
    top = last.loc[last.groupby(["activation", "shift_id"], sort=False)["weight"].idxmax()]
    shown = _first_rows(attention.name, top.drop(columns=["query", "key"]))
    return f"{shown}\nThese are the largest weights of the last token."


@summary_of.register
def _of_agreement(agreement: Agreement, rows: pd.DataFrame) -> str:
    final = rows.loc[rows["checkpoint"] == "final", ["shift_id", "reference", "distance"]]
    return _first_rows(agreement.name, final)


@summary_of.register
def _of_moved(moved: Moved, rows: pd.DataFrame) -> str:
    lines = []
    for shift, own in rows.groupby("shift_id", sort=False):
        parts = [f"the {role}s {_moves(columns)}" for role, columns in own.groupby("role")]
        lines.append(f"{shift}, column by column: {'; '.join(parts)}.")
    unit = "Moves are in training's standard deviations, or shares of symbols; see moved.csv."
    return "\n".join([*lines, unit])


def _moves(columns: pd.DataFrame) -> str:
    far = columns[columns["detected"]].sort_values("moved", ascending=False)
    names = [f"{row.column} by {row.moved:.3g}" for row in far[:MOST_COLUMNS_NAMED].itertuples()]
    more = f" and {len(far) - len(names)} more" if len(far) > len(names) else ""
    return f"moved: {', '.join(names)}{more}" if names else "did not move"
