"""Evaluate a predictor under shifts: losses, distances and bounds, as rows."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from gevrey_ood.evaluation import distances, tables
from gevrey_ood.evaluation.adaptive import Searches
from gevrey_ood.evaluation.bounds import step_bounds
from gevrey_ood.evaluation.losses import Row, score
from gevrey_ood.evaluation.spec import EvalSpec
from gevrey_ood.models import Predictor, as_predictor
from gevrey_ood.tasks import AdaptiveShift, Array, NoShift, Shift, Task
from gevrey_ood.tasks.batches import fresh_chains
from gevrey_ood.tasks.streams import Stream, generator
from gevrey_ood.theory import paper_curve

log = logging.getLogger(__name__)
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
        self, shifts: Sequence[Shift], trained_on: Iterable[Array] | None = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The `results` and `by_demo` tables: in distribution, and under each shift."""
        references = self.task.references() if self.spec.references else {}
        self._predictors = {"model": self.predictor} | {
            name: as_predictor(reference, self.task.shape) for name, reference in references.items()
        }
        searches = Searches(self.predictor, self.task, self.seed, self.own_folder)
        if trained_on is not None:
            self._score(TRAIN | {"eval_id": self.spec.results_id(self.task, NoShift())}, trained_on)
        fresh = self._score_shift(NoShift(), NO_DISTANCE if self.spec.distance else {})
        eps = [row["mse"] for row in fresh if row["mode"] == "autoregressive"]
        for shift in {shift.id: shift for shift in shifts}.values():
            if not isinstance(shift, NoShift):
                self._add(searches.bind(shift), eps)
        return tables.frame("results", self._results), tables.frame("by_demo", self._by_demo)

    def _score(self, columns: Row, chunks: Iterable[Array]) -> list[Row]:
        """Adds every predictor's rows, and returns the model's for the caller to complete."""
        losses, by_demo = score(self.task, self._predictors, chunks, self.spec.by_demo)
        rows = [self.origin | columns | row for row in losses]
        self._results += rows
        self._by_demo += [self.origin | columns | row for row in by_demo]
        return [row for row in rows if row["predictor"] == "model"]

    def _score_shift(self, shift: Shift, distance: Row) -> list[Row]:
        chunks = fresh_chains(self.task, shift, self.seed, self.spec.n)
        made_with = {"eval_id": self.spec.results_id(self.task, shift)}
        return self._score(describe(self.task, shift) | distance | made_with, chunks)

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
            if pairs.finite:
                sides, coupling = pairs.samples(spec.distance_pairs), pairs.coupling
            else:
                rng = generator(self.seed, Stream.BOUNDS)
                sides, coupling = pairs.draw(rng, spec.bound_pairs), None
            w2, constants = distance["w2_upper"], self._lipschitz(shift)
            bounds = step_bounds(self.predictor, *sides, eps, w2, constants, coupling)
            for row in rows:
                if row["mode"] == "autoregressive":
                    row |= bounds[row["step"] - 1]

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
