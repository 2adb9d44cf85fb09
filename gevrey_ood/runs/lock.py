"""A lock that works across the nodes of a shared file system."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import SoftFileLease, Timeout

from gevrey_ood.errors import UserError

log = logging.getLogger(__name__)
LEASE_SECONDS = 8.0


@contextmanager
def locked(path: Path, what: str | None = None) -> Iterator[Callable[[], None]]:
    """Hold a lease on `path`, saying so if another job has `what`. Yields a check on it.

    The holder renews the file every second. A waiter takes over once the file has stood still for
    `LEASE_SECONDS` on its own clock, so it needs neither the holder's process id nor its time.
    """
    lease = SoftFileLease(path, lease_duration=LEASE_SECONDS, heartbeat_interval=1.0)

    def check() -> None:
        if lease.compromise is not None:
            raise UserError(f"another job took over {path.parent} while this one was stalled")

    try:
        lease.acquire(timeout=0.2)
    except Timeout:
        if what:
            log.info("Waiting for another job that has %s", what)
        lease.acquire(poll_interval=0.2)
    try:
        yield check
    finally:
        lease.release()
