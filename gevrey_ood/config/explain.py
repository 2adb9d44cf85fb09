"""One line for each way in which composing a configuration fails."""

import difflib
import re
from collections.abc import Callable, Sequence
from typing import Any

import yaml
from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

from gevrey_ood.config.overrides import key_of
from gevrey_ood.errors import one_line
from gevrey_ood.settings import flatten

HYDRA_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError)
OPEN_GROUPS = ("model.options.", "trainer.options.", "optim.optimizer.", "callbacks.")
"""Where any key may be added."""
Known = Callable[[str], dict[str, Any]]
"""From a key that was not found, to the values that the configuration has without it."""


def explain(error: Exception, overrides: Sequence[str], known: Known) -> str:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        if (group, option) == ("hydra/sweeper", "optuna"):
            return "hydra/sweeper=optuna needs an extra: pip install '.[optuna]' in a clone"
        return f"{group}={option}: no such option; allowed: {', '.join(error.options)}"
    if found := re.match(r"(?:Ambiguous value for argument|Sweep parameters) '(.+)'", str(error)):
        return f"{found[1]}: several values need -m or sweep; a list is [1,2]"
    found = re.match(r"(?:Could not override '(.+?)'|Error merging override (.+))", str(error))
    key = found and key_of(found[1] or found[2])
    override = next((o for o in overrides if key_of(o) == key), None)
    if found and key and override and (found[1] or key.startswith(OPEN_GROUPS)):
        return f"{override}: {_unknown(key, known)}"
    cause = f" ({error.__cause__})" if error.__cause__ else ""
    return one_line(f"{error}{cause}".split("Config search path")[0])


def _unknown(key: str, known: Known) -> str:
    if key == "experiment":
        return "an experiment is a sweep; run it with sweep.py or `gevrey-ood sweep`"
    if key.startswith("hydra.launcher"):
        return "this launcher has no such key; choose one with hydra/launcher="
    if key.startswith("hydra."):
        return "Hydra has no such key; --cfg hydra shows its keys"
    if key.startswith(OPEN_GROUPS):
        return f"a new key needs a plus: +{key}"
    values = known(key)
    group, _, last = key.rpartition(".")
    keys = [*flatten(values), *values]
    close = [k for k in keys if k.rpartition(".")[2] == last]
    if group == "objective" and list(values[group]) == ["_target_"]:
        return "this objective has no keys; choose another first, such as objective=curvature"
    close = close or difflib.get_close_matches(key, keys, 1, 0.7)
    inside = values.get(group, values)
    allowed = ", ".join(k for k in inside if k != "_target_") if isinstance(inside, dict) else ""
    if isinstance(inside, dict) and not inside.get("_target_", "gevrey_ood").startswith(
        "gevrey_ood"
    ):
        return f"its YAML file has only {allowed}; another key of the class needs a plus: +{key}"
    return "unknown key; " + (f"did you mean {close[0]}?" if close else f"allowed: {allowed}")
