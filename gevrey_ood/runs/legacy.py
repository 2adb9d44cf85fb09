"""Formats 1 and 2. Their rows, checkpoints and records are read here as those of today.

Their tables were the record, so those are cut into parts. A row did not hold its settings, only
their hash `eval_id`, so such a part goes under an `alias` that a job can work out.
"""

import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gevrey_ood.errors import Damaged, one_line
from gevrey_ood.runs import index
from gevrey_ood.runs.files import GUARD, write_bytes
from gevrey_ood.runs.parts import Part, Parts, Row, as_columns
from gevrey_ood.runs.run import Run
from gevrey_ood.runs.sources import Hashes, all_files, is_ours, own_files
from gevrey_ood.settings import digest

TABLES = "results", "by_demo", "smoothness", "trajectory", "samples"
HULL = "hull", "hull_of_samples"
LACKS = "moved", *HULL
"""The measurements that are newer than these formats. A run is done without them."""
SHARED = (
    "run variant task model seed split_seed alpha shift_id shift_type shift_value shift_size "
    "shift_side eval_id weights_id code_id train_step"
)
TEXT = (
    "run variant task model shift_id shift_type shift_side eval_id weights_id code_id predictor "
    "mode shift_note verdict predicted_verdict latent query"
)
LOSS = "predictor mode step demos n mse mse_se nmse nmse_se failed_share"
DISTANCES = "w1_lower w1_upper w2_upper w1_floor l1_lower l1_upper"
Group = defaultdict[str, list[Row]]
"""By table, the rows of one shift that have the same settings, weights and code."""


def alias(measurement: str, columns: Row, sizes: Any = None) -> str:
    """The key of an old part. For samples, `sizes` is (their count, n)."""
    made_with = [columns.get(name) for name in ("shift_id", "eval_id", "weights_id", "code_id")]
    return f"{measurement}-old-{digest([made_with, columns.get('train_step'), sizes], 20)}"


def is_alias(key: str) -> bool:
    return "-old-" in key


class Aliases:
    """Those of a run's `parts` that were cut from older tables. It is false if there are none."""

    def __init__(self, parts: Parts) -> None:
        self.parts, self._adopted = parts, dict[str, str]()
        self._any = any(map(is_alias, parts.keys()))

    def __bool__(self) -> bool:
        return self._any

    def find(self, measurement: str, columns: Row, sizes: Any, *made_by: object) -> str | None:
        """The key of the part with these `columns`, of the task and the shift in `made_by`.

        A row of format 1 names neither weights nor code. Its `eval_id` covers the user's files, but
        not what those import.
        """
        if self.parts.get(key := alias(measurement, columns, sizes)):
            return key
        nameless = alias(measurement, columns | {"weights_id": None, "code_id": None}, sizes)
        part = self.parts.get(nameless)
        if not part or len(all_files(*made_by)) > len(own_files(*made_by)):
            return None
        self.parts.known[key], self._adopted[nameless] = part, key
        return key

    def store(self) -> None:
        """Name the weights and the code of the parts of format 1 that were found."""
        for nameless, key in self._adopted.items():
            self.parts.put(key, self.parts.known[key])
            self.parts.remove(nameless)


def read(run: Run) -> tuple[dict[str, Part], list[index.Entry]]:
    """Every row as parts, and as entries those that the tables show."""
    groups, shown, meta = defaultdict[str, Group](lambda: Group(list)), [], run.meta
    for table in TABLES:
        for path in (run.other_table(table), run.table(table)):
            for row in (row for row in _rows(path) if row["run"] == meta["run"]):
                groups[name := alias("", row)][table].append(row)
                if path == run.table(table):
                    shown.append((table, name))
    parts, keys = dict[str, Part](), defaultdict[str, dict[str, str]](dict)
    firsts = (row for group in groups.values() for row in group["results"][:1])
    overspent = {row["shift_id"] for row in firsts if _misses_its_budget(row)}
    for name, group in groups.items():
        for measurement, key, part in _parts(group, meta, overspent):
            parts[key] = part
            if any(rows for table, rows in part.tables.items() if table != "notes"):
                keys[name][measurement] = key
    entries = []
    for turn, (table, name) in enumerate(dict.fromkeys(shown)):
        row = groups[name][table][-1]
        own = {m: key for m, key in keys[name].items() if _feeds(m, table)}
        entries.append(index.Entry(table, _pick(row, SHARED), own, row.get("n"), turn=turn))
    return parts, index.add([], entries)


