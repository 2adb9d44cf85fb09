"""What a resume needs, as tensors and plain values only."""

import io
import logging
import zipfile
from dataclasses import asdict
from pathlib import Path

import torch

from gevrey_ood.runs.files import write_bytes
from gevrey_ood.training.module import Progress, TeacherForcing

log = logging.getLogger(__name__)


def save(module: TeacherForcing, path: Path) -> None:
    module.progress.loss_sum = module.loss_sum.item()
    state = {
        "progress": asdict(module.progress),
        "model": module.model.state_dict(),
        "optimizer": module.trainer.optimizers[0].state_dict(),
    }
    buffer = io.BytesIO()  # torch reports a full disk as an unreadable error of its own
    torch.save(state, buffer)
    write_bytes(path, buffer.getbuffer())


def restore(module: TeacherForcing, path: Path) -> None:
    """Carry on from `path`, if it is there and whole."""
    if not path.exists():
        return
    if not _is_whole(path):
        log.warning("%s is truncated or damaged, so training starts again from step 0", path)
        return
    state = torch.load(path, map_location="cpu", weights_only=True)
    module.model.load_state_dict(state["model"])
    module.optimizer_state = state["optimizer"]
    module.progress = Progress(**state["progress"])
    module.loss_sum.fill_(module.progress.loss_sum)


def _is_whole(path: Path) -> bool:
    """`torch.load` does not look at the archive's checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError):
        return False
