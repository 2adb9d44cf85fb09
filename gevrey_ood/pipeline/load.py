"""A stored run's model."""

from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load

from gevrey_ood.errors import UserError
from gevrey_ood.evaluation.results import origin_of
from gevrey_ood.models import backbone
from gevrey_ood.models.predictor import ModelPredictor
from gevrey_ood.models.scalar import ScalarTransformer
from gevrey_ood.pipeline.stored import stored_values
from gevrey_ood.runs.run import Run
from gevrey_ood.tasks import Task


class TrainedModel(ModelPredictor):
    """A run as a predictor, with the `task` that it learnt. Loading it needs no network."""

    def __init__(self, run: Run, task: Task, device: str | torch.device = "cpu") -> None:
        values, meta = stored_values(run), run.meta
        super().__init__(_model(run, values["model"]["io"], sum(task.shape)).to(device), task.shape)
        self.task, self.path = task, run.path
        self.seed: int = meta["identity"]["seed"]
        names = {"run": meta["run"], "variant": meta["variant"], "model": values["model"]["name"]}
        self.origin: dict[str, Any] = names | origin_of(task, self.seed)
        """The columns that name this model in a table of results."""


def _model(run: Run, io: str, length: int) -> ScalarTransformer:
    try:
        config = backbone.from_json(run.backbone.read_text())
        with torch.random.fork_rng(devices=[]):  # building draws weights, which are replaced
            model = ScalarTransformer(backbone.build(config), io, length)
        model.load_state_dict(load(run.weights.read_bytes()))
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:120]
        raise UserError(
            f"cannot load the model in {run.path} ({cause}); delete {run.weights.name} and run "
            "its training command, which rebuilds it from last.ckpt"
        ) from None
    return model
