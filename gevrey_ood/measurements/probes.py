"""What a linear map can read from each layer, at the token that predicts the last step."""

import logging
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from gevrey_ood.evaluation.measurement import Measurement
from gevrey_ood.evaluation.scoring import GroupedChunks, score
from gevrey_ood.predictors import Predictor
from gevrey_ood.presets import default
from gevrey_ood.tasks import Array, NoShift, Shift, Task
from gevrey_ood.tasks.pieces import in_chunks
from gevrey_ood.theory.arrays import Indices
from gevrey_ood.theory.dependence import is_unseen
from gevrey_ood.theory.groups import Grouped

log = logging.getLogger(__name__)
COLUMNS = (
    *("activation", "readout_loss", "readout_loss_se", "latent_r2"),
    *("readout_loss_shuffled", "latent_r2_shuffled", "model_loss", "model_loss_se"),
)
FEWEST = 16
MOST_TARGETS = 2**17
"""A latent of symbols that takes more zeros and ones than this gets no probe."""


class Drawn(NamedTuple):
    latents: Any
    chains: Array
    groups: Indices


class Probes(Measurement):
    """Each map is fitted on n prompts and scored on n others, or on the halves of a file.

    `latent_r2` is of a map to the latent that was fitted in distribution. `readout_loss` is of a
    map to the step that was fitted under the shift, and `model_loss` the model's own, both
    teacher-forced. A `_shuffled` control was fitted to targets in a random order.
    """

    name = "probes"
    version = 3
    figures = (
        {
            "name": "probes_readout",
            "x": "activation",
            "y": "readout_loss",
            "yscale": "log",
            "panels": "task",
        },
    )

    n: int = default("measure/probes", "probes.n", ge=FEWEST, le=10**6)

    def skip(self, task: Task, shift: Shift) -> str | None:
        if (rows := shift.rows(task)) is not None and len(np.unique(rows, axis=0)) < 2 * FEWEST:
            return f"{shift.id} has under {2 * FEWEST} distinct rows"
        if (groups := shift.groups(task)) is not None and not np.ptp(groups):
            return f"{shift.id} has one group of rows, so none is left to score on"
        return None if shift.has_steps(task) else f"{shift.id} has prompts alone"

    def remark(self, task: Task, shift: Shift) -> str | None:
        if skipped := super().remark(task, shift):
            return skipped
        no_latent = (
            f"latent_r2 stays empty: task={task.name} has no `latent_space`; probes.csv has the "
            "read-outs."
        )
        return None if task.latent_space() else no_latent

    def measure(self, predictor: Predictor, task: Task, shift: Shift, rng: Generator) -> Any:
        from gevrey_ood.models.inside import Inside

        def last_token(model: Predictor, chains: Array) -> dict[str, Array]:
            inside = Inside(model)
            return inside.record(chains, inside.streams, lambda x: x[:, -1])

        home, fit, fresh = self._samples(task, shift, rng)
        if len(fresh.chains) < 2:
            log.warning("probes stay empty under %s: every prompt was fitted to", shift.id)
            return pd.DataFrame({"activation": Inside(predictor).streams}).reindex(columns=COLUMNS)
        at_fit, at_fresh = last_token(predictor, fit.chains), last_token(predictor, fresh.chains)
        at_home = {}
        if home.latents is not None and home.latents.shape[1:] == np.shape(fresh.latents)[1:]:
            trained, model = shift.trained_task(task), predictor
            if trained is not task:
                model = predictor.resized(trained, task.places_like(trained))
            at_home = last_token(model, home.chains)
        scored = Grouped(fresh.chains, fresh.groups)
        sample = [(1.0, GroupedChunks(in_chunks(task, fresh.chains), fresh.groups))]
        forced = score(task, {"": predictor}, sample)[task.shape[1] - 1]
        own = {f"model_loss{se}": forced.get(task.space().metric + se) for se in ("", "_se")}
        rows = []
        for name in at_fit:
            row = dict.fromkeys(COLUMNS, np.nan)
            finite = np.isfinite(at_fit[name]).all() and np.isfinite(at_fresh[name]).all()
            for end, order in (("", np.asarray), ("_shuffled", rng.permutation)) if finite else ():
                steps, truth = order(fit.chains[:, -1]), fresh.chains[:, -1]
                losses = _read_out(task, at_fit[name], steps, at_fresh[name], truth)
                row[f"readout_loss{end}"] = losses.mean()
                row["readout_loss_se"] = row["readout_loss_se"] if end else scored.mean(losses).se
                if at_home:
                    row[f"latent_r2{end}"] = _r2(
                        at_home[name], order(home.latents), at_fresh[name], fresh.latents
                    )
            rows.append(row | {"activation": name} | own)
        return pd.DataFrame(rows)

    def _samples(self, task: Task, shift: Shift, rng: Generator) -> list[Drawn]:
        """Draw in distribution, under the shift to fit on, and under the shift to score on."""

        def draw(of: Task, under: Shift) -> Drawn:
            chains, latents = under.chains_and_latents(of, rng, self.n)
            latents = None if latents is None else _as_numbers(of, latents)
            return Drawn(latents, chains, np.arange(len(chains)))

        if (rows := shift.rows(task)) is None:
            home = draw(shift.trained_task(task), NoShift())
            fit, fresh = draw(task, shift), draw(task, shift)
        else:
            distinct = np.unique(rows, axis=0, return_index=True)[1]
            some = Grouped.of(rows, shift.groups(task))[distinct].some(rng, 2 * self.n)
            parts = some[:0], *some.halves(rng)
            home, fit, fresh = (Drawn(None, part.rows, part.groups) for part in parts)
        kept = is_unseen(fresh.chains, fit.chains, task.shape[0])
        if home.latents is not None:
            kept &= is_unseen(fresh.chains, home.chains, task.shape[0])
        latents = None if fresh.latents is None else fresh.latents[kept]
        return [home, fit, Drawn(latents, fresh.chains[kept], fresh.groups[kept])]


