"""The few lines with which a run's output begins: what the requested shift does to the model."""

import math

import pandas as pd

from gevrey_ood.console import align
from gevrey_ood.reporting.labels import is_trained_shift, named_steps, percent
from gevrey_ood.reporting.loss import best_baseline, loss_label, with_loss
from gevrey_ood.reporting.summary import of_the_model
from gevrey_ood.results.columns import of_kind
from gevrey_ood.results.rows import FINAL_ANSWER, select


def answer(results: pd.DataFrame, requested: str) -> str:
    """Return the losses with and without the shift, the best baseline, the distance and bounds."""
    results = with_loss(results)
    model = select(results, {"predictor": "model"})
    requested = requested if (model["shift_id"] == requested).any() else "none"
    own, steps = (rows[rows["shift_id"] == requested] for rows in (results, model))
    row, is_shifted = select(steps, FINAL_ANSWER).iloc[0], requested != "none"
    lines = {"model": _loss(row)}
    if is_shifted:
        unshifted = select(model, {"shift_id": "none"} | FINAL_ANSWER)
        for _, plain in unshifted.iterrows():  # its chains may be shorter
            step = "" if plain["step"] == row["step"] else f", at step {plain['step']}"
            lines["model with no shift"] = _loss(plain) + step
    lines |= {
        r["predictor"]: _loss(r) for _, r in select(of_the_model(own), FINAL_ANSWER).iterrows()
    }
    if "local_linear" in lines:
        lines["local_linear"] += " (residual's fit, with no model)"
    lines["best baseline"] = _baseline(select(best_baseline(own), FINAL_ANSWER), row)
    if steps["accuracy"].notna().any():
        lines["accuracy"] = f"{percent(over_all_steps(steps, 'accuracy'))}, over all steps"
    if pd.notna(row["loss_forecast"]):
        lines["forecast"] = f"{_loss(row, 'loss_forecast')}, from the prompts alone"
    if is_shifted:
        lines |= {"distance": _distance(row), "bounds": _bounds(steps, row)}
    where = f"under {requested}" if is_shifted else "with no shift"
    where += " (trained on)" if is_trained_shift(steps).any() else ""
    step = f", at step {row['step']}, autoregressive" if row["step"] > 1 else ""
    table = align([[f"  {name}", text] for name, text in lines.items()], left=2)
    return f"{loss_label(results).capitalize()} {where}{step}:\n{table}"


def over_all_steps(rows: pd.DataFrame, column: str) -> float:
    """Return a column's mean over every autoregressive answer that was scored."""
    own = rows[(rows["mode"] == "autoregressive") & (rows["n"] > 0)]
    return (own["n"] * own[column]).to_numpy(float).sum() / (own["n"].sum() or math.nan)


def exceeded(rows: pd.DataFrame) -> str:
    """Say which bounds the loss exceeds in these rows, and at which steps."""
    return ", ".join(
        f"{bound.name} at {named_steps(steps)}"
        for bound in of_kind("bound")
        if (steps := sorted(set(rows.loc[rows["mse"] > rows[bound.name], "step"])))
    )


def _loss(row: pd.Series, column: str = "loss") -> str:
    if pd.isna(row[column]):
        return "not scored, as the true answers are unknown"
    error = f" ± {row[f'{column}_se']:.2g}" if 0 < row[f"{column}_se"] < math.inf else ""
    share = row["failed_share"] if column == "loss" else 0
    return f"{row[column]:.3g}{error}" + (f" ({percent(share)} failed)" if share > 0 else "")


def _baseline(rows: pd.DataFrame, model: pd.Series) -> str:
    if rows.empty:
        return "not measured"
    best = rows.iloc[0]
    low, high = sorted([model["loss"], best["loss"]])
    verdict = "is within sampling error of it"
    if high == math.inf or high - low > 2 * math.hypot(model["loss_se"], best["loss_se"]):
        times = f"{high / low:,.{0 if high > 10 * low else 2}f} times " if high < 1e6 * low else ""
        verdict = f"is {times}{'better' if model['loss'] < best['loss'] else 'worse'}"
    return f"{_loss(best)} ({best['predictor']}); the model {verdict}"


def _distance(row: pd.Series) -> str:
    """Return the lower and the upper estimate of the Wasserstein-1 distance."""
    if pd.isna(row["w1_upper"]):
        return "not measured"
    lower, upper = min(row["w1_lower"], row["w1_upper"]), row["w1_upper"]
    error = max(row["w1_lower_se"], row["w1_upper_se"])
    text = f"{lower:.3g} to {upper:.3g}" + (f" ± {error:.1g}" if error > 1e-9 * upper else "")
    floor = "" if pd.isna(row["w1_floor"]) else f", floor {row['w1_floor']:.3g}"
    undetected = pd.notna(row["shift_detected"]) and not row["shift_detected"]
    return f"{text} (Wasserstein-1{floor})" + ("; no shift detected" if undetected else "")


def _bounds(steps: pd.DataFrame, row: pd.Series) -> str:
    bounds = [f"{c.label} {row[c.name]:.3g}" for c in of_kind("bound") if pd.notna(row[c.name])]
    if not bounds:
        return "not computed"
    verdict = f"the loss exceeds {over}" if (over := exceeded(steps)) else "hold at every step"
    return f"{'unchecked' if pd.isna(row['mse']) else verdict} ({', '.join(bounds)})"
