"""A decoder that reads and writes one real number a token."""

import inspect
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from gevrey_ood.errors import UserError, one_line
from gevrey_ood.models import backbone as backbones
from gevrey_ood.models.decoder_settings import DecoderSettings
from gevrey_ood.runs.files import write_bytes, write_text

INPUT_STD = 0.5
WEIGHTS, ARCHITECTURE = "model.safetensors", "backbone.json"


class ScalarTransformer(nn.Module):
    """Predicts the next number of a chain. `mean` and `spread` (D + H,) standardise positions."""

    mean: Tensor
    spread: Tensor

    def __init__(self, backbone: Any, io: str, length: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.register_buffer("mean", torch.zeros(length))
        self.register_buffer("spread", torch.ones(length))
        width = backbone.get_input_embeddings().embedding_dim
        self.read_in, self.read_out = nn.Linear(1, width), nn.Linear(width, 1)
        nn.init.normal_(self.read_in.weight, std=INPUT_STD)
        if io == "coordinate":
            for layer in (self.read_in, self.read_out):
                nn.init.eye_(layer.weight)
                nn.init.zeros_(layer.bias)
                layer.requires_grad_(False)
        # transformers is renaming this argument, one model at a time.
        renamed = "cache" in inspect.signature(backbone.forward).parameters
        self._cache_name = "cache" if renamed else "past_key_values"

    def predict(self, tokens: Tensor) -> Tensor:
        """(n, T) → (n, T), in the task's units: entry t predicts token t + 1 from tokens 0..t."""
        return self._run(tokens, 0, False, use_cache=False)[0]

    def forward(self, tokens: Tensor, bf16: bool = False) -> tuple[Tensor, Tensor | float]:
        """For training: `predict`, and the backbone's own addition to the loss."""
        predictions, output = self._run(tokens, 0, bf16, use_cache=False)
        return predictions, backbones.balancing_loss(self.backbone.config, output)

    def extend(self, tokens: Tensor, start: int = 0, cache: Any = None) -> tuple[Tensor, Any]:
        """`predict` for tokens that follow the `start` ones in `cache`, which grows in place."""
        given = {self._cache_name: cache}
        predictions, output = self._run(tokens, start, False, use_cache=True, **given)
        return predictions, output.get(self._cache_name)

    def _run(self, tokens: Tensor, start: int, bf16: bool, **options: Any) -> tuple[Tensor, Any]:
        now = slice(start, start + tokens.shape[1])
        following = slice(now.start + 1, now.stop + 1)
        inputs = ((tokens - self.mean[now]) / self.spread[now]).unsqueeze(-1)
        embeddings = torch.addcmul(self.read_in.bias, inputs, self.read_in.weight[:, 0])
        # The scalar maps stay outside autocast: bf16 keeps under three digits of a number.
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=bf16):
            output = self.backbone(inputs_embeds=embeddings, **options)
        scalars = self.read_out(output.last_hidden_state.to(tokens.dtype)).squeeze(-1)
        return torch.addcmul(self.mean[following], scalars, self.spread[following]), output


@backbones.quietly()
def create(spec: DecoderSettings, mean: Any, spread: Any) -> ScalarTransformer:
    """A model ready to train on chains whose positions have this mean and spread, (D + H,) each."""
    config = backbones.configure(spec, len(mean))
    try:
        model = ScalarTransformer(backbones.build(config, spec.pretrained), spec.io, len(mean))
        causal = _is_causal(model)
    except UserError:
        raise
    except Exception as error:  # a config that does not fit fails anywhere in the backbone
        key = f"pretrained={spec.pretrained}" if spec.pretrained else f"backbone={spec.backbone}"
        cause = one_line(error, 200)
        raise UserError(f"model.{key} does not run with these settings: {cause}") from error
    if not causal:
        raise UserError(
            f"model.backbone={config.model_type} sees later tokens; use a causal decoder"
        )
    if spec.standardise:
        model.mean.copy_(torch.as_tensor(mean))
        model.spread.copy_(torch.as_tensor(spread))
    return model.train()


def _is_causal(model: ScalarTransformer) -> bool:
    """Whether no output has any gradient to a later token."""
    tokens = torch.randn(1, min(len(model.mean) - 1, 8), requires_grad=True)
    earlier = model.eval().predict(tokens)[0, :-1].sum()
    return bool(torch.autograd.grad(earlier, tokens)[0][0, -1] == 0)


def write(model: ScalarTransformer, folder: Path) -> list[Path]:
    """Store the architecture and the weights; returns the two files."""
    state = {name: tensor.cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    write_text(folder / ARCHITECTURE, backbones.to_json(model.backbone.config))
    write_bytes(folder / WEIGHTS, save(state))
    return [folder / ARCHITECTURE, folder / WEIGHTS]


@backbones.quietly()
def read(folder: Path, io: str, length: int) -> ScalarTransformer:
    """What `write` stored. It needs no network, even for a model that began pretrained."""
    try:
        config = backbones.from_json((folder / ARCHITECTURE).read_text())
        with torch.random.fork_rng(devices=[]):  # building draws weights, which are replaced
            model = ScalarTransformer(backbones.build(config), io, length)
        model.load_state_dict(load_file(folder / WEIGHTS))
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"cannot load the model in {folder} ({one_line(error, 120)}); delete {WEIGHTS} and run "
            "its training command, which rebuilds it from last.ckpt"
        ) from None
    return model
