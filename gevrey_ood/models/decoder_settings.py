"""The settings of a decoder. This file imports no torch, so that bad settings fail at once."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from gevrey_ood.settings import Settings

ARCHITECTURE = ("backbone", "width", "layers", "heads", "mlp_ratio", "activation", "init_std")
MAX_PARAMETERS = 2 * 10**9


class DecoderSettings(Settings):
    """Scalar tokens around a `transformers` decoder. `pretrained` fixes the architecture."""

    backbone: str | None
    width: int | None = Field(ge=2, le=8192)
    layers: int | None = Field(ge=1, le=128)
    heads: int | None = Field(ge=1, le=128)
    mlp_ratio: int | None = Field(ge=1, le=16)
    activation: Literal["gelu", "gelu_new", "gelu_pytorch_tanh", "silu", "tanh", "relu"] | None
    init_std: float | None = Field(gt=0, le=10)
    dropout: float = Field(ge=0, lt=1)
    io: Literal["linear", "coordinate"]
    standardise: bool
    pretrained: str | None = Field(min_length=1)
    options: dict[str, Any]

    @model_validator(mode="before")
    @classmethod
    def _drop_unused(cls, values: dict[str, Any]) -> dict[str, Any]:
        source = values.get("pretrained")
        if isinstance(source, str) and source and Path(source).expanduser().is_dir():
            values = values | {"pretrained": str(Path(source).expanduser().absolute())}
        return values | dict.fromkeys(ARCHITECTURE) if source else values

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.pretrained:
            return self
        if not (self.width and self.layers and self.heads and self.mlp_ratio):
            raise ValueError("model.width, layers, heads and mlp_ratio need numbers, not null")
        if not (self.backbone and self.activation):
            raise ValueError("model.backbone and model.activation need names, not null")
        if self.width % self.heads:
            raise ValueError(
                f"model.width={self.width} must be a multiple of model.heads={self.heads}"
            )
        size = (4 + 2 * self.mlp_ratio) * self.layers * self.width**2
        if size > MAX_PARAMETERS:
            raise ValueError(
                f"model.width={self.width} with model.layers={self.layers} gives {size:,} "
                f"parameters; the limit is {MAX_PARAMETERS:,}"
            )
        return self
