"""The loss to expect from the prompts alone, with their first demonstration held out."""

from collections.abc import Iterable
from typing import Any

from numpy.random import Generator

from gevrey_ood.errors import CallFailed, one_line
from gevrey_ood.evaluation.forecast import held_out, no_forecast, unlike_the_query
from gevrey_ood.evaluation.scoring import changed, score, under
from gevrey_ood.measurements.losses import OnPrompts
from gevrey_ood.predictors import Predictor
from gevrey_ood.runs.parts import Row
from gevrey_ood.tasks import Array, Shift, Task

FORECAST = "mse", "cross_entropy", "accuracy"


class Forecast(OnPrompts):
    name = "forecast"
    version = 2

    def skip(self, task: Task, shift: Shift) -> str | None:
        task, shift = shift.applied(task)
        return no_forecast(task) or shift.why_no_forecast or unlike_the_query(task, shift)

    def remark(self, task: Task, shift: Shift) -> str | None:
        return (reason := self.skip(task, shift)) and f"No forecast: {reason}."

    def measure(self, predictor: Predictor, task: Task, shift: Shift, rng: Generator) -> Any:
        def hold_out(chunks: Any) -> Iterable[Array]:
            return changed(chunks, (held_out(task, own[:, : task.shape[0]]) for own in chunks))

        rows, notes = [], []
        for name, each in self.predictors(predictor, task, shift).items():
            if each.most_prompts and not self.needs_model:
                continue
            sample = [(share, hold_out(c)) for share, c in under(task, shift, self.seed, self.n)]
            none = f"{name} has no forecast: with a demonstration held out,"
            try:
                own = score(task, {name: each}, sample)
            except CallFailed:
                raise
            except ValueError as error:  # a solver may need demonstrations that all differ
                notes.append(f"{none} {one_line(error, 120)}")
                continue
            if min(row["failed_share"] for row in own) == 1:
                notes.append(f"{none} it gave no number")
            else:
                rows += own
        return {"results": list(map(_as_forecast, rows)), "notes": {"note": notes}}


def _as_forecast(row: Row) -> Row:
    key = {name: row[name] for name in ("predictor", "mode", "step")}
    return key | {f"{x}_forecast{se}": row.get(x + se) for x in FORECAST for se in ("", "_se")}


class ReferenceForecast(Forecast):
    name = "reference_forecast"
    version = 3
    needs_model = False
