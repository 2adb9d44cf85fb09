"""The top-level keys of a configuration that tasks and shifts read."""

from typing import Annotated

from pydantic import Field

from gevrey_ood.settings import Settings

Alpha = Annotated[float, Field(ge=0, le=1e6)]
Beta = Annotated[float, Field(gt=0, le=1e6)]
K = Annotated[float, Field(ge=-0.5, le=1e6)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class ShiftSizes(Settings):
    alpha: Alpha
    beta: Beta
    k: K


SHARED_KEYS = (*ShiftSizes.model_fields, "split_seed")
"""Each goes to the task or shift that has a field of its name."""

SEEDS = ["seed", "split_seed"]
"""The keys, and the columns, in which the repeats of one setting differ."""