def _as_numbers(task: Task, latents: Array) -> Array | None:
    """Turn a latent of symbols into a 0 or a 1 for each symbol at each of its places."""
    count = task.space().classes
    if not count or np.isnan(task.space().or_failed(latents)).any():
        return latents
    if latents.shape[1] * count > MOST_TARGETS:
        return None
    return (latents[..., None] == np.arange(count)).reshape(len(latents), -1).astype(float)


def _fitted(inputs: Array, targets: Array, classes: bool = False) -> Any:
    from sklearn import linear_model, pipeline, preprocessing

    ridge = linear_model.RidgeCV(np.logspace(-4, 4, 9))
    last = linear_model.LogisticRegression(max_iter=1000) if classes else ridge
    return pipeline.make_pipeline(preprocessing.StandardScaler(), last).fit(inputs, targets)


def _r2(inputs: Array, latents: Array, fresh: Array, truth: Array) -> float:
    """Return the R² on fresh prompts of a map to the latent, over all its numbers together."""
    errors = _fitted(inputs, latents).predict(fresh).reshape(truth.shape) - truth
    return 1 - (errors**2).mean() / (truth.var(axis=0).mean() or np.nan)


def _read_out(task: Task, inputs: Array, steps: Array, fresh: Array, truth: Array) -> Array:
    """Return each fresh prompt's loss. A symbol that the fit never saw keeps a small share."""
    if not (count := task.space().classes):
        return (_fitted(inputs, steps).predict(fresh) - truth) ** 2
    seen = np.unique(steps)
    shares = _fitted(inputs, steps, True).predict_proba(fresh) if len(seen) > 1 else 1
    of_truth = (shares * (truth[:, None] == seen)).sum(axis=1)
    return -np.log((len(steps) * of_truth + 1 / count) / (len(steps) + 1))
