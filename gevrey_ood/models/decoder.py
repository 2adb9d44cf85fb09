"""The built-in model: one number a token, around any causal `transformers` decoder."""

from pathlib import Path
from typing import Any

from gevrey_ood.models.base import Network, TrainableModel
from gevrey_ood.models.decoder_settings import ARCHITECTURE, DecoderSettings
from gevrey_ood.models.hub import content_hash, fetch
from gevrey_ood.models.predictor import Predictor
from gevrey_ood.theory.arrays import Array

ONE_THREAD_WIDTH = 64


class Decoder(DecoderSettings, TrainableModel):
    """The model of a `model` group that has no `_target_`. Torch is imported on first use."""

    def identity(self) -> dict[str, Any]:
        """A pretrained folder counts by its content."""
        values = super().identity()
        if type(self) is Decoder:
            del values["class"]
        if self.pretrained and Path(self.pretrained).is_dir():
            values["pretrained"] = content_hash(Path(self.pretrained))
        return values

    def unused(self) -> dict[str, str]:
        return dict.fromkeys(ARCHITECTURE if self.pretrained else (), "a pretrained model")

    def fetch(self) -> None:
        if self.pretrained:
            fetch(self.pretrained)

    def gains_from_threads(self) -> bool:
        return self.width is None or self.width > ONE_THREAD_WIDTH

    def create(self, mean: Array, spread: Array) -> Network:
        from gevrey_ood.models import scalar

        return scalar.create(self, mean, spread)

    def save(self, network: Any, folder: Path) -> list[Path]:
        from gevrey_ood.models import scalar

        return scalar.write(network, folder)

    def load(self, folder: Path, shape: tuple[int, int], device: str) -> Predictor:
        from gevrey_ood.models import scalar
        from gevrey_ood.models.scalar_predictor import ScalarPredictor

        return ScalarPredictor(scalar.read(folder, self.io, sum(shape)).to(device), shape)
