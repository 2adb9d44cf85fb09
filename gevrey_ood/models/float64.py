"""Keep a float64 model in float64 throughout."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class Float64(TorchFunctionMode):
    """Within this, a request for float32 gives float64.

    Llama and its relatives cast to float32 in their norms, rotary positions and routers, whatever
    the weights are. That leaves too few Chebyshev coefficients above round-off to fit an order.
    """

    def __enter__(self) -> "Float64":
        self.default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)  # for the tensors that a backbone makes untyped
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        torch.set_default_dtype(self.default)
        super().__exit__(*error)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        func = torch.Tensor.double if func is torch.Tensor.float else func
        return func(*map(_widen, args), **{k: _widen(v) for k, v in (kwargs or {}).items()})


def _widen(argument: Any) -> Any:
    return torch.float64 if argument is torch.float32 else argument