def keep_tables(run: Run) -> None:
    """Copy them as they are, before views take their place."""
    for path in filter(Path.exists, map(run.table, TABLES)):
        folder = run.path / "other" / f"format{run.meta['format']}"
        folder.mkdir(parents=True, exist_ok=True)
        write_bytes(folder / path.name, path.read_bytes())


def _feeds(measurement: str, table: str) -> bool:
    return measurement == table if measurement in TABLES else table in ("results", "by_demo")


def _rows(path: Path) -> Iterator[Row]:
    """Without their empty cells. A column of the user's stays text."""
    if not path.exists():
        return
    try:
        for cells in csv.DictReader(path.read_text("utf-8-sig").splitlines(keepends=True)):
            if row := {name: _value(name, cell) for name, cell in cells.items() if name and cell}:
                _ = row["run"], row["shift_id"], row["shift_type"], row["step"] + 0
                yield row
    except (ValueError, KeyError, TypeError, csv.Error) as error:
        cause = f"{type(error).__name__}: {one_line(error, 120)}"
        raise Damaged(f"{path} was changed or damaged ({cause}); move it away") from None


def _value(name: str, cell: str) -> Any:
    if name in TEXT.split():
        return GUARD.sub("", cell)
    try:
        return int(cell) if cell.isdecimal() else float(cell)
    except ValueError:
        return {"true": True, "false": False}.get(cell.lower(), cell)


def _pick(row: Row, names: str) -> Row:
    return {name: row[name] for name in names.split() if name in row}


def _parts(
    group: Group, meta: dict[str, Any], overspent: set[str]
) -> Iterator[tuple[str, str, Part]]:
    """(measurement, key, part). A part that may be wrong says why, and is outdated."""
    first = next(rows[0] for rows in group.values() if rows)
    for measurement, tables, lacks in _tables(group):
        doubt = _doubt(measurement, group, meta)
        if first["shift_id"] in overspent:
            doubt = "the worst shift may have missed its budget"
        elif "weights_id" not in first:
            doubt = _doubt_of_format_1(measurement, group, meta) or doubt
        if doubt:
            table = measurement if measurement in TABLES else "results"
            note = f"rows of {table}.csv are from an earlier version, and {doubt}"
            tables["notes"] = [{"note": note}]
        sizes = None
        if measurement == "samples":
            sizes = len({row["prompt"] for row in tables["samples"]}), tables["samples"][0]["n"]
        columns = {name: as_columns(rows) for name, rows in tables.items()}
        yield measurement, alias(measurement, first, sizes), Part(columns, bool(lacks or doubt))


def _tables(group: Group) -> Iterator[tuple[str, dict[str, list[Row]], bool]]:
    """(measurement, its tables, whether those lack a row or a column)."""
    for table in ("smoothness", "trajectory"):
        if rows := group[table]:
            yield table, {table: rows}, table == "smoothness" and "curvature" not in rows[0]
    for n in {row["n"] for row in group["samples"]}:
        yield "samples", {"samples": [row for row in group["samples"] if row["n"] == n]}, False
    if not (results := group["results"]):
        return

    def of(table: str, model: bool, names: str, having: str = "n") -> list[Row]:
        own = (row for row in group[table] if (row["predictor"] == "model") == model)
        return [_pick(row, names) for row in own if having in row]

    first, steps = results[0], max(row["step"] for row in results)
    for name, model in (("losses", True), ("references", False)):
        tables = {table: of(table, model, LOSS) for table in ("results", "by_demo")}
        keys = {(row["predictor"], row["mode"], row["step"]) for row in tables["results"]}
        whole = len(keys) == 2 * steps * len({key[0] for key in keys}) > 0
        new_references = not model and first["task"] == "file"
        if model:
            facts = next(iter(group["by_demo"]), {}) | first
            tables["common"] = [_pick(facts, "decimals mse_floor train_demos")]
        yield (
            name,
            tables,
            new_references or not whole or ("mse" in first and "failed_share" not in first),
        )
        rows = of(
            "results", model, "predictor mode step mse_forecast mse_forecast_se", "mse_forecast"
        )
        yield "forecast" if model else "reference_forecast", {"results": rows}, not rows
    curve = of("results", True, "predictor mode step bound_paper", "bound_paper")
    facts = _pick(first, "disjoint w1_paper shift_note")
    yield "description", {"common": [facts], "results": curve}, False
    distance = _pick(first, f"{DISTANCES} {DISTANCES.replace(' ', '_se ')}_se shift_detected")
    if "l1_upper" in distance:
        distance.setdefault("shift_detected", distance["w1_lower"] > 3 * distance["w1_lower_se"])
    yield "distance", {"common": [distance]}, False
    bounds = of("results", True, "predictor mode step bound_repaired bound_residual")
    yield "bounds", {"results": [row for row in bounds if len(row) > 3]}, False


