"""The settings of an evaluation."""

from pydantic import Field

from gevrey_ood.settings import Settings


class EvalSpec(Settings):
    """Sample sizes, and a switch for each part beyond the model's losses."""

    n: int = Field(ge=2, le=10**8)
    references: bool
    by_demo: bool
    distance: bool
    distance_pairs: int = Field(ge=16, le=2**17)
    bounds: bool
    bound_pairs: int = Field(ge=2, le=2**17)
    smoothness: bool
    segments: int = Field(ge=1, le=4096)
    max_degree: int = Field(ge=32, le=16_384)
    figures: bool
