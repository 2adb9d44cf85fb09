"""Find pretrained weights. A sweep does this before it submits jobs, with no need of a model."""

from pathlib import Path

from huggingface_hub import snapshot_download

from gevrey_ood.errors import UserError
from gevrey_ood.models.spec import WEIGHT_FILES


def fetch(source: str) -> Path:
    """The folder of a pretrained model, downloading it only if it is not on this machine."""
    if Path(source).is_dir():
        return Path(source)
    cause = "it has no config.json with safetensors weights"
    for local_only in (True, False):
        try:
            folder = snapshot_download(
                source, allow_patterns=WEIGHT_FILES, local_files_only=local_only
            )
        except Exception as error:  # the hub's errors share no base class
            cause = str(error).strip().splitlines()[0]
            continue
        if any(Path(folder).glob("model*.safetensors")):
            return Path(folder)
    raise UserError(f"model.pretrained={source}: not a folder, and not on the hub ({cause})")
