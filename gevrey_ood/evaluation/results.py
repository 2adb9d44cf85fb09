"""Evaluate a predictor under shifts: losses, distances and bounds, as rows."""

import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd

from gevrey_ood.evaluation import distances, tables
from gevrey_ood.evaluation.adaptive import Searches
from gevrey_ood.evaluation.bounds import step_bounds
from gevrey_ood.evaluation.forecast import no_forecast
from gevrey_ood.evaluation.losses import MODES, Row, forecasts, row_key, score, under
from gevrey_ood.evaluation.pairs import Pairs
from gevrey_ood.evaluation.spec import EvalSpec
from gevrey_ood.models import Predictor, as_predictor
from gevrey_ood.tasks import AdaptiveShift, Array, NoShift, Shift, Task
from gevrey_ood.tasks.streams import Stream, generator
from gevrey_ood.theory import paper_curve

log = logging.getLogger(__name__)
Chunks = Iterable[Array]
Measure = Callable[[Chunks], list[Row]]
TRAIN = {"shift_id": "train", "shift_type": "train"}
NO_DISTANCE = {
    f"{name}{se}": 0.0 for name in ("w1_lower", "w1_upper", "w2_upper") for se in ("", "_se")
}


def describe(task: Task, shift: Shift) -> Row:
    size, side = shift.size()
    return {
        "shift_id": shift.id,
        "shift_type": shift.name,
        "shift_value": shift.value,
        "shift_size": size,
        "shift_side": side,
        "disjoint": shift.disjoint(task),
        "w1_paper": shift.paper_distance(task),
        "shift_note": shift.what_moved(task),
    }


def origin_of(task: Task, seed: int) -> Row:
    return {"task": task.name, "seed": seed} | task.model_dump(include={"alpha", "split_seed"})


@dataclass
class Evaluation:
    """Collects the rows of one predictor. `origin` holds the columns that they all share."""

    predictor: Predictor
    task: Task
    spec: EvalSpec
    seed: int
    origin: Row
    shared_folder: Path | None = None
    """Where distances that hold for any predictor are kept."""
    own_folder: Path | None = None
    """Where this predictor's adaptive shifts and their distances are kept."""
    _results: list[Row] = field(default_factory=list)
    _by_demo: list[Row] = field(default_factory=list)
    _said: set[str] = field(default_factory=set)

    def run(
        self, shifts: Sequence[Shift], trained_on: Callable[[], Chunks] | None = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The `results` and `by_demo` tables: in distribution, and under each shift.

        `trained_on` gives the last chains of the training.
        """
        references = self.task.references() if self.spec.references else {}
        self._predictors = {"model": self.predictor} | {
            name: as_predictor(reference, self.task.shape) for name, reference in references.items()
        }
        searches = Searches(self.predictor, self.task, self.seed, self.own_folder)
        if trained_on is not None:
            columns = TRAIN | {"eval_id": self.spec.results_id(self.task, NoShift())}
            self._score(columns, lambda measure: measure(trained_on()))
        bound = [searches.bind(shift) for shift in {s.id: s for s in shifts}.values()]
        for shift in bound:
            shift.strata(self.task)  # a budget that cannot be spent fails before the long part
        fresh = self._score_shift(NoShift(), NO_DISTANCE if self.spec.distance else {})
        eps = [row["mse"] for row in fresh if row["mode"] == "autoregressive"]
        for shift in bound:
            if not isinstance(shift, NoShift):
                self._add(shift, eps)
        return tables.frame("results", self._results), tables.frame("by_demo", self._by_demo)

    def _score(
        self, columns: Row, on_chains: Callable[[Measure], list[Row]], size: int | None = None
    ) -> list[Row]:
        """Adds every predictor's rows, and returns the model's for the caller to complete.

        `size` is the number of prompts, if their steps are unknown.
        """
        losses = on_chains(self._losses) if size is None else self._without_losses(size)
        self._by_demo += [self.origin | columns | row for row in losses if "demos" in row]
        rows = {row_key(row): self.origin | columns | row for row in losses if "demos" not in row}
        if self.spec.forecast and not (reason := no_forecast(self.task)):
            for name, predictor in self._predictors.items():
                for row in on_chains(partial(forecasts, self.task, name, predictor)):
                    rows[row_key(row)] |= row
        elif self.spec.forecast and size is not None:
            self._say(f"mse_forecast stays empty too: {reason}")
        self._results += rows.values()
        return [row for row in rows.values() if row["predictor"] == "model"]

    def _losses(self, chunks: Chunks) -> list[Row]:
        losses, by_demo = score(self.task, self._predictors, chunks, self.spec.by_demo)
        return losses + by_demo

    def _without_losses(self, n: int) -> list[Row]:
        keys = itertools.product(self._predictors, MODES, range(1, self.task.shape[1] + 1))
        return [{"predictor": name, "mode": mode, "step": h, "n": n} for name, mode, h in keys]

    def _score_shift(self, shift: Shift, distance: Row) -> list[Row]:
        task, prompts = self.task, None if shift.has_steps(self.task) else shift.rows(self.task)
        columns = describe(task, shift) | distance | {"eval_id": self.spec.results_id(task, shift)}
        on_chains = partial(under, task, shift, self.seed, self.spec.n)
        return self._score(columns, on_chains, None if prompts is None else len(prompts))

    def _add(self, shift: Shift, eps: list[float]) -> None:
        task, spec, distance = self.task, self.spec, dict[str, float]()
        if spec.distance:
            cache = self.own_folder if isinstance(shift, AdaptiveShift) else self.shared_folder
            pairs, distance = distances.measure(task, shift, spec.distance_pairs, cache)
        rows = self._score_shift(shift, distance)
        for row in rows:
            if row["w1_paper"] is not None and (curve := shift.paper_curve(task, row["step"])):
                row["bound_paper"] = paper_curve(row["w1_paper"], **curve)
        if spec.bounds and not spec.distance:
            self._say("both bounds stay empty: they need eval.distance=true")
        if spec.bounds and distance:
            bounds = self._bounds(shift, pairs, eps, distance["w2_upper"])
            for row in rows:
                if row["mode"] == "autoregressive":
                    row |= bounds[row["step"] - 1]

    def _bounds(self, shift: Shift, pairs: Pairs, eps: list[float], w2: float) -> list[Row]:
        if pairs.finite:
            (source, target), coupling = pairs.samples(self.spec.distance_pairs), pairs.coupling
            assert coupling is not None
        else:
            sizes = self.spec.bound_pairs, self.spec.distance_pairs
            source, target, coupling = pairs.draw_moved(generator(self.seed, Stream.BOUNDS), *sizes)
        constants = self._lipschitz(shift)
        return step_bounds(self.predictor, source, target, coupling, eps, w2, constants)

    def _lipschitz(self, shift: Shift) -> list[float] | None:
        constants = shift.lipschitz_constants(self.task)
        if isinstance(constants, str):
            self._say(f"bound_repaired stays empty: {constants}")
            return None
        return constants

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.info(message)
