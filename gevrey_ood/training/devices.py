"""Choose devices and threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from joblib import cpu_count

from gevrey_ood.errors import UserError
from gevrey_ood.training.spec import TrainerSpec


def gpu_count(spec: TrainerSpec) -> int:
    return 0 if spec.accelerator == "cpu" else torch.cuda.device_count()


def find_devices(spec: TrainerSpec, first_gpu: int = 0) -> list[torch.device]:
    """This node's devices. `auto` passes over Apple's GPU, which has no float64 and no DDP."""
    if gpus := gpu_count(spec):
        if gpus < spec.devices:
            raise UserError(f"trainer.devices={spec.devices}: this machine shows {gpus} GPU(s)")
        return [torch.device("cuda", first_gpu + i) for i in range(spec.devices)]
    if spec.precision == "tf32":
        raise UserError("trainer.precision=tf32 needs an NVIDIA GPU; allowed here: fp32, bf16")
    if spec.accelerator != "gpu":
        return [torch.device("cpu")] * spec.devices
    if spec.world_size == 1 and torch.backends.mps.is_available():
        return [torch.device("mps")]
    raise UserError("trainer=gpu (trainer.accelerator=gpu): torch finds no GPU; allowed: auto, cpu")


@contextmanager
def threads(spec: TrainerSpec, several: bool, jobs: int = 1) -> Iterator[None]:
    """Torch's threads for one of `jobs` that run on this machine at once.

    A model that does not gain from `several` gets one, and then gives the same bits whether it
    runs alone or in a sweep.
    """
    before, share = torch.get_num_threads(), max(1, cpu_count() // (jobs * spec.devices))
    torch.set_num_threads(spec.threads or (share if several else 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
