"""Tasks and shifts from their `_target_` groups."""

import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from hydra._internal.utils import _locate

from gevrey_ood.errors import UserError
from gevrey_ood.tasks import Shift, Task
from gevrey_ood.tasks.keys import SHARED_KEYS

Built = TypeVar("Built", Task, Shift)


def build(kind: type[Built], values: Mapping[str, Any]) -> Built:
    """The task or the shift of a whole configuration."""
    group = kind.__name__.lower()
    settings = values.get(group)
    if not isinstance(settings, Mapping) or "_target_" not in settings:
        raise UserError(f"{group} needs a `_target_`, such as my_file.My{kind.__name__}")
    cls = _target(kind, f"{group}._target_={settings['_target_']}", settings["_target_"])
    shared = {key: values[key] for key in shared_keys(cls, settings) if key in values}
    own = {key: value for key, value in settings.items() if key != "_target_" and value != "???"}
    return cls.parse(shared | own, group, bare=tuple(shared))


def shared_keys(cls: type[Task] | type[Shift], settings: Mapping[str, Any]) -> list[str]:
    return [key for key in SHARED_KEYS if key in cls.model_fields and key not in settings]


def _target(kind: type[Built], label: str, path: str) -> type[Built]:
    try:
        cls = _locate(path)
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise UserError(
            f"{label}: cannot import it ({type(cause).__name__}: {cause}); "
            "its file belongs in the --config-dir folder"
        ) from None
    if not (inspect.isclass(cls) and issubclass(cls, kind)):
        raise UserError(f"{label}: must be a subclass of gevrey_ood.{kind.__name__}")
    missing = sorted(cls.__abstractmethods__) + ([] if hasattr(cls, "name") else ["name"])
    if missing:
        raise UserError(f"{label}: the class needs `{missing[0]}`")
    return cls


def as_settings(item: Task | Shift) -> dict[str, Any]:
    """The group from which `build` makes `item` again."""
    return {"_target_": f"{type(item).__module__}.{type(item).__qualname__}", **item.model_dump()}
