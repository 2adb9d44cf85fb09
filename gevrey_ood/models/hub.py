"""Find pretrained weights. A sweep does this before it submits jobs, with no need of a model."""

import hashlib
from pathlib import Path

from gevrey_ood.errors import UserError, one_line

WEIGHT_FILES = ["config.json", "model*.safetensors", "model.safetensors.index.json"]


def fetch(source: str) -> Path:
    """The folder of a pretrained model, downloading it only if it is not on this machine."""
    if Path(source).is_dir():
        return Path(source)
    from huggingface_hub import snapshot_download

    cause = "it has no config.json with safetensors weights"
    for local_only in (True, False):
        try:
            folder = snapshot_download(
                source, allow_patterns=WEIGHT_FILES, local_files_only=local_only
            )
        except Exception as error:  # the hub's errors share no base class
            cause = one_line(error, 200)
            continue
        if any(Path(folder).glob("model*.safetensors")):
            return Path(folder)
    raise UserError(f"model.pretrained={source}: not a folder, and not on the hub ({cause})")


def content_hash(folder: Path) -> str:
    content = hashlib.sha256()
    for path in sorted(path for pattern in WEIGHT_FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            content.update(hashlib.file_digest(file, "sha256").digest())
    return content.hexdigest()[:16]
