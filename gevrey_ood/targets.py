"""Classes and objects from a `_target_`, with errors that name the key."""

import logging
from collections.abc import Mapping
from typing import Any, TypeVar

from hydra.errors import HydraException
from hydra.utils import get_object, instantiate

from gevrey_ood.errors import UserError, one_line

Base = TypeVar("Base")


def find_class(key: str, path: Any, base: type[Base], field: str = "_target_") -> type[Base]:
    """The subclass of `base` that `<key>.<field>=<path>` names."""
    log = logging.getLogger("hydra.utils")  # it would log the error too, at length
    was_disabled, log.disabled = log.disabled, True
    try:
        found = get_object(str(path))
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        hint = "a file of your own belongs in the --config-dir folder"
        if str(path).startswith("lightning.pytorch"):
            hint = "write pytorch_lightning for lightning.pytorch"
        raise UserError(
            f"{key}.{field}={path}: cannot import it ({type(cause).__name__}: {one_line(cause)}); "
            + hint
        ) from None
    finally:
        log.disabled = was_disabled
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{key}.{field}={path}: must be a subclass of {_public_name(base)}")
    return found


def make(
    key: str, arguments: Mapping[str, Any], base: type[Base], *first: Any, **more: Any
) -> Base:
    """`instantiate`, for the `arguments` under `key`. `first` and `more` go to the class too."""
    find_class(key, arguments["_target_"], base)
    try:
        return instantiate(dict(arguments), _partial_=True, _convert_="all")(*first, **more)
    except Exception as error:  # anyone's class
        cause = (error.__cause__ or error) if isinstance(error, HydraException) else error
        raise UserError(f"{key}: {arguments['_target_']} refuses: {one_line(cause)}") from None


def _public_name(cls: type) -> str:
    return f"{cls.__module__.rpartition('.')[0].removesuffix('.modules')}.{cls.__name__}"
