"""scikit-learn's estimators as predictors: fitted to a table's rows, or to each prompt."""

import warnings
from functools import cache, partial
from typing import Any

import numpy as np

from gevrey_ood.errors import UserError, one_line
from gevrey_ood.predictors.base import StepByStep
from gevrey_ood.settings import digest
from gevrey_ood.tasks.base import Array, NextStep, Task
from gevrey_ood.tasks.examples import Examples
from gevrey_ood.theory.arrays import real

MOST_NUMBERS = 2**22
"""Of a larger table, evenly spaced rows are used."""


def fitted_references(chains: Array) -> dict[str, NextStep]:
    """Fit baselines to training chains (n, D + H): for each step, on the numbers before it."""
    rows = chains[:: 1 + chains.size // MOST_NUMBERS]

    @cache
    def fit(name: str, width: int) -> Any:
        return _estimator(name).fit(rows[:, :width], rows[:, width])

    def predict(name: str, seen: Array) -> Array:
        import sklearn.ensemble  # noqa: F401 (the limit reaches only what is loaded)
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1):  # a sweep's other jobs have the other cores
            return fit(name, seen.shape[1]).predict(seen)

    return {name: partial(predict, name) for name in ("least_squares", "boosting")}


def _estimator(name: str) -> Any:
    """Return the estimator with both sides standardised, so that units make no difference."""
    from sklearn import compose, ensemble, linear_model, pipeline, preprocessing

    boosting = ensemble.HistGradientBoostingRegressor(random_state=0)
    inner = boosting if name == "boosting" else linear_model.LinearRegression()
    inner = pipeline.make_pipeline(preprocessing.StandardScaler(), inner)
    scaler = preprocessing.StandardScaler()
    return compose.TransformedTargetRegressor(inner, transformer=scaler, check_inverse=False)


class InContext(StepByStep):
    """For each prompt, a clone learns step h from what comes before it in each demonstration.

    With fewer demonstrations than the task's, one that cannot be fitted has no answer.
    """

    def __init__(self, estimator: Any, task: Task, most_prompts: int | None = None) -> None:
        super().__init__(task.shape)
        methods = "fit", "predict", "get_params"
        if isinstance(estimator, type) or not all(hasattr(estimator, name) for name in methods):
            raise UserError("estimator must be one of scikit-learn's, such as Lasso(alpha=0.1)")
        if not (examples := Examples.find(task.demos(), task.shape)):
            raise UserError(f"task={task.name} has no demonstrations to fit an estimator on")
        self.estimator, self.examples = estimator, examples
        self.most_prompts = most_prompts
        self.origin = {
            "model": type(estimator).__name__,
            "variant": digest(estimator.__repr__(10**6)),
        }

    @property
    def reads_any_length(self) -> bool:
        return True

    def __call__(self, seen: Array) -> Array:
        from sklearn.exceptions import ConvergenceWarning
        from threadpoolctl import threadpool_limits

        demos, queries = self.examples.split(real("seen", seen, 2))
        if not demos.size:
            return np.zeros(len(seen))
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            is_whole = np.shape(seen)[1] >= self.shape[0]
            return np.array(
                [self._answer(*pair, is_whole) for pair in zip(demos, queries, strict=True)]
            )

    def _answer(self, demos: Array, query: Array, is_whole: bool) -> float:
        from sklearn import clone

        try:
            fitted = clone(self.estimator).fit(demos[:, : len(query)], demos[:, len(query)])
            return float(np.ravel(fitted.predict(query[None]))[0])
        except ValueError as error:
            if not is_whole:
                return np.nan
            raise UserError(
                f"{type(self.estimator).__name__} cannot fit a prompt's {len(demos)} "
                f"demonstration(s): {one_line(error, 200)}"
            ) from None
