"""Hold back the signals that end a job until a step is complete and saved."""

import signal
import threading
from types import FrameType

# USR2 is how submitit learns of a time limit or a pre-emption; its own handler then requeues.
STOPPING = [getattr(signal, n) for n in ("SIGTERM", "SIGINT", "SIGUSR2") if hasattr(signal, n)]


class HeldSignals:
    """Create this before Lightning installs its handlers, and `hold` after it has.

    Lightning's own would exit with status 0 and, under DDP, start a collective inside the handler.
    """

    def __init__(self) -> None:
        on_main = threading.current_thread() is threading.main_thread()
        self.previous = {number: signal.getsignal(number) for number in STOPPING if on_main}
        self.pending: list[int] = []

    def hold(self) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, handler if handler is signal.SIG_IGN else self._record)

    def _record(self, number: int, frame: FrameType | None) -> None:
        self.pending.append(number)

    def deliver(self) -> None:
        """Pass the held signals to whoever had them before, or exit with 128 + the number."""
        while self.pending:
            number = self.pending.pop(0)
            handler = self.previous[number]
            if not callable(handler) or handler is signal.default_int_handler:
                raise SystemExit(128 + number)
            handler(number, None)

    def release(self) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
