"""A model's weights at some of its training steps, each in a folder that loads as a run does."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gevrey_ood.errors import Damaged, UserError
from gevrey_ood.runs.files import checksum, read_json, write_json
from gevrey_ood.settings import digest

CHECKSUMS = "checksums.json"
"""Written last, so a snapshot that was cut short does not count."""


@dataclass(frozen=True)
class Snapshots:
    """`<path>/<step>/` for each. All are of one training. Writing needs the run's lock."""

    path: Path

    @property
    def steps(self) -> list[int]:
        names = (file.parent.name for file in self.path.glob(f"*/{CHECKSUMS}"))
        return sorted(int(name) for name in names if name.isdecimal())

    def folder(self, step: int) -> Path:
        return self.path / str(step)

    def files(self, step: int) -> dict[str, str]:
        """{name: SHA-256}."""
        return read_json(self.folder(step) / CHECKSUMS)

    @property
    def weights_ids(self) -> dict[int, str]:
        """For each step, the `weights_id` of the rows that its snapshot gives."""
        return {step: digest(self.files(step), 12) for step in self.steps}

    def verified(self, step: int) -> Path:
        """The snapshot's folder, or a `UserError` that says what is there instead."""
        if isinstance(step, bool) or step not in self.steps:
            have = ", ".join(map(str, self.steps))
            raise UserError(
                f"step={step!r}: {self.path.parent} has no such snapshot; "
                + (f"allowed: {have}" if have else "its training command with "
                   "trainer.snapshots=12 adds some")
            )  # fmt: skip
        folder = self.folder(int(step))
        for name, known in self.files(int(step)).items():
            if not (folder / name).is_file() or checksum(folder / name) != known:
                raise Damaged(
                    f"{folder / name} does not match its checksum; delete {folder}, and the run's "
                    "training command with trainer.snapshots makes it again"
                )
        return folder

    def add(self, step: int, write: Callable[[Path], Sequence[Path]]) -> None:
        """`write` fills the folder that it is given, and returns the files."""
        folder = self.folder(step)
        folder.mkdir(parents=True, exist_ok=True)
        files = {str(path.relative_to(folder)): checksum(path) for path in write(folder)}
        write_json(folder / CHECKSUMS, files)

    def add_copy(self, step: int, source: Path, files: Sequence[Path]) -> None:
        """From the `files` of a model that is stored in `source`."""

        def copy(folder: Path) -> list[Path]:
            copies = [folder / file.relative_to(source) for file in files]
            for file, target in zip(files, copies, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
            return copies

        self.add(step, copy)

    def drop_after(self, step: int) -> None:
        """Training goes on from `step`, perhaps on another machine, and makes the rest anew."""
        for folder in self.path.glob("*/"):
            if folder.name.isdecimal() and int(folder.name) > step:
                (folder / CHECKSUMS).unlink(missing_ok=True)
                shutil.rmtree(folder)

    def remove(self) -> None:
        self.drop_after(0)
        shutil.rmtree(self.path, ignore_errors=True)

    def move_to(self, other: "Snapshots") -> None:
        """These replace the `other` ones."""
        if other != self:
            other.remove()
            if self.path.exists():
                other.path.parent.mkdir(exist_ok=True)
                self.path.rename(other.path)
