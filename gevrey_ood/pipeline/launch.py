"""Run many jobs through one of Hydra's launchers, and see each of them to an end."""

import logging
import os
import shutil
import traceback
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import replace

from hydra.types import RunMode
from joblib import cpu_count, effective_n_jobs

from gevrey_ood.errors import UserError
from gevrey_ood.pipeline.compose import Composer
from gevrey_ood.pipeline.job import Job, Launch
from gevrey_ood.pipeline.overrides import quoted
from gevrey_ood.pipeline.progress import Progress
from gevrey_ood.pipeline.worker import Worker
from gevrey_ood.runs.provenance import python_path
from gevrey_ood.training.ranks import started_as
from gevrey_ood.training.spec import TrainerSpec

log = logging.getLogger(__name__)
REQUEUES = 100


class Launcher:
    """Hydra's launcher, with `overrides` such as `hydra/launcher=joblib` on top of our defaults."""

    def __init__(self, composer: Composer, overrides: Sequence[str], default: str) -> None:
        self.composer = composer
        chosen = any(o.startswith("hydra/launcher=") for o in overrides)
        self.overrides = ([] if chosen else [f"hydra/launcher={default}"]) + list(overrides)
        with composer.explained("launch", self.overrides):
            loader = composer.hydra.config_loader
            self.settings = loader.load_configuration(
                "launch", self.overrides, RunMode.RUN
            ).hydra.launcher
        self.kind = self.settings._target_.rpartition(".")[2].removesuffix("Launcher").lower()

    def run(self, jobs: Sequence[Job], launch: Launch) -> dict[int, str]:
        """Returns {index: error} of the jobs that failed."""
        if started_as():
            raise UserError(
                "start a sweep once, not under srun or torchrun: it starts its own tasks"
            )
        self._prepare(jobs)
        folder = jobs[0].plan.out.absolute() / ".launches" / launch.id
        worker = Worker(folder, launch, os.getpid() if self.kind == "joblib" else None)
        worker.submit(jobs)
        if self.kind == "slurm":
            log.info("Submitting %d job(s); their logs are in %s", len(jobs), folder / ".submitit")
        os.environ["PYTHONPATH"] = python_path()
        with Progress(jobs, worker):
            for indices in _batches(jobs):
                self._run_batch(worker, indices, jobs[indices[0]].plan.trainer)
        outcomes = enumerate(map(worker.outcome, range(len(jobs))))
        errors = {i: outcome["error"] for i, outcome in outcomes if outcome["state"] != "done"}
        if not errors and self.kind != "slurm":
            shutil.rmtree(folder, ignore_errors=True)
        return errors

    def _prepare(self, jobs: Sequence[Job]) -> None:
        """Do once, here, what would otherwise fail or be repeated in every job."""
        from gevrey_ood.models.hub import fetch
        from gevrey_ood.pipeline.devices import find_devices

        if self.kind == "slurm" and not shutil.which("sbatch"):
            raise UserError("hydra/launcher=submitit_slurm: no sbatch here; try submitit_local")
        plans = [job.plan for job in jobs if job.plan.top.retrain or not job.plan.run.finished]
        if self.kind in ("basic", "joblib", "local"):
            for spec in {plan.trainer for plan in plans}:
                find_devices(spec)
        for source in {plan.model.pretrained for plan in plans if plan.model.pretrained}:
            fetch(source)  # compute nodes often have no network

    def _run_batch(self, worker: Worker, indices: list[int], spec: TrainerSpec) -> None:
        if self.kind not in ("joblib", "local"):
            self._launch(worker, indices, _slurm_defaults(spec) if self.kind == "slurm" else [])
            return
        from gevrey_ood.pipeline.devices import gpu_count

        slots = gpu_count(spec) // spec.devices
        room = slots * spec.jobs_per_gpu or max(
            1, cpu_count() // (spec.devices * (spec.threads or 1))
        )
        if self.settings.get("n_jobs", -1) != -1:
            room = effective_n_jobs(self.settings.n_jobs)
        launch = replace(worker.launch, at_once=min(room, len(indices)))
        worker = replace(worker, launch=launch, gpu_slots=slots)
        if self.kind == "joblib":
            self._run_pool(worker, indices)
            return
        for start in range(0, len(indices), room):  # submitit would start them all at once
            self._launch(worker, indices[start : start + room], [])

    def _run_pool(self, worker: Worker, indices: list[int]) -> None:
        """A killed worker takes joblib's whole pool down. The jobs that it held then run alone."""
        size = worker.launch.at_once
        while indices:
            try:
                self._launch(worker, indices, [], [f"n_jobs={size}", "batch_size=1"])
                return
            except BrokenExecutor:
                states = {index: worker.outcome(index)["state"] for index in indices}
            held = [index for index in indices if states[index] == "running"] or indices[:1]
            if len(indices) == 1:
                worker.record(
                    held[0], "failed", "its process was killed, perhaps for lack of memory"
                )
                return
            for index in held:
                self._run_pool(worker, [index])
            indices = [i for i in indices if states[i] == "waiting" and i not in held]

    def _launch(
        self, worker: Worker, indices: list[int], defaults: list[str], fixed: Sequence[str] = ()
    ) -> None:
        overrides = [
            *(f"hydra.launcher.{setting}" for setting in defaults),
            *self.overrides,
            *(f"hydra.launcher.{setting}" for setting in fixed),
            f"hydra.sweep.dir={quoted(worker.folder)}",
            f"job={','.join(map(str, indices))}",
        ]
        cause = "it ended without a result"
        try:
            self.composer.hydra.multirun("launch", worker, overrides, with_log_configuration=False)
        except Exception as error:
            if not _from_submitit(error):
                raise
            if not _wait_for_submitted(error):
                raise UserError(
                    f"the jobs were not submitted: {' '.join(str(error).split())}"
                ) from None
            cause = f"it was killed or timed out; see {worker.folder / '.submitit'}"
        for index in indices:
            if worker.outcome(index)["state"] in ("waiting", "running"):
                worker.record(index, "failed", cause)


def _batches(jobs: Sequence[Job]) -> list[list[int]]:
    """Job indices, by the hardware that they need. Distinct models go first, as they overlap."""
    seen: Counter[str] = Counter()
    batches: dict[object, list[tuple[int, int]]] = {}
    for index, job in enumerate(jobs):
        spec, run = job.plan.trainer, job.plan.run.path.name
        seen[run] += 1
        hardware = spec.accelerator, spec.devices, spec.num_nodes, spec.threads, spec.jobs_per_gpu
        batches.setdefault(hardware, []).append((seen[run], index))
    return [[index for _, index in sorted(batch)] for batch in batches.values()]


def _slurm_defaults(spec: TrainerSpec) -> list[str]:
    """One task a device, and a job that runs out of time is requeued."""
    return [
        f"nodes={spec.num_nodes}",
        f"tasks_per_node={spec.devices}",
        f"max_num_timeout={REQUEUES}",
        *([f"gpus_per_node={spec.devices}"] if spec.accelerator == "gpu" else []),
        *([f"cpus_per_task={spec.threads}"] if spec.threads else []),
    ]


def _from_submitit(error: Exception) -> bool:
    return type(error).__module__.startswith("submitit")


def _wait_for_submitted(error: Exception) -> bool:
    """Hydra raises at the first job that dies, and only its frame knows the others."""
    import submitit

    for frame, _ in traceback.walk_tb(error.__traceback__):
        jobs = frame.f_locals.get("jobs")
        if isinstance(jobs, list) and jobs and isinstance(jobs[0], submitit.Job):
            for job in jobs:
                job.wait()
            return True
    return False
