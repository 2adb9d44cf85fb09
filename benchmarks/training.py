"""How fast training is: the time to a loss, the time of a step, and where that goes."""

import itertools
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.baseline import LEARNING_RATES, Baseline
from benchmarks.timing import interleave, medians, ratio, seconds
from gevrey_ood.config.compose import Composer
from gevrey_ood.config.plan import Plan
from gevrey_ood.models.scalar_predictor import ScalarPredictor
from gevrey_ood.reporting.spec import LoggerSpec
from gevrey_ood.reporting.tracking import Tracker, track
from gevrey_ood.tasks.batches import Batches
from gevrey_ood.training.feed import Batch
from gevrey_ood.training.fit import fit
from gevrey_ood.training.module import TeacherForcing
from gevrey_ood.training.optimizer import set_learning_rate
from gevrey_ood.training.process_state import torch_settings
from gevrey_ood.training.ranks import Rank
from gevrey_ood.training.supervisor import Saving
from gevrey_ood.workflow.setup import new_module

TARGET = 5e-4
BUDGETS = (400, 500, 650, 800, 1000, 1300, 1600, 2000, 3000, 6000)
CAP = 30
"""The baseline stops after about this many times our time."""
MATMUL_SIZE = 2048


def _with(plan: Plan, steps: int, seed: int = 0) -> Plan:
    trainer = plan.trainer.model_copy(update={"max_steps": steps, "progress": False})
    return replace(
        plan, trainer=trainer, top_level=plan.top_level.model_copy(update={"seed": seed})
    )


def through_lightning(plan: Plan, device: torch.device, tracker: Tracker) -> TeacherForcing:
    """A real training, with validation and checkpoints. Its `state.seconds` is its time."""
    module = new_module(plan)
    with tempfile.TemporaryDirectory() as folder:
        saving = Saving(Path(folder) / "last.ckpt")
        fit(module, saving, [device], Rank(), {}, tracker.lightning_logger())
    return module


def bare_loop(plan: Plan, device: torch.device) -> Any:
    """A function that runs the same steps with no Lightning, validation or logging."""
    module, spec = new_module(plan).to(device), plan.trainer
    optimizer = module.configure_optimizers()

    def run() -> None:
        blocks = Batches(plan.task, 0, spec.batch_size).blocks(0, spec.max_steps)
        tensors = (torch.tensor(block, dtype=torch.float32, device=device) for block in blocks)
        with torch_settings(spec):
            for step, batch in enumerate(itertools.chain.from_iterable(tensors)):
                set_learning_rate(optimizer, plan.optim.factor(step, spec.max_steps))
                optimizer.zero_grad()
                module.losses(Batch(batch))[0].backward()
                module.on_before_optimizer_step(optimizer)
                optimizer.step()

    return run


