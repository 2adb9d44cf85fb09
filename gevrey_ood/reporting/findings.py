"""State what a sweep found: each model's loss beside the best baseline's and the bounds."""

import pandas as pd

from gevrey_ood.reporting.loss import best_baseline, loss_label
from gevrey_ood.reporting.summary import over_seeds
from gevrey_ood.results.columns import of_kind
from gevrey_ood.results.rows import FINAL_ANSWER, select, under_shift

_POINT = ["series", "variant", "shift_id", "mode", "step"]
_HEADER = {
    **{"task": "task", "series": "model", "seeds": "seeds", "unshifted": "loss with no shift"},
    **{"shift_id": "hardest shift", "loss": "loss there", "baseline": "best baseline there"},
    "baseline_loss": "its loss",
}


def beside_baseline(results: pd.DataFrame) -> pd.DataFrame:
    """Return the model's means over seeds, with the best `baseline` and its `baseline_loss`."""
    points = over_seeds(results)
    names = {"predictor": "baseline", "loss": "baseline_loss"}
    best = best_baseline(points)[[*_POINT, *names]].rename(columns=names).drop_duplicates(_POINT)
    return points[points["predictor"] == "model"].merge(best, on=_POINT, how="left")


def findings(results: pd.DataFrame) -> tuple[list[str], pd.DataFrame]:
    """Return a few sentences, and a row for each model under the shift with its highest loss."""
    if results.empty:
        return [], pd.DataFrame()
    points = beside_baseline(results).dropna(subset="loss")
    last = select(points, FINAL_ANSWER)
    unshifted = last[last["shift_type"] == "none"].groupby("variant")["loss"].first()
    hardest = last.loc[under_shift(last).groupby(["task", "series"], sort=False)["loss"].idxmax()]
    rows = hardest if len(hardest) else last[last["shift_type"] == "none"]
    names = rows["series"].replace("", "default")
    rows = rows.assign(series=names, unshifted=rows["variant"].map(unshifted))
    lines = []
    if len(compared := under_shift(last).dropna(subset="baseline_loss")):
        wins = (compared["loss"] < compared["baseline_loss"]).sum()
        lines += [
            f"The model has a lower loss than the best baseline in {wins} of {len(compared)} "
            "pairs of a model and a shift."
        ]
    distinct = points[(points["step"] > 1) | (points["mode"] == "autoregressive")]
    for bound in of_kind("bound"):  # at step 1 the two modes are one point
        if len(bounded := under_shift(distinct).dropna(subset=bound.name)):
            below = (bounded["loss"] <= bounded[bound.name]).sum()
            lines += [
                f"The loss is within the {bound.label} bound at {below} of {len(bounded)} points."
            ]
    note = f"The table has the last step's autoregressive loss, as {loss_label(results)}."
    return [*lines, note], rows[list(_HEADER)].rename(columns=_HEADER)
