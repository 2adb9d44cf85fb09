"""The overall progress of a launch."""

import threading
import time
from collections.abc import Sequence

from tqdm import tqdm

from gevrey_ood.pipeline.job import Job
from gevrey_ood.pipeline.worker import Worker


class Progress:
    """A line for each job as it ends, wherever it runs."""

    def __init__(self, jobs: Sequence[Job], worker: Worker) -> None:
        self.jobs, self.worker = jobs, worker
        self.pending = list(range(len(jobs)))
        self.began = time.monotonic()
        self.stop = threading.Event()
        self.thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> None:
        self.thread.start()

    def __exit__(self, *_: object) -> None:
        self.stop.set()
        self.thread.join()

    def _watch(self) -> None:
        while not self.stop.wait(0.5):
            self._report()
        self._report()

    def _report(self) -> None:
        for index in list(self.pending):
            if (state := self.worker.outcome(index)["state"]) in ("done", "failed"):
                self.pending.remove(index)
                ended, total = len(self.jobs) - len(self.pending), len(self.jobs)
                elapsed = tqdm.format_interval(time.monotonic() - self.began)
                print(f"[{ended}/{total}, {elapsed}] {state}: {self.jobs[index].name}", flush=True)
