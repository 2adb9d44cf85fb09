"""The short table that a run prints."""

import pandas as pd

from gevrey_ood.console import align
from gevrey_ood.evaluation.columns import Kind, of_kind

NAMES = {"train": "trained-on prompts", "none": "in distribution"}
UNLEARNT = "no better than `constant`"
LEARNT = 0.9
"""The share of `constant`'s loss below which a model has learnt something."""
KINDS: tuple[Kind, Kind] = "loss", "bound"


def results_table(results: pd.DataFrame, requested: str) -> str:
    """The model's loss at the first and last step under each shift; `requested` gets a star."""
    model = results[results["predictor"] == "model"]
    model = model.sort_values("shift_value", na_position="first", kind="stable")
    last = int(model["step"].max())
    forced = {"step 1": 1, f"step {last} TF": last} if last > 1 else {}
    header = ["shift", *forced, f"step {last}" + " AR" * (last > 1), "± se"]
    others, bounds = (
        [c for c in of_kind(kind) if c.label and model[c.name].notna().any()] for kind in KINDS
    )
    header += [word for column in others for word in (column.label, "± se")]
    lines = [[*header, "W1", *(column.label for column in bounds), ""]]
    for name, rows in model.groupby("shift_id", sort=False):
        losses = rows.set_index(["mode", "step"])
        free = losses.loc["autoregressive", last]
        numbers = [losses["mse"]["teacher_forced", step] for step in forced.values()]
        lines.append([
            NAMES.get(name, name) + (" *" if name == requested else ""),
            *map(_number, [*numbers, free["mse"]]),
            _number(free["mse_se"], 0),
            *(t for c in others for t in (_number(free[c.name]), _number(free[f"{c.name}_se"], 0))),
            _bracket(free),
            *(_number(free[column.name]) for column in bounds),
            _flags(rows),
        ])  # fmt: skip
    key = "Mean squared error. TF: teacher-forced, AR: autoregressive, *: requested."
    which = "The forecast and bounds are" if model["mse_forecast"].notna().any() else "Bounds are"
    notes = model.dropna(subset="shift_note").drop_duplicates("shift_id")
    said = [f"{row.shift_id}: {row.shift_note}." for row in notes.itertuples()]
    return "\n".join([align(lines), f"{key} {which} for step {last}.", *said])


def _bracket(row: pd.Series) -> str:
    if pd.isna(row["w1_upper"]):
        return ""
    lower, upper = min(row["w1_lower"], row["w1_upper"]), row["w1_upper"]
    error = max(row["w1_lower_se"], row["w1_upper_se"])
    floor = "" if pd.isna(row["w1_floor"]) else f" (floor {row['w1_floor']:.3g})"
    return f"{lower:.3g}–{upper:.3g}" + f" ± {error:.1g}" * bool(error > 1e-9 * upper) + floor


def unlearnt(results: pd.DataFrame) -> list[str]:
    """A line if the model's loss in distribution is near `constant`'s, or above, at any step."""
    rows = results[(results["shift_type"] == "none") & (results["mode"] == "teacher_forced")]
    model, constant = (
        rows[rows["predictor"] == name].groupby("step")["mse"].last()
        for name in ("model", "constant")
    )
    ratio = (model / constant[constant > 0]).dropna()
    if not (steps := ", ".join(map(str, ratio.index[ratio > LEARNT]))):
        return []
    return [
        f"Warning: in distribution the model is {UNLEARNT} at step {steps}, so its losses under "
        "shift and its smoothness say little about a trained model."
    ]


def _number(value: float, digits: int = 2) -> str:
    return "" if pd.isna(value) else f"{value:.{digits}e}"


def _flags(rows: pd.DataFrame) -> str:
    exceeded = [
        f"{bound.name} at step {step}"
        for bound in of_kind("bound")
        for step in rows.loc[rows["mse"] > rows[bound.name], "step"].unique()
    ]
    flags = [f"! exceeds {', '.join(exceeded)}"] if exceeded else []
    return "; ".join(flags + ["no shift detected"] * (not rows["shift_detected"].all()))


def smoothness_line(rows: pd.DataFrame) -> str:
    found = [
        f"step {row.step} {row.verdict}"
        + (f" (order {row.order:.2f})" if row.verdict == "gevrey" else "")
        for row in rows.itertuples()
    ]
    bends = ", ".join(f"{value:.2g}" for value in rows["curvature"].dropna())
    return f"Smoothness: {', '.join(found)}." + f" Curvature by step: {bends}." * bool(bends)