def time_to_target(plan: Plan, device: torch.device) -> dict[str, Any]:
    chains = plan.task.sample(np.random.default_rng(1), 2048)
    ours = [_our_time(plan, device, chains, seed) for seed in range(3)]
    our_seconds = median(run["seconds"] for run in ours)
    probe = Baseline(plan, device, 1e-3, 200)
    steps = int(CAP * our_seconds / seconds(lambda: probe.fit(200), device) * 200)
    pilots = {lr: _baseline_run(plan, device, chains, lr, steps // 8) for lr in LEARNING_RATES}
    best = min(pilots, key=lambda lr: pilots[lr]["loss"])
    baseline = _baseline_run(plan, device, chains, best, steps)
    details = {"ours": ours, "pilots": pilots, "lr": best, "baseline": baseline}
    return {
        "time_to_target": baseline["seconds"] / our_seconds,
        "time_to_target_details": details | {"at_least": baseline["loss"] > TARGET},
    }


def _our_time(plan: Plan, device: torch.device, chains: np.ndarray, seed: int) -> dict[str, float]:
    """The shortest training that ends below the target; the schedule scales with its length."""
    for steps in BUDGETS:
        module = through_lightning(_with(plan, steps, seed), device, Tracker())
        forced = ScalarPredictor(module.model, plan.task.shape).teacher_forced(chains[:, :-1])
        loss = ((forced - chains[:, 1:])[:, -plan.task.shape[1] :] ** 2).mean(axis=0).max()
        if loss <= TARGET:
            return {"steps": steps, "seconds": module.state.seconds, "loss": loss}
    raise SystemExit(f"this recipe does not reach {TARGET} in {BUDGETS[-1]} steps")


def _baseline_run(
    plan: Plan, device: torch.device, chains: np.ndarray, lr: float, steps: int, checks: int = 10
) -> dict[str, float]:
    model, spent = Baseline(plan, device, lr, steps), 0.0
    for _ in range(checks):
        spent += seconds(lambda: model.fit(steps // checks), device)
        if (loss := model.loss(chains)) <= TARGET:
            break
    return {"steps": steps, "seconds": spent, "loss": loss}


def step_times(plan: Plan, device: torch.device, steps: int, rounds: int) -> dict[str, Any]:
    plan = _with(plan, steps)
    baseline, bare = Baseline(plan, device, 1e-3, 10**6), bare_loop(plan, device)
    matrix = torch.randn(MATMUL_SIZE, MATMUL_SIZE, device=device)
    offline = LoggerSpec(mode="offline")
    with tempfile.TemporaryDirectory() as out, track(offline, Path(out), None) as log:
        timers = {
            "baseline": lambda: seconds(lambda: baseline.fit(steps), device) / steps,
            "lightning": lambda: through_lightning(plan, device, log).state.seconds / steps,
            "bare": lambda: seconds(bare, device) / steps,
            "matmul": lambda: seconds(lambda: [matrix @ matrix for _ in range(4)], device) / 4,
        }
        interleave(timers, 1)  # warm up
        samples = interleave(timers, rounds)
    flops = _flops(plan)
    return {
        "step_speedup": ratio(samples, "baseline", "lightning"),
        "lightning_overhead": ratio(samples, "lightning", "bare"),
        "matmul_share": ratio(samples, "matmul", "lightning") * flops / (2 * MATMUL_SIZE**3),
        "step_details": {"seconds": medians(samples), "flops_a_step": flops},
    }


def objective_times(plan: Plan, device: torch.device, steps: int, rounds: int) -> dict[str, Any]:
    """A step with each penalty over a step with none, both through Lightning."""

    def timer(objective: str) -> Any:
        config = Composer.new().compose([*plan.config.overrides, f"objective={objective}"])
        own = _with(Plan.of(config), steps)
        return lambda: through_lightning(own, device, Tracker()).state.seconds / steps

    timers = {name: timer(name) for name in ("mse", "curvature", "mixup")}
    interleave(timers, 1)  # warm up
    samples = interleave(timers, rounds)
    ratios = {f"{name}_step": ratio(samples, name, "mse") for name in ("curvature", "mixup")}
    return ratios | {"objective_details": {"seconds": medians(samples)}}


def _flops(plan: Plan) -> int:
    """Of the model's matrix products, forward and backward; the optimiser's do not count."""
    module = new_module(plan)
    batch = torch.zeros(plan.trainer.batch_size, sum(plan.task.shape))
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module.losses(Batch(batch))[0].backward()
    return counter.get_total_flops()


def profile(plan: Plan, device: torch.device, steps: int = 100) -> dict[str, Any]:
    """Each kind of operation's share of the host's time in a bare step."""
    kinds = {
        "matrix products": ("aten::mm", "aten::addmm"),
        "attention": ("attention",),
        "activation": ("gelu", "silu"),
        "layer norm": ("layer_norm",),
        "optimiser": ("Optimizer", "bmm", "_foreach", "adam", "vector_norm", "lerp"),
    }
    run = bare_loop(_with(plan, steps), device)
    run()
    with torch.profiler.profile() as profiler:
        total = seconds(run, device)
    shares = dict.fromkeys(kinds, 0.0)
    for event in profiler.key_averages():
        kind = next((k for k, names in kinds.items() if any(n in event.key for n in names)), None)
        if kind:
            shares[kind] += event.self_cpu_time_total / 1e6 / total
    return {"profile": shares | {"copies, sums, Python and dispatch": 1 - sum(shares.values())}}
