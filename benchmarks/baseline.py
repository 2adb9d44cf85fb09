"""The authors' recipe at our model's size: stock GPT-2, AdamW, and one label a sequence."""

import numpy as np
import torch
from torch import Tensor, nn
from transformers import GPT2Config, GPT2Model

from gevrey_ood.config.plan import Plan
from gevrey_ood.models.backbone import NO_TOKENS, configure

LEARNING_RATES = (1e-4, 3e-4, 1e-3, 3e-3)


class Baseline(nn.Module):
    def __init__(self, plan: Plan, device: torch.device, lr: float, steps: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.plan, self.device, self.rng = plan, device, np.random.default_rng(0)
        ours = configure(plan.model, sum(plan.task.shape))
        sizes = ("n_embd", "n_layer", "n_head", "n_inner", "n_positions")
        self.gpt2 = GPT2Model(GPT2Config(**{key: getattr(ours, key) for key in sizes}, **NO_TOKENS))
        self.read_in, self.read_out = nn.Linear(1, ours.n_embd), nn.Linear(ours.n_embd, 1)
        self.to(device)
        self.optimizer = torch.optim.AdamW(self.parameters(), lr, weight_decay=0.01)
        self.schedule = torch.optim.lr_scheduler.LinearLR(self.optimizer, 1, 0, steps)

    def errors(self, chains: np.ndarray) -> Tensor:
        """Teacher-forced errors on the query, (n, H)."""
        tokens = torch.tensor(chains, dtype=torch.float32, device=self.device)
        hidden = self.gpt2(inputs_embeds=self.read_in(tokens[:, :-1, None])).last_hidden_state
        steps = self.plan.task.shape[1]
        return self.read_out(hidden[:, -steps:])[..., 0] - tokens[:, -steps:]

    def fit(self, steps: int) -> None:
        for _ in range(steps):
            errors = self.errors(self.plan.task.sample(self.rng, self.plan.trainer.batch_size))
            label = torch.randint(errors.shape[1], (len(errors), 1), device=self.device)
            self.optimizer.zero_grad()
            errors.gather(1, label).square().mean().backward()
            self.optimizer.step()
            self.schedule.step()

    @torch.no_grad()
    def loss(self, chains: np.ndarray) -> float:
        """The mean squared error of the worse step."""
        worse = self.eval().errors(chains).square().mean(0).max().item()
        self.train()
        return worse
