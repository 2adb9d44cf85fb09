"""The main metric of a table's rows, as the column `loss`. Lower is better, in any space."""

import numpy as np
import pandas as pd

NAMES = {
    "mse": "mean squared error",
    "cross_entropy": "cross-entropy (nats)",
    "accuracy": "1 − accuracy",
}
SHARES = "accuracy", "accuracy_forecast", "exact_match", "failed_share"
"""The columns that lie between 0 and 1."""


def with_loss(rows: pd.DataFrame) -> pd.DataFrame:
    """With `loss` and `loss_forecast`, each with its `_se`, and the metric's `loss_name`.

    On symbols that is the cross-entropy, unless one of a task's models gives no probabilities.
    """
    if "mse" not in rows or "loss" in rows.select_dtypes("number"):  # a measurement's own stays
        return rows

    names, added = _main_metrics(rows), {}
    for end in ("", "_se", "_forecast", "_forecast_se"):
        values = rows.reindex(columns=[name + end for name in NAMES]).astype(float)
        if not end.endswith("_se"):
            values[f"accuracy{end}"] = 1 - values[f"accuracy{end}"]
        added[f"loss{end}"] = np.select([names == name for name in NAMES], values.to_numpy().T)
    return rows.assign(loss_name=names, **added)


def _main_metrics(rows: pd.DataFrame) -> np.ndarray:
    """One of `NAMES` for each row, and the same for all the rows of a task."""

    def has(metric: str) -> pd.Series:
        return rows.reindex(columns=[metric, f"{metric}_forecast"]).notna().any(axis=1)

    tasks = rows.reindex(columns=["task"])["task"].to_numpy(str)
    symbols = has("accuracy")
    no_probabilities = symbols & ~has("cross_entropy") & (rows.get("predictor") == "model")
    in_task = [np.isin(tasks, tasks[found.fillna(False)]) for found in (no_probabilities, symbols)]
    return np.select(in_task, ["accuracy", "cross_entropy"], "mse")


def loss_label(rows: pd.DataFrame) -> str:
    return " or ".join(NAMES[name] for name in with_loss(rows)["loss_name"].unique())
