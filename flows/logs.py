"""Prefect prints errors, and keeps them on its server. This keeps credentials and needless tracebacks out."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from prefect.exceptions import CancelledRun

from evalcore.errors import EvalcoreError, GateFailed, without_credentials

LOGGERS_OF_FAILURES = ("prefect.engine", "prefect.flow_runs", "prefect.task_runs")


@contextmanager
def errors_fit_for_logs() -> Iterator[None]:
    """Wraps each flow and task, since either may be the first of ours to run in its process."""
    for name in LOGGERS_OF_FAILURES:
        logging.getLogger(name).addFilter(_needs_a_traceback)
    try:
        yield
    except EvalcoreError as error:
        raise error from None  # its own message is clean, but its cause's may not be
    except Exception as error:
        account = "".join(traceback.format_exception(error))
        if without_credentials(account) == account:
            raise
        raise RuntimeError(without_credentials(account)) from None


def _needs_a_traceback(record: logging.LogRecord) -> bool:
    """For bad input, a failed gate or a skipped run, the run's final state says it all."""
    return not (record.exc_info and isinstance(record.exc_info[1], EvalcoreError | GateFailed | CancelledRun))
