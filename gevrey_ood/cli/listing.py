"""List the stored runs: status, date, loss, and the settings that tell them apart."""

import shutil
import textwrap
from datetime import date
from pathlib import Path
from typing import Any

from gevrey_ood.console import WIDTH, align
from gevrey_ood.errors import Damaged, UserError
from gevrey_ood.reporting.loss import with_loss
from gevrey_ood.results import tables
from gevrey_ood.results.rows import FINAL_ANSWER, select
from gevrey_ood.runs.run import Run
from gevrey_ood.settings import flatten
from gevrey_ood.tasks.keys import SEEDS, SHARED_KEYS


def list_runs(out: Path) -> str:
    runs = Run.all_in(out)
    if not runs:
        return f"No runs in {out}."
    settings, lines = {}, []
    for run in runs:
        try:
            settings[run] = settings_of(run)
        except UserError as error:
            lines.append([str(run.path), "unreadable", "", "", str(error)])
    for run, own in settings.items():
        peers = [o for o in settings.values() if o.get("task.name") == own.get("task.name")]
        differing = [key for key in own if any(other.get(key) != own[key] for other in peers)]
        shown = " ".join(f"{key}={own[key]}" for key in differing if own[key] is not None)
        lines.append([str(run.path), _status(run), _date(run), _loss(run), shown])
    header = ["run", "status", "date", "unshifted loss", "settings that differ"]
    window = shutil.get_terminal_size((WIDTH, 0)).columns
    wrapper = textwrap.TextWrapper(
        window, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(map(wrapper.fill, align([header, *sorted(lines)], left=5).splitlines()))


def _date(run: Run) -> str:
    """Return the day on which the run's training last began."""
    return str(date.fromtimestamp(run.config.stat().st_mtime)) if run.config.exists() else ""


def _loss(run: Run) -> str:
    """Return the last step's autoregressive loss with no shift, on the most prompts."""
    try:
        rows = with_loss(tables.read("results", run.table("results")))
    except Damaged:
        return "damaged"
    where = {"shift_id": "none", "predictor": "model"} | FINAL_ANSWER
    if (rows := select(rows, where).sort_values("n").dropna(subset="loss")).empty:
        return ""
    loss, metric = rows.iloc[-1][["loss", "loss_name"]]
    return f"{loss:.3g}" + {"cross_entropy": " nats", "accuracy": " wrong"}.get(metric, "")


def settings_of(run: Run) -> dict[str, Any]:
    """The run's identity, under the keys that a user would type."""
    values = flatten(run.meta["identity"])
    for key in SHARED_KEYS:
        if f"task.{key}" in values:
            values[key] = values.pop(f"task.{key}")
    values |= {key: None for key in values if key.endswith(".version") and values[key] == 1}
    for key in SEEDS[1:]:  # each follows the first, unless it is given
        if values.get(key) == values[SEEDS[0]]:
            values[key] = None
    return values


def _status(run: Run) -> str:
    done, steps = run.meta["step"], run.meta["identity"].get("trainer", {}).get("max_steps", 0)
    partly = run.status == "incomplete" or (run.finished and done < steps)
    status = f"{run.status} ({done} of {steps} training steps)" if partly else run.status
    return f"{status}, no results" if run.finished and not run.table("results").exists() else status
