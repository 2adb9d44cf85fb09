"""Choose the precision of float32 matrix products, whatever the environment has chosen."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch


@contextmanager
def matmul_precision(tf32: bool = False) -> Iterator[None]:
    """NVIDIA's containers turn TF32 on for every program, with an environment variable."""
    backends: Any = torch.backends
    switches = backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn
    before, overall = [switch.fp32_precision for switch in switches], None
    with suppress(RuntimeError):  # the caller has set the switches one by one
        overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    for switch in switches[2:]:
        switch.fp32_precision = "tf32" if tf32 else "ieee"
    try:
        yield
    finally:
        if overall:
            torch.set_float32_matmul_precision(overall)
        for switch, value in zip(switches, before, strict=True):
            switch.fp32_precision = value
