"""Stopping in good order when the system asks. Only the command does this: a library call leaves signals alone."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MAX_SECONDS_TO_STOP = 20


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """By default SIGTERM and SIGHUP end Python on the spot, and temporary files stay. Here they raise `SystemExit`.

    `serve` and a running flow replace these handlers with their own, which unwind too.
    """
    status = 0

    def stop(number: int, _frame: object) -> None:
        nonlocal status
        if status:  # `timeout` signals twice, and the second must not cut the cleaning short
            return
        status = 128 + number
        deadline = threading.Timer(MAX_SECONDS_TO_STOP, os._exit, [status])  # a stalled read might never return
        deadline.daemon = True
        deadline.start()
        raise SystemExit(status)

    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP
        if number and signal.getsignal(number) == signal.SIG_DFL:  # and nohup ignores it
            signal.signal(number, stop)
    try:
        yield
    finally:
        if status:  # DuckDB turns the exception into one of its own
            raise SystemExit(status)