def _misses_its_budget(row: Row) -> bool:
    if row["shift_type"] != "worst":
        return False
    spent = row.get("w2_upper" if " p=2" in row["shift_id"] else "w1_upper")
    if spent is None:
        return row["task"] not in ("cot", "mean_square")
    return abs(spent - row["shift_value"]) > 0.1 * row["shift_value"]


def _doubt(measurement: str, group: Group, meta: dict[str, Any]) -> str | None:
    """Why rows of either format may be wrong."""
    model, results = meta["identity"].get("model", {}), group["results"]
    if measurement == "distance":
        missed = "w1_floor" in results[0] and not results[0].get("shift_detected")
        return "a shift in small units or in the steps could go unnoticed" if missed else None
    if measurement == "description":
        return None
    rows = (row for rows in group.values() for row in rows)
    reads_text = model.get("class") == "text" or any("decimals" in row for row in rows)
    if reads_text and not measurement.startswith("reference"):
        return "a reply could be misread (those that were cut short now fail, until retrain=true)"
    if "class" in model and meta.get("device", "cpu") != "cpu":
        return "a network of yours may have been evaluated in TF32"
    if measurement in ("losses", "references", "trajectory"):
        scored = group["trajectory"] if measurement == "trajectory" else results
        own = (
            row for row in scored if (row["predictor"] != "model") == (measurement == "references")
        )
        if any(0 < row.get("failed_share", 0) < 1 for row in own):
            return "`nmse` counted the variance of the prompts that failed"
        if any(row["shift_type"] == "file" and row["task"] != "linear" for row in group["by_demo"]):
            return "by_demo.csv took a file's demonstrations for its queries"
    return None


def _doubt_of_format_1(measurement: str, group: Group, meta: dict[str, Any]) -> str | None:
    """Why rows of format 1, which name neither weights nor code, may be wrong."""
    if measurement in ("distance", "bounds") and "w1_floor" in group["results"][0]:
        return "their distances and bounds did not see every row"
    if measurement == "smoothness" and any(
        row["verdict"] == "not_gevrey"
        or row.get("share_not_gevrey")
        or row.get("raw_median", 0) > 1.4
        for row in group["smoothness"]
    ):
        return "a steep place could pass for a rough one"
    if meta.get("device", "cpu") != "cpu":
        return "they may have been computed in TF32"
    return "they do not name their weights" if "model_files" in meta else None


def files_then_and_now(run: Run, task: object, files: Hashes) -> tuple[Hashes, Hashes]:
    """The user's `files` at training, and today. Format 1 recorded the task's own file alone."""
    meta = run.meta
    return (meta["files"], files) if "files" in meta else (meta.get("code", {}), own_files(task))


def made_the_checkpoint(run: Run, task: object, retrains: bool) -> bool:
    """Whether the task's code is that of a checkpoint of format 1. A retraining recorded none."""
    return not (now := own_files(task)) or (not retrains and run.meta.get("code") == now)


def subclass_file(run: Run, task: object) -> str | None:
    """The user's file behind a run that has our `task`'s name: format 1 did not hash subclasses."""
    return min(run.meta.get("code") or [None]) if is_ours(type(task)) else None


def is_a_runs_copy(data: Path) -> bool:
    """Format 1 keeps no names with it, and its keys describe the file that it was trained on."""
    return data.name == "data.npy" and data.with_name("meta.json").exists()


def as_recorded(identity: Row, stored: Row) -> Row:
    """A task's identity in the form of the `stored` one. Format 1 has no class in it."""
    return identity if "class" in stored else identity | {"class": None}


def checkpoint(old: dict[str, Any]) -> dict[str, Any]:
    """One of format 1, as Lightning's."""
    step, history = old["progress"]["step"], old["progress"]["history"]
    return {
        "global_step": step,
        "state_dict": {f"model.{name}": tensor for name, tensor in old["model"].items()},
        "optimizer_states": [old["optimizer"]],
        "lr_schedulers": [],
        "state": {
            "train_step": step,
            "batches": step,
            "loss_count": step - (history[-1]["step"] if history else 0),
            **{key: old["progress"][key] for key in ("seconds", "loss_sum", "history")},
        },
    }
