"""The folder of one trained model."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gevrey_ood.errors import UserError
from gevrey_ood.runs.files import read_json, write_json
from gevrey_ood.runs.lock import locked

FORMAT = 2
"""What is written. Format 1 is read as it is, and becomes 2 when a training adds to it."""


class Run:
    """`<out>/<task>-<hash>/`. Anyone may read it; writing needs `with run.lock()`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.checkpoint = path / "last.ckpt"
        self.retrain_checkpoint = path / "retrain.ckpt"
        self.history = path / "train.csv"
        self.adaptive_shifts = path / "shifts"
        self._meta = path / "meta.json"
        self.check_lock: Callable[[], None] = lambda: None

    @classmethod
    def open(cls, path: str | Path) -> "Run":
        """A finished run, or a `UserError` that says what is there instead."""
        run = cls(Path(path).expanduser())
        if not run.meta:
            raise UserError(
                f"run={path}: no stored run there; `gevrey-ood list` shows the stored ones"
            )
        if not run.finished:
            raise UserError(
                f"run={path} is {run.status}; run its training command again to finish it"
            )
        return run

    @classmethod
    def all_in(cls, out: Path) -> list["Run"]:
        return [cls(meta.parent) for meta in sorted(out.glob("*/meta.json"))]

    @property
    def meta(self) -> dict[str, Any]:
        """`meta.json` as it is now; empty if the run has not started."""
        if not self._meta.is_file():
            return {}
        meta = read_json(self._meta)
        if meta.get("format") not in range(1, FORMAT + 1):
            raise UserError(
                f"{self.path} has format {meta.get('format')}, and this version reads formats "
                f"1 to {FORMAT}; upgrade gevrey-ood"
            )
        return meta

    @property
    def status(self) -> str:
        """`not started`, `incomplete`, `failed` or `finished`."""
        status = self.meta.get("status", "not started")
        whole = all((self.path / name).exists() for name in self.model_files)
        return "incomplete" if status == "finished" and not whole else status

    @property
    def model_files(self) -> dict[str, str | None]:
        """{name: SHA-256} of the finished model's files. Format 1 has no checksums."""
        return self.meta.get("model_files", {"model.safetensors": None})

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    def update(self, **values: Any) -> None:
        self.check_lock()
        write_json(self._meta, self.meta | {"format": FORMAT} | values)

    def live_folders(self) -> list[str]:
        """The user's config folders at the time of training, if they are still there."""
        return [folder for folder in self.meta["folders"] if Path(folder).is_dir()]

    def changed_code(self, now: dict[str, str]) -> list[str]:
        """A warning for each of the user's files, {name: hash}, that differs from training's."""
        before = self.meta.get("code", now)
        return [
            f"{name} has changed since {self.path} was trained; if its data did too, raise the "
            "task's `version` or use retrain=true"
            for name in now
            if before.get(name) != now[name]
        ]

    def table(self, name: str) -> Path:
        return self.path / f"{name}.csv"

    def forget_evaluations(self) -> None:
        """Remove what was measured on weights that are about to be replaced."""
        for name in ("results", "by_demo", "smoothness"):
            self.table(name).unlink(missing_ok=True)
        for pattern in ("loss_vs_*", "coefficient_decay.*"):
            for path in self.path.glob(pattern):
                path.unlink()
        shutil.rmtree(self.adaptive_shifts, ignore_errors=True)

    @contextmanager
    def lock(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / ".lock", self.path.name) as self.check_lock:
            for partial in self.path.glob(".*.partial"):  # left by a job that was killed
                partial.unlink(missing_ok=True)
            yield
