"""A lock that works across the nodes of a shared file system."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLease, Timeout

from gevrey_ood.errors import UserError

log = logging.getLogger(__name__)
LEASE_SECONDS = 8.0


def new_lease(path: Path) -> SoftFileLease:
    """It needs no `flock`, which many network file systems lack."""
    return SoftFileLease(path, lease_duration=LEASE_SECONDS, heartbeat_interval=1.0)


@contextmanager
def locked(path: Path, what: str | None = None) -> Iterator[Callable[[], None]]:
    """Hold a lease on `path`, saying so if another job has `what`. Yields a check on it.

    The holder renews the file every second. A waiter takes over once the file has stood still for
    `LEASE_SECONDS` on its own clock, so it needs neither the holder's process id nor its time.
    """
    lease = new_lease(path)

    def check() -> None:
        if lease.compromise is not None:
            raise UserError(f"another job took over {path.parent} while this one was stalled")

    try:
        _acquire(lease, path, what)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from None
    try:
        yield check
    finally:
        lease.release()


def _acquire(lease: SoftFileLease, path: Path, what: str | None) -> None:
    """`filelock` takes over only a file that it can read. A kill can leave an empty one."""
    with suppress(Timeout):
        lease.acquire(timeout=0.2)
        return
    if what:
        log.info("Waiting for another job that has %s", what)
    while True:
        before = _state(path)
        with suppress(Timeout):
            lease.acquire(timeout=1.25 * LEASE_SECONDS, poll_interval=0.2)
            return
        if _state(path) == before:
            path.unlink(missing_ok=True)


def _state(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        return (stat := path.lstat()).st_ino, stat.st_mtime_ns
    return None
