"""The stored tables: their columns, types and keys."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from gevrey_ood.errors import UserError
from gevrey_ood.runs.files import write_text

ORIGIN = ["run", "variant", "task", "model", "seed", "split_seed", "alpha"]
SHIFT = ["shift_id", "shift_type", "shift_value"]
LOSS = ["predictor", "mode", "step", "n", "mse", "mse_se"]
MEASURED = ["w1_lower", "w1_upper", "w2_upper", "w1_floor", "l1_lower", "l1_upper"]
BOUNDS = ["bound_paper", "bound_repaired", "bound_residual"]
SHARES = ["share_not_gevrey", "share_not_shown"]


def _with_errors(columns: list[str]) -> list[str]:
    return [name for column in columns for name in (column, f"{column}_se")]


COLUMNS = {
    "results": [
        *ORIGIN, *SHIFT, "shift_size", "shift_side", "disjoint", *LOSS,
        "w1_paper", *_with_errors(MEASURED), *BOUNDS, "eval_id",
    ],
    "by_demo": [*ORIGIN, *SHIFT, "demos", *LOSS, "eval_id"],
    "smoothness": [
        *ORIGIN, *SHIFT, "step", "verdict", "order", "raw_median", "raw_q1", "raw_q3", "c",
        "exponent", "predicted_verdict", "predicted_order", "segments", *_with_errors(SHARES),
        "eval_id",
    ],
}  # fmt: skip
_RESULT_KEY = ["run", "shift_id", "predictor", "mode", "step", "n"]
KEYS = {
    "results": _RESULT_KEY,
    "by_demo": [*_RESULT_KEY, "demos"],
    "smoothness": ["run", "shift_id", "step"],
}
_TEXT = "run variant task model shift_id shift_type shift_side predictor mode eval_id"
_WHOLE = "seed split_seed step n demos segments"
_TYPES = (
    dict.fromkeys([*_TEXT.split(), "verdict", "predicted_verdict"], "string")
    | dict.fromkeys(_WHOLE.split(), "Int64")
    | {"disjoint": "boolean"}
)


def _types(name: str) -> dict[str, str]:
    """Explicit, or a hash such as 1e10 would come back as a number."""
    return {column: _TYPES.get(column, "float64") for column in COLUMNS[name]}


def frame(name: str, rows: Iterable[Mapping[str, Any]] = ()) -> pd.DataFrame:
    """Rows as the table `name`; a value that is left out is empty."""
    return pd.DataFrame(list(rows), columns=COLUMNS[name], dtype=object).astype(_types(name))


def read_csv(path: Path, **options: Any) -> pd.DataFrame:
    """With every digit. Before 3.1, pandas has to be asked for that."""
    if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
        options["float_precision"] = "round_trip"
    return pd.read_csv(path, index_col=False, **options)


def read(name: str, path: Path) -> pd.DataFrame:
    """The stored table, or an empty one if there is no file."""
    if not path.exists():
        return frame(name)
    try:
        table = read_csv(path, dtype=_types(name), keep_default_na=False, na_values=[""])
        if missing := [column for column in COLUMNS[name] if column not in table]:
            raise ValueError(f"no column {missing[0]}")
        table = table.dropna(how="all")
        if table[KEYS[name]].isna().any(axis=None):
            raise ValueError("a row has lost its key")
    except (ValueError, TypeError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(
            f"{path} was changed or damaged ({cause}); move it away and evaluate again"
        ) from None
    return table


def write(path: Path, table: pd.DataFrame) -> None:
    write_text(path, table.to_csv(index=False, lineterminator="\n"))


def upsert(name: str, path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """Store `rows`, replacing those with the same key and no others. Returns the whole table."""
    table = pd.concat([read(name, path), rows], ignore_index=True)
    table = table.drop_duplicates(KEYS[name], keep="last", ignore_index=True)
    write(path, table)
    return table
