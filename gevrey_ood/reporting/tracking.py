"""Log to Weights & Biases. Local files are the record; this shows the same data."""

import logging
import netrc
import os
import shlex
import threading
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import pandas as pd

from gevrey_ood.evaluation.tables import BOUNDS
from gevrey_ood.reporting.spec import LoggerSpec
from gevrey_ood.reporting.summary import over_seeds

log = logging.getLogger(__name__)


class Tracker:
    """One W&B run. With `run` None, every method does nothing."""

    def __init__(self, run: Any = None) -> None:
        self.run = run
        self._defined: set[str] = set()

    def training(self, row: Mapping[str, float]) -> None:
        self._along("step", row)

    def results(self, tables: Mapping[str, pd.DataFrame]) -> None:
        """Each table under its file's name, and the curves of `results`."""
        if self.run is not None:
            self._curves(tables["results"])
            for name, rows in tables.items():
                self._table(name, rows)

    def _curves(self, results: pd.DataFrame) -> None:
        """Each step's loss and bounds against `<shift_type>/shift_value`, averaged over seeds."""
        points = over_seeds(results[results["predictor"] == "model"]).sort_values("shift_value")
        joined = "series" in results
        keys = ["task", "series", "shift_type", "variant", "shift_id"]
        for (task, series, kind, _, name), rows in points.groupby(keys, sort=False):
            value = rows["shift_value"].iloc[0]
            parts = [task, series] if joined else []
            prefix = "/".join(filter(None, [*parts, name if pd.isna(value) else kind]))
            metrics = {
                f"{prefix}/{row['mode']}/step{row['step']}/{column}": row[column]
                for row in rows.to_dict("records")
                for column in ("mse", *BOUNDS)
                if pd.notna(row[column])
            }
            if pd.isna(value):
                self.run.summary.update(metrics)
            else:
                self._along(f"{prefix}/shift_value", metrics | {f"{prefix}/shift_value": value})

    def _table(self, name: str, rows: pd.DataFrame) -> None:
        if len(rows):
            import wandb

            cells = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
            self.run.log({name: wandb.Table(columns=list(rows.columns), data=cells)})

    def figures(self, paths: list[Path]) -> None:
        if self.run is not None and paths:
            import wandb

            self.run.log({path.stem: wandb.Image(str(path)) for path in paths})

    def _along(self, axis: str, values: Mapping[str, float]) -> None:
        """W&B's own step restarts on a resume, so each curve names its own axis."""
        if self.run is not None:
            for name in values.keys() - self._defined - {axis}:
                self.run.define_metric(name, step_metric=axis)
            self._defined |= values.keys()
            self.run.log(dict(values))


@contextmanager
def track(spec: LoggerSpec, out: Path, **details: Any) -> Iterator[Tracker]:
    """A W&B run that ends with its real exit code. `details` go to `wandb.init`."""
    if spec.mode == "disabled" or os.environ.get("WANDB_MODE") == "disabled":
        yield Tracker()
        return
    reason = _why_offline(spec)
    out.mkdir(parents=True, exist_ok=True)
    with _environment(out.absolute() / "wandb", offline=bool(reason)):
        import wandb

        try:
            run = _start(spec, out, bool(reason), details)
        except wandb.Error as error:
            if reason:
                raise
            reason = str(error).strip().splitlines()[0]
            wandb.teardown()
            run = _start(spec, out, True, details)
        if reason:
            folder = shlex.quote(str(Path(run.dir).parent))
            log.info("W&B is offline (%s). To upload: wandb sync %s", reason, folder)
        else:
            log.info("W&B run: %s", run.url)
        code = 1
        try:
            yield Tracker(run)
            code = 0
        except SystemExit as stop:
            code = stop.code if isinstance(stop.code, int) else 1
            raise
        finally:
            run.finish(exit_code=code)  # or the next job of a multirun would join this run
            wandb.teardown()


def _start(spec: LoggerSpec, out: Path, offline: bool, details: dict[str, Any]) -> Any:
    import wandb

    return wandb.init(
        project=spec.project,
        entity=spec.entity,
        tags=spec.tags,
        dir=out,
        mode="offline" if offline else "online",
        settings=wandb.Settings(silent=True, console="off", init_timeout=max(30, 3 * spec.timeout)),
        **details,
    )


@contextmanager
def _environment(folder: Path, offline: bool) -> Iterator[None]:
    """Keep W&B's own files with the outputs, and its error reports at home when offline."""
    wanted = {f"WANDB_{kind.upper()}_DIR": str(folder / kind) for kind in ("data", "cache")}
    if offline:
        wanted |= {"WANDB_ERROR_REPORTING": "false", "WANDB_CONFIG_DIR": str(folder / "config")}
    added = {key: value for key, value in wanted.items() if key not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for key in added:
            os.environ.pop(key, None)


def _why_offline(spec: LoggerSpec) -> str | None:
    if spec.mode == "offline" or os.environ.get("WANDB_MODE") in ("offline", "dryrun"):
        return "as asked"
    import wandb

    settings = wandb.Settings()
    settings.update_from_system_settings()
    settings.update_from_env_vars(dict(os.environ))
    if settings.mode in ("offline", "dryrun", "disabled"):
        return "as asked"
    if not (settings.api_key or settings.identity_token_file or _in_netrc(settings.base_url)):
        return "not logged in"
    return None if _answers(settings.base_url, spec.timeout) else "the server does not answer"


def _in_netrc(url: str) -> bool:
    try:
        return urlparse(url).netloc in netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False


def _answers(url: str, timeout: float) -> bool:
    """In a thread, because a name look-up ignores socket time-outs."""
    answered = threading.Event()

    def ask() -> None:
        with suppress(OSError):
            with suppress(urllib.error.HTTPError):  # any status shows that the server is there
                urllib.request.urlopen(
                    urllib.request.Request(url, method="HEAD"), timeout=timeout
                ).close()
            answered.set()

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(timeout)
    return answered.is_set()
