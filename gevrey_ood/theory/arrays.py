"""Estimate means, and check the arguments of `gevrey_ood.theory`. An error names its argument."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its standard error."""

    value: float
    se: float


def mean_of(values: Array, weights: Array | None = None, n: int | None = None) -> Estimate:
    """Estimate the mean. `n` is the number of independent draws, if not that of the values."""
    mean = np.average(values, weights=weights)
    variance = np.average((values - mean) ** 2, weights=weights)
    return Estimate(float(mean), math.sqrt(variance / ((n or len(values)) - 1)))


def rms_of(values: Array, weights: Array | None = None, n: int | None = None) -> Estimate:
    """Estimate √mean(values²), with the delta method's standard error."""
    square = mean_of(values**2, weights, n)
    root = math.sqrt(square.value)
    return Estimate(root, square.se / (2 * root) if root else 0.0)


def unit_of(*arrays: Array) -> float:
    """Return a power of two near the largest magnitude. Dividing by it changes no digit."""
    return math.ldexp(0.5, math.frexp(max(np.abs(array).max() for array in arrays))[1])


def without_round_off(values: Array) -> Array:
    """Keep about ten digits, so that values which differ only by round-off tie when ranked."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(mantissa.round(10), exponent)


def finite(name: str, value: Any, ndim: int | tuple[int, ...], min_rows: int = 1) -> Array:
    """Convert as `real` does, and refuse a value that is NaN, infinite or masked."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name} holds a masked value, which is no number")
    if not np.isfinite(array := real(name, value, ndim, min_rows)).all():
        raise ValueError(f"{name} holds a value that is not finite")
    return array


def real(name: str, value: Any, ndim: int | tuple[int, ...], min_rows: int = 1) -> Array:
    """Convert to float64, with NaN where masked. It needs `ndim` axes and `min_rows` rows."""
    if hasattr(value, "detach"):  # a torch tensor, on any device
        value = value.detach().cpu().double()
    try:
        array = np.asarray(value)
        if np.iscomplexobj(array):
            raise TypeError
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be an array of real numbers") from None
    allowed = (ndim,) if isinstance(ndim, int) else ndim
    if array.ndim not in allowed:
        axes = " or ".join(map(str, allowed))
        raise ValueError(f"{name} must have {axes} axes, not shape {array.shape}")
    if not array.size or (array.ndim and len(array) < min_rows):
        raise ValueError(f"{name} has shape {array.shape}; it needs {min_rows} or more rows")
    return np.where(value.mask, np.nan, array) if np.ma.is_masked(value) else array


def points(x: Any, y: Any, paired: bool, min_rows: int = 1) -> tuple[Array, Array]:
    """Check two samples, (n, D) and (m, D), with n = m if `paired`. (n,) is read as (n, 1)."""
    x, y = (finite(name, a, (1, 2), min_rows) for name, a in (("x", x), ("y", y)))
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    if x.shape[1] != y.shape[1] or (paired and len(x) != len(y)):
        raise ValueError(f"y has shape {y.shape}, which does not match x's {x.shape}")
    return x, y


def at_least(name: str, value: Any, least: float = 0.0) -> float:
    number = float(finite(name, value, 0))
    if number < least:
        raise ValueError(f"{name} must be at least {least:g}, not {number:g}")
    return number
